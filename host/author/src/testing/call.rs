//! Makes one call of a case through the dispatcher, and notes what came of it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use piton_driver::Exit;
use piton_lifecycle::Node;
use piton_parser::cases::{Call, Outcome};
use piton_runtime::{
    Argument, Condition, FailureKind, History, LastExit, Point, Subject, TaskScope,
};
use piton_spec::job::Vars;
use piton_state::report::EventKind;
use piton_volumes::{SecretsRequest, VolumeError};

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
    pub took: Duration,
}

/// The credentials that were supplied, or what went wrong.
type Answer = Result<Vars, (Outcome, String)>;

pub async fn make(node: &Node, allocation: &Allocation, call: &Call) -> Result<Seen> {
    let found = call.point.parse::<Point>().ok().zip(allocation.tasks.get(&call.task));
    let (point, (task, staged)) =
        found.ok_or_else(|| AuthorError::invalid("no such point or task"))?;
    prepare(allocation, staged, point, call);
    let subject = match point.argument() {
        Argument::Job => Subject::Job(allocation.job.clone()),
        Argument::Alloc => Subject::Alloc(allocation.scope.clone()),
        Argument::Task => Subject::of_task(task),
        Argument::VolumeCall => Subject::VolumeCall(request(allocation, call).into(), None),
    };
    let (calls_before, mut bus) = (calls_made(node), node.bus.events());
    let start = Instant::now();
    let answer = dispatch(node, point, &subject, call.wait).await;
    node.dispatcher.finish_background().await;
    let took = start.elapsed();

    let (mut events, mut failure) = (Vec::new(), None);
    while let Ok(event) = bus.try_recv() {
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
        (Ok(none), None) if calls_made(node) == calls_before => (Outcome::Skipped, None, none),
        (Ok(credentials), None) => (Outcome::Ok, None, credentials),
    };
    Ok(Seen {
        task: task.clone(),
        staged: staged.clone(),
        outcome,
        error,
        events,
        credentials,
        took,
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
    let called = node.dispatcher.call_until(point, subject, give_up).await;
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
    let ended = matches!(point, Point::Postrun | Point::Destroy);
    let stopping = ended || point == Point::AllocPreKill;
    *allocation.staged.condition.lock() = Condition { stopping, ended, ..Condition::default() };
    let last_exit = call.exit.as_ref().map(|it| {
        let (code, signal, out_of_memory) = (it.code, it.signal, it.out_of_memory);
        let exit = Exit { out_of_memory, ..Exit::new(code, signal) };
        LastExit { exit, requested: it.requested }
    });
    let mut live = task.0.lock();
    live.history = History { restarts: call.restarts, last_exit, failure: None };
    live.outputs = Default::default();
    live.wants_tick = false;
    if point == Point::Prestart {
        live.hook_env.clear();
    }
}

fn request(allocation: &Allocation, Call { volume_call: call, .. }: &Call) -> SecretsRequest {
    SecretsRequest {
        method: call.method.into(),
        plugin: call.plugin.clone(),
        namespace: allocation.job.header.namespace.clone(),
        volume: Some(call.volume.clone()),
        parameters: call.parameters.clone(),
    }
}
