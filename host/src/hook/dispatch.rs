//! Calls the hooks of a point in order, waits when they ask to, and keeps what they produce.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::Instant;
use tracing::Instrument;

use super::Hooks;
use super::answer::Answer;
use super::call::Effects;
use super::invoke::Attempt;
use super::load::Hook;
use super::point::Point;
use super::scope::Subject;
use crate::report::{Event, EventKind};
use crate::spec::hook::OnFailure;
use crate::spec::id::HookName;
use crate::spec::units::format_duration;
use crate::sync::Unpoisoned;

/// The shortest pause before a retry or a tick, so that no hook keeps the agent spinning.
pub const MIN_DELAY: Duration = Duration::from_millis(1);

/// A hook's failure. It has been reported as an event already.
#[derive(Debug, Clone, thiserror::Error)]
#[error("hook \"{hook}\" failed at {point}: {cause}")]
pub struct Failure {
    pub hook: HookName,
    pub point: Point,
    pub cause: String,
    /// Whether trying again can help.
    pub recoverable: bool,
}

/// Each of these may be dropped at any moment, which is how a stop ends a wait.
impl Hooks {
    /// Calls the hooks in order, and stops at the first failure that is not to be ignored.
    pub async fn setup(self: &Arc<Self>, point: Point, subject: &Subject) -> Result<(), Failure> {
        for hook in self.hooks_for(point, subject) {
            match self.call(&hook, point, subject).await {
                Err(failure) if hook.definition.on_failure == OnFailure::Fail => {
                    return Err(failure);
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Calls every hook whatever the others do: cleanup in reverse, anything else in order.
    pub async fn call_all(self: &Arc<Self>, point: Point, subject: &Subject) {
        for hook in self.hooks_for(point, subject) {
            _ = self.call(&hook, point, subject).await;
        }
    }

    /// Repeats `postrun` for the hooks that can release claims, and says whether there are any.
    pub async fn repeat_release(self: &Arc<Self>, subject: &Subject) -> bool {
        let mut hooks = self.hooks_for(Point::Postrun, subject);
        hooks.retain(|hook| hook.definition.grants.csi);
        for hook in &hooks {
            _ = self.settle(hook, Point::Postrun, subject, false).await;
        }
        !hooks.is_empty()
    }

    pub(super) fn hooks_for(&self, point: Point, subject: &Subject) -> Vec<Arc<Hook>> {
        self.registry.load().hooks_for(point, subject)
    }

    async fn call(
        self: &Arc<Self>,
        hook: &Arc<Hook>,
        point: Point,
        subject: &Subject,
    ) -> Result<(), Failure> {
        let Some(alloc) = subject.alloc().filter(|_| hook.definition.background) else {
            return self.settle(hook, point, subject, false).await;
        };
        let mut place = match alloc.background.join(hook.name(), point) {
            Ok(place) => place,
            Err(dropped) => {
                hook.stats.dropped.fetch_add(1, Relaxed);
                if dropped.is_power_of_two() {
                    let cause = format!("it cannot keep up, and has missed {dropped} call(s)");
                    self.fail(hook, (point, subject), cause, "", true);
                }
                return Ok(());
            }
        };
        let (hooks, hook, subject) = (self.clone(), hook.clone(), subject.clone());
        let call = async move {
            place.turn().await;
            _ = hooks.settle(&hook, point, &subject, true).await;
        };
        self.background.spawn(call.in_current_span());
        Ok(())
    }

    /// Calls one hook until it succeeds or fails.
    async fn settle(
        self: &Arc<Self>,
        hook: &Arc<Hook>,
        point: Point,
        subject: &Subject,
        in_background: bool,
    ) -> Result<(), Failure> {
        let patience = match point {
            Point::Shutdown => Some(Duration::ZERO),
            // The operator's command is waiting.
            Point::Admit => Some(hook.definition.timeout),
            _ if !point.is_setup() || in_background => Some(hook.definition.cleanup_wait),
            _ => None,
        };
        let give_up_at = patience.and_then(|patience| Instant::now().checked_add(patience));
        let held_up = subject.alloc().filter(|_| !in_background);
        let wait = held_up.map(|alloc| alloc.journal.wait(subject.task_name()));
        let (mut hook, mut number) = (hook.clone(), 0);
        let (cause, detail, recoverable) = loop {
            match self.invoke(&hook, point, subject, Attempt { number, in_background }).await {
                Answer::Done(effects) => match keep(&hook, subject, effects).await {
                    Ok(()) => return Ok(()),
                    Err((cause, recoverable)) => break (cause, String::new(), recoverable),
                },
                Answer::Failed { cause, detail, recoverable } => {
                    break (cause, detail, recoverable);
                }
                Answer::Retry { reason, .. }
                    if give_up_at.is_some_and(|at| at <= Instant::now()) =>
                {
                    let waited = format_duration(patience.unwrap_or_default());
                    break (format!("still waiting after {waited}: {reason}"), String::new(), true);
                }
                Answer::Retry { reason, delay, wakes } => {
                    if let Some(wait) = &wait {
                        wait.show(format!("{}: {reason}", hook.name()));
                    }
                    let until = Instant::now() + delay.max(MIN_DELAY);
                    let mut wakes: FuturesUnordered<_> = wakes.into_iter().collect();
                    wakes.push(Box::pin(tokio::time::sleep_until(
                        give_up_at.map_or(until, |at| at.min(until)),
                    )));
                    wakes.next().await;
                }
            }
            number = number.saturating_add(1);
            // A reload is how an operator mends a hook that waits for the wrong thing.
            match self.hooks_for(point, subject).into_iter().find(|it| it.name() == hook.name()) {
                Some(current) => hook = current,
                None => return Ok(()),
            }
        };
        Err(self.fail(&hook, (point, subject), cause, &detail, recoverable))
    }

    pub(super) fn fail(
        &self,
        hook: &Hook,
        (point, subject): (Point, &Subject),
        cause: String,
        detail: &str,
        recoverable: bool,
    ) -> Failure {
        let failure = Failure { hook: hook.name().clone(), point, cause, recoverable };
        self.report(hook, subject, Event::new(EventKind::HookFailed, format!("{failure}{detail}")));
        failure
    }

    /// Files an event with the subject's allocation, or with the agent if it has none.
    pub(super) fn report(&self, hook: &Hook, subject: &Subject, event: Event) {
        let mut event = event.of_task(subject.task_name());
        event.hook = Some(hook.name().clone());
        match (subject.alloc(), subject) {
            (Some(alloc), _) => return alloc.journal.record(event),
            (None, Subject::Job(job)) => event.job = Some(job.header.key()),
            (None, _) => {}
        }
        self.services.bus.publish(Arc::new(event));
    }
}

/// Applies a successful call's effects. An error says whether trying again can help.
pub async fn keep(hook: &Hook, subject: &Subject, effects: Effects) -> Result<(), (String, bool)> {
    let mut outputs = None;
    if let Some(task) = subject.task().filter(|_| !effects.outputs.is_empty()) {
        let merged = outputs.insert(task.live.locked().outputs.clone());
        merged
            .absorb(effects.outputs, hook.definition.grants.r#override)
            .map_err(|it| (it, false))?;
    }
    if let (Some(state), Some(alloc)) = (effects.state, subject.alloc()) {
        let saved = alloc.resources.set_state(hook.name(), subject.task_name(), state).await;
        saved.map_err(|error| (error.to_string(), true))?;
    }
    let Some(task) = subject.task() else { return Ok(()) };
    let mut live = task.live.locked();
    if let Some(outputs) = outputs {
        live.hook_env = outputs.plain_env();
        live.outputs = outputs;
    }
    if let Some(delay) = effects.tick {
        live.ticks.insert(hook.name().clone(), Instant::now() + delay.max(MIN_DELAY));
        task.requested.notify_waiters();
    }
    Ok(())
}
