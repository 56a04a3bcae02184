//! A hook that passes a limit is stopped and named, and harms nothing else.

use serde_json::json;

use super::{IDLE, assert_event, probe_for, run};
use crate::harness::{Agent, Job};

#[test]
fn each_limit_stops_the_hook_and_names_it() {
    let (short, output) = ("timeout = \"300ms\"", "64 KiB of log output");
    #[rustfmt::skip]
    let cases = [
        ("loop", short, json!({ "do": "spin" }), "timed out after 300ms; raise `timeout`"),
        ("sleep", short, json!({ "do": "sleep" }), "timed out after 300ms"),
        ("memory", "", json!({ "do": "exhaust-memory" }), "memory limit of 64.0 MiB; raise `memory`"),
        ("less-memory", "memory = \"8MiB\"", json!({ "do": "exhaust-memory" }), "memory limit of 8.0 MiB"),
        ("stack", "", json!({ "do": "overflow-stack" }), "overflowed its stack"),
        ("stdout", "", json!({ "do": "flood", "name": "stdout" }), output),
        ("stderr", "", json!({ "do": "flood", "name": "stderr" }), output),
        ("log", "", json!({ "do": "flood", "name": "log" }), output),
        ("events", "", json!({ "do": "flood", "name": "event" }), output),
        ("handles", "", json!({ "do": "leak-handles" }), "more than 64 snapshots"),
        ("value", "", json!({ "do": "put", "key": "k", "value": "x", "count": 65537 }), "65536 bytes"),
        ("keys", "", json!({ "do": "put", "key": "k", "copies": 512 }), "at most 512 keys"),
        ("total", "", json!({ "do": "put", "key": "k", "value": "x", "count": 65536, "copies": 16 }), "1048576 bytes"),
        ("state", "", json!({ "do": "set-state", "value": "x", "count": 65537 }), "at most 65536 bytes"),
        ("variables", "grant { env = true }", json!({ "do": "env", "name": "A", "copies": 512 }), "at most 512 variables"),
    ];
    let blocks = cases
        .iter()
        .map(|(name, rest, action, _)| probe_for(name, rest, json!({ "prestart": [action] })));
    let agent = Agent::start(&blocks.collect::<String>());
    for (name, ..) in &cases {
        agent.submit(&Job::batch(name, "true").hcl());
    }
    run(&agent, &Job::batch("bystander", "true"), "complete");
    for (name, .., cause) in &cases {
        let alloc = agent.wait_for_alloc(name, "failed");
        assert_event(&alloc, &[&format!("Hook Failed: hook \"{name}\" failed at prestart"), cause]);
        assert_eq!(agent.json(&["alloc", "resources", alloc.id()])["Entries"], json!([]));
    }
    assert!(agent.log().len() < 1 << 20);
    agent.assert_drains_clean();
}

#[test]
fn allocations_start_and_stop_while_other_calls_loop_and_sleep() {
    let stuck = |verb: &str| {
        let actions =
            json!({ "prestart": [{ "do": "event", "message": "stuck" }, { "do": verb }] });
        probe_for(verb, "timeout = \"1h\"", actions)
    };
    let agent = Agent::start(&(stuck("spin") + &stuck("sleep")));
    for name in ["spin", "sleep"] {
        // More than the agent has threads.
        agent.submit(&Job::service(name, IDLE).in_group("count = 16").hcl());
        agent.wait_for(name, |alloc| alloc.has_event(&["stuck"]));
    }
    assert_eq!(agent.logs(&run(&agent, &Job::batch("bystander", "echo ran"), "complete")), "ran\n");
    for name in ["spin", "sleep"] {
        assert!(agent.allocs(name).iter().all(|alloc| alloc.status() == "pending"));
        agent.stop(name);
    }
}

#[test]
fn a_trap_comes_with_the_guests_stderr_and_backtrace() {
    let actions =
        json!([{ "do": "stderr", "message": "last words" }, { "do": "panic", "message": "oh no" }]);
    let agent = Agent::start(&probe_for("job", "", json!({ "prerun": actions })));
    let alloc = run(&agent, &Job::batch("job", "true"), "failed");
    let words =
        ["hook \"job\" failed at prerun: it aborted: oh no", "last words", "backtrace", "perform"];
    assert_event(&alloc, &words);
    let shown = agent.cli(&["alloc", "status", alloc.id()]).ok();
    assert!(shown.lines().any(|line| line.trim() == "last words"), "{shown}");
}
