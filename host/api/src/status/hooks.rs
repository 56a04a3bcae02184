//! Hooks, and what they leave behind: events, traces and resources.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use piton_runtime::{DebtStatus, Due, Hook, SavedResources, health};
use piton_spec::id::VolumeKey;
use piton_spec::masking::without;
use piton_spec::patch::Change;
use piton_spec::secret::{Secret, redact};
use piton_state::report::{Event, FinishedRun, Span};
use piton_volumes::Claim;

use super::{nanos, text, time};
use crate::proto::api;

pub fn hook(hook: &Hook) -> api::Hook {
    let (definition, stats, manifest) = (&hook.definition, &hook.stats, &hook.description.manifest);
    api::Hook {
        name: definition.name.to_string(),
        source: definition.source.clone(),
        digest: format!("sha256:{}", definition.digest),
        order: definition.order,
        points: hook.points().map(|point| point.to_string()).collect(),
        grants: definition.grants.lines(),
        version: text(manifest.version.as_ref()),
        blocks: manifest
            .blocks
            .iter()
            .map(|kind| format!("{}.{}", kind.level, kind.name))
            .collect(),
        calls: stats.calls.load(Relaxed),
        dropped: stats.dropped.load(Relaxed),
        failures: stats.failures.load(Relaxed),
        total_latency: nanos(Duration::from_nanos(stats.total_nanos.load(Relaxed))),
        max_latency: nanos(Duration::from_nanos(stats.max_nanos.load(Relaxed))),
    }
}

pub fn event(event: &Event) -> api::Event {
    api::Event {
        time: time(event.at),
        namespace: text(event.job.as_ref().map(|job| &job.namespace)),
        job_id: text(event.job.as_ref().map(|job| &job.id)),
        alloc_id: text(event.alloc.as_ref()),
        task: text(event.task.as_ref()),
        hook: text(event.hook.as_ref()),
        r#type: event.kind.to_string(),
        message: event.message.clone(),
        number: 0,
        missed: 0,
        run: event.run.as_ref().map(|run| api::FinishedRun {
            restarts: run.restarts,
            start_time: time(run.started),
            exit: Some(exit(run)),
        }),
    }
}

pub fn exit(run: &FinishedRun) -> api::Exit {
    api::Exit {
        code: run.code,
        signal: run.signal.unwrap_or(0),
        oom_killed: run.out_of_memory,
        lost: run.lost,
        timed_out: run.timed_out,
        cpu_time: nanos(run.cpu_time),
        peak_memory_bytes: run.peak_memory_bytes,
    }
}

/// Stands in for the events that a slow reader missed.
pub fn lagged(first: u64, last: u64) -> api::Event {
    api::Event {
        time: time(SystemTime::now()),
        r#type: "Lagged".into(),
        number: last,
        missed: last - first + 1,
        message: format!(
            "missed events {first} to {last}; read faster, or raise `max_events` in the config's `gc` block"
        ),
        ..api::Event::default()
    }
}

pub fn span(span: &Span) -> api::Span {
    api::Span {
        name: span.name.into(),
        hook: text(span.hook.as_ref()),
        task: text(span.task.as_ref()),
        start_time: time(span.start),
        duration: nanos(span.duration),
        outcome: span.outcome.into(),
        children: span.children.iter().map(self::span).collect(),
    }
}

/// `sensitive` gives the values to hide in an entry, by the allocation that has leased it.
pub fn resources<'a>(
    snapshot: &SavedResources,
    sensitive: impl Fn(&str) -> &'a [Secret],
) -> api::Resources {
    let mut entries = Vec::new();
    for task in [None].into_iter().chain(snapshot.tasks.keys().map(Some)) {
        for (key, entry) in snapshot.of(task) {
            let holder = text(entry.holder.as_ref());
            let value = hide(sensitive(&holder), &entry.value.0).unwrap_or(entry.value.0.to_vec());
            let (key, version, task) = (key.clone(), entry.version, text(task));
            entries.push(api::Resource { key, value, version, task, holder });
        }
    }
    api::Resources { version: snapshot.version, entries }
}

/// `None` if the value can be shown as it is. JSON stays JSON.
fn hide(sensitive: &[Secret], value: &[u8]) -> Option<Vec<u8>> {
    let text = str::from_utf8(value).ok()?;
    let shown = Some(redact(text, sensitive)).filter(|shown| shown != text)?;
    Some(serde_json::from_str(text).map_or(shown, |it| without(sensitive, &it).to_string()).into())
}

pub fn patch(Change { hook, operation, path }: &Change) -> api::Patch {
    api::Patch { hook: hook.to_string(), operation: operation.to_string(), path: path.join(".") }
}

pub fn health(report: health::Report) -> api::HealthReport {
    let health::Report { hook, task, is_healthy, reason, .. } = report;
    api::HealthReport {
        hook,
        task: text(task),
        healthy: is_healthy == Some(true),
        starting: is_healthy.is_none(),
        reason,
    }
}

pub fn debt(DebtStatus { debt, attempts, last_error }: &DebtStatus) -> api::Debt {
    let due = match debt.due {
        Due::Now | Due::CalledIn => "now",
        Due::TaskExit(_) => "task-exit",
        Due::AllocationEnd => "allocation-end",
    };
    api::Debt {
        id: debt.id.clone(),
        hook: debt.hook.to_string(),
        name: debt.name.clone(),
        alloc_id: text(debt.alloc.as_ref()),
        due: due.into(),
        create_time: time(debt.recorded),
        attempts: *attempts,
        last_error: text(last_error.as_ref()),
    }
}

pub fn claim_owed((volume, claim): (VolumeKey, Claim)) -> api::Debt {
    api::Debt {
        name: format!("its claim on volume {}", volume.id),
        alloc_id: claim.alloc.to_string(),
        due: "now".into(),
        last_error: text(claim.last_error),
        ..api::Debt::default()
    }
}
