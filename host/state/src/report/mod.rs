//! What the agent tells its operator: events, traces of hook calls, and what it waits for.

mod bus;
mod journal;
mod trace;

use std::time::{Duration, SystemTime};

pub use bus::{Announcement, Bus, Delivery, Reader, SavedEvents};
pub use journal::Journal;
use piton_spec::id::{AllocId, HookName, JobKey, TaskName};
use piton_spec::keywords;
use serde::{Deserialize, Serialize};

pub use trace::{Span, Spans};

keywords! {
    /// An event's type, as the API shows it.
    EventKind {
        JobSubmitted = "Job Submitted",
        JobStopped = "Job Stopped",
        JobRefused = "Job Refused",
        Received = "Received",
        Restored = "Restored",
        Updated = "Updated",
        Waiting = "Waiting",
        Downloading = "Downloading Image",
        Started = "Started",
        StartFailed = "Start Failed",
        Signalled = "Signalled",
        Killing = "Killing",
        Terminated = "Terminated",
        OutOfMemory = "Out Of Memory",
        OutOfProcesses = "Out Of Processes",
        OutputDropped = "Output Dropped",
        KillTimeout = "Kill Timeout",
        StaleImage = "Stale Image",
        Restarting = "Restarting",
        NotRestarting = "Not Restarting",
        Stopping = "Stopping",
        Failed = "Failed",
        Released = "Released",
        Deployment = "Deployment",
        DeploymentFailed = "Deployment Failed",
        Launched = "Launched",
        NotLaunched = "Not Launched",
        Rescheduling = "Rescheduling",
        HookMessage = "Hook Message",
        HookFailed = "Hook Failed",
        HookRefused = "Hook Refused",
        HooksReloaded = "Hooks Reloaded",
        Volume = "Volume",
        Healthy = "Healthy",
        Unhealthy = "Unhealthy",
        WrittenOff = "Debt Written Off",
    }
}

impl EventKind {
    pub fn is_trouble(self) -> bool {
        use EventKind::*;
        matches!(self, Failed | HookFailed | HookRefused | JobRefused | StartFailed | StaleImage)
            || matches!(self, OutOfMemory | OutOfProcesses | OutputDropped | KillTimeout)
            || matches!(self, Unhealthy | WrittenOff | DeploymentFailed | NotLaunched)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Event {
    pub at: SystemTime,
    pub kind: EventKind,
    pub job: Option<JobKey>,
    pub alloc: Option<AllocId>,
    pub task: Option<TaskName>,
    pub hook: Option<HookName>,
    pub message: String,
    /// Set for [`EventKind::Terminated`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<Box<FinishedRun>>,
}

impl Event {
    pub fn new(kind: EventKind, message: impl Into<String>) -> Self {
        let (at, message) = (SystemTime::now(), message.into());
        Self { at, kind, job: None, alloc: None, task: None, hook: None, message, run: None }
    }

    pub fn of_task(self, task: Option<&TaskName>) -> Self {
        Self { task: task.cloned(), ..self }
    }
}

/// One run of a task, from its start to the event that tells of its end.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FinishedRun {
    /// How many runs came before it.
    pub restarts: u32,
    pub started: Option<SystemTime>,
    pub code: i32,
    pub signal: Option<i32>,
    pub out_of_memory: bool,
    pub lost: bool,
    pub timed_out: bool,
    pub cpu_time: Duration,
    pub peak_memory_bytes: u64,
}
