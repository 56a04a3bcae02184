//! Hooks, and what they leave behind: events, traces and resources.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use piton_runtime::{Hook, SavedResources};
use piton_state::report::{Event, Span};

use super::{nanos, text, time};
use crate::proto::api;

pub fn hook(hook: &Hook) -> api::Hook {
    let (definition, stats) = (&hook.definition, &hook.stats);
    api::Hook {
        name: definition.name.to_string(),
        source: definition.source.clone(),
        digest: format!("sha256:{}", definition.digest),
        order: definition.order,
        points: hook.points().map(|point| point.to_string()).collect(),
        grants: definition.grants.lines(),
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
    }
}

/// Stands in for the events that a slow reader missed.
pub fn lagged(dropped: u64) -> api::Event {
    api::Event {
        time: time(SystemTime::now()),
        r#type: "Lagged".into(),
        message: format!("lagged, {dropped} dropped"),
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

pub fn resources(snapshot: &SavedResources) -> api::Resources {
    let entries = snapshot.entries.iter().map(|(key, entry)| api::Resource {
        key: key.clone(),
        value: entry.value.0.to_vec(),
        version: entry.version,
    });
    api::Resources { version: snapshot.version, entries: entries.collect() }
}
