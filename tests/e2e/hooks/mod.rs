//! Hooks as an operator meets them: real components, in the real agent.

mod dispatch;
mod grants;
mod limits;
mod loading;
mod manual;
mod resources;
mod secrets;
mod shipped;
mod volumes;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::harness::{Agent, Alloc, Job, probe, volume_file};
use crate::support::http::Message;
use crate::support::proxy::{Action, Proxy};

/// Says `up`, and lives until its kill signal.
const IDLE: &str = "echo up; exec sleep 1000";
const WRITER: &str = "single-node-writer";
const VAULT_TOKEN: &str = "s.vault-token-4711";

/// A probe that applies only to the job of its own name, so that one agent serves many cases.
fn probe_for(name: &str, rest: &str, actions: Value) -> String {
    probe(name, &format!("select {{ job = {name:?} }}\n{rest}"), actions)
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

/// An HTTP server on loopback, which records its requests.
fn server(mut answer: impl FnMut(&Message) -> Message + Send + 'static) -> Proxy {
    let server = Proxy::start("");
    server.rule(move |request| Action::Reply(answer(request)));
    server
}

/// Vault's KV version 2 API. `fields` gives the secret at a path, or a status.
fn vault(mut fields: impl FnMut(&str) -> Result<Value, u16> + Send + 'static) -> Proxy {
    server(move |request| {
        let found = match request.target().strip_prefix("/v1/secret/data/") {
            _ if request.header("x-vault-token") != Some(VAULT_TOKEN) => Err(403),
            Some(path) => fields(path),
            None => Err(404),
        };
        found.map_or_else(Message::response, |data| {
            Message::response(200).with_body(json!({ "data": { "data": data } }).to_string())
        })
    })
}

/// Checks the state file, the log and the listings, for the text and for its base64.
#[track_caller]
fn assert_hidden(agent: &Agent, alloc: &Alloc, secret: &str) {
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
