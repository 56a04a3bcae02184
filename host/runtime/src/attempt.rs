//! One call of one hook, with what follows from its success or its failure.

use piton_spec::id::HookName;
use piton_state::report::{Event, EventKind};
use piton_state::store::Batch;
use tokio::time::Instant;

use crate::answer::{Answer, Fault};
use crate::call::{Effects, Request, Scope, Services};
use crate::capability::overrides;
use crate::hook::Hook;
use crate::point::Point;
use crate::subject::Subject;

#[derive(Debug, Clone, thiserror::Error)]
#[error("hook \"{hook}\" failed at {point}: {cause}")]
pub struct Failure {
    pub hook: HookName,
    pub point: Point,
    pub cause: String,
    pub kind: FailureKind,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FailureKind {
    /// Trying again cannot help.
    Fatal,
    Recoverable,
    /// The hook was still waiting when the caller gave up. `cause` is what it waited for. This
    /// alone is not reported as an event.
    Abandoned,
}

/// Calls a hook once, and applies its effects if it succeeds. Only its credentials are handed on.
pub async fn attempt(services: &Services, hook: &Hook, request: &Request) -> Answer {
    let began = Instant::now();
    match hook.invoke(request.clone()).await {
        Answer::Done(mut effects) => {
            let credentials = std::mem::take(&mut effects.credentials);
            match apply(services, hook, request, *effects, began).await {
                Ok(()) => Answer::Done(Box::new(Effects { credentials, ..Effects::default() })),
                Err(fault) => Answer::Failed(fault),
            }
        }
        other => other,
    }
}

/// Makes the failure an event.
pub fn report(services: &Services, hook: &Hook, request: &Request, fault: Fault) -> Failure {
    let Fault { cause, detail, recoverable } = fault;
    let kind = if recoverable { FailureKind::Recoverable } else { FailureKind::Fatal };
    let failure = Failure { hook: hook.name().clone(), point: request.point, cause, kind };
    let event = Event::new(EventKind::HookFailed, format!("{failure}{detail}"));
    request.subject.report(&services.bus, hook.name(), event);
    failure
}

/// Applies all of a successful call's effects, or none.
async fn apply(
    services: &Services,
    hook: &Hook,
    request: &Request,
    effects: Effects,
    began: Instant,
) -> Result<(), Fault> {
    let subject = &request.subject;
    let task = subject.task().map(|task| &task.live);
    let outputs = task
        .filter(|_| !effects.outputs.is_empty())
        .map(|task| overrides::merge(task.outputs(), effects.outputs, &hook.definition.grants));
    let outputs = outputs.transpose().map_err(Fault::fatal)?;
    if let (Some(patch), Subject::Mutation(mutation)) = (effects.job_patch, subject) {
        mutation.accept(patch).await.map_err(Fault::fatal)?;
    }
    if let (Some(state), Some(alloc)) = (effects.state, subject.alloc()) {
        let saved = alloc.resources.set_state(hook.name(), subject.task_name(), state).await;
        saved.map_err(|error| Fault::recoverable(error.to_string()))?;
    }
    task.zip(outputs).into_iter().for_each(|(task, outputs)| task.set_outputs(outputs));

    let mut has_new_wake = false;
    let live_alloc = subject.alloc().filter(|alloc| !alloc.live.condition().ended);
    for (scope, wanted) in effects.ticks {
        let wakes = match scope {
            Scope::Task => live_alloc.and(subject.task()).map(|task| &task.wakes),
            Scope::Allocation => live_alloc.map(|alloc| &alloc.wakes),
            Scope::Node => Some(&services.node_wakes),
        };
        has_new_wake |= wakes.is_some_and(|wakes| wakes.request(hook.name(), wanted, began));
    }
    // A crash repeats the other points along with the wakes that it loses. On a full disk the wake
    // stays queued, which is better than to fail a start for it.
    if has_new_wake && request.point == Point::Prestart {
        _ = services.store.commit(Batch::default()).await;
    }
    Ok(())
}
