//! The agent's handle on one run of a task.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use piton_os::sync::blocking;
use rustix::process::Signal;
use tokio::sync::{OnceCell, watch};
use tokio::time::timeout;

use crate::cgroup::Cgroup;
use crate::connections::{self, Permit};
use crate::interface::{Process, TaskProcess};
use crate::record::{Begun, Started};
use crate::run::{Found, RunDir};
use crate::wire::{AsyncChannel, Reply, Request};
use crate::{ExecRequest, ExecSession, Exit, StartError, Stats, exec, procfs};

/// How soon to look again when the agent itself is short of something, such as descriptors.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// How long a supervisor may take to pass on a signal, or to report a killed task's end.
const SUPERVISOR_TIMEOUT: Duration = Duration::from_secs(3);

const FROZEN_CHECK: Duration = Duration::from_millis(250);
const MAX_FROZEN: Duration = Duration::from_secs(600);

pub struct Supervised {
    run: RunDir,
    started: Started,
    /// Where the exit will be announced. It is closed then, however long the handle is kept.
    watch: Mutex<Option<Arc<(AsyncChannel, Permit)>>>,
    exit: OnceCell<Exit>,
    dropped_bytes: watch::Sender<u64>,
}

impl Supervised {
    /// `None` if the run never started. The error says why its start failed.
    pub fn of(run: &RunDir, found: Found) -> Result<Option<Process>, StartError> {
        let (started, watch, exit) = match found {
            Found::Running(started, channel) => (started, watch_through(channel), None),
            Found::Ended(started, exit) => (started, None, Some(exit)),
            Found::Failed(error) => return Err(error),
            Found::Nothing => return Ok(None),
        };
        Ok(Some(Arc::new(Self {
            run: run.clone(),
            started,
            watch: Mutex::new(watch),
            exit: OnceCell::new_with(exit),
            dropped_bytes: Default::default(),
        })))
    }

    async fn learn_exit(&self) -> Exit {
        let mut watch = self.watch.lock().clone();
        loop {
            if watch.is_none() {
                tokio::time::sleep(RETRY_PAUSE).await;
            } else if let Some(watch) = watch.take() {
                while let Ok(Some(reply)) = watch.0.reply().await {
                    match reply {
                        Reply::Ended(exit) => return exit,
                        Reply::Dropped(bytes) => _ = self.dropped_bytes.send_replace(bytes),
                        _ => break,
                    }
                }
            }
            match self.run.find().await {
                Ok(Found::Ended(_, exit)) => return exit,
                Ok(Found::Running(_, channel)) => watch = watch_through(channel),
                Ok(Found::Failed(_) | Found::Nothing) => match self.run.end_strays().await {
                    Ok(()) => return Exit::lost(),
                    Err(error) => tracing::warn!(%error, "cannot end a task whose files are lost"),
                },
                // To call the run lost now could unmount a volume under a live task.
                Err(error) => tracing::warn!(%error, "cannot tell yet whether a task has ended"),
            }
        }
    }

    /// Leaves out the time for which it is frozen, and so cannot act on a signal.
    async fn has_run_for(&self, mut left: Duration) {
        let mut excused = MAX_FROZEN;
        while !left.is_zero() {
            let step = left.min(FROZEN_CHECK);
            tokio::time::sleep(step).await;
            match excused.checked_sub(step).filter(|_| self.started.task.is_frozen()) {
                Some(rest) => excused = rest,
                None => left -= step,
            }
        }
    }
}

/// `None` while the agent watches as many runs as it may.
fn watch_through(channel: AsyncChannel) -> Option<Arc<(AsyncChannel, Permit)>> {
    connections::for_watch().map(|permit| Arc::new((channel, permit)))
}

#[async_trait::async_trait]
impl TaskProcess for Supervised {
    fn pid(&self) -> u32 {
        self.started.task.pid
    }

    fn started_at(&self) -> SystemTime {
        self.started.at
    }

    async fn wait(&self) -> Exit {
        let exit = self.exit.get_or_init(|| self.learn_exit()).await;
        *self.watch.lock() = None;
        exit.clone()
    }

    async fn dropped_more_than(&self, known: u64) -> u64 {
        let mut dropped = self.dropped_bytes.subscribe();
        dropped.wait_for(|bytes| *bytes > known).await.map_or(known, |bytes| *bytes)
    }

    async fn signal(&self, signal: i32) -> io::Result<()> {
        if !(1..=libc::SIGRTMAX()).contains(&signal) {
            let why = format!("{signal} is not a signal; use 1 to {}", libc::SIGRTMAX());
            return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        }
        if self.exit.initialized() {
            return Ok(());
        }
        let is_left_to_us = match timeout(SUPERVISOR_TIMEOUT, connections::for_request()).await {
            // So many runs are being asked at once that the request was never sent.
            Err(_) => true,
            Ok(turn) => {
                let request = Request::Signal(signal);
                match timeout(SUPERVISOR_TIMEOUT, self.run.ask_in_turn(turn, &request, &[])).await {
                    Ok(answer) => !matches!(answer, Ok(Some(_))),
                    // A slow supervisor still passes it on, and a task may take a second one amiss.
                    Err(_) => signal == libc::SIGKILL,
                }
            }
        };
        if is_left_to_us {
            // SAFETY: it is only sent, so it does no harm if libc reserves it.
            self.started.task.signal(unsafe { Signal::from_raw_unchecked(signal) });
        }
        Ok(())
    }

    async fn kill(&self) -> Exit {
        let repeat = async {
            loop {
                // The supervisor kills all the others when the task's own process ends.
                _ = self.signal(libc::SIGKILL).await;
                tokio::time::sleep(SUPERVISOR_TIMEOUT).await;
                if let Err(error) = self.run.end_strays().await {
                    tracing::warn!(%error, "cannot kill a task yet");
                }
            }
        };
        tokio::select! { biased; exit = self.wait() => exit, never = repeat => never }
    }

    async fn terminate(&self, signal: i32, timeout: Duration) -> Exit {
        if let Err(error) = self.signal(signal).await {
            tracing::warn!(%error, "cannot signal the task");
        }
        tokio::select! {
            biased;
            exit = self.wait() => return exit,
            () = self.has_run_for(timeout) => {}
        }
        let exit = self.kill().await;
        let timed_out = exit.signal == Some(libc::SIGKILL) && signal != libc::SIGKILL;
        Exit { timed_out, ..exit }
    }

    async fn stats(&self) -> io::Result<Stats> {
        let (run, started) = (self.run.clone(), self.started.clone());
        let has_exited = self.exit.initialized();
        blocking(move || match run.read::<Begun>()? {
            Some(begun) if !has_exited && started.task.exists() => {
                let init = started.init.map(|init| init.pid);
                match begun.cgroup {
                    Some(cgroup) => cgroup.stats(),
                    None => Ok(procfs::usage_below(begun.supervisor.pid, init)),
                }
            }
            _ => Err(io::Error::new(io::ErrorKind::NotFound, "the task has ended")),
        })
        .await
    }

    fn cgroups(&self) -> BTreeMap<String, PathBuf> {
        let begun = self.run.read::<Begun>().ok().flatten().filter(|_| !self.exit.initialized());
        begun.and_then(|it| it.cgroup).map(Cgroup::by_controller).unwrap_or_default()
    }

    async fn exec(&self, request: ExecRequest) -> Result<ExecSession, StartError> {
        exec::start(&self.run, self.started.protocol, request).await
    }
}
