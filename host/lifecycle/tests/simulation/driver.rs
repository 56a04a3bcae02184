//! The fake driver. Its processes outlive an agent, and exit when the schedule says so.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use parking_lot::Mutex;
use piton_driver::{
    Controller, Driver, ExecRequest, ExecSession, Exit, Launch, Mount, Process, StartError, Stats,
    TaskProcess,
};
use tokio::sync::watch;

use crate::clock;

#[derive(Default)]
pub struct FakeDriver {
    runs: Mutex<BTreeMap<PathBuf, Arc<FakeProcess>>>,
    /// What the lifecycle did that no driver allows.
    pub violations: Mutex<Vec<String>>,
}

pub struct FakeProcess {
    /// `run/<allocation>/<task>/<number>`
    pub run_dir: PathBuf,
    pub mounts: Vec<Mount>,
    pub is_signalled: AtomicBool,
    started: SystemTime,
    exit: watch::Sender<Option<Exit>>,
}

impl FakeDriver {
    pub fn running(&self) -> Vec<Arc<FakeProcess>> {
        self.runs.lock().values().filter(|it| it.exit.borrow().is_none()).cloned().collect()
    }

    pub fn has_runs(&self) -> bool {
        !self.runs.lock().is_empty()
    }
}

impl FakeProcess {
    pub fn belongs_to(&self, alloc: &str) -> bool {
        self.run_dir.ancestors().nth(2).unwrap().ends_with(alloc)
    }

    pub fn end(&self, exit: Exit) {
        self.exit.send_modify(|it| _ = it.get_or_insert(Exit { at: clock::now(), ..exit }));
    }
}

#[async_trait::async_trait]
impl Driver for FakeDriver {
    fn can_limit(&self, _: Controller) -> Result<(), String> {
        Ok(())
    }

    async fn start(&self, launch: Launch) -> Result<Process, StartError> {
        let run_dir = launch.run_dir;
        let is_twin = |other: &Arc<FakeProcess>| other.run_dir.parent() == run_dir.parent();
        if self.running().iter().any(is_twin) || self.runs.lock().contains_key(&run_dir) {
            self.violations.lock().push("a task was started twice".into());
        }
        fs::create_dir_all(&run_dir)?;
        let process = Arc::new(FakeProcess {
            run_dir: run_dir.clone(),
            mounts: launch.isolation.unwrap().mounts,
            is_signalled: AtomicBool::new(false),
            started: clock::now(),
            exit: watch::Sender::new(None),
        });
        self.runs.lock().insert(run_dir, process.clone());
        Ok(process)
    }

    async fn adopt(&self, run_dir: &Path) -> io::Result<Option<Process>> {
        Ok(self.runs.lock().get(run_dir).map(|process| process.clone() as Process))
    }

    async fn end(&self, _: &Path) -> io::Result<()> {
        unreachable!("every run can be adopted")
    }

    async fn clear_cgroup(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    async fn destroy(&self, run_dir: &Path) -> io::Result<()> {
        if self.runs.lock().remove(run_dir).is_some_and(|it| it.exit.borrow().is_none()) {
            self.violations.lock().push("a run was removed while it ran".into());
        }
        fs::remove_dir(run_dir)
    }
}

#[async_trait::async_trait]
impl TaskProcess for FakeProcess {
    fn pid(&self) -> u32 {
        1
    }

    fn started_at(&self) -> SystemTime {
        self.started
    }

    async fn wait(&self) -> Exit {
        self.exit.subscribe().wait_for(Option::is_some).await.unwrap().clone().unwrap()
    }

    async fn dropped_more_than(&self, _: u64) -> u64 {
        std::future::pending().await
    }

    async fn signal(&self, _: i32) -> io::Result<()> {
        self.is_signalled.store(true, Relaxed);
        Ok(())
    }

    async fn kill(&self) -> Exit {
        self.end(Exit::new(128 + libc::SIGKILL, Some(libc::SIGKILL)));
        self.wait().await
    }

    async fn terminate(&self, signal: i32, timeout: Duration) -> Exit {
        self.signal(signal).await.unwrap();
        match tokio::time::timeout(timeout, self.wait()).await {
            Ok(exit) => exit,
            Err(_) => self.kill().await,
        }
    }

    async fn stats(&self) -> io::Result<Stats> {
        unreachable!("the lifecycle reads no statistics")
    }

    async fn exec(&self, _: ExecRequest) -> Result<ExecSession, StartError> {
        unreachable!("no hook here has the exec grant")
    }
}
