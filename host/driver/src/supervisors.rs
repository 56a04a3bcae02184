//! The real driver: each run has a supervisor, which outlives the agent.

use std::io;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use piton_os::Context;
use piton_os::sync::blocking;
use rustix::process::Signal;
use tokio::sync::OnceCell;

use crate::cgroup::{Controller, Layout};
use crate::interface::{Driver, Process};
use crate::process::Supervised;
use crate::record::Begun;
use crate::run::{Found, RunDir};
use crate::spawner::Spawner;
use crate::strays::Census;
use crate::supervisor::Order;
use crate::{Launch, StartError, connections};

/// How long a killed process may take to go.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);
/// A request is lost only if the spawner is killed while it waits there.
const START_ATTEMPTS: usize = 3;

#[derive(Default)]
pub struct Supervisors {
    spawner: Spawner,
    pub(crate) cgroups: OnceLock<Result<Layout, String>>,
    /// Taken when it is first needed. All that earlier agents started is in it.
    census: OnceCell<Arc<Census>>,
}

impl Supervisors {
    pub(crate) fn cgroups(&self) -> &Result<Layout, String> {
        self.cgroups.get_or_init(Layout::discover)
    }
}

#[async_trait::async_trait]
impl Driver for Supervisors {
    fn can_limit(&self, controller: Controller) -> Result<(), String> {
        self.cgroups().as_ref().map_err(String::clone)?.offers(controller)
    }

    async fn start(&self, launch: Launch) -> Result<Process, StartError> {
        let run = RunDir::new(&launch.run_dir);
        let layout = self.cgroups().as_ref().ok().filter(|_| launch.limits.is_some());
        let cgroup = layout.map(|layout| layout.cgroup(&launch.run_dir));
        let order = Order { launch, cgroup };
        for _ in 0..START_ATTEMPTS {
            let turn = connections::for_request().await;
            self.spawner.submit(run.prepare().await?, &order).await?;
            drop(turn);
            if let Some(process) = Supervised::of(&run, run.find().await?)? {
                return Ok(process);
            }
        }
        Err(StartError::System(
            "cannot create the task's supervisor; check the limits on processes and memory".into(),
        ))
    }

    async fn adopt(&self, run_dir: &Path) -> io::Result<Option<Process>> {
        let run = RunDir::new(run_dir);
        let found = if run_dir.exists() { run.find().await? } else { Found::Nothing };
        match Supervised::of(&run, found) {
            Ok(Some(process)) => Ok(Some(process)),
            Err(_) => Ok(None),
            Ok(None) => {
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

    async fn end(&self, run_dir: &Path) -> io::Result<()> {
        RunDir::new(run_dir).end_strays().await?;
        self.destroy(run_dir).await
    }

    async fn clear_cgroup(&self, run_dir: &Path) -> io::Result<()> {
        let cgroup = self.cgroups().as_ref().ok().map(|layout| layout.cgroup(run_dir));
        blocking(move || cgroup.map_or(Ok(()), |cgroup| cgroup.remove())).await
    }

    async fn destroy(&self, run_dir: &Path) -> io::Result<()> {
        let run = RunDir::new(run_dir);
        let stop = async {
            if let Ok(Some(process)) = Supervised::of(&run, run.find().await?) {
                process.kill().await;
            }
            io::Result::Ok(())
        };
        if !matches!(tokio::time::timeout(KILL_TIMEOUT, stop).await, Ok(Ok(()))) {
            // The supervisor is stuck, perhaps on a FIFO that nobody reads. Its task dies with it.
            run.signal_supervisor(Signal::KILL);
            tokio::time::timeout(KILL_TIMEOUT, run.find())
                .await
                .context(format_args!("stop the processes of {:?}", run.dir))??;
        }
        blocking(move || {
            if let Some(Begun { cgroup: Some(cgroup), .. }) = run.read()? {
                cgroup.remove()?;
            }
            piton_os::remove_tree(&run.dir)
        })
        .await
    }
}
