//! The steps before a run can start: `prestart`, the policy check, and the image.

use std::path::PathBuf;
use std::sync::Arc;

use super::state::RunFacts;
use super::{Node, launch, policy};
use crate::driver::{self, Launch, Root, User};
use crate::hook::{Failure, Outputs, Point, Subject, TaskScope};
use crate::image::Image;
use crate::report::EventKind;
use crate::spec::job::{Container, Task};
use crate::spec::secret::{Secret, redact};
use crate::spec::signal;
use crate::sync::Unpoisoned;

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

/// A run that the policy has allowed. Only [`prepare`] makes one.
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
    let (dir, secrets) = (&task.alloc.dir, outputs.secrets());
    let mut env = task.base_env.clone();
    env.extend(
        outputs.env.iter().map(|(name, (_, value))| (name.clone(), value.expose().to_owned())),
    );
    let spec = launch::expanded(&task.spec, &env, &node.facts).map_err(hopeless)?;
    let mut facts = RunFacts {
        hook_env: outputs.plain_env(),
        kill_signal: spec.kill_signal,
        ..RunFacts::default()
    };
    let mounts = outputs.mounts.into_values().map(|(_, mount)| mount).collect();
    let mut launch = launch::of(node, dir, &spec, env, mounts, run_dir).map_err(hopeless)?;
    // Before the image is fetched, which may read a file of the host's. It adds no right.
    policy::check(node, &task.spec.job, dir, &spec, &launch).map_err(hopeless)?;

    let mut image = None;
    if let Some(container) = &spec.config.container {
        let fetched = fetch(node, task, container, &secrets).await?;
        let stop_signal = run_on(&fetched, &spec, &mut launch)?;
        facts.kill_signal = facts.kill_signal.or(stop_signal).or(Some(libc::SIGTERM));
        facts.image = Some(fetched.id().to_owned());
        image = Some(fetched);
    }
    if launch.argv.is_empty() {
        return Err(hopeless("the task has no command"));
    }
    if let Some(uid) = host_uid(&spec) {
        let admitted = dir.admit(uid).and_then(|()| match spec.csi_plugin {
            Some(_) => node.data_dir.csi().admit(&task.alloc.id, &spec.name, uid),
            None => Ok(()),
        });
        admitted.map_err(|error| match error.kind() {
            std::io::ErrorKind::Unsupported => hopeless(error),
            _ => error.into(),
        })?;
    }
    Ok(Prepared { launch, facts, _image: image, secrets })
}

/// The user of a task on the host, if that is not the agent's. An unknown name fails the start later.
pub(super) fn host_uid(spec: &Task) -> Option<u32> {
    let user = spec.user.as_deref().filter(|_| !spec.driver.is_isolated())?;
    let has_others = crate::os::IdMap::current() != crate::os::IdMap::Single;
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
    let process = image.process(&spec.config).map_err(hopeless)?;
    launch.program = process.argv.first().cloned().unwrap_or_default();
    launch.argv = process.argv;
    launch.work_dir = process.work_dir;
    launch.user = launch.user.take().or(process.user);
    for (name, value) in process.env {
        launch.env.entry(name).or_insert(value);
    }
    if let Some(isolation) = &mut launch.isolation {
        isolation.root = Root::Layers(image.layers());
    }
    Ok(process.stop_signal.and_then(|name| signal::parse(&name).ok()))
}
