//! Makes one call of a case through the dispatcher, and notes what came of it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Tester;
use super::allocation::Allocation;
use crate::author::{AuthorError, Result};
use crate::driver::Exit;
use crate::hook::{Argument, Condition, Ended, History, Point, Subject, TaskScope};
use crate::report::EventKind;
use crate::spec::Keyword;
use crate::spec::cases::{Call, Outcome};
use crate::spec::job::Vars;
use crate::sync::Unpoisoned;
use crate::volumes::{SecretsRequest, VolumeError};

/// What came of a call.
pub struct Seen {
    pub task: Arc<TaskScope>,
    pub outcome: Outcome,
    pub error: Option<String>,
    /// What hooks said, and what they were refused.
    pub events: Vec<String>,
    pub credentials: Vars,
    pub took: Duration,
}

/// The credentials that were supplied, or what went wrong.
type Answer = Result<Vars, (Outcome, String)>;

impl Tester {
    pub(super) async fn call(&self, allocation: &Allocation, call: &Call) -> Result<Seen> {
        let found = Point::from_word(&call.point).zip(allocation.tasks.get(&call.task));
        let (point, task) = found.ok_or_else(|| AuthorError::invalid("no such point or task"))?;
        prepare(task, point, call);
        let subject = match point.argument() {
            Argument::Job => Subject::Job(allocation.job.clone()),
            Argument::Alloc => Subject::Alloc(allocation.scope.clone()),
            Argument::Task => Subject::of_task(task),
            Argument::VolumeCall => Subject::VolumeCall(request(allocation, call).into(), None),
        };
        let (calls_before, mut bus) = (self.calls_made(), self.bus.events());
        let (journal, name) = (&allocation.scope.journal, subject.task_name());
        let waits_too_long = async {
            journal.held_up(name).await;
            if !call.wait.is_zero() {
                tokio::time::sleep(call.wait).await;
            }
            Err((Outcome::Retry, journal.waiting(name).unwrap_or_default()))
        };
        let start = Instant::now();
        let answer = tokio::select! {
            biased;
            answer = self.dispatch(point, &subject) => answer,
            answer = waits_too_long => answer,
        };
        self.hooks.finish_background().await;
        let took = start.elapsed();

        let (mut events, mut failure) = (Vec::new(), None);
        while let Ok(event) = bus.try_recv() {
            match event.kind {
                EventKind::HookMessage | EventKind::HookRefused => {
                    events.push(event.message.clone())
                }
                EventKind::HookFailed => failure = Some(event.message.clone()),
                _ => {}
            }
        }
        // Only its event tells of a failure that the agent would carry on after.
        let (outcome, error, credentials) = match (answer, failure) {
            (Err((outcome, error)), event) => (outcome, event.or(Some(error)), Vars::new()),
            (Ok(credentials), Some(event)) => (Outcome::Failed, Some(event), credentials),
            (Ok(none), None) if self.calls_made() == calls_before => (Outcome::Skipped, None, none),
            (Ok(credentials), None) => (Outcome::Ok, None, credentials),
        };
        Ok(Seen { task: task.clone(), outcome, error, events, credentials, took })
    }

    /// Calls a point in the way that the agent does.
    async fn dispatch(&self, point: Point, subject: &Subject) -> Answer {
        if let Subject::VolumeCall(request, _) = subject {
            return match self.hooks.operator().credentials.supply((**request).clone()).await {
                Ok(secrets) => {
                    Ok(secrets.into_iter().map(|(key, it)| (key, it.expose().into())).collect())
                }
                Err(error @ VolumeError::Busy(..)) => Err((Outcome::Retry, error.to_string())),
                Err(error) => Err((Outcome::Failed, error.to_string())),
            };
        }
        if point.is_setup() {
            self.hooks.setup(point, subject).await.map_err(|failure| {
                let outcome =
                    if failure.recoverable { Outcome::Recoverable } else { Outcome::Failed };
                (outcome, failure.to_string())
            })?;
        } else {
            self.hooks.call_all(point, subject).await;
        }
        Ok(Vars::new())
    }

    fn calls_made(&self) -> u64 {
        self.hooks.list().iter().map(|hook| hook.stats.calls.load(Relaxed)).sum()
    }
}

/// Puts the task and its allocation in the state that the point would find them in.
fn prepare(task: &TaskScope, point: Point, call: &Call) {
    let ended = matches!(point, Point::Postrun | Point::Destroy);
    let stopping = ended || point == Point::AllocPreKill;
    *task.alloc.condition.locked() = Condition { stopping, ended, ..Condition::default() };
    let last_exit = call.exit.as_ref().map(|it| {
        let (code, signal, out_of_memory) = (it.code, it.signal, it.out_of_memory);
        let exit = Exit { out_of_memory, ..Exit::new(code, signal) };
        Ended { exit, requested: it.requested }
    });
    let mut live = task.live.locked();
    live.history = History { restarts: call.restarts, last_exit, failure: None };
    live.outputs = Default::default();
    live.ticks.clear();
    if point == Point::Prestart {
        live.hook_env.clear();
    }
}

fn request(allocation: &Allocation, Call { volume_call: call, .. }: &Call) -> SecretsRequest {
    SecretsRequest {
        method: call.method.as_str(),
        plugin: call.plugin.clone(),
        namespace: allocation.job.header.namespace.clone(),
        volume: Some(call.volume.clone()),
        parameters: call.parameters.clone(),
    }
}
