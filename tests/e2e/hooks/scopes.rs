//! Resources at three scopes, leases, and waking.

use std::time::{Duration, SystemTime};

use serde_json::json;

use super::{IDLE, assert_event, explorer, leases, run, submit};
use crate::harness::{Agent, Job, wait_until};

#[test]
fn no_hook_writes_anothers_keys_at_any_scope_or_reads_them_without_a_grant() {
    let scopes = ["task", "allocation", "node"];
    let owner = scopes.map(|scope| json!(["put", scope, "k/a", scope]));
    let attempts = scopes.iter().flat_map(|scope| {
        [
            json!(["put?", scope, "k/a", 0]),
            json!(["delete?", scope, "k/a"]),
            json!(["get?", scope, "k/a"]),
            json!(["watch?", scope, "k/*"]),
        ]
    });
    let attempts: Vec<_> =
        attempts.chain([json!(["lease?", "k/b"]), json!(["watch?", "node", "*"])]).collect();
    let reads = scopes.map(|scope| json!(["get", scope, "k/a"]));
    let agent = Agent::start(
        &[
            explorer("k", "", json!({ "prestart": owner })),
            explorer("k-1", "", json!({ "prestart": attempts })),
            explorer("k-1-", "grant { resources = [\"k\"] }", json!({ "prestart": reads })),
        ]
        .concat(),
    );
    let alloc = run(&agent, &Job::batch("k-1-", "true"), "complete");
    let refused = alloc
        .events()
        .into_iter()
        .filter(|it| it.starts_with("Hook Message") && it.contains("refused"));
    assert_eq!(refused.count(), attempts.len());
    scopes.iter().for_each(|scope| assert_event(&alloc, &[&format!("prestart get: \"{scope}\"")]));
}

#[test]
fn a_lease_has_one_holder_and_ends_with_it_whatever_hooks_do() {
    let actions = json!({
        "prerun": [["lease", "l/a"], ["delete?", "node", "l/b"], ["lease", "l/b"]],
        "postrun": [["lease?", "l/late"]],
    });
    let mut agent = Agent::start(&explorer("l", "", actions));
    let holder = run(&agent, &Job::service("l1", IDLE), "running");
    agent.kill();
    agent.resume();
    let rival = run(&agent, &Job::batch("l2", "true"), "complete");
    assert!(!rival.has_event(&["lease: true"]));
    assert_event(&rival, &["delete? refused", "leases the key \"l/b\""]);
    assert_event(&rival, &["postrun lease? refused", "has ended"]);
    assert_eq!(leases(&agent), ["l/a", "l/b"].map(|key| (key.into(), holder.id().into())));

    agent.configure("");
    agent.cli(&["hook", "reload"]).ok();
    agent.stop("l1");
    assert_eq!(leases(&agent), []);
}

#[test]
fn a_watch_ends_a_retry_and_brings_a_tick_also_after_a_restart() {
    let reads = "grant { resources = [\"writer\"] }";
    let watching = json!({
        "prerun": [["watch", "node", "writer/*"]],
        "alloc-tick": [["get", "node", "writer/a"], ["watch", "node", "writer/*"]],
    });
    let mut agent = Agent::start(
        &[
            explorer("writer", "", json!({ "prerun": [["put", "node", "writer/a", 7]] })),
            explorer("waits", reads, json!({ "prerun": [["await", "node", "writer/a"]] })),
            explorer("watches", reads, watching),
        ]
        .concat(),
    );
    run(&agent, &Job::service("watches", IDLE), "running");
    agent.terminate();
    agent.resume();
    agent.wait_for("watches", |alloc| alloc.has_event(&["alloc-tick get: null"]));
    submit(&agent, &Job::batch("waits", "true")).ok();
    agent.wait_for("waits", |alloc| alloc.0["WaitingFor"] == "waits: there is no writer/a");

    run(&agent, &Job::batch("writer", "true"), "complete");
    agent.wait_for_alloc("waits", "complete");
    let alloc = agent.wait_for("watches", |alloc| alloc.has_event(&["alloc-tick get: 7"]));
    assert_eq!(alloc.events().iter().filter(|it| it.contains("alloc-tick get")).count(), 2);
}

#[test]
fn a_wake_at_a_time_keeps_it_through_a_crash_and_one_after_a_delay_comes_at_once() {
    let tomorrow = SystemTime::now() + Duration::from_hours(24);
    let tomorrow =
        u64::try_from(tomorrow.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_millis())
            .unwrap();
    let asks = |request| json!({ "prestart": [request], "tick": [["blocks"]], "node-tick": [["at", "node", tomorrow]] });
    let mut agent = Agent::start(
        &[
            explorer("w", "", asks(json!(["at", "task", tomorrow]))),
            explorer("w-", "", asks(json!(["after", "task", 86_400_000]))),
        ]
        .concat(),
    );
    let node_ticks = |agent: &Agent| agent.log().matches("node-tick at").count();
    wait_until(|| node_ticks(&agent), |ticks| *ticks == 2);
    run(&agent, &Job::service("w-", IDLE), "running");
    agent.kill();
    agent.resume();
    let alloc = agent.wait_for("w-", |alloc| alloc.has_event(&["tick blocks"]));
    let ticks = alloc.0["Events"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["Message"] == "tick blocks: []");
    assert_eq!(Vec::from_iter(ticks.map(|it| &it["Hook"])), ["w-"]);
    assert_eq!(node_ticks(&agent), 2);
}
