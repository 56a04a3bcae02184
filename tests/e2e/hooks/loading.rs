//! Loading, listing and reloading hooks.

use std::io::Write;
use std::net::TcpListener;

use piton_testing::http::Message;
use piton_testing::image::digest;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{IDLE, assert_event, listed, run};
use crate::harness::{Agent, Job, Machine, Ran, eventually, in_checkout, probe, wait_until};

const DEFAULTS: [&str; 8] = [
    "csi",
    "network",
    "plugin-supervisor",
    "volume",
    "dispatch",
    "artifact",
    "services",
    "template",
];

fn probe_bytes() -> Vec<u8> {
    std::fs::read(in_checkout("tests/fixtures/probe.wasm")).unwrap()
}

/// Sets `VERSION`.
fn versioned(version: &str) -> String {
    let actions = json!({ "prestart": [{ "do": "env", "name": "VERSION", "value": version }] });
    probe("versioned", "grant { env = true }", actions)
}

#[track_caller]
fn version_seen(agent: &Agent, job: &str) -> String {
    agent.logs(&run(agent, &Job::batch(job, "printf %s $VERSION"), "complete"))
}

#[test]
fn a_bad_component_is_refused_with_the_reason_and_the_old_set_stays() {
    let (mut agent, whole) = (Agent::start(&versioned("old")), probe_bytes());
    let cases: [(&[u8], &str); 5] = [
        (b"\0asm\x01\0\0\0", "a core module, not a component"),
        (&whole[..whole.len() / 2], "truncated"),
        (b"\0asm\x0d\0\x01\0", "a component for another world"),
        (b"#!/bin/sh\n", "not a WebAssembly component"),
        (b"", "not a WebAssembly component"),
    ];
    agent.configure(&(versioned("new") + "hook \"bad\" { source = \"bad.wasm\" }"));
    agent.cli(&["hook", "reload"]).fails_with(&["hook \"bad\"", "bad.wasm", "No such file"]);
    for (bytes, reason) in cases {
        agent.machine.write("bad.wasm", bytes);
        agent.cli(&["hook", "reload"]).fails_with(&["hook \"bad\"", "bad.wasm", reason]);
    }
    assert_eq!(version_seen(&agent, "job"), "old");

    agent.terminate();
    Ran::of(&mut agent.command()).fails_with(&["hook \"bad\"", "not a WebAssembly component"]);
}

#[test]
fn sighup_reloads_and_a_bad_config_changes_nothing() {
    let agent = Agent::start(&versioned("one"));
    agent.configure(&(versioned("two") + "hook \"bad\" { ordre = 1 }"));
    agent.cli(&["hook", "reload"]).fails_with(&["ordre", "agent.hcl"]);
    agent.configure(&(versioned("two") + "hook \"bad\" { source = \"builtin:nothing\" }"));
    agent.signal(Signal::HUP);
    wait_until(|| agent.log(), |log| log.contains("no such hook ships"));
    assert_eq!(version_seen(&agent, "before"), "one");

    agent.configure(&(versioned("two") + "hook \"template\" { enabled = false }"));
    agent.signal(Signal::HUP);
    wait_until(
        || listed(&agent),
        |names| names == &[&DEFAULTS[..5], &["versioned"], &DEFAULTS[5..7]].concat(),
    );
    assert_eq!(version_seen(&agent, "after"), "two");
}

#[test]
fn a_call_in_flight_finishes_with_the_set_that_it_began_with() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap();
    let rest =
        format!("order = 1\ntimeout = \"2m\"\ngrant {{\nenv = true\nhttp = [\"{address}\"]\n}}");
    let actions = json!([
        { "do": "http", "url": format!("http://{address}/"), "ms": 120_000 },
        { "do": "env", "name": "ANSWER", "value": "{last}" },
    ]);
    let agent =
        Agent::start(&(probe("slow", &rest, json!({ "prestart": actions })) + &versioned("old")));
    agent.submit(&Job::batch("job", "echo $ANSWER $VERSION").hcl());
    let (mut connection, _) = eventually(|| listener.accept());
    Message::read(&connection).unwrap();

    agent.configure(&versioned("new"));
    agent.cli(&["hook", "reload"]).ok();
    assert_eq!(version_seen(&agent, "other"), "new");
    connection.write_all(b"HTTP/1.0 200 OK\r\ncontent-length: 4\r\n\r\nlate").unwrap();
    assert_eq!(agent.logs(&agent.wait_for_alloc("job", "complete")), "200 late old\n");
}

#[test]
fn a_removed_hook_cleans_up_what_it_set_up_even_after_its_file_is_gone() {
    let machine = Machine::new();
    let file = machine.write("leaving.wasm", probe_bytes());
    let actions = json!({ "stop": [{ "do": "event" }], "postrun": [{ "do": "event" }] });
    let config = format!("hook \"leaving\" {{\nsource = {file:?}\nconfig = {actions}\n}}");
    let mut agent = Agent::start_on(machine, &config);
    let [first, second] =
        ["first", "second"].map(|it| run(&agent, &Job::service(it, IDLE), "running"));
    agent.configure("");
    agent.cli(&["hook", "reload"]).ok();
    std::fs::remove_file(file).unwrap();
    assert_eq!(listed(&agent), DEFAULTS);
    assert!(!run(&agent, &Job::batch("later", "true"), "complete").has_event(&["Hook Message"]));

    let cleans_up = |agent: &Agent, job: &str, id: &str| {
        agent.stop(job);
        assert_event(&agent.alloc(id), &["Hook Message: stop task=main"]);
        assert_event(&agent.alloc(id), &["Hook Message: postrun"]);
        agent.cli(&["system", "gc"]).ok();
    };
    let kept = agent.data("hooks").join(digest(&probe_bytes()).replace("sha256:", "") + ".wasm");
    cleans_up(&agent, "first", first.id());
    assert!(kept.exists());
    agent.kill();
    agent.resume();
    cleans_up(&agent, "second", second.id());
    assert!(!kept.exists());
}

#[test]
fn the_list_shows_digests_points_grants_and_calls() {
    let rest = "order = 7\non_failure = \"ignore\"\ngrant {\nenv = true\nfiles = \"read\"\n}";
    let agent = Agent::start(&probe("probe", rest, json!({ "prestart": [{ "do": "fail" }] })));
    let alloc = run(&agent, &Job::batch("job", "true"), "complete");
    let hook = &agent.json(&["hook", "list"])[0];
    assert_eq!((&hook["Name"], &hook["Order"]), (&json!("probe"), &json!(7)));
    assert_eq!(hook["Digest"], digest(&probe_bytes()));
    assert_eq!(hook["Grants"], json!(["env = true", "files = \"read\""]));
    assert_eq!(hook["Points"].as_array().unwrap().len(), 17);
    let spans = agent.json(&["alloc", "trace", alloc.id()]);
    let traced = spans.as_array().unwrap().iter().filter(|span| span["Hook"] == "probe").count();
    // `admit` comes before the allocation.
    assert_eq!((&hook["Calls"], &hook["Failures"]), (&json!(traced + 1), &json!(1)));
    let nanos = |field: &str| Value::as_u64(&hook[field]).unwrap();
    assert!(0 < nanos("MaxLatency") && nanos("MaxLatency") <= nanos("TotalLatency"));
    let table = agent.cli(&["hook", "list"]).ok();
    assert!(table.contains("builtin:csi") && table.contains("csi = true"), "{table}");
}

#[test]
fn a_replacement_for_a_built_in_takes_its_place_but_not_its_grants() {
    let agent = Agent::start(&probe("volume", "", json!({ "prestart": [{ "do": "event" }] })));
    assert_eq!(listed(&agent), DEFAULTS);
    assert_eq!(agent.json(&["hook", "list"])[3]["Grants"], json!([]));
    assert_event(&run(&agent, &Job::batch("job", "true"), "complete"), &["prestart task=main"]);
}

#[test]
fn a_selector_that_would_narrow_nothing_is_refused() {
    let agent = Agent::start("");
    agent.configure("hook \"volume-owner\" {\nselect { volume = \"one\" }\n}");

    agent.cli(&["hook", "reload"]).fails_with(&["volume-owner", "narrow nothing"]);
}

#[test]
fn a_misspelt_shipped_hook_gets_a_suggestion() {
    let agent = Agent::start("");
    agent.configure("hook \"tempalte\" { enabled = false }");

    agent.cli(&["hook", "reload"]).fails_with(&["did you mean", "template"]);
}

#[test]
fn only_the_hooks_that_a_job_needs_are_compiled() {
    let machine = Machine::new();
    machine.write("agent.hcl", "host_volume \"v\" { path = \"/usr\" }");
    let compiled_after = |job: Job| {
        machine.write("job.hcl", job.hcl());
        let dirs = ["--data-dir", "data", "--cache-dir", "cache"];
        Ran::of(machine.piton(&["run", "--config", "agent.hcl", "job.hcl"]).args(dirs)).ok();
        machine.sh("ls cache 2>/dev/null | grep -c cwasm$ || true")
    };
    let job = || Job::batch("job", "true");
    assert_eq!(compiled_after(job()), "0\n");
    // That is `csi`, for the group's volume. No task mounts it, and none is a plugin.
    assert_eq!(compiled_after(job().in_group("volume \"v\" { source = \"v\" }")), "1\n");
}
