//! Jobs, allocations and tasks.

use std::sync::Arc;

use piton_agent::JobView;
use piton_driver::Exit;
use piton_lifecycle::{AllocPhase, Allocation, Placement, TaskState};
use piton_runtime::health;
use piton_spec::job::{JobHeader, Task};

use super::{hooks, nanos, text, time};
use crate::proto::api;

pub fn job(view: &JobView) -> api::Job {
    let record = &view.record;
    let groups = record.job.groups.iter().map(|group| api::TaskGroup {
        name: group.name.to_string(),
        count: group.count,
        unplaced: text(view.pending.unplaced.get(&group.name)),
    });
    api::Job {
        stop: record.stopped,
        allocations: view.allocs.iter().map(|alloc| allocation(alloc, Some(view))).collect(),
        status: view.word().into(),
        submit_time: time(record.submitted),
        task_groups: groups.collect(),
        patches: record.changes.iter().map(hooks::patch).collect(),
        ..named(&record.job.header, record.version)
    }
}

/// A job whose record is gone, as its allocations remember it.
pub fn purged(placement: &Placement, allocs: &[Arc<Allocation>]) -> api::Job {
    api::Job {
        stop: true,
        status: "dead".into(),
        allocations: allocs.iter().map(|alloc| allocation(alloc, None)).collect(),
        ..named(&placement.job.header, placement.job_version)
    }
}

fn named(header: &JobHeader, version: u64) -> api::Job {
    api::Job {
        id: header.id.to_string(),
        namespace: header.namespace.to_string(),
        name: header.name.clone(),
        r#type: header.kind.to_string(),
        version,
        ..api::Job::default()
    }
}

pub fn allocation(alloc: &Allocation, job: Option<&JobView>) -> api::Allocation {
    let (placement, journal) = (alloc.placement(), &alloc.scope().journal);
    let (header, group) = (&placement.job.header, placement.group());
    let state = alloc.state().clone();
    let tasks = group.tasks.iter().filter_map(|spec| {
        let waiting_for = text(journal.waiting(Some(&spec.name)));
        Some((spec.name.to_string(), task(spec, state.tasks.get(&spec.name)?, waiting_for)))
    });
    let mut reports = health::reports(&alloc.scope().resources.snapshot());
    reports.retain(|_| state.phase < AllocPhase::Ended);
    let health = match reports.iter().map(|report| report.is_healthy).min() {
        Some(true) => "healthy",
        Some(false) => "unhealthy",
        None => "",
    };
    let claims = alloc.claims_owed().into_iter().map(hooks::claim_owed);
    api::Allocation {
        health: health.into(),
        health_reports: reports.into_iter().map(hooks::health).collect(),
        debts: alloc.debts().iter().map(hooks::debt).chain(claims).collect(),
        id: placement.id.to_string(),
        name: alloc.scope().name(),
        index: placement.index,
        namespace: header.namespace.to_string(),
        job_id: header.id.to_string(),
        task_group: group.name.to_string(),
        job_version: placement.job_version,
        desired_status: if state.stop.is_some() { "stop" } else { "run" }.into(),
        client_status: state.word().into(),
        released: state.phase == AllocPhase::Released,
        failure: text(state.failure.as_ref()),
        waiting_for: text(journal.waiting(None)),
        previous_allocation: text(placement.previous.as_ref()),
        next_allocation: text(state.stop.as_ref().and_then(|stop| stop.next.as_ref())),
        reschedule_time: time(job.and_then(|job| job.pending.reschedules.get(alloc.id())).copied()),
        ports: placement
            .ports
            .iter()
            .map(|(label, port)| (label.clone(), (*port).into()))
            .collect(),
        create_time: time(placement.created),
        finish_time: time(state.finished),
        task_states: tasks.collect(),
        events: journal.events().iter().map(|event| hooks::event(event)).collect(),
    }
}

fn task(spec: &Task, state: &TaskState, waiting_for: String) -> api::TaskState {
    api::TaskState {
        state: state.phase.word().into(),
        failed: state.failure.is_some(),
        pid: state.pid.filter(|_| state.phase.has_process()).unwrap_or(0),
        restarts: state.restarts,
        start_time: time(state.started),
        finish_time: time(state.finished),
        last_exit: state.last_exit.as_ref().map(|ended| exit(&ended.exit)),
        lifecycle: spec
            .lifecycle
            .map(|it| api::Lifecycle { hook: it.hook.to_string(), sidecar: it.sidecar }),
        waiting_for,
        dropped_bytes: state.dropped_bytes,
        patches: state.run.changes.iter().map(hooks::patch).collect(),
    }
}

fn exit(exit: &Exit) -> api::Exit {
    let Exit { code, signal, out_of_memory, lost, timed_out, usage, .. } = *exit;
    api::Exit {
        code,
        signal: signal.unwrap_or(0),
        oom_killed: out_of_memory,
        lost,
        timed_out,
        cpu_time: usage.map_or(0, |it| nanos(it.cpu_time)),
        peak_memory_bytes: usage.map_or(0, |it| it.peak_memory_bytes),
    }
}
