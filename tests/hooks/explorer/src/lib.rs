//! A fixture hook for documents, patches, scopes, wakes, debts, storage and programs. It owns the
//! block `backup`, and does what its config says, right or wrong.
//!
//! The config maps points, named as in the WIT, to lists of actions. An action is a list: its name,
//! and then what [`perform`] takes for it. Each result becomes the event `<point> <name>: <result>`,
//! and so does a refusal if the name ends in `?`.

use std::collections::BTreeMap;
use std::io::Read;
use std::time::Duration;

use piton_hook::debts::{self, Due};
use piton_hook::hook_resources::{self, Change, Scope};
use piton_hook::http::Request;
use piton_hook::patches::{self, Operation};
use piton_hook::{Error, Repeated, Result, Validation, call, documents, programs, storage, wake};
use serde::Deserialize;
use serde_json::{Value, json};

macro_rules! points {
    ($($point:ident)+) => {
        piton_hook::export!(validate = validate, $($point = |_| run(stringify!($point))),+);
    };
}

points!(mutate prerun alloc_tick postrun prestart poststart tick post_stage pre_unstage node_tick settle);

type Config = BTreeMap<String, Vec<Vec<Value>>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "the block is only checked")]
struct Backup {
    every: String,
    #[serde(default)]
    target: Repeated<Target>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "the block is only checked")]
struct Target {
    url: String,
}

fn validate(validation: &Validation) -> Result {
    validation.parse_block::<Backup>()?;
    run("validate")
}

fn run(point: &str) -> Result {
    let point = point.replace('_', "-");
    for action in piton_hook::config::<Config>()?.remove(&point).unwrap_or_default() {
        let name = action[0].as_str().unwrap_or_default();
        match perform(name.trim_end_matches('?'), &action[1..]) {
            Ok(result) => call::event(&format!("{point} {name}: {result}")),
            Err(error) if name.ends_with('?') => {
                call::event(&format!("{point} {name} refused: {error}"))
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// An unknown action panics, so that no test takes a typo for a refusal.
fn perform(name: &str, args: &[Value]) -> Result<Value> {
    let text = |at: usize| args[at].as_str().expect("a string");
    let number = |at: usize| args[at].as_u64().expect("a number");
    let scope = || {
        pick(
            text(0),
            [("task", Scope::Task), ("allocation", Scope::Allocation), ("node", Scope::Node)],
        )
    };
    let patch = |apply: fn(Operation, &[&str], &Value) -> Result<bool>| {
        use Operation::*;
        let all = [
            ("set", Set),
            ("fill", Fill),
            ("prepend", Prepend),
            ("append", Append),
            ("remove", Remove),
        ];
        apply(pick(text(0), all), &Vec::from_iter(text(1).split('.')), &args[2])
    };
    Ok(match name {
        "fail" => return Err(Error::failed(text(0))),
        "retry" => return Err(Error::retry(text(0), Duration::from_secs(3600))),
        "mark-secret" => json!(call::mark_secret(text(0))),
        "document" => document(text(0))?.pointer(text(1)).cloned().unwrap_or_default(),
        "blocks" => documents::json::blocks()
            .iter()
            .map(|it| json!([it.labels, it.task, it.body]))
            .collect(),
        "patch-job" => patch(patches::job)?.into(),
        "patch-launch" => patch(patches::launch)?.into(),

        "get" => json!(hook_resources::read_at(scope())?.get_json::<Value>(text(1))?),
        "put" => {
            json!(hook_resources::commit_at(scope(), &[], &[Change::json(text(1), &args[2])?])?)
        }
        "delete" => json!(hook_resources::commit_at(scope(), &[], &[Change::delete(text(1))])?),
        "lease" => json!(hook_resources::lease(&[Change::json(text(0), &true)?])?),
        "watch" => json!(hook_resources::read_at(scope())?.watch(text(1))?),
        "await" => await_key(scope(), text(1))?,
        "after" => json!(wake::after(scope(), number(1))?),
        "at" => json!(wake::at(scope(), number(1))?),

        "owe" => {
            let all = [
                ("now", Due::Now),
                ("task-exit", Due::TaskExit),
                ("allocation-end", Due::AllocationEnd),
            ];
            json!(debts::owe(text(0), &[], pick(text(1), all))?)
        }
        "cancel" => json!(debts::cancel(text(0))?),

        "create-snapshot" => storage::create_snapshot(text(0), text(1))?.into(),
        "delete-snapshot" => json!(storage::delete_snapshot(text(0), text(1))?),
        "create-volume" => json!(storage::create_volume(text(0), &args[1].to_string())?),
        "delete-volume" => json!(storage::delete_volume(text(0))?),
        "program" => {
            let output = programs::run(text(0), &[("value".into(), text(1).into())], b"input")?;
            json!([output.code, String::from_utf8(output.stdout)?])
        }
        "http" => match Request::get(text(0)).send()?.status {
            200 => 200.into(),
            status => return Err(Error::recoverable(format!("it answered {status}"))),
        },
        "upload" => {
            let (body, length) = (std::io::repeat(7).take(number(1)), args[2].as_u64());
            Request::post(text(0)).upload(body, length)?.status.into()
        }
        other => panic!("{other:?} is not an action"),
    })
}

fn pick<T, const N: usize>(word: &str, all: [(&str, T); N]) -> T {
    all.into_iter().find(|(name, _)| *name == word).expect("a known word").1
}

/// It goes through the SDK's types, and fails if they miss or add anything.
fn document(name: &str) -> Result<Value> {
    use documents::json as raw;
    let (given, typed) = match name {
        "job" => (raw::job()?, json!(documents::job()?)),
        "allocation" => (raw::allocation()?, json!(documents::allocation()?)),
        "node" => (raw::node(), json!(documents::node()?)),
        "launch" => (raw::launch()?, json!(documents::launch()?)),
        _ => return Ok(json!(documents::usage()?)),
    };
    if serde_json::from_str::<Value>(&given)? != typed {
        return Err(format!("the schema differs from the document: {given}").into());
    }
    Ok(typed)
}

/// Only the watch can end this wait.
fn await_key(scope: Scope, key: &str) -> Result<Value> {
    let snapshot = hook_resources::read_at(scope)?;
    snapshot.watch(key)?;
    snapshot
        .get_json(key)?
        .ok_or_else(|| Error::retry(format!("there is no {key}"), Duration::from_secs(3600)))
}
