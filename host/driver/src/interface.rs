//! What the lifecycle asks of a driver and of its processes. The simulation has fakes of both.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::{Controller, ExecRequest, ExecSession, Exit, Launch, StartError, Stats};

/// Starts tasks, and finds those that an earlier agent started.
#[async_trait::async_trait]
pub trait Driver: Send + Sync {
    /// Says why a kind of limit is not applied on this machine, if it is not.
    fn can_limit(&self, controller: Controller) -> Result<(), String>;

    /// Returns once the program is executing. If this is cancelled the task may still start, and
    /// [`Driver::adopt`] tells. The host's paths in `launch` must be absolute.
    async fn start(&self, launch: Launch) -> Result<Process, StartError>;

    /// Finds a run again, whether or not it has ended. `None` means that the task never started, or
    /// that the run's files are lost; either way, none of its processes is left.
    async fn adopt(&self, run_dir: &Path) -> io::Result<Option<Process>>;

    /// Ends a run that cannot be adopted, whatever has become of its supervisor and its files.
    async fn end(&self, run_dir: &Path) -> io::Result<()>;

    /// Kills what is in a run's cgroup and removes that, without the help of the run's files.
    async fn clear_cgroup(&self, run_dir: &Path) -> io::Result<()>;

    /// Kills whatever is left of a run, and removes its cgroups and its directory.
    async fn destroy(&self, run_dir: &Path) -> io::Result<()>;
}

/// The agent's handle on one run of a task. Dropping it leaves the task running.
pub type Process = Arc<dyn TaskProcess>;

#[async_trait::async_trait]
pub trait TaskProcess: Send + Sync {
    /// As the host sees it. It is 0 for a run that was lost while it started.
    fn pid(&self) -> u32;

    fn started_at(&self) -> SystemTime;

    /// Cancel-safe, for any number of callers.
    async fn wait(&self) -> Exit;

    /// Resolves with how much output has not reached the logs, once that is more than `known`.
    /// It learns that only while someone is in [`TaskProcess::wait`].
    async fn dropped_more_than(&self, known: u64) -> u64;

    /// Signals the task's own process. It is no error if that has ended.
    async fn signal(&self, signal: i32) -> io::Result<()>;

    /// Kills every process of the run, and returns when they are gone.
    async fn kill(&self) -> Exit;

    /// Sends a signal, and SIGKILL if the run has not ended within the timeout.
    async fn terminate(&self, signal: i32, timeout: Duration) -> Exit;

    /// Fails with `NotFound` once the run has ended.
    async fn stats(&self) -> io::Result<Stats>;

    /// The directory of its cgroup, by controller. It is empty if it has none, or has ended.
    fn cgroups(&self) -> BTreeMap<String, PathBuf> {
        BTreeMap::new()
    }

    /// Runs a command with the task's environment, user, namespaces, cgroup and capabilities.
    async fn exec(&self, request: ExecRequest) -> Result<ExecSession, StartError>;
}
