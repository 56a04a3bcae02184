//! How far an allocation and its tasks have come.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::restart::Window;
use crate::driver::Exit;
use crate::hook::{Ended, Restart};
use crate::report::Event;
use crate::spec::id::{AllocId, HookName, TaskName};
use crate::spec::job::{Group, Vars};
use crate::store::Record;

#[derive(Serialize, Deserialize)]
pub struct SavedAlloc {
    pub id: AllocId,
    pub state: AllocState,
    pub events: Vec<Arc<Event>>,
}

impl SavedAlloc {
    /// The state of an allocation that has done nothing yet.
    pub fn new(placement: &super::Placement) -> Self {
        let state = AllocState::new(placement.group());
        Self { id: placement.id.clone(), state, events: Vec::new() }
    }
}

impl Record for SavedAlloc {
    const TABLE: &'static str = "allocs";

    fn key(&self) -> String {
        self.id.to_string()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct AllocState {
    pub stage: Stage,
    /// Whether the directories and `prerun`'s effects are in place. A reboot clears it.
    pub prepared: bool,
    /// Whether some of a sticky disk may still be with the allocations before it.
    #[serde(default)]
    pub awaits_disk: bool,
    /// Set once the job no longer wants this allocation, even if it had finished.
    pub stop: Option<Stop>,
    pub failure: Option<String>,
    /// Whether its tasks are killed at once, and no poststop task runs.
    #[serde(default)]
    pub forced: bool,
    /// Whether `alloc-pre-kill` and the group's `shutdown_delay` are over.
    pub may_kill: bool,
    pub tasks: BTreeMap<TaskName, TaskState>,
    /// When its last process exited.
    pub finished: Option<SystemTime>,
}

/// It moves forward, except that a `prerun` that fails after a reboot leaves it at `Preparing`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stage {
    /// It waits for the allocations that it replaces.
    #[default]
    Placed,
    /// It has their data, if its disk is sticky, and is in `prerun`.
    Preparing,
    Running,
    /// Every process has exited for good, so volumes may be released.
    Ended,
    /// `postrun` has been called on every hook. Claims may remain.
    CleanedUp,
    Released,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Stop {
    pub reason: String,
    /// The allocation that takes its place.
    pub next: Option<AllocId>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TaskState {
    pub phase: TaskPhase,
    /// Also the number of the current run, which names its directory.
    pub restarts: u32,
    pub failure: Option<String>,
    pub pid: Option<u32>,
    pub started: Option<SystemTime>,
    pub finished: Option<SystemTime>,
    pub last_exit: Option<Ended>,
    pub window: Window,
    /// The host rebooted during this run, so losing it is not the task's fault.
    pub interrupted: bool,
    /// What the current run was started with.
    pub run: RunFacts,
    /// The hooks that wait for a tick.
    pub ticks: Vec<HookName>,
    /// How much output of all its runs could not be written to its logs.
    #[serde(default)]
    pub dropped_bytes: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RunFacts {
    /// The variables that hooks set, without secrets.
    pub hook_env: Vars,
    /// Keeps the image from GC.
    pub image: Option<String>,
    pub kill_signal: Option<i32>,
    /// This run's part of the task's dropped output, as far as it has been reported.
    #[serde(default)]
    pub dropped_bytes: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum TaskPhase {
    /// Not started, unless the agent died as it did so: the run's directory knows.
    #[default]
    Pending,
    /// The same, for a later run that must not start before this time.
    Restarting(SystemTime),
    /// Running, and in `poststart`.
    Started,
    Running,
    /// Told to end, for a stop or a restart. `warned` says that `task-pre-kill` is over.
    Killing {
        restart: Option<Restart>,
        warned: bool,
    },
    /// The process is gone, and `exited` is owed.
    Exited {
        restart: Option<Restart>,
    },
    /// It will not run again, and `stop` is owed.
    Finished,
    Dead,
}

impl TaskState {
    pub fn note_exit(&mut self, exit: Exit) {
        let (requested, restart) = match self.phase.clone() {
            TaskPhase::Killing { restart, .. } => (true, restart),
            _ => (false, None),
        };
        (self.phase, self.pid, self.ticks) = (TaskPhase::Exited { restart }, None, Vec::new());
        self.last_exit = Some(Ended { exit, requested });
    }
}

impl TaskPhase {
    pub fn has_process(&self) -> bool {
        matches!(self, Self::Started | Self::Running | Self::Killing { .. })
    }

    /// The task's state in Nomad's words.
    pub fn word(&self) -> &'static str {
        match self {
            Self::Pending | Self::Restarting(_) => "pending",
            Self::Dead => "dead",
            _ => "running",
        }
    }
}

impl AllocState {
    pub fn new(group: &Group) -> Self {
        let tasks = group.tasks.iter().map(|task| (task.name.clone(), TaskState::default()));
        Self { tasks: tasks.collect(), awaits_disk: true, ..Self::default() }
    }

    /// The allocation's client status in Nomad's words.
    pub fn word(&self) -> &'static str {
        match (self.stage >= Stage::Ended, &self.failure) {
            (true, Some(_)) => "failed",
            (true, None) => "complete",
            _ if self.tasks.values().any(|task| task.started.is_some()) => "running",
            _ => "pending",
        }
    }

    /// When its work ended. That is earlier than now if no agent was there to see it.
    pub fn last_finish(&self) -> SystemTime {
        self.tasks.values().filter_map(|task| task.finished).max().unwrap_or_else(SystemTime::now)
    }

    /// After a reboot, mounts and processes are gone though the state remains.
    pub fn note_reboot(&mut self) {
        self.prepared = false;
        self.tasks.values_mut().for_each(|task| task.interrupted = true);
    }
}
