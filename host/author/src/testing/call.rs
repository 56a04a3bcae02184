//! Makes one call of a case through the dispatcher, and notes what came of it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use piton_driver::{Exit, Usage};
use piton_lifecycle::Node;
use piton_parser::JobDraft;
use piton_parser::cases::{Call, Outcome, Question};
use piton_runtime::tape::wire::Wire;
use piton_runtime::{
    Argument, Condition, Debt, FailureKind, History, LastExit, Mutation, Point, Subject, TaskScope,
    ask_directly, mutate, settle,
};
use piton_spec::id::VolumeKey;
use piton_spec::job::Vars;
use piton_state::report::{Delivery, EventKind};
use piton_volumes::{SecretsRequest, StagedVolume, VolumeError};
use serde_json::Value;

use super::allocation::Allocation;
use super::staged::StagedTask;
use crate::{AuthorError, Result};

/// What came of a call.
pub struct Seen {
    pub task: Arc<TaskScope>,
    pub staged: Arc<StagedTask>,
    pub outcome: Outcome,
    pub error: Option<String>,
    /// What hooks said, and what they were refused.
    pub events: Vec<String>,
    pub credentials: Vars,
    /// What `query` answered.
    pub answer: Option<String>,
    pub wants_tick: bool,
    /// The job, if the call changed it.
    pub patched: Option<JobDraft>,
    pub took: Duration,
}

/// The credentials that were supplied, or what went wrong.
type Answer = Result<Vars, (Outcome, String)>;

pub async fn make(node: &Node, allocation: &Allocation, call: &Call) -> Result<Seen> {
    let found = call.point.parse::<Point>().ok().zip(allocation.tasks.get(&call.task));
    let (point, (task, staged)) =
        found.ok_or_else(|| AuthorError::invalid("no such point or task"))?;
    prepare(allocation, staged, point, call);
    let wakes = [&task.wakes, &allocation.scope.wakes, &node.hooks.services().node_wakes];
    wakes.iter().for_each(|wakes| wakes.clear());
    let subject = match point.argument() {
        Argument::Job if point == Point::Mutate => {
            Subject::Mutation(Mutation::new(allocation.draft.clone()))
        }
        Argument::Job => Subject::Job(allocation.draft.job.clone()),
        Argument::Node | Argument::Validation | Argument::Debt => Subject::Node,
        Argument::Question if call.question.as_ref().is_some_and(|it| it.is_for_task) => {
            Subject::of_task(task)
        }
        Argument::StagedVolume => {
            Subject::Staged(staged_volume(allocation, call)?.into(), allocation.scope.clone())
        }
        Argument::Alloc | Argument::Question => Subject::Alloc(allocation.scope.clone()),
        Argument::Task => Subject::of_task(task),
        Argument::VolumeCall => Subject::VolumeCall(request(allocation, call).into(), None),
    };
    let (calls_before, mut bus) = (calls_made(node), node.bus.live());
    let start = Instant::now();
    let mut answered = None;
    let answer = match point {
        _ if let Some(Question { asker, text, .. }) = &call.question => {
            let text = String::from_json(text.clone()).map_err(AuthorError::Invalid)?;
            let asked = ask_directly(&node.hooks, subject.clone(), asker.clone(), text).await;
            asked.map(|answer| answered = answer).map(|()| Vars::new())
        }
        // The case could not have begun if a hook had refused its config or its block.
        Point::Validate => Ok(Vars::new()),
        Point::Settle => {
            call.debt.iter().try_for_each(|(name, data)| owe(node, allocation, name, data))?;
            settle_all(node, allocation).await
        }
        _ => dispatch(node, point, &subject, call.wait).await,
    };
    node.dispatcher.finish_background().await;
    let took = start.elapsed();

    let (mut events, mut failure) = (Vec::new(), None);
    for event in std::iter::from_fn(|| bus.try_next()).filter_map(Delivery::into_event) {
        match event.kind {
            EventKind::HookMessage | EventKind::HookRefused => events.push(event.message.clone()),
            EventKind::HookFailed => failure = Some(event.message.clone()),
            _ => {}
        }
    }
    // Only its event tells of a failure that the agent would carry on after.
    let (outcome, error, credentials) = match (answer, failure) {
        (Err((outcome, error)), event) => (outcome, event.or(Some(error)), Vars::new()),
        (Ok(credentials), Some(event)) => (Outcome::Failed, Some(event), credentials),
        (Ok(none), None) if calls_made(node) == calls_before && point != Point::Validate => {
            (Outcome::Skipped, None, none)
        }
        (Ok(credentials), None) => (Outcome::Ok, None, credentials),
    };
    let patched = match &subject {
        Subject::Mutation(mutation) if !mutation.changes().is_empty() => Some(mutation.draft()),
        _ => None,
    };
    Ok(Seen {
        wants_tick: wakes.iter().any(|wakes| !wakes.is_empty()),
        patched,
        answer: answered,
        task: task.clone(),
        staged: staged.clone(),
        outcome,
        error,
        events,
        credentials,
        took,
    })
}

/// The debt is that of the first hook which can settle any.
fn owe(node: &Node, allocation: &Allocation, name: &str, data: &Value) -> Result {
    let hook = node.hooks.list().into_iter().find(|hook| hook.has(Point::Settle));
    let hook = hook.ok_or_else(|| AuthorError::invalid("no hook of the case exports `settle`"))?;
    let data = Wire::from_json(data.clone()).map_err(AuthorError::Invalid)?;
    let debt = Debt::new(hook.name().clone(), Some(allocation.scope.id.clone()), name.into(), data);
    let owed = node.hooks.services().debts.owe(debt, Some(&allocation.scope), None);
    owed.map(drop).map_err(|_| AuthorError::invalid("the debt cannot be recorded"))
}

/// Makes every debt due, and makes one attempt at each.
async fn settle_all(node: &Node, allocation: &Allocation) -> Answer {
    node.debts().make_due(&allocation.scope.id, None);
    for status in node.debts().all() {
        _ = settle(&node.dispatcher, &status.debt).await;
    }
    let error = node.debts().all().into_iter().find_map(|status| status.last_error);
    error.map_or(Ok(Vars::new()), |error| Err((Outcome::Retry, error)))
}

/// The volume's directory stands for its staging.
fn staged_volume(
    allocation: &Allocation,
    Call { volume_call: call, label, .. }: &Call,
) -> Result<StagedVolume> {
    let group = allocation.scope.group();
    let mut volumes =
        group.volumes.iter().filter(|(other, _)| label.as_ref().is_none_or(|it| it == *other));
    let found = volumes
        .find_map(|(label, it)| Some((label, it, allocation.staged.volumes.get(&it.source)?)));
    let (label, request, volume) = found.ok_or_else(|| {
        AuthorError::invalid("give the job the volume that is to be the staged one")
    })?;
    Ok(StagedVolume {
        key: VolumeKey { namespace: group.job.header.namespace.clone(), id: call.volume.clone() },
        plugin: call.plugin.clone(),
        parameters: call.parameters.clone(),
        label: label.clone(),
        read_only: request.read_only,
        path: volume.path.clone(),
        attached_device: None,
    })
}

/// Calls a point in the way that the agent does.
async fn dispatch(node: &Node, point: Point, subject: &Subject, wait: Duration) -> Answer {
    if let Subject::VolumeCall(request, _) = subject {
        return match node.dispatcher.operator().credentials.supply((**request).clone()).await {
            Ok(secrets) => {
                Ok(secrets.into_iter().map(|(key, it)| (key, it.expose().into())).collect())
            }
            Err(error @ VolumeError::Busy(..)) => Err((Outcome::Retry, error.to_string())),
            Err(error) => Err((Outcome::Failed, error.to_string())),
        };
    }
    let give_up = async {
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
    };
    let called = match subject {
        Subject::Mutation(mutation) => mutate(&node.dispatcher, mutation).await,
        _ => node.dispatcher.call_until(point, subject, give_up).await,
    };
    called.map_err(|failure| match failure.kind {
        FailureKind::Fatal => (Outcome::Failed, failure.to_string()),
        FailureKind::Recoverable => (Outcome::Recoverable, failure.to_string()),
        FailureKind::Abandoned => (Outcome::Retry, failure.cause),
    })?;
    Ok(Vars::new())
}

fn calls_made(node: &Node) -> u64 {
    node.hooks.list().iter().map(|hook| hook.stats.calls.load(Relaxed)).sum()
}

/// Puts the task and its allocation in the state that the point would find them in.
fn prepare(allocation: &Allocation, task: &StagedTask, point: Point, call: &Call) {
    let ended = matches!(point, Point::Postrun | Point::Destroy | Point::PreUnstage);
    let stopping = ended || point == Point::AllocPreKill;
    *allocation.staged.condition.lock() = Condition { stopping, ended, ..Condition::default() };
    let last_exit = call.exit.as_ref().map(|it| {
        let (code, signal, out_of_memory) = (it.code, it.signal, it.out_of_memory);
        let usage = Some(Usage { cpu_time: it.cpu_time, peak_memory_bytes: it.peak_memory_bytes });
        let exit = Exit { out_of_memory, usage, ..Exit::new(code, signal) };
        LastExit { exit, requested: it.requested }
    });
    let mut live = task.0.lock();
    live.history = History { restarts: call.restarts, last_exit, ..History::default() };
    live.outputs = Default::default();
    if point == Point::Prestart {
        live.hook_env.clear();
    }
}

fn request(allocation: &Allocation, Call { volume_call: call, .. }: &Call) -> SecretsRequest {
    SecretsRequest {
        method: call.method.into(),
        plugin: call.plugin.clone(),
        namespace: allocation.draft.job.header.namespace.clone(),
        volume: Some(call.volume.clone()),
        parameters: call.parameters.clone(),
    }
}
