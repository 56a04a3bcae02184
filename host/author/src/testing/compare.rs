//! Holds what came of a call against what its case expects.

use piton_parser::cases::Expectation;
use piton_runtime::Outputs;
use piton_spec::job::Vars;
use serde::Serialize;
use serde_json::{Value, json};

use super::allocation::Allocation;
use super::call::Seen;
use crate::Result;

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Difference {
    pub what: String,
    pub expected: Value,
    pub actual: Value,
}

pub fn differences(
    expect: &Expectation,
    seen: &Seen,
    allocation: &Allocation,
) -> Result<Vec<Difference>> {
    let mut found = Vec::new();
    let mut check = |what: &str, expected: Value, actual: Value| {
        if expected != actual {
            found.push(Difference { what: what.into(), expected, actual });
        }
    };
    check("outcome", json!(expect.outcome), json!(seen.outcome));
    if let Some(part) = &expect.error
        && !seen.error.as_ref().is_some_and(|error| error.contains(part))
    {
        check("error", json!(part), json!(seen.error));
    }
    if let Some(parts) = &expect.events {
        let mut pairs = seen.events.iter().zip(parts);
        if parts.len() != seen.events.len() || !pairs.all(|(event, part)| event.contains(part)) {
            check("events", json!(parts), json!(seen.events));
        }
    }

    let (task, live) = (&seen.task.spec.name, seen.staged.0.lock());
    if let Some(tick) = expect.tick {
        check("tick", json!(tick), json!(live.wants_tick));
    }
    let Outputs { env, mounts } = &live.outputs;
    let env = env.iter().map(|(name, (_, value))| (name.clone(), value.expose().into()));
    let mounts = mounts.iter().map(|(destination, (_, mount))| {
        let source = allocation.guest_path(task, &mount.source).join(&mount.subpath);
        let mode = if mount.read_only { ":ro" } else { "" };
        (
            destination.display().to_string(),
            format!("{}{mode}", source.components().as_path().display()),
        )
    });
    let wholes: [(_, _, Vars); 3] = [
        ("env", &expect.env, env.collect()),
        ("mounts", &expect.mounts, mounts.collect()),
        ("credentials", &expect.credentials, seen.credentials.clone()),
    ];
    for (what, expected, actual) in wholes {
        expected.iter().for_each(|expected| check(what, json!(expected), json!(actual)));
    }

    let resources = allocation.scope.resources.snapshot();
    for (key, expected) in &expect.resources {
        let actual = resources.entries.get(key).map(|entry| &*entry.value.0);
        check(&format!("resource {key:?}"), expected.clone(), read_like(expected, actual));
    }
    for (path, expected) in &expect.files {
        let actual = allocation.read_file(task, path)?;
        check(&format!("file {path:?}"), expected.clone(), read_like(expected, actual.as_deref()));
    }
    Ok(found)
}

/// Reads bytes as JSON where JSON is expected, and otherwise as text.
fn read_like(expected: &Value, actual: Option<&[u8]>) -> Value {
    let Some(bytes) = actual else { return Value::Null };
    let json = serde_json::from_slice(bytes).ok();
    let json = json.filter(|_| !expected.is_string() && !expected.is_null());
    json.unwrap_or_else(|| String::from_utf8_lossy(bytes).into())
}
