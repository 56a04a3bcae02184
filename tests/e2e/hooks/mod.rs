//! Hooks as an operator meets them: real components, in the real agent.

mod blocks;
mod context;
mod debts;
mod dispatch;
mod effects;
mod examples;
mod grants;
mod limits;
mod loading;
mod manual;
mod patches;
mod resources;
mod scopes;
mod secrets;
mod shipped;
mod shipped_for_jobs;
mod sweep;
mod volumes;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::harness::{Agent, Alloc, Job, Ran, in_checkout, probe, volume_file};

/// Says `up`, and lives until its kill signal.
const IDLE: &str = "echo up; exec sleep 1000";
const WRITER: &str = "single-node-writer";

/// A probe that applies only to the job of its own name, so that one agent serves many cases.
fn probe_for(name: &str, rest: &str, actions: Value) -> String {
    probe(name, &format!("select {{ job = {name:?} }}\n{rest}"), actions)
}

/// A block for `tests/hooks/explorer`, which applies only to the jobs whose ids start with its name.
fn explorer(name: &str, rest: &str, actions: Value) -> String {
    let block = probe(name, &format!("select {{ job = \"{name}*\" }}\n{rest}"), actions);
    block.replace("probe.wasm", "explorer.wasm")
}

/// The block with which an example's cases install it, for a server at `address`.
fn example_hook(name: &str, address: &str) -> String {
    let cases =
        std::fs::read_to_string(in_checkout(&format!("examples/hooks/{name}/tests.hcl"))).unwrap();
    let block = cases.split_inclusive("\n}\n").next().unwrap();
    let source = in_checkout(&format!("tests/fixtures/examples/{name}.wasm"));
    block.replace("hook.wasm", source.to_str().unwrap()).replace("127.0.0.1:1", address)
}

fn submit(agent: &Agent, job: &Job) -> Ran {
    agent.with_file(&["job", "run", "--detach"], &job.hcl())
}

/// The names of all that are open.
fn debts(agent: &Agent) -> Vec<String> {
    let debts = agent.json(&["debt", "list"]);
    debts.as_array().unwrap().iter().map(|it| it["Name"].as_str().unwrap().to_owned()).collect()
}

/// Each key of the node's resources, with the allocation that leases it.
fn leases(agent: &Agent) -> Vec<(String, String)> {
    let resources = agent.json(&["hook", "resources"]);
    let text = |entry: &Value, field: &str| entry[field].as_str().unwrap().to_owned();
    let entries = resources["Entries"].as_array().unwrap().iter().filter(|it| it["Holder"] != "");
    entries.map(|it| (text(it, "Key"), text(it, "Holder"))).collect()
}

#[track_caller]
fn run(agent: &Agent, job: &Job, status: &str) -> Alloc {
    agent.run_job(&job.hcl(), status)
}

#[track_caller]
fn assert_event(alloc: &Alloc, words: &[&str]) {
    assert!(alloc.has_event(words), "{words:?} in {:#?}", alloc.events());
}

#[track_caller]
fn resource(agent: &Agent, alloc: &Alloc, key: &str) -> Option<String> {
    let resources = agent.json(&["alloc", "resources", alloc.id()]);
    let entry = resources["Entries"].as_array().unwrap().iter().find(|it| it["Key"] == key)?;
    let bytes = BASE64_STANDARD.decode(entry["Value"].as_str().unwrap()).unwrap();
    Some(String::from_utf8(bytes).unwrap())
}

fn listed(agent: &Agent) -> Vec<String> {
    let hooks = agent.json(&["hook", "list"]);
    hooks.as_array().unwrap().iter().map(|it| it["Name"].as_str().unwrap().to_owned()).collect()
}

#[track_caller]
fn create_volume(agent: &Agent, id: &str, plugin: &str) {
    agent.with_file(&["volume", "create"], &volume_file(id, plugin, WRITER, "")).ok();
}

/// Checks the state file, the log and the listings, for the text and for its base64.
#[track_caller]
pub fn assert_hidden(agent: &Agent, alloc: &Alloc, secret: &str) {
    let state = std::fs::read(agent.data("state.redb")).unwrap();
    let mut places = vec![String::from_utf8_lossy(&state).into_owned(), agent.log()];
    assert!(places[0].contains(alloc.id()), "the state file is not plain enough to search");
    for what in ["status", "resources", "trace"] {
        places.push(agent.cli(&["alloc", what, alloc.id()]).ok());
        places.push(agent.json(&["alloc", what, alloc.id()]).to_string());
    }
    places.push(agent.json(&["hook", "list"]).to_string());
    places.push(agent.json(&["volume", "status"]).to_string());
    let encoded = BASE64_STANDARD.encode(secret);
    for (at, place) in places.iter().enumerate() {
        assert!(!place.contains(secret) && !place.contains(&encoded), "{secret} is in place {at}");
    }
}
