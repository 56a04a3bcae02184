//! Processes, their mounts and their logs.
//!
//! ```text
//! agent ── spawner ─┬─ supervisor ─┬─ init      an isolated task; init is PID 1 of its namespace
//!                   │              └─ task
//!                   └─ guard ── supervisor ── task       a task on the host
//! ```
//!
//! Only the spawner ends with the agent. Each supervisor is found again through its run directory.

mod cgroup;
mod connections;
mod error;
mod exec;
mod launch;
pub mod logs;
mod process;
mod procfs;
mod record;
mod run;
mod sandbox;
mod spawner;
mod strays;
mod supervisor;
mod sys;
#[cfg(test)]
mod tests;
mod wire;

use std::io;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use tokio::sync::OnceCell;

pub use cgroup::Controller;
pub use error::StartError;
pub use exec::{ExecControl, ExecRequest, ExecSession, WindowSize};
pub use launch::*;
pub use logs::LogStream;
pub use process::{Process, Stats};
pub use spawner::{NAME as SPAWNER_NAME, main as spawner_main};
pub use supervisor::{User, is_harmless};

use cgroup::Layout;
use run::{Found, Run};
use spawner::Spawner;
use strays::Census;
use supervisor::Order;

use crate::sync::blocking;

/// A request is lost only if the spawner is killed while it waits there.
const START_ATTEMPTS: usize = 3;

/// Starts tasks, and finds those that an earlier agent started.
#[derive(Default)]
pub struct Driver {
    spawner: Spawner,
    cgroups: OnceLock<Result<Layout, String>>,
    /// Taken when it is first needed. All that earlier agents started is in it.
    census: OnceCell<Arc<Census>>,
}

impl Driver {
    pub fn new() -> Self {
        Self::default()
    }

    /// Says why a kind of limit is not applied on this machine, if it is not.
    pub fn can_limit(&self, controller: Controller) -> Result<(), String> {
        self.cgroups().as_ref().map_err(String::clone)?.offers(controller)
    }

    fn cgroups(&self) -> &Result<Layout, String> {
        self.cgroups.get_or_init(Layout::discover)
    }

    /// Returns once the program is executing. If this is cancelled the task may still start, and
    /// [`Driver::adopt`] tells. The host's paths in `launch` must be absolute.
    pub async fn start(&self, launch: Launch) -> Result<Process, StartError> {
        let run = Run::new(&launch.run_dir);
        let layout = self.cgroups().as_ref().ok().filter(|_| launch.limits.is_some());
        let cgroup = layout.map(|layout| layout.cgroup(&launch.run_dir));
        let order = Order { launch, cgroup };
        for _ in 0..START_ATTEMPTS {
            let turn = connections::for_request().await;
            self.spawner.submit(run.prepare().await?, &order).await?;
            drop(turn);
            match run.find().await? {
                Found::Started(process) => return Ok(process),
                Found::Failed(error) => return Err(error),
                Found::Nothing => {}
            }
        }
        Err(StartError::System(
            "cannot create the task's supervisor; check the limits on processes and memory".into(),
        ))
    }

    /// Finds a run again, whether or not it has ended. `None` means that the task never started, or
    /// that the run's files are lost; either way, none of its processes is left.
    pub async fn adopt(&self, run_dir: &Path) -> io::Result<Option<Process>> {
        let found = if run_dir.exists() { Run::new(run_dir).find().await? } else { Found::Nothing };
        match found {
            Found::Started(process) => Ok(Some(process)),
            Found::Failed(_) => Ok(None),
            Found::Nothing => {
                let take = || blocking(|| Census::take().map(Arc::new));
                let census = self.census.get_or_try_init(take).await?.clone();
                if census.has(run_dir) {
                    let dir = run_dir.to_owned();
                    blocking(move || census.end(&dir)).await?;
                }
                Ok(None)
            }
        }
    }

    /// Ends a run that cannot be adopted, whatever has become of its supervisor and its files.
    pub async fn end(&self, run_dir: &Path) -> io::Result<()> {
        Run::new(run_dir).end_strays().await?;
        self.destroy(run_dir).await
    }

    /// Kills what is in a run's cgroup and removes that, without the help of the run's files.
    pub async fn clear_cgroup(&self, run_dir: &Path) -> io::Result<()> {
        let cgroup = self.cgroups().as_ref().ok().map(|layout| layout.cgroup(run_dir));
        blocking(move || cgroup.map_or(Ok(()), |cgroup| cgroup.remove())).await
    }

    /// Kills whatever is left of a run, and removes its cgroups and its directory.
    pub async fn destroy(&self, run_dir: &Path) -> io::Result<()> {
        Run::new(run_dir).destroy().await
    }
}
