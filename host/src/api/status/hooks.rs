//! Hooks, and what they leave behind: events, traces and resources.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use serde_json::Value;

use super::{nanos, text, time};
use crate::hook::{Hook, SavedResources};
use crate::proto::api;
use crate::report::{Event, Span};
use crate::spec::hook::Grants;

pub fn hook(hook: &Hook) -> api::Hook {
    let (definition, stats) = (&hook.definition, &hook.stats);
    api::Hook {
        name: definition.name.to_string(),
        source: definition.source.clone(),
        digest: format!("sha256:{}", definition.digest),
        order: definition.order,
        points: hook.points().map(|point| point.to_string()).collect(),
        grants: grant_lines(&definition.grants),
        calls: stats.calls.load(Relaxed),
        dropped: stats.dropped.load(Relaxed),
        failures: stats.failures.load(Relaxed),
        total_latency: nanos(Duration::from_nanos(stats.total_nanos.load(Relaxed))),
        max_latency: nanos(Duration::from_nanos(stats.max_nanos.load(Relaxed))),
    }
}

/// A field has the name that it has in the `grant` block, and these JSON values are HCL too.
fn grant_lines(grants: &Grants) -> Vec<String> {
    let Ok(Value::Object(fields)) = serde_json::to_value(grants) else { return Vec::new() };
    let unset = [Value::Null, Value::Bool(false), Value::Array(Vec::new())];
    let set = fields.iter().filter(|(_, value)| !unset.contains(value));
    set.map(|(name, value)| format!("{name} = {value}")).collect()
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::hook::Access;

    #[test]
    fn grants_read_as_the_lines_of_their_block() {
        let grants = Grants {
            files: Some(Access::Read),
            http: vec!["a:1".into()],
            r#override: true,
            ..Grants::default()
        };
        assert_eq!(
            grant_lines(&grants),
            [r#"files = "read""#, r#"http = ["a:1"]"#, "override = true"]
        );
    }
}
