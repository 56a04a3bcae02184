//! The recent past of one allocation.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use piton_os::sync::backoff;
use piton_spec::id::{AllocId, JobKey, TaskName};

use super::{Bus, Event, EventKind, Span};

const MAX_EVENTS: usize = 64;
const MAX_SPANS: usize = 128;

pub struct Journal {
    bus: Bus,
    job: JobKey,
    alloc: AllocId,
    events: Mutex<VecDeque<Arc<Event>>>,
    spans: Mutex<VecDeque<Span>>,
    /// By task, or under `None` for the allocation itself.
    waiting: Mutex<BTreeMap<Option<TaskName>, String>>,
}

impl Journal {
    pub fn new(bus: Bus, job: JobKey, alloc: AllocId, earlier: Vec<Arc<Event>>) -> Self {
        let events = Mutex::new(earlier.into());
        Self { bus, job, alloc, events, spans: Mutex::default(), waiting: Mutex::default() }
    }

    pub fn record(&self, event: Event) {
        let (job, alloc) = (Some(self.job.clone()), Some(self.alloc.clone()));
        let event = Arc::new(Event { job, alloc, ..event });
        push_bounded(&mut self.events.lock(), event.clone(), MAX_EVENTS);
        self.bus.publish(event);
    }

    pub fn note(&self, task: Option<&TaskName>, kind: EventKind, message: impl Into<String>) {
        self.record(Event::new(kind, message).of_task(task));
    }

    /// Begins something that may have to wait, for a task or for the allocation itself.
    pub fn wait(&self, task: Option<&TaskName>) -> Wait<'_> {
        Wait { journal: self, task: task.cloned(), shown: AtomicBool::new(false) }
    }

    /// Repeats what a task, or the allocation itself, cannot go on without, and shows why it fails.
    pub async fn retry<T, E: ToString, F: Future<Output = Result<T, E>>>(
        &self,
        task: Option<&TaskName>,
        attempt: impl Fn() -> F,
    ) -> T {
        let (wait, mut failures) = (self.wait(task), 0);
        loop {
            match attempt().await {
                Ok(value) => return value,
                Err(error) => wait.show(error.to_string()),
            }
            tokio::time::sleep(backoff(failures)).await;
            failures += 1;
        }
    }

    pub fn trace(&self, span: Span) {
        let mut spans = self.spans.lock();
        // Of a long series of retries or ticks, the first and the latest tell the story.
        if spans.len() >= 2 && spans.iter().rev().take(2).all(|earlier| span.repeats(earlier)) {
            spans.pop_back();
        }
        push_bounded(&mut spans, span, MAX_SPANS);
    }

    pub fn changed(&self) {
        self.bus.changed();
    }

    pub fn events(&self) -> Vec<Arc<Event>> {
        self.events.lock().iter().cloned().collect()
    }

    /// The hook calls since the agent started, in the order they ended.
    pub fn spans(&self) -> Vec<Span> {
        self.spans.lock().iter().cloned().collect()
    }

    pub fn waiting(&self, task: Option<&TaskName>) -> Option<String> {
        self.waiting.lock().get(&task.cloned()).cloned()
    }
}

/// Shows what is being waited for, until the wait ends or is abandoned.
pub struct Wait<'a> {
    journal: &'a Journal,
    task: Option<TaskName>,
    shown: AtomicBool,
}

impl Wait<'_> {
    /// A new reason is an event too.
    pub fn show(&self, reason: String) {
        self.shown.store(true, Ordering::Relaxed);
        let before = self.journal.waiting.lock().insert(self.task.clone(), reason.clone());
        if before.as_ref() != Some(&reason) {
            self.journal.note(self.task.as_ref(), EventKind::Waiting, reason);
        }
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        if *self.shown.get_mut() {
            self.journal.waiting.lock().remove(&self.task);
            self.journal.changed();
        }
    }
}

fn push_bounded<T>(items: &mut VecDeque<T>, item: T, max: usize) {
    if items.len() >= max {
        items.pop_front();
    }
    items.push_back(item);
}
