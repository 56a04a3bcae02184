//! From a task, and what hooks gave it, to what the driver is asked to run.

use std::path::PathBuf;
use std::sync::Arc;

use super::isolation::isolation;
use super::policy::check_policy;
use super::state::RunFacts;
use super::{Node, env};
use crate::driver::{self, Launch, Limits, Output};
use crate::hook::{Failure, Outputs, Point, Subject, TaskScope};
use crate::image::Image;
use crate::os::DEFAULT_PATH;
use crate::report::EventKind;
use crate::spec::hook::SecretSource;
use crate::spec::job::{Container, DriverKind, Task, TaskConfig, Vars};
use crate::spec::secret::{Secret, redact};
use crate::spec::signal;
use crate::sync::Unpoisoned;

const MIB: u64 = 1 << 20;

/// Why a task did not start.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct StartFailure {
    pub cause: String,
    pub recoverable: bool,
}

impl From<Failure> for StartFailure {
    fn from(failure: Failure) -> Self {
        Self { cause: failure.to_string(), recoverable: failure.recoverable }
    }
}

impl From<std::io::Error> for StartFailure {
    fn from(error: std::io::Error) -> Self {
        Self { cause: error.to_string(), recoverable: true }
    }
}

pub fn hopeless(cause: impl ToString) -> StartFailure {
    StartFailure { cause: cause.to_string(), recoverable: false }
}

/// A run that is ready to start.
pub struct Prepared {
    pub launch: Launch,
    pub facts: RunFacts,
    /// Keeps the layers from GC until the facts are saved.
    _image: Option<Image>,
    secrets: Vec<Secret>,
}

impl Prepared {
    pub async fn start(self, node: &Node) -> Result<driver::Process, StartFailure> {
        node.driver.start(self.launch).await.map_err(|error| StartFailure {
            // The command may have been expanded from a secret variable.
            cause: redact(&error.to_string(), &self.secrets),
            recoverable: error.is_recoverable(),
        })
    }
}

/// Calls `prestart`, fetches the image and builds the launch.
pub async fn prepare(
    node: &Node,
    task: &Arc<TaskScope>,
    run_dir: PathBuf,
) -> Result<Prepared, StartFailure> {
    {
        let mut live = task.live.locked();
        (live.outputs, live.hook_env) = Default::default();
        live.ticks.clear();
    }
    node.hooks.setup(Point::Prestart, &Subject::of_task(task)).await?;
    let outputs = std::mem::take(&mut task.live.locked().outputs);
    // The image, the command or a path may be expanded from a secret variable.
    let secrets = outputs.secrets();
    let built = build(node, task, run_dir, outputs).await;
    built.map_err(|it| StartFailure { cause: redact(&it.cause, &secrets), ..it })
}

async fn build(
    node: &Node,
    task: &TaskScope,
    run_dir: PathBuf,
    outputs: Outputs,
) -> Result<Prepared, StartFailure> {
    let (mut env, secrets) = (task.base_env.clone(), outputs.secrets());
    env.extend(
        outputs.env.iter().map(|(name, (_, value))| (name.clone(), value.expose().to_owned())),
    );
    let spec = expanded(task, &env);
    check_policy(&spec, &node.config.tasks).map_err(hopeless)?;

    let (dir, isolated) = (&task.alloc.dir, spec.driver.is_isolated());
    let mut facts =
        RunFacts { hook_env: outputs.plain_env(), image: None, kill_signal: spec.kill_signal };
    let mut launch = Launch {
        run_dir,
        program: String::new(),
        argv: spec.config.command.iter().chain(&spec.config.args).cloned().collect(),
        env: Vars::new(),
        work_dir: match spec.config.bundled {
            _ if isolated => "/".into(),
            true => node.data_dir.clone(),
            false => dir.task(&spec.name).root().to_owned(),
        },
        user: spec.user.clone().or((spec.driver == DriverKind::Exec).then(|| "nobody".into())),
        isolation: None,
        network_namespace: None,
        limits: (!spec.config.bundled).then(|| limits(&spec)),
        output: output(&spec, dir.logs()),
    };
    let mut image = None;
    if let Some(container) = &spec.config.container {
        let progress = |line: String| {
            task.alloc.journal.note(
                Some(&spec.name),
                EventKind::Downloading,
                redact(&line, &secrets),
            )
        };
        let fetched = node.images.get(container, &progress).await.map_err(|error| {
            StartFailure { cause: error.to_string(), recoverable: error.is_recoverable() }
        })?;
        let process = fetched.process(&spec.config).map_err(hopeless)?;
        (launch.argv, launch.env, launch.work_dir) = (process.argv, process.env, process.work_dir);
        launch.user = launch.user.or(process.user);
        let stop_signal = process.stop_signal.and_then(|name| signal::parse(&name).ok());
        facts.kill_signal = facts.kill_signal.or(stop_signal).or(Some(libc::SIGTERM));
        facts.image = Some(fetched.id().to_owned());
        image = Some(fetched);
    } else {
        launch.env = match spec.config.from_nomad {
            true => [("PATH".into(), DEFAULT_PATH.into())].into(),
            false => env::inherited(isolated, &secret_variables(node)),
        };
        launch.work_dir.extend(&spec.config.work_dir);
    }
    launch.env.extend(env);
    launch.program = match launch.argv.first() {
        Some(_) if spec.config.bundled => "/proc/self/exe".into(),
        Some(program) => program.clone(),
        None => return Err(hopeless("the task has no command")),
    };
    if isolated {
        launch.isolation = Some(isolation(task, &spec, image.as_ref(), outputs).map_err(hopeless)?);
    }
    Ok(Prepared { launch, facts, _image: image, secrets })
}

/// The task, with `${…}` expanded in its user and its driver's config.
fn expanded(task: &TaskScope, env: &Vars) -> Task {
    let mut spec = Task::clone(&task.spec);
    if spec.config.from_nomad {
        return spec;
    }
    let TaskConfig { command, args, work_dir, container, .. } = &mut spec.config;
    let mut texts: Vec<_> =
        args.iter_mut().chain(command).chain(work_dir).chain(&mut spec.user).collect();
    if let Some(Container { image, entrypoint, binds, devices, auth, .. }) = container {
        texts.push(image);
        texts.extend(entrypoint.iter_mut().flatten());
        texts.extend(binds.iter_mut().flat_map(|it| [&mut it.source, &mut it.target]));
        texts.extend(devices.iter_mut().flat_map(|it| [&mut it.host_path, &mut it.container_path]));
        if let Some(auth) = auth {
            auth.password = Secret::new(task.expand(auth.password.expose(), env));
            texts.push(&mut auth.username);
        }
    }
    texts.into_iter().for_each(|text| *text = task.expand(text, env));
    spec
}

/// The agent's variables from which hooks read secrets.
fn secret_variables(node: &Node) -> Vec<String> {
    let hooks = node.hooks.list();
    let sources = hooks.iter().flat_map(|hook| hook.definition.secrets.values());
    let name = |source: &SecretSource| match source {
        SecretSource::Env(name) => Some(name.clone()),
        SecretSource::File(_) => None,
    };
    sources.filter_map(name).collect()
}

fn limits(task: &Task) -> Limits {
    let resources = &task.resources;
    Limits {
        cpu_shares: resources.cpu_mhz.into(),
        cores: resources.cores,
        memory_bytes: resources.memory_mb.saturating_mul(MIB),
        memory_max_bytes: resources.memory_max_mb.map(|mb| mb.saturating_mul(MIB)),
    }
}

fn output(task: &Task, dir: PathBuf) -> Output {
    if task.logs.disabled {
        return Output::Discarded;
    }
    let max_file_bytes = task.logs.max_file_size_mb.saturating_mul(MIB);
    Output::Rotated {
        dir,
        name: task.name.to_string(),
        max_files: task.logs.max_files,
        max_file_bytes,
    }
}
