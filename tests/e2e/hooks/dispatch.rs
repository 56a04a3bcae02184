//! Which hooks are called, in what order, and what is kept of their calls.

use serde_json::{Value, json};

use super::{IDLE, assert_event, probe_for, resource, run};
use crate::harness::{Agent, Alloc, Job, Machine, probe};

/// The probes that were called at a point, in order. Their names have one letter.
fn called(agent: &Agent, alloc: &Alloc, point: &str) -> String {
    let spans = agent.json(&["alloc", "trace", alloc.id()]);
    let spans = spans.as_array().unwrap().iter().filter(|span| span["Name"] == point);
    spans.map(|span| span["Hook"].as_str().unwrap()).filter(|name| name.len() == 1).collect()
}

fn set(name: &str, value: &str) -> Value {
    json!({ "do": "env", "name": name, "value": value })
}

#[test]
fn setup_runs_in_order_and_cleanup_in_reverse() {
    let blocks = [("c", 300), ("a", -5), ("b", 200)];
    let blocks = blocks.map(|(name, order)| probe(name, &format!("order = {order}"), json!({})));
    let agent = Agent::start(&blocks.concat());
    let alloc = run(&agent, &Job::batch("job", "true"), "complete");
    for point in ["prerun", "prestart"] {
        assert_eq!(called(&agent, &alloc, point), "abc", "{point}");
    }
    for point in ["exited", "stop", "postrun"] {
        assert_eq!(called(&agent, &alloc, point), "cba", "{point}");
    }
}

#[test]
fn setup_stops_at_a_failure_and_cleanup_goes_on_past_every_one() {
    let fail = json!([{ "do": "fail", "message": "{hook} broke" }]);
    let blocks = [
        probe("a", "order = 1", json!({})),
        probe("b", "order = 2", json!({ "prestart": fail, "postrun": fail })),
        probe("c", "order = 3", json!({ "postrun": fail })),
    ];
    let agent = Agent::start(&blocks.concat());
    let alloc = run(&agent, &Job::batch("job", "true"), "failed");
    assert_eq!(called(&agent, &alloc, "prestart"), "ab");
    assert_eq!(called(&agent, &alloc, "stop"), "cba");
    assert_eq!(called(&agent, &alloc, "postrun"), "cba");
    assert_event(&alloc, &["hook \"b\" failed at prestart: b broke"]);
    assert_event(&alloc, &["hook \"b\" failed at postrun: b broke"]);
    assert_event(&alloc, &["hook \"c\" failed at postrun: c broke"]);
    assert!(!alloc.has_event(&["Started"]));
}

#[test]
fn a_hook_applies_where_all_its_selectors_match() {
    let selectors = [
        ("a", "job = \"db-*\""),
        ("b", "job = [\"other\", \"we?\"]"),
        ("c", "task = \"side\""),
        ("d", "driver = \"raw_exec\""),
        ("e", "meta = { tier = \"g*\" }"),
        ("f", "namespace = \"elsewhere\""),
        ("g", "group = \"group\"\njob = \"web\""),
        ("h", "group = \"other\"\njob = \"web\""),
    ];
    let blocks = selectors.map(|(name, lines)| {
        let rest = format!("select {{\n{lines}\n}}\ngrant {{ env = true }}");
        probe(name, &rest, json!({ "prestart": [set(&format!("BY_{name}"), name)] }))
    });
    let agent = Agent::start(&blocks.concat());
    let script = "echo $BY_a$BY_b$BY_c$BY_d$BY_e$BY_f$BY_g$BY_h";
    let db = Job::batch("db-1", script).task("side", script, "meta {\ntier = \"gold\"\n}");
    let db = run(&agent, &db, "complete");
    let web = run(&agent, &Job::batch("web", script).raw(), "complete");
    assert_eq!(agent.cli(&["alloc", "logs", db.id(), "main"]).ok(), "a\n");
    assert_eq!(agent.cli(&["alloc", "logs", db.id(), "side"]).ok(), "ace\n");
    assert_eq!(agent.logs(&web), "bdg\n");
    assert_eq!(called(&agent, &db, "prerun"), "ace");
}

#[test]
fn only_a_call_that_succeeds_keeps_its_outputs_and_state() {
    let machine = Machine::new();
    machine.write("granted/file", "");
    let granted = machine.path("granted");
    let hook = |name: &str, end: &str| {
        let actions = json!({
            "prestart": [
                set(name, "kept"),
                { "do": "mount", "source": "granted", "name": granted, "destination": format!("/{name}") },
                { "do": "set-state", "value": "kept" },
                { "do": end },
            ],
            "stop": [{ "do": "get-state" }, { "do": "event", "message": "{hook} has {last}" }],
        });
        let grant = format!("grant {{\nenv = true\nmounts = true\nhost_paths = [{granted:?}]\n}}");
        probe(name, &format!("on_failure = \"ignore\"\n{grant}"), actions)
    };
    let config = [hook("bad", "fail"), hook("ugly", "panic"), hook("good", "log")].concat();
    let agent = Agent::start_on(machine, &config);
    let job = Job::batch("job", "echo $bad,$ugly,$good; ls /bad/* /ugly/* /good/*; true");
    let alloc = run(&agent, &job, "complete");
    assert_eq!(agent.logs(&alloc), ",,kept\n/good/file\n");
    for event in
        ["bad has <none>", "ugly has <none>", "good has kept", "\"bad\" failed at prestart"]
    {
        assert_event(&alloc, &[event]);
    }
}

#[test]
fn two_hooks_conflict_unless_the_later_one_may_override() {
    let machine = Machine::new();
    machine.write("granted/first/by", "first\n");
    machine.write("granted/second/by", "second\n");
    let granted = machine.path("granted");
    let mount = |name: &str| json!({ "do": "mount", "source": "granted", "name": granted, "subpath": name, "destination": "/data" });
    let grant = |more: &str| {
        format!("grant {{\nenv = true\nmounts = true\nhost_paths = [{granted:?}]\n{more}\n}}")
    };
    let both = |name: &str| json!({ "prestart": [set("BY", name), mount(name)] });
    let blocks = [
        probe("first", &format!("order = 1\n{}", grant("override = true")), both("first")),
        probe_for("variable", &grant(""), json!({ "prestart": [set("BY", "second")] })),
        probe_for("mount", &grant(""), json!({ "prestart": [mount("second")] })),
        probe_for("winner", &grant("override = true"), both("second")),
    ];
    let agent = Agent::start_on(machine, &blocks.concat());
    for (name, what) in [("variable", "variable BY"), ("mount", "mounted /data")] {
        let alloc = run(&agent, &Job::batch(name, "true"), "failed");
        let later = format!("hook \"{name}\" failed");
        assert_event(&alloc, &[&later, what, "hook \"first\"", "grant { override = true }"]);
    }
    let alloc = run(&agent, &Job::batch("winner", "echo $BY; cat /data/by"), "complete");
    assert_eq!(agent.logs(&alloc), "second\nsecond\n");
}

#[test]
fn a_retry_is_shown_until_it_passes_or_the_job_is_stopped() {
    let retry =
        |ms: u32| json!({ "do": "retry", "message": "the moon", "ms": ms, "path": "/alloc/go" });
    let after = json!({ "do": "put", "key": "attempt", "value": "{attempt}" });
    let blocks = [
        probe_for(
            "passes",
            "grant { files = \"read\" }",
            json!({ "prestart": [retry(20), after] }),
        ),
        probe_for(
            "stopped",
            "",
            json!({ "prerun": [retry(3_600_000)], "postrun": [{ "do": "event" }] }),
        ),
        probe_for("cleanup", "cleanup_wait = \"50ms\"", json!({ "postrun": [retry(10)] })),
    ];
    let agent = Agent::start(&blocks.concat());

    agent.submit(&Job::service("passes", IDLE).hcl());
    let alloc = agent.wait_for("passes", |it| it.task("main")["WaitingFor"] == "passes: the moon");
    assert!(agent.cli(&["alloc", "status"]).ok().contains("waiting: passes: the moon"));
    agent.machine.write(&format!("data/alloc/{}/alloc/go", alloc.id()), "");
    let alloc = agent.wait_for_alloc("passes", "running");
    assert_eq!(alloc.task("main")["WaitingFor"], "");
    assert_ne!(resource(&agent, &alloc, "passes/attempt").unwrap(), "0");

    agent.submit(&Job::service("stopped", IDLE).hcl());
    let alloc = agent.wait_for("stopped", |it| it.0["WaitingFor"] == "stopped: the moon");
    assert_eq!(alloc.status(), "pending");
    agent.stop("stopped");
    let alloc = agent.alloc(alloc.id());
    assert_event(&alloc, &["Hook Message: postrun"]);
    assert!(alloc.0["WaitingFor"] == "" && !alloc.has_event(&["Started"]), "{alloc:#?}");

    let alloc = run(&agent, &Job::batch("cleanup", "true"), "complete");
    assert_event(&alloc, &["\"cleanup\" failed at postrun", "after 50ms: the moon"]);
}

#[test]
fn only_a_recoverable_failure_is_tried_again_under_the_restart_policy() {
    let block = |verb: &str| probe_for(verb, "", json!({ "prestart": [{ "do": verb }] }));
    let agent = Agent::start(&(block("fail") + &block("recoverable")));
    for (name, restarts) in [("fail", 0), ("recoverable", 2)] {
        let policy = "restart {\nattempts = 2\ndelay = \"10ms\"\nmode = \"fail\"\n}";
        let alloc = run(&agent, &Job::batch(name, "true").in_group(policy), "failed");
        assert_eq!(alloc.task("main")["Restarts"], restarts);
    }
}
