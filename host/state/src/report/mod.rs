//! What the agent tells its operator: events, traces of hook calls, and what it waits for.

mod journal;
mod trace;

use std::sync::Arc;
use std::time::SystemTime;

pub use journal::Journal;
use piton_spec::id::{AllocId, HookName, JobKey, TaskName};
use piton_spec::keywords;
use serde::{Deserialize, Serialize};
use tokio::sync::{broadcast, watch};
pub use trace::{Span, Spans};

/// How many events a reader may fall behind before it starts to miss some.
const EVENT_BACKLOG: usize = 1024;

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
}

impl Event {
    pub fn new(kind: EventKind, message: impl Into<String>) -> Self {
        let (at, message) = (SystemTime::now(), message.into());
        Self { at, kind, job: None, alloc: None, task: None, hook: None, message }
    }

    pub fn of_task(self, task: Option<&TaskName>) -> Self {
        Self { task: task.cloned(), ..self }
    }
}

/// Carries events and changes to any number of readers, and never waits for one.
#[derive(Clone)]
pub struct Bus {
    events: broadcast::Sender<Arc<Event>>,
    changes: watch::Sender<()>,
}

impl Default for Bus {
    fn default() -> Self {
        Self { events: broadcast::Sender::new(EVENT_BACKLOG), changes: watch::Sender::new(()) }
    }
}

impl Bus {
    /// Logs the event, and sends it to the readers.
    pub fn publish(&self, event: Arc<Event>) {
        let job = event.job.as_ref().map(|job| &*job.id);
        let alloc = event.alloc.as_ref().map(AllocId::short);
        let (task, hook) = (event.task.as_deref(), event.hook.as_deref());
        // As a quoted field, the text cannot forge a log line.
        let detail = event.message.as_str();
        if event.kind.is_trouble() {
            tracing::warn!(job, alloc, task, hook, detail, "{}", event.kind);
        } else {
            tracing::info!(job, alloc, task, hook, detail, "{}", event.kind);
        }
        _ = self.events.send(event);
        self.changed();
    }

    /// Says that some job's or allocation's status may differ now.
    pub fn changed(&self) {
        self.changes.send_replace(());
    }

    pub fn events(&self) -> broadcast::Receiver<Arc<Event>> {
        self.events.subscribe()
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }
}
