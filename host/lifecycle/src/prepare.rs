//! The steps between `prestart` and a run's start: the launch, the policy check, and the image.

use std::path::PathBuf;

use piton_driver::{Launch, Process, Root, User};
use piton_image::Image;
use piton_os::sync::blocking;
use piton_runtime::{Outputs, TaskScope, hooked_env};
use piton_spec::job::{Container, Task, Vars};
use piton_spec::secret::{Secret, redact};
use piton_spec::signal;
use piton_state::report::EventKind;

use crate::error::StartFailure;
use crate::launch;
use crate::node::Node;
use crate::site::{Provided, Site};
use crate::state::RunFacts;
use crate::{policy, task_files};

/// A run that the policy has allowed. Only [`prepare`] makes one.
pub struct Prepared {
    pub launch: Launch,
    pub facts: RunFacts,
    /// Keeps the layers from GC until the facts are saved.
    _image: Option<Image>,
    secrets: Vec<Secret>,
}

impl Prepared {
    pub async fn start(self, node: &Node) -> Result<Process, StartFailure> {
        node.driver.start(self.launch).await.map_err(|error| StartFailure {
            // The command may have been expanded from a secret variable.
            cause: redact(&error.to_string(), &self.secrets),
            recoverable: error.is_recoverable(),
        })
    }
}

pub async fn prepare(
    node: &Node,
    task: &TaskScope,
    provided: Option<&Provided>,
    outputs: Outputs,
    run_dir: PathBuf,
) -> Result<Prepared, StartFailure> {
    let site = Site { node, job: &task.spec.job, dir: &task.alloc.dir, provided };
    // The image, the command or a path may be expanded from a secret variable.
    let secrets = secrets_of(task, &outputs);
    let built = build(site, task, run_dir, outputs).await;
    built.map_err(|it| StartFailure { cause: redact(&it.cause, &secrets), ..it })
}

async fn build(
    site: Site<'_>,
    task: &TaskScope,
    run_dir: PathBuf,
    outputs: Outputs,
) -> Result<Prepared, StartFailure> {
    let Site { node, dir, provided, .. } = site;
    let secrets = secrets_of(task, &outputs);
    let env = env_with(node, task, &outputs)?;
    let spec = match provided {
        Some(_) => Task::clone(&task.spec),
        None => launch::expanded(&task.spec, &env, &node.facts).map_err(StartFailure::fatal)?,
    };
    let patch = outputs.launch.clone().unwrap_or_default();
    let mut facts = RunFacts {
        changes: patch.changes.clone(),
        hook_env: outputs.plain_env(),
        kill_signal: spec.kill_signal,
        ..RunFacts::default()
    };
    let mounts =
        outputs.mounts.into_values().map(|(_, mount)| mount).chain(patch.device_mounts()).collect();
    let mut launch = launch::of(site, &spec, env, mounts, run_dir).map_err(StartFailure::fatal)?;
    launch.network_namespace = patch.network_namespace.clone().or(launch.network_namespace);
    if let Some(isolation) = &mut launch.isolation {
        isolation.hostname.clone_from(&patch.hostname);
        isolation.files.extend(patch.files.clone());
    }
    // Check before fetching the image, since that may read a file of the host's. An image adds no right.
    policy::check(site, &spec, &launch).map_err(StartFailure::fatal)?;

    let mut image = None;
    if let Some(container) = &spec.config.container {
        let fetched = fetch(node, task, container, &secrets).await?;
        let stop_signal = run_on(&fetched, &spec, &mut launch)?;
        facts.kill_signal = facts.kill_signal.or(stop_signal).or(Some(libc::SIGTERM));
        facts.image = Some(fetched.id().to_owned());
        image = Some(fetched);
    }
    launch.rlimits.extend(patch.rlimits.clone());
    if provided.is_none() && !spec.config.bundled {
        task_files::prepare(dir, &spec, &mut launch)?;
    }
    // The bundled plugin is told from the agent by its command line.
    if !patch.argv.is_empty() && !spec.config.bundled {
        launch.argv = patch.patched_argv(launch.argv);
        launch.program = launch.argv.first().cloned().unwrap_or_default();
    }
    if launch.argv.is_empty() {
        return Err(StartFailure::fatal("the task has no command"));
    }
    if let Some(uid) = host_uid(&spec) {
        let admitted = dir.admit(uid).and_then(|()| match spec.csi_plugin {
            Some(_) => node.data_dir.csi().admit(&task.alloc.id, &spec.name, uid),
            None => Ok(()),
        });
        admitted.map_err(|error| match error.kind() {
            std::io::ErrorKind::Unsupported => StartFailure::fatal(error),
            _ => error.into(),
        })?;
    }
    Ok(Prepared { launch, facts, _image: image, secrets })
}

fn secrets_of(task: &TaskScope, outputs: &Outputs) -> Vec<Secret> {
    [outputs.secrets(), task.spec.job.sensitive.clone()].concat()
}

fn env_with(node: &Node, task: &TaskScope, outputs: &Outputs) -> Result<Vars, StartFailure> {
    let of_hooks =
        outputs.env.iter().map(|(name, (_, value))| (name.clone(), value.expose().to_owned()));
    hooked_env::with_hooks(task.base_env.clone(), &task.spec, of_hooks.collect(), &node.facts)
        .map_err(StartFailure::fatal)
}

/// For a hook that asks before the start. `outputs` are those of the hooks before it.
pub async fn user_in_image(
    node: &Node,
    task: &TaskScope,
    outputs: Outputs,
) -> Result<User, StartFailure> {
    let (site, secrets) = (
        Site { node, job: &task.spec.job, dir: &task.alloc.dir, provided: None },
        secrets_of(task, &outputs),
    );
    let user = async {
        let env = env_with(node, task, &outputs)?;
        let spec = launch::expanded(&task.spec, &env, &node.facts).map_err(StartFailure::fatal)?;
        let mut launch = launch::of(site, &spec, env, Vec::new(), PathBuf::new())
            .map_err(StartFailure::fatal)?;
        // Fetching the image may read a file of the host's.
        policy::check_rights(site, &spec, &launch)
            .map_err(|why| StartFailure::fatal(format!("the task {why}")))?;
        let container = spec
            .config
            .container
            .as_ref()
            .ok_or_else(|| StartFailure::fatal("the task has no image"))?;
        let image = fetch(node, task, container, &secrets).await?;
        run_on(&image, &spec, &mut launch)?;
        let name = launch.user.unwrap_or_default();
        blocking(move || User::in_layers(&name, &image.layers())).await.map_err(StartFailure::fatal)
    };
    user.await.map_err(|it: StartFailure| StartFailure { cause: redact(&it.cause, &secrets), ..it })
}

/// The user of a task on the host, if that is not the agent's. An unknown name fails the start later.
pub fn host_uid(spec: &Task) -> Option<u32> {
    let user = spec.user.as_deref().filter(|_| !spec.driver.is_isolated())?;
    let has_others = piton_os::IdMap::current() != piton_os::IdMap::Single;
    User::on_host(user).ok().filter(|user| has_others && !user.is_root()).map(|it| it.uid.as_raw())
}

async fn fetch(
    node: &Node,
    task: &TaskScope,
    container: &Container,
    secrets: &[Secret],
) -> Result<Image, StartFailure> {
    let note = |kind, line: String| {
        task.alloc.journal.note(Some(&task.spec.name), kind, redact(&line, secrets));
    };
    let image = node.images.get(container, &|line| note(EventKind::Downloading, line)).await;
    let image = image.map_err(|error| StartFailure {
        cause: error.to_string(),
        recoverable: error.is_recoverable(),
    })?;
    if let Some(error) = &image.unconfirmed {
        let line = format!("running the cached image, though its tag may have moved: {error}");
        note(EventKind::StaleImage, line);
    }
    Ok(image)
}

/// Lays the launch over an image's layers and defaults. Returns the image's stop signal.
fn run_on(image: &Image, spec: &Task, launch: &mut Launch) -> Result<Option<i32>, StartFailure> {
    let process = image.process(&spec.config).map_err(StartFailure::fatal)?;
    launch.program = process.argv.first().cloned().unwrap_or_default();
    launch.argv = process.argv;
    launch.work_dir = process.work_dir;
    launch.user = launch.user.take().or(process.user);
    for (name, value) in process.env {
        launch.env.entry(name).or_insert(value);
    }
    if let Some(isolation) = &mut launch.isolation {
        isolation.root = Root::Layers(image.layers());
        isolation.writable.extend(process.volumes);
    }
    Ok(process.stop_signal.and_then(|name| signal::parse(&name).ok()))
}
