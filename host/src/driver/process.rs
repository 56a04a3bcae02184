//! The agent's handle on one run of a task.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};
use std::{fmt, io};

use rustix::process::Signal;
use tokio::sync::{OnceCell, watch};

use super::connections::{self, Permit};
use super::record::{Begun, Started};
use super::run::{Found, Run};
use super::wire::{AsyncChannel, Reply, Request};
use super::{ExecRequest, ExecSession, Exit, StartError, exec, procfs};
use crate::sync::{Unpoisoned, blocking};

/// How soon to look again when the agent itself is short of something, such as descriptors.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// How long a supervisor may take to pass on a signal, or to report a killed task's end.
const SUPERVISOR_PATIENCE: Duration = Duration::from_secs(3);

const FROZEN_CHECK: Duration = Duration::from_millis(250);
const MAX_FROZEN: Duration = Duration::from_secs(600);

/// What all the processes of a run use.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Stats {
    /// User and system time since the start.
    pub cpu_time: Duration,
    /// In use now, without the file cache that the kernel can drop.
    pub memory_bytes: u64,
}

/// Dropping it leaves the task running.
#[derive(Clone)]
pub struct Process(Arc<Inner>);

struct Inner {
    run: Run,
    started: Started,
    /// Where the exit will be announced. It is closed then, however long the handle is kept.
    watch: Mutex<Option<Arc<(AsyncChannel, Permit)>>>,
    exit: OnceCell<Exit>,
    dropped_bytes: watch::Sender<u64>,
}

impl Process {
    pub(super) fn running(run: Run, started: Started, watch: AsyncChannel) -> Self {
        let watch = Mutex::new(connections::for_watch().map(|permit| Arc::new((watch, permit))));
        Self(Arc::new(Inner {
            run,
            started,
            watch,
            exit: OnceCell::new(),
            dropped_bytes: Default::default(),
        }))
    }

    pub(super) fn ended(run: Run, started: Started, exit: Exit) -> Self {
        Self(Arc::new(Inner {
            run,
            started,
            watch: Mutex::new(None),
            exit: exit.into(),
            dropped_bytes: Default::default(),
        }))
    }

    /// As the host sees it. It is 0 for a run that was lost while it started.
    pub fn pid(&self) -> u32 {
        self.0.started.task.pid
    }

    pub fn started_at(&self) -> SystemTime {
        self.0.started.at
    }

    /// Cancel-safe, for any number of callers.
    pub async fn wait(&self) -> Exit {
        let exit = self.0.exit.get_or_init(|| self.learn_exit()).await;
        *self.0.watch.locked() = None;
        exit.clone()
    }

    /// Resolves with how much output has not reached the logs, once that is more than `known`.
    /// It learns that only while someone is in [`Process::wait`].
    pub async fn dropped_more_than(&self, known: u64) -> u64 {
        let mut dropped = self.0.dropped_bytes.subscribe();
        dropped.wait_for(|bytes| *bytes > known).await.map_or(known, |bytes| *bytes)
    }

    async fn learn_exit(&self) -> Exit {
        let mut watch = self.0.watch.locked().clone();
        loop {
            if watch.is_none() {
                tokio::time::sleep(RETRY_PAUSE).await;
            } else if let Some(watch) = watch.take() {
                while let Ok(Some(reply)) = watch.0.reply().await {
                    match reply {
                        Reply::Ended(exit) => return exit,
                        Reply::Dropped(bytes) => _ = self.0.dropped_bytes.send_replace(bytes),
                        _ => break,
                    }
                }
            }
            match self.0.run.find().await {
                Ok(Found::Started(found)) => match found.0.exit.get() {
                    Some(exit) => return exit.clone(),
                    None => watch.clone_from(&found.0.watch.locked()),
                },
                Ok(Found::Failed(_) | Found::Nothing) => match self.0.run.end_strays().await {
                    Ok(()) => return Exit::lost(),
                    Err(error) => tracing::warn!(%error, "cannot end a task whose files are lost"),
                },
                // To call the run lost now could unmount a volume under a live task.
                Err(error) => tracing::warn!(%error, "cannot tell yet whether a task has ended"),
            }
        }
    }

    /// Signals the task's own process. It is no error if that has ended.
    pub async fn signal(&self, signal: i32) -> io::Result<()> {
        if !(1..=libc::SIGRTMAX()).contains(&signal) {
            let why = format!("{signal} is not a signal; use 1 to {}", libc::SIGRTMAX());
            return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        }
        if self.0.exit.initialized() {
            return Ok(());
        }
        let request = Request::Signal(signal);
        let asked = tokio::time::timeout(SUPERVISOR_PATIENCE, self.0.run.ask(&request, &[])).await;
        // A supervisor that is only slow still passes it on, and a task may take a second one amiss.
        if asked.map_or(signal == libc::SIGKILL, |answer| !matches!(answer, Ok(Some(_)))) {
            // SAFETY: it is only sent, so it does no harm if libc reserves it.
            self.0.started.task.signal(unsafe { Signal::from_raw_unchecked(signal) });
        }
        Ok(())
    }

    /// Kills every process of the run, and returns when they are gone.
    pub async fn kill(&self) -> Exit {
        let insist = async {
            loop {
                // The supervisor kills all the others when the task's own process ends.
                _ = self.signal(libc::SIGKILL).await;
                tokio::time::sleep(SUPERVISOR_PATIENCE).await;
                if let Err(error) = self.0.run.end_strays().await {
                    tracing::warn!(%error, "cannot kill a task yet");
                }
            }
        };
        tokio::select! { biased; exit = self.wait() => exit, never = insist => never }
    }

    /// Sends a signal, and SIGKILL if the run has not ended within the timeout.
    pub async fn terminate(&self, signal: i32, timeout: Duration) -> Exit {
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

    /// Leaves out the time for which it is frozen, and so cannot act on a signal.
    async fn has_run_for(&self, mut left: Duration) {
        let mut excused = MAX_FROZEN;
        while !left.is_zero() {
            let step = left.min(FROZEN_CHECK);
            tokio::time::sleep(step).await;
            match excused.checked_sub(step).filter(|_| self.0.started.task.is_frozen()) {
                Some(rest) => excused = rest,
                None => left -= step,
            }
        }
    }

    /// Fails with `NotFound` once the run has ended.
    pub async fn stats(&self) -> io::Result<Stats> {
        let Self(inner) = self.clone();
        blocking(move || match inner.run.read::<Begun>()? {
            Some(begun) if !inner.exit.initialized() && inner.started.task.exists() => {
                let init = inner.started.init.map(|init| init.pid);
                match begun.cgroup {
                    Some(cgroup) => cgroup.stats(),
                    None => Ok(procfs::usage_below(begun.supervisor.pid, init)),
                }
            }
            _ => Err(io::Error::new(io::ErrorKind::NotFound, "the task has ended")),
        })
        .await
    }

    /// Runs a command with the task's environment, user, namespaces, cgroup and capabilities.
    pub async fn exec(&self, request: ExecRequest) -> Result<ExecSession, StartError> {
        exec::start(&self.0.run, self.0.started.protocol, request).await
    }
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Process").field("pid", &self.pid()).finish_non_exhaustive()
    }
}
