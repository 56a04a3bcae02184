//! The recent past of one allocation.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::{Bus, Event, EventKind, Span};
use crate::spec::id::{AllocId, JobKey, TaskName};
use crate::sync::{Unpoisoned, backoff};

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
        push_bounded(&mut self.events.locked(), event.clone(), MAX_EVENTS);
        self.bus.publish(event);
    }

    pub fn note(&self, task: Option<&TaskName>, kind: EventKind, message: impl Into<String>) {
        self.record(Event::new(kind, message).of_task(task));
    }

    /// Begins something that may have to wait, for a task or for the allocation itself.
    pub fn wait(&self, task: Option<&TaskName>) -> Wait<'_> {
        Wait { journal: self, task: task.cloned(), shown: AtomicBool::new(false) }
    }

    /// Resolves once the task, or the allocation itself, is shown to wait for something.
    pub async fn held_up(&self, task: Option<&TaskName>) {
        let mut changes = self.bus.changes();
        while self.waiting(task).is_none() && changes.changed().await.is_ok() {}
    }

    /// Runs `work`, but gives it up if it is shown to wait once `after` has resolved.
    pub async fn unless_held_up<T>(
        &self,
        task: Option<&TaskName>,
        after: impl Future,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let given_up = async {
            after.await;
            self.held_up(task).await;
        };
        tokio::select! { biased; outcome = work => Some(outcome), () = given_up => None }
    }

    /// Repeats what a task, or the allocation itself, cannot go on without, and shows why it fails.
    pub async fn insist<T, E: ToString, F: Future<Output = Result<T, E>>>(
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
        let mut spans = self.spans.locked();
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
        self.events.locked().iter().cloned().collect()
    }

    /// The hook calls since the agent started, in the order they ended.
    pub fn spans(&self) -> Vec<Span> {
        self.spans.locked().iter().cloned().collect()
    }

    pub fn waiting(&self, task: Option<&TaskName>) -> Option<String> {
        self.waiting.locked().get(&task.cloned()).cloned()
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
        let before = self.journal.waiting.locked().insert(self.task.clone(), reason.clone());
        if before.as_ref() != Some(&reason) {
            self.journal.note(self.task.as_ref(), EventKind::Waiting, reason);
        }
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        if *self.shown.get_mut() {
            self.journal.waiting.locked().remove(&self.task);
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
