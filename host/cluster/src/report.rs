//! Tells the servers how each allocation is doing, whenever that changes.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use piton_lifecycle::{AllocPhase, AllocState, Allocation};
use piton_spec::id::{AllocId, TaskName};
use piton_state::report::{Event, EventKind};
use piton_state::store::Batch;
use piton_volumes::ClaimStep;
use serde::Serialize;
use serde_json::{Value, json};

use crate::assignment::is_final;
use crate::context::Context;
use crate::roster::{Declined, Held};
use crate::rpc::RpcError;
use crate::rpc::codec::{self, Bytes, time, unix_nanos};

/// Changes that come within this time go in one call, which is one write to the servers' log.
const GATHERING: Duration = Duration::from_millis(50);
const MAX_AT_ONCE: usize = 256;
/// As many as Nomad's client keeps.
const MAX_EVENTS: usize = 10;

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Update<'a> {
    #[serde(rename = "ID")]
    id: AllocId,
    #[serde(rename = "NodeID")]
    node_id: &'a str,
    client_status: &'static str,
    client_description: String,
    task_states: BTreeMap<String, TaskState>,
    deployment_status: Option<Health>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
struct TaskState {
    state: &'static str,
    failed: bool,
    restarts: u32,
    last_restart: Option<Bytes>,
    started_at: Option<Bytes>,
    finished_at: Option<Bytes>,
    events: Vec<Value>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Health {
    healthy: bool,
    timestamp: Bytes,
}

#[derive(Serialize)]
struct Updates<'a> {
    #[serde(rename = "Alloc")]
    all: Vec<&'a Update<'a>>,
}

pub async fn run(cx: Arc<Context>) {
    let (mut changes, mut standings) = (cx.node.bus.changes(), cx.standing.subscribe());
    let (mut reported, mut failures) = (BTreeMap::new(), 0);
    cx.until(|it| it.heard.is_some()).await;
    loop {
        changes.mark_unchanged();
        let standing = *standings.borrow_and_update();
        let is_new_contact = standing.reported_contact != standing.contact;
        if is_new_contact {
            reported.clear();
        }
        if let Err(error) = send_changes(&cx, &mut reported).await {
            tracing::debug!(%error, "cannot report allocations for now");
            cx.pause(&mut failures).await;
            continue;
        }
        failures = 0;
        if is_new_contact {
            // Servers make a node ready at the heartbeat after its report.
            cx.standing.send_modify(|it| it.reported_contact = standing.contact);
            cx.beat_now.notify_one();
        }
        tokio::select! { _ = changes.changed() => {} _ = standings.changed() => {} }
        tokio::time::sleep(GATHERING).await;
    }
}

/// `reported` has a digest of what the servers last heard of each allocation.
async fn send_changes(cx: &Context, reported: &mut BTreeMap<AllocId, u64>) -> Result<(), RpcError> {
    let mut open = cx.roster.all();
    open.retain(|it| {
        !it.is_reported.load(Ordering::SeqCst) && !it.has_vanished.load(Ordering::SeqCst)
    });
    open.iter().for_each(|held| have_judged(cx, held));
    let declined = cx.roster.declined.lock().clone();
    let updates = open
        .iter()
        .map(|held| of_held(cx, held))
        .chain(declined.into_iter().map(|(id, it)| of_declined(cx, id, it)));
    let digested = updates.map(|update| {
        let mut digest = DefaultHasher::new();
        digest.write(&codec::encode(&update));
        (digest.finish(), update)
    });
    let news: Vec<_> =
        digested.filter(|(digest, it)| reported.get(&it.id) != Some(digest)).collect();
    if news.iter().any(|(_, it)| is_final(it.client_status)) {
        // What the servers have heard the end of must not run again after a crash. But a full disk
        // must not keep them from replacing it.
        _ = cx.node.store.commit(Batch::default()).await;
    }
    for chunk in news.chunks(MAX_AT_ONCE) {
        let updates = Updates { all: chunk.iter().map(|(_, it)| it).collect() };
        cx.servers.call("Node.UpdateAlloc", updates).send::<Value>().await?;
        for (digest, Update { id, client_status, .. }) in chunk {
            reported.insert(id.clone(), *digest);
            if is_final(client_status) {
                cx.roster.declined.lock().remove(id);
                cx.roster.get(id).inspect(|held| held.is_reported.store(true, Ordering::SeqCst));
            }
        }
    }
    let open = std::collections::BTreeSet::from_iter(open.iter().map(|it| it.alloc.id()));
    reported.retain(|id, _| open.contains(id));
    Ok(())
}

/// Servers take one verdict for each version.
fn have_judged(cx: &Context, held: &Held) {
    let (policy, bus) = (held.assignment.lock().health.clone(), cx.node.bus.clone());
    held.alloc.judge(policy.filter(|_| held.alloc.verdict().is_none()), move || bus.changed());
}

/// Servers detach the volumes of an allocation that they know to be finished, and check nothing. A
/// release that is stuck beyond the unmount does not hold the news back.
fn may_be_called_finished(cx: &Context, alloc: &Allocation, phase: AllocPhase) -> bool {
    if phase < AllocPhase::CleanedUp {
        return false;
    }
    let mut volumes =
        alloc.scope().csi_volumes().into_iter().filter_map(|(key, _)| cx.node.catalog.get(&key));
    let has_left_a_mount =
        volumes.any(|it| it.nodes.values().any(|on_node| on_node.departed.contains(alloc.id())));
    let claims = alloc.claims_owed();
    let is_stuck =
        claims.iter().any(|(_, it)| it.last_error.is_some()) || !alloc.debts().is_empty();
    !has_left_a_mount
        && claims.iter().all(|(_, it)| it.step >= ClaimStep::NodeDetached)
        && (phase == AllocPhase::Released || is_stuck)
}

fn of_held<'a>(cx: &'a Context, held: &Held) -> Update<'a> {
    let (alloc, state) = (&held.alloc, held.alloc.state().clone());
    let client_status = match state.word() {
        word if !is_final(word) || may_be_called_finished(cx, alloc, state.phase) => word,
        _ if state.tasks.values().any(|it| it.started.is_some()) => "running",
        _ => "pending",
    };
    let events = alloc.scope().journal.events();
    let has_failed = state
        .finished
        .filter(|_| state.failure.is_some() && held.assignment.lock().health.is_some());
    let objection = held.objection.lock().as_ref().map(|(at, _)| (false, *at));
    let verdict = alloc.verdict().map(|it| (it.objection.is_none(), it.at));
    let health = objection.or(verdict).or(has_failed.map(|at| (false, at)));
    Update {
        id: alloc.id().clone(),
        node_id: cx.servers.node_id(),
        client_status,
        client_description: state
            .failure
            .clone()
            .or(alloc.scope().journal.waiting(None))
            .unwrap_or_default(),
        task_states: state
            .tasks
            .keys()
            .map(|name| (name.to_string(), of_task(&state, name, &events)))
            .collect(),
        deployment_status: health.map(|(healthy, at)| Health { healthy, timestamp: time(at) }),
    }
}

/// The allocation's own events, and its own failure, show in each task.
fn of_task(state: &AllocState, name: &TaskName, events: &[Arc<Event>]) -> TaskState {
    let task = state.task(name);
    let own: Vec<_> =
        events.iter().filter(|it| it.task.as_ref().is_none_or(|task| task == name)).collect();
    let shares_a_failure =
        state.failure.is_some() && state.tasks.values().all(|it| it.failure.is_none());
    TaskState {
        state: task.phase.word(),
        failed: task.failure.is_some() || shares_a_failure,
        restarts: task.restarts,
        last_restart: own.iter().rfind(|it| it.kind == EventKind::Restarting).map(|it| time(it.at)),
        started_at: task.started.map(time),
        finished_at: task.finished.map(time),
        events: own[own.len().saturating_sub(MAX_EVENTS)..].iter().map(|it| of_event(it)).collect(),
    }
}

fn of_event(event: &Event) -> Value {
    let kind = match event.kind {
        EventKind::StartFailed => "Driver Failure".into(),
        EventKind::Signalled => "Signaling".into(),
        kind => kind.to_string(),
    };
    let by = event.hook.as_ref().map(|hook| format!("{hook}: ")).unwrap_or_default();
    let mut shown = plain_event(&kind, event.at, &format!("{by}{}", event.message));
    if let Some(run) = &event.run {
        let signal = run.signal.unwrap_or(0);
        (shown["ExitCode"], shown["Signal"]) = (run.code.into(), signal.into());
        shown["Details"] = json!({ "exit_code": run.code.to_string(), "signal": signal.to_string(), "oom_killed": run.out_of_memory.to_string() });
    }
    shown
}

/// Nomad's command line prints the message as it is.
fn plain_event(kind: &str, at: SystemTime, message: &str) -> Value {
    json!({ "Type": kind, "Time": unix_nanos(at), "DisplayMessage": message.replace(char::is_control, " ") })
}

fn of_declined(cx: &Context, id: AllocId, Declined { tasks, at, failure }: Declined) -> Update<'_> {
    let task = || TaskState {
        state: "dead",
        failed: failure.is_some(),
        finished_at: Some(time(at)),
        events: failure.iter().map(|why| plain_event("Failed Validation", at, why)).collect(),
        ..TaskState::default()
    };
    Update {
        id,
        node_id: cx.servers.node_id(),
        client_status: if failure.is_some() { "failed" } else { "complete" },
        task_states: tasks.into_iter().map(|name| (name, task())).collect(),
        deployment_status: failure
            .is_some()
            .then(|| Health { healthy: false, timestamp: time(at) }),
        client_description: failure.unwrap_or_default(),
    }
}
