//! Hook resources, through real components.

use serde_json::json;

use super::{IDLE, assert_event, probe_for, resource, run};
use crate::harness::{Agent, Job, probe, wait_until};

#[test]
fn only_its_owner_writes_a_key_and_only_a_grant_shows_it() {
    let change =
        |verb: &str| json!({ "prestart": [{ "do": verb, "key": "owner/key", "value": "theirs" }] });
    let keys = |seen: &str| json!({ "prestart": [{ "do": "keys", "expect": seen }, { "do": "get", "key": "none", "expect": "<none>" }] });
    let reader = "grant { resources = [\"*\"] }";
    let blocks = [
        probe("owner", "", json!({ "prerun": [{ "do": "put", "key": "key", "value": "mine" }] })),
        probe_for("put", reader, change("put")),
        probe_for("delete", reader, change("delete")),
        probe_for("blind", "", keys("")),
        probe_for("sighted", reader, keys("owner/key")),
    ];
    let agent = Agent::start(&blocks.concat());
    for name in ["put", "delete"] {
        let alloc = run(&agent, &Job::batch(name, "true"), "failed");
        assert_event(&alloc, &[&format!("hook \"{name}\""), "may not write the key \"owner/key\""]);
        assert_eq!(resource(&agent, &alloc, "owner/key").unwrap(), "mine");
    }
    for name in ["blind", "sighted"] {
        run(&agent, &Job::batch(name, "true"), "complete");
    }
}

#[test]
fn concurrent_writers_lose_nothing_and_no_reader_sees_half_a_commit() {
    const TASKS: usize = 4;
    const ROUNDS: usize = 8;
    const STEP: usize = 5;
    let round = [
        json!({ "do": "increment", "keys": ["a", "b"], "count": STEP }),
        json!({ "do": "check-equal", "keys": ["a", "b"], "count": 20 }),
        json!({ "do": "commit", "keys": ["x", "y"], "count": STEP }),
        json!({ "do": "check-equal", "keys": ["x", "y"], "count": 20 }),
    ];
    // No task writes until all are in `prestart`, so that the calls overlap.
    let mut actions = vec![json!({ "do": "put", "key": "{task}" })];
    let names: Vec<_> = (1..TASKS).map(|at| format!("task{at}")).collect();
    let all = names.iter().map(String::as_str).chain(["main"]);
    actions.extend(all.map(|name| json!({ "do": "retry", "key": name, "ms": 1 })));
    actions.extend(std::iter::repeat_n(round, ROUNDS).flatten());
    let agent = Agent::start(&probe("count", "timeout = \"1m\"", json!({ "prestart": actions })));
    let job = names.iter().fold(Job::batch("job", "true"), |job, name| job.task(name, "true", ""));
    let alloc = run(&agent, &job, "complete");
    for key in ["count/a", "count/b"] {
        assert_eq!(resource(&agent, &alloc, key), Some((TASKS * ROUNDS * STEP).to_string()));
    }
}

#[test]
fn resources_and_private_state_survive_kill_9() {
    let actions = json!({
        "prerun": [{ "do": "put", "key": "greeting", "value": "hello" }],
        "prestart": [{ "do": "set-state", "value": "private" }, { "do": "increment", "key": "starts" }],
        "restore": [{ "do": "get", "key": "greeting" }, { "do": "put", "key": "seen", "value": "{last}" }],
        "stop": [{ "do": "get-state", "report": true }],
    });
    let mut agent = Agent::start(&probe("keep", "", actions));
    let alloc = run(&agent, &Job::service("job", IDLE), "running");
    agent.kill();
    agent.resume();
    let seen = wait_until(|| resource(&agent, &alloc, "keep/seen"), Option::is_some);
    assert_eq!(seen.unwrap(), "hello");
    assert_eq!(resource(&agent, &alloc, "keep/starts").unwrap(), "1");
    let table = agent.cli(&["alloc", "resources", alloc.id()]).ok();
    let is_row = |line: &str| line.split_whitespace().eq(["keep/greeting", "1", "5", "hello"]);
    assert!(table.lines().any(is_row) && !table.contains("private"), "{table}");
    agent.stop("job");
    assert_event(&agent.alloc(alloc.id()), &["get-state: private"]);
}

#[test]
fn private_state_can_be_removed() {
    let report = json!({ "do": "get-state", "report": true });
    let actions = json!({
        "prestart": [{ "do": "set-state", "value": "private" }],
        "exited": [report, { "do": "clear-state" }],
        "stop": [report],
    });
    let agent = Agent::start(&probe("keep", "", actions));
    let mut said = run(&agent, &Job::batch("job", "true"), "complete").events();
    said.retain(|event| event.starts_with("Hook Message"));
    assert_eq!(said, ["Hook Message: get-state: private", "Hook Message: get-state: <none>"]);
}
