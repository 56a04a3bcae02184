//! Holds what came of a call against what its case expects.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use piton_lifecycle::Node;
use piton_parser::cases::{Expectation, Outcome};
use piton_runtime::tape::Observed;
use piton_runtime::{Outputs, document};
use piton_spec::job::Vars;
use serde::Serialize;
use serde_json::{Map, Value, json};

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

pub fn of_answer(
    expect: &Expectation,
    outcome: Outcome,
    error: Option<&String>,
) -> Vec<Difference> {
    let mut found = Vec::new();
    let mut differ = |what: &str, expected, actual| {
        found.push(Difference { what: what.into(), expected, actual })
    };
    if expect.outcome != outcome {
        differ("outcome", json!(expect.outcome), json!(outcome));
    }
    if let Some(part) = &expect.error
        && !error.is_some_and(|error| error.contains(part))
    {
        differ("error", json!(part), json!(error));
    }
    found
}

pub fn of_stubs(expect: &Expectation, Observed { effects, faults }: Observed) -> Vec<Difference> {
    let fault = |fault: String| Difference {
        what: "stubs".into(),
        expected: json!("an answer"),
        actual: fault.into(),
    };
    let mut found: Vec<_> = faults.into_iter().map(fault).collect();
    let Some(called) = &expect.called else { return found };
    let mut pairs = called.iter().zip(&effects);
    if called.len() != effects.len()
        || !pairs.all(|(it, (function, arguments))| it.matches(function, arguments))
    {
        let written = |function: &str, arguments: &Map<String, Value>| {
            let named = [("function".to_owned(), json!(function))];
            Value::from_iter(named.into_iter().chain(arguments.clone()))
        };
        found.push(Difference {
            what: "called".into(),
            expected: called.iter().map(|it| written(&it.function, &it.arguments)).collect(),
            actual: effects
                .iter()
                .map(|(function, arguments)| written(function, arguments))
                .collect(),
        });
    }
    found
}

pub fn differences(
    node: &Node,
    expect: &Expectation,
    seen: &Seen,
    allocation: &Allocation,
) -> Result<Vec<Difference>> {
    let mut found = of_answer(expect, seen.outcome, seen.error.as_ref());
    let mut check = |what: &str, expected: Value, actual: Value| {
        if expected != actual {
            found.push(Difference { what: what.into(), expected, actual });
        }
    };
    if let Some(parts) = &expect.events {
        let mut pairs = seen.events.iter().zip(parts);
        if parts.len() != seen.events.len() || !pairs.all(|(event, part)| event.contains(part)) {
            check("events", json!(parts), json!(seen.events));
        }
    }

    let task = &seen.task.spec.name;
    if let Some(tick) = expect.tick {
        check("tick", json!(tick), json!(seen.wants_tick));
    }
    if let Some(answer) = &expect.answer {
        check(
            "answer",
            answer.clone(),
            read_like(answer, seen.answer.as_ref().map(String::as_bytes)),
        );
    }
    if let Some(names) = &expect.debts {
        let owed: BTreeSet<_> = node.debts().all().iter().map(|it| it.debt.name.clone()).collect();
        check("debts", json!(BTreeSet::from_iter(names)), json!(owed));
    }
    let Outputs { env, mounts, launch } = seen.staged.0.lock().outputs.clone();
    let documents = LazyCell::new(|| {
        json!({
            "job": document::job(&allocation.draft.job),
            "launch": document::launch(&seen.task, &launch.unwrap_or_default()),
        })
    });
    for (path, expected) in &expect.documents {
        let actual = documents.pointer(&format!("/{}", path.replace('/', "~1").replace('.', "/")));
        check(path, expected.clone(), json!(actual));
    }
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

    let (own, of_node) =
        (allocation.scope.resources.snapshot(), node.hooks.services().node_resources.snapshot());
    for (what, expected, entries) in [
        ("resource", &expect.resources, own.of(None)),
        ("task resource", &expect.task_resources, own.of(Some(task))),
        ("node resource", &expect.node_resources, of_node.of(None)),
    ] {
        for (key, expected) in expected {
            let actual = entries.get(key).map(|entry| &*entry.value.0);
            check(&format!("{what} {key:?}"), expected.clone(), read_like(expected, actual));
        }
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
