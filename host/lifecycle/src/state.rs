//! How far an allocation and its tasks have come.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use piton_driver::Exit;
use piton_runtime::{LastExit, Restart};
use piton_spec::id::{AllocId, TaskName};
use piton_spec::job::{Group, Vars};
use piton_spec::patch::Change;
use piton_state::report::{Event, FinishedRun};
use piton_state::store::Record;
use serde::{Deserialize, Serialize};

use crate::error::StartFailure;
use crate::restart::Window;
use crate::start_limit::StartLimit;

#[derive(Serialize, Deserialize)]
pub struct SavedState {
    pub id: AllocId,
    pub state: AllocState,
    pub events: Vec<Arc<Event>>,
}

impl SavedState {
    /// The state of an allocation that has done nothing yet.
    pub fn new(id: AllocId, group: &Group) -> Self {
        Self { id, state: AllocState::new(group), events: Vec::new() }
    }
}

impl Record for SavedState {
    const TABLE: &'static str = "allocs";

    fn key(&self) -> String {
        self.id.to_string()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct AllocState {
    #[serde(rename = "stage")]
    pub phase: AllocPhase,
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
    /// Whether its stop skips every `shutdown_delay`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_hurried: bool,
    /// Whether `alloc-pre-kill` and the group's `shutdown_delay` are over.
    pub may_kill: bool,
    pub tasks: BTreeMap<TaskName, TaskState>,
    /// When its last process exited.
    pub finished: Option<SystemTime>,
    /// The latest that a deployment has asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    /// When it last lost a good verdict.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub doubted: Option<SystemTime>,
    /// As its placement says.
    #[serde(skip)]
    pub is_managed: bool,
    /// Whether `prerun` or `restore` has run since this agent started. No task starts before.
    #[serde(skip)]
    pub is_ready: bool,
    /// Whether `destroy` has been called since this agent started.
    #[serde(skip)]
    pub is_being_destroyed: bool,
}

/// It goes back to `Preparing` only if `prerun` fails after a reboot, or if a managed allocation
/// gets another run after its end.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum AllocPhase {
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

/// Whether an allocation became healthy in time.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub job_version: u64,
    pub at: SystemTime,
    /// Set if it did not.
    pub objection: Option<String>,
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
    pub last_exit: Option<LastExit>,
    /// The `last_exit` that the current run has cleared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier_exit: Option<LastExit>,
    pub window: Window,
    /// The host rebooted during this run, so losing it is not the task's fault.
    pub interrupted: bool,
    /// What the current run was started with.
    pub run: RunFacts,
    /// How much output of all its runs could not be written to its logs.
    #[serde(default)]
    pub dropped_bytes: u64,
    /// For a managed task, what its placer has said of the current run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub order: Option<Order>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Order {
    /// The placer's name for the run.
    pub id: String,
    /// Set once the placer wants the run to end.
    pub kill: Option<Kill>,
    /// Why the run did not start, or why a hook ended it.
    pub problem: Option<String>,
    /// Whether another start may succeed where this one failed.
    #[serde(skip)]
    pub recoverable: bool,
    /// Set while the placer waits for the start.
    #[serde(skip)]
    pub start_limit: Option<StartLimit>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Kill {
    pub signal: Option<i32>,
    /// From the signal until SIGKILL.
    pub timeout: Duration,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RunFacts {
    /// The variables that hooks set, without secrets.
    pub hook_env: Vars,
    /// What hooks changed in its launch.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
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
    /// No further run follows unless its placer orders one, and `stop` is owed.
    Finished,
    Dead,
}

impl TaskState {
    /// The current or latest run, if it ended so.
    pub fn finished_run(&self, exit: &Exit) -> FinishedRun {
        let Exit { code, signal, out_of_memory, lost, timed_out, usage, .. } = *exit;
        FinishedRun {
            restarts: self.restarts,
            started: self.started,
            code,
            signal,
            out_of_memory,
            lost,
            timed_out,
            cpu_time: usage.map(|it| it.cpu_time).unwrap_or_default(),
            peak_memory_bytes: usage.map_or(0, |it| it.peak_memory_bytes),
        }
    }

    pub(crate) fn note_exit(&mut self, exit: Exit) {
        let (requested, restart) = match self.phase.clone() {
            TaskPhase::Killing { restart, .. } => (true, restart),
            _ => (false, None),
        };
        self.phase = TaskPhase::Exited { restart };
        self.pid = None;
        self.last_exit = Some(LastExit { exit, requested });
    }

    /// What a managed task's next run starts from.
    pub(crate) fn next_run(&self) -> Self {
        let restarts = self.restarts.saturating_add(1);
        Self { restarts, last_exit: self.last_exit.clone(), ..Self::default() }
    }

    /// For a managed task whose placer waits for its start.
    pub(crate) fn start_limit(&self) -> Option<StartLimit> {
        self.order.as_ref()?.start_limit.filter(|_| self.phase == TaskPhase::Pending)
    }

    pub(crate) fn finish_order(&mut self, problem: Option<String>) {
        self.phase = TaskPhase::Finished;
        self.order.get_or_insert_default().problem = problem;
    }

    pub(crate) fn fail_order(&mut self, failure: StartFailure) {
        self.order.get_or_insert_default().recoverable = failure.recoverable;
        self.finish_order(Some(failure.cause));
    }

    /// Why a managed task's last run counts as failed, if it does.
    pub(crate) fn last_runs_failure(&self) -> Option<String> {
        let failed = self.last_exit.as_ref().filter(|it| !it.requested && it.exit.code != 0);
        let problem = self.order.as_ref().and_then(|order| order.problem.clone());
        problem.or(failed.map(|last| last.exit.to_string()))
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
        match (self.phase >= AllocPhase::Ended, &self.failure) {
            (true, Some(_)) => "failed",
            (true, None) => "complete",
            _ if self.tasks.values().any(|task| task.started.is_some()) => "running",
            _ => "pending",
        }
    }

    pub fn task(&self, name: &TaskName) -> TaskState {
        self.tasks.get(name).cloned().unwrap_or_default()
    }

    pub fn has_process(&self) -> bool {
        self.tasks.values().any(|task| task.phase.has_process())
    }

    pub(crate) fn order_mut(&mut self, task: &TaskName) -> Option<&mut Order> {
        self.tasks.get_mut(task)?.order.as_mut()
    }

    pub(crate) fn note_prepared(&mut self) {
        self.phase = AllocPhase::Running;
        self.prepared = true;
        self.is_ready = true;
    }

    /// That fails the allocation, or only the starts that a managed one's placer waits for.
    pub(crate) fn fail_prerun(&mut self, failure: StartFailure) {
        // Going back tells poststop tasks that they have nothing to wait for.
        self.phase = AllocPhase::Preparing;
        if self.is_managed {
            // Where one start has waited for too long, a later one may wait on.
            let is_late = |task: &TaskState| task.start_limit().is_some_and(StartLimit::has_passed);
            let is_timeout = self.tasks.values().any(is_late);
            let starting = self.tasks.values_mut();
            let starting =
                starting.filter(|task| task.start_limit().is_some() && is_late(task) == is_timeout);
            starting.for_each(|task| task.fail_order(failure.clone()));
        } else {
            self.failure.get_or_insert(failure.cause);
        }
    }

    /// Has its tasks killed without a grace period. An earlier failure stays the one that is shown.
    pub(crate) fn fail_at_once(&mut self, why: String) {
        self.forced = true;
        self.failure.get_or_insert(why);
    }

    pub(crate) fn fail_task(&mut self, name: &TaskName, why: String) {
        self.failure.get_or_insert_with(|| format!("task {:?} failed: {why}", &**name));
        self.tasks.entry(name.clone()).or_default().failure = Some(why);
    }

    /// Makes a managed allocation that was released wait for `prerun` again.
    pub(crate) fn reopen(&mut self) {
        if self.stop.is_none() {
            return;
        }
        let tasks = std::mem::take(&mut self.tasks);
        *self = Self { phase: AllocPhase::Preparing, is_managed: true, tasks, ..Self::default() };
    }

    /// After a reboot, mounts and processes are gone though the state remains.
    pub(crate) fn note_reboot(&mut self) {
        self.prepared = false;
        self.tasks.values_mut().for_each(|task| task.interrupted = true);
    }
}
