//! Jobs, allocations and tasks.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use piton_agent::JobView;

use piton_lifecycle::{AllocPhase, Allocation, Placement, TaskPhase, TaskState};
use piton_runtime::health::{self, Report};
use piton_spec::id::TaskName;
use piton_spec::job::{Group, Job, JobHeader, Task, Vars};
use piton_spec::masking::masked_in;

use super::{count, deployments, hooks, text, time};
use crate::proto::api;

/// How long a task must run after a crash before it no longer counts as failing.
const RECOVERY_TIME: Duration = Duration::from_secs(10);

pub fn job(view: &JobView) -> api::Job {
    let record = &view.record;
    let allocations: Vec<_> =
        view.allocs.iter().map(|alloc| allocation(alloc, Some(view))).collect();
    let groups = record.job.groups.iter().map(|group| {
        let holders = allocations.iter().zip(&view.allocs).filter(|(it, _)| {
            it.task_group == *group.name && it.desired_status == "run" && !it.canary
        });
        let mut summary = api::TaskGroup {
            name: group.name.to_string(),
            count: group.count,
            tasks: group
                .tasks
                .iter()
                .map(|it| (it.name.to_string(), task_spec(&record.job, group, it)))
                .collect(),
            unplaced: text(view.pending.unplaced.get(&group.name)),
            ..Default::default()
        };
        for (it, alloc) in holders {
            let is_well = matches!(&*it.health, "" | "healthy")
                && it.task_states.values().all(|task| !task.failing);
            summary.running += u32::from(it.up);
            summary.healthy += u32::from(it.up && is_well);
            let restarts = it.task_states.values().map(|task| task.restarts);
            summary.restarts = restarts
                .chain([count(alloc.placement().reschedules.len())])
                .fold(summary.restarts, u32::saturating_add);
        }
        summary
    });
    let (job, task_groups) = (&record.job, groups.collect());
    let schedule = job.periodic.as_ref().filter(|_| !record.stopped && job.parameterized.is_none());
    api::Job {
        stop: record.stopped,
        allocations,
        meta: shown_meta(job, &job.header.meta),
        periodic: job.periodic.is_some(),
        parameterized_job: job.parameterized.is_some(),
        next_launch_time: time(schedule.and_then(|it| it.next(SystemTime::now()).ok()?)),
        deployments: deployments::of_job(view),
        stable_version: view.history.iter().rfind(|it| it.is_stable).map(|it| it.version),
        status: view.word().into(),
        submit_time: time(record.submitted),
        task_groups,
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
        parent_id: text(header.id.parent()),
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
        let status = task(spec, state.tasks.get(&spec.name)?, waiting_for);
        Some((
            spec.name.to_string(),
            api::TaskState { task: Some(task_spec(&placement.job, group, spec)), ..status },
        ))
    });
    let mut reports = health::reports(alloc.scope());
    reports.retain(|_| state.phase < AllocPhase::Ended);
    let claims = alloc.claims_owed().into_iter().map(hooks::claim_owed);
    api::Allocation {
        health: verdict(reports.iter()).into(),
        canary: placement.is_canary,
        up: alloc.is_up(),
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

fn verdict<'a>(reports: impl Iterator<Item = &'a Report>) -> &'static str {
    let verdicts: Vec<_> = reports.map(|report| report.is_healthy).collect();
    let words = [(Some(false), "unhealthy"), (None, "starting"), (Some(true), "healthy")];
    words.into_iter().find(|(it, _)| verdicts.contains(it)).map_or("", |(_, word)| word)
}

pub fn task_health(alloc: &Allocation, name: &TaskName, state: &TaskState) -> &'static str {
    let reports = health::reports(alloc.scope());
    match verdict(reports.iter().filter(|it| it.task.as_ref().is_none_or(|task| task == name))) {
        _ if is_failing(state) => "failing",
        _ if !state.phase.has_process() => "starting",
        "" => "running",
        word => word,
    }
}

fn is_failing(state: &TaskState) -> bool {
    let is_fresh =
        state.started.is_some_and(|at| at.elapsed().is_ok_and(|age| age < RECOVERY_TIME));
    let has_crashed = state.earlier_exit.as_ref().is_some_and(|it| !it.requested);
    match state.phase {
        TaskPhase::Restarting(_) => state.last_exit.as_ref().is_none_or(|it| !it.requested),
        _ => state.failure.is_some() || state.phase.has_process() && is_fresh && has_crashed,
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
        last_exit: state
            .last_exit
            .as_ref()
            .or(state.earlier_exit.as_ref())
            .map(|ended| hooks::exit(&state.finished_run(&ended.exit))),
        lifecycle: spec
            .lifecycle
            .map(|it| api::Lifecycle { hook: it.hook.to_string(), sidecar: it.sidecar }),
        waiting_for,
        dropped_bytes: state.dropped_bytes,
        failing: is_failing(state),
        next_start_time: if let TaskPhase::Restarting(at) = state.phase { time(at) } else { 0 },
        last_stderr: String::new(),
        task: None,
        patches: state.run.changes.iter().map(hooks::patch).collect(),
    }
}

fn task_spec(job: &Job, group: &Group, task: &Task) -> api::Task {
    let resources = api::TaskResources {
        cpu: task.resources.cpu_mhz,
        cores: task.resources.cores.unwrap_or(0),
        memory_mb: task.resources.memory_mb,
        memory_max_mb: task.resources.memory_max_mb.unwrap_or(0),
    };
    let meta = shown_meta(job, [&job.header.meta, &group.meta, &task.meta].into_iter().flatten());
    api::Task { driver: task.driver.to_string(), meta, resources: Some(resources) }
}

/// Of several values for one key, the last wins.
fn shown_meta<'a>(job: &Job, meta: impl IntoIterator<Item = (&'a String, &'a String)>) -> Vars {
    let shown = |key, value: &str| {
        text(masked_in(&job.sensitive, &[key], &value.replace("$${", "${").into()).as_str())
    };
    meta.into_iter().map(|(key, value)| (key.clone(), shown(key, value))).collect()
}
