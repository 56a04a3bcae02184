//! The library, as an embedder uses it.

use std::path::Path;

use piton_testing::namespace::in_private_mounts_async;

use crate::{Agent, Builder, ErrorKind, Interface, JobSource};

const LOG: &str = "acme:audit/log@1.0.0";
const GRANT: &str = r#"grant { interfaces = ["acme:audit/log"] }"#;

/// An `admit` hook that calls the embedder's `double(double(21))`, and admits the job.
const AUDITOR: &str = r#"(component
  (import "acme:audit/log@1.0.0"
    (instance $log (export "double" (func (param "n" u32) (result u32)))))
  (import "piton:hook/spec@1.0.0" (instance $spec (export "job" (type (sub resource)))))
  (import "piton:hook/types@1.0.0" (instance $types
    (type $r (record (field "reason" string) (field "delay-ms" u32)))
    (export "retry" (type $retry (eq $r)))
    (type $e (variant (case "failed" string) (case "recoverable" string) (case "retry" $retry)))
    (export "error" (type (eq $e)))))
  (alias export $spec "job" (type $job))
  (alias export $types "error" (type $error))
  (core func $double (canon lower (func $log "double")))
  (core func $drop (canon resource.drop $job))
  (core module $guest
    (import "" "double" (func $double (param i32) (result i32)))
    (import "" "drop" (func $drop (param i32)))
    (memory (export "memory") 1)
    (func (export "run") (param $job i32) (result i32)
      (drop (call $double (call $double (i32.const 21))))
      (call $drop (local.get $job))
      (i32.const 0)))
  (core instance $guest (instantiate $guest
    (with "" (instance (export "double" (func $double)) (export "drop" (func $drop))))))
  (alias core export $guest "memory" (core memory $memory))
  (alias core export $guest "run" (core func $core-run))
  (func $run (param "job" (borrow $job)) (result (result (error $error)))
    (canon lift (core func $core-run) (memory $memory)))
  (instance $admit (export "run" (func $run)))
  (export "piton:hook/admit@1.0.0" (instance $admit)))"#;

/// Without the hooks that are on by default, since compiling them is most of a start.
const BARE: &str = r#"
hook "csi" { enabled = false }
hook "plugin-supervisor" { enabled = false }
hook "volume" { enabled = false }
hook "template" { enabled = false }
"#;

fn bare(dir: &Path) -> Builder {
    Agent::builder(dir).config(BARE)
}

fn job(script: &str) -> JobSource {
    let text = r#"
variable "script" {}
job "j" {
  type = "batch"
  task "t" {
    driver = "raw_exec"
    config {
      command = "/bin/sh"
      args    = ["-c", var.script]
    }
  }
}"#;
    JobSource::from(text).var("script", script)
}

async fn output(agent: &Agent) -> String {
    let job = agent.wait_for_job("j").await.unwrap();
    let mut chunks = agent.stdout(&job.allocations[0].id, "t").unwrap();
    let mut bytes = Vec::new();
    while let Some(chunk) = chunks.next().await {
        bytes.extend(chunk.unwrap());
    }
    String::from_utf8(bytes).unwrap()
}

#[test]
fn two_agents_in_one_process_share_nothing() {
    in_private_mounts_async(async || {
        let dirs = [tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap()];
        let one = bare(dirs[0].path()).start().await.unwrap();
        let two = bare(dirs[1].path()).start().await.unwrap().in_namespace("other");
        let third = bare(dirs[0].path()).start().await;
        assert_eq!(third.err().map(|error| error.kind()), Some(ErrorKind::Refused));

        one.submit(job("echo one")).await.unwrap();
        assert_eq!(two.submit(job("echo two")).await.unwrap().namespace, "other");
        assert_eq!((output(&one).await, output(&two).await), ("one\n".into(), "two\n".into()));
        assert_eq!(one.in_namespace("other").job("j").unwrap_err().kind(), ErrorKind::NotFound);
        one.shutdown().await;
        two.shutdown().await;
    });
}

#[test]
fn a_shutdown_ends_streams_and_leaves_the_task_to_the_next_agent() {
    in_private_mounts_async(async || {
        let dir = tempfile::tempdir().unwrap();
        let first = bare(dir.path()).start().await.unwrap();
        let mut events = first.events();
        first.submit(job("exec sleep 600")).await.unwrap();
        while events.next().await.unwrap().r#type != "Started" {}
        let mut updates = first.watch_job("j");
        let pid = |job: crate::proto::api::Job| job.allocations[0].task_states["t"].pid;
        let mut before = 0;
        while before == 0 {
            before = pid(updates.next().await.unwrap().unwrap());
        }

        first.shutdown().await;
        while events.next().await.is_some() {}
        assert_eq!(updates.next().await.unwrap().unwrap_err().kind(), ErrorKind::Unavailable);
        assert_eq!(first.stop_job("j").await.unwrap_err().kind(), ErrorKind::Unavailable);

        let second = bare(dir.path()).start().await.unwrap();
        let mut events = second.events();
        assert_eq!(pid(second.job("j").unwrap()), before);
        second.drain().await.unwrap();
        second.shutdown().await;
        while events.next().await.unwrap().r#type != "Terminated" {}
    });
}

fn audited(dir: &Path, log: Interface) -> Builder {
    let config = format!("{BARE}hook \"auditor\" {{\n{GRANT}\n}}");
    let builder = Agent::builder(dir).hook("auditor", wat::parse_str(AUDITOR).unwrap());
    builder.interface(log).config(config)
}

#[test]
fn an_embedders_interface_takes_a_grant() {
    in_private_mounts_async(async || {
        let dir = tempfile::tempdir().unwrap();
        let (note, noted) = std::sync::mpsc::channel();
        let log = Interface::new(LOG).function("double", move |context, (n,): (u32,)| {
            note.send((context.hook, n)).unwrap();
            async move { 2 * n }
        });
        let ungranted = audited(dir.path(), log.clone()).config(BARE).start().await;
        let refusal = ungranted.err().unwrap().to_string();
        assert!(refusal.contains(GRANT), "{refusal}");

        let agent = audited(dir.path(), log).start().await.unwrap();
        agent.submit(job("true")).await.unwrap();
        let noted: Vec<_> = noted.try_iter().collect();
        assert_eq!(noted, [("auditor".into(), 21), ("auditor".into(), 42)]);
        agent.wait_for_job("j").await.unwrap();
        agent.shutdown().await;
    });
}

#[test]
fn an_embedders_function_of_another_type_or_that_panics_fails_only_the_call() {
    in_private_mounts_async(async || {
        let dir = tempfile::tempdir().unwrap();
        let log = || Interface::new(LOG);
        for (log, expected) in [
            (log().function("double", async |_, _: (u32,)| "text"), "double in acme:audit/log"),
            (log().function("double", async |_, _: (bool,)| 1), "the host takes (bool,)"),
            (log().function("double", async |_, (n,): (u32,)| assert_eq!(n, 0)), "panicked"),
        ] {
            let agent = audited(dir.path(), log).start().await.unwrap();
            let refusal = agent.submit(job("true")).await.unwrap_err().to_string();
            assert!(refusal.contains(expected), "{refusal}");
            agent.shutdown().await;
        }
    });
}

#[test]
fn an_interface_that_no_grant_would_guard_is_refused() {
    in_private_mounts_async(async || {
        let dir = tempfile::tempdir().unwrap();
        for name in ["log", "wasi:logging/logging@0.1.0"] {
            let started = bare(dir.path()).interface(Interface::new(name)).start().await;
            assert!(started.err().unwrap().to_string().contains("a package of your own"));
        }
    });
}

#[test]
fn a_hook_cannot_pass_its_own_values_for_a_handle() {
    let path = serde_json::json!({ "name": "t", "pid": 1, "cgroups": { "memory": "/etc" } });
    for forged in [
        serde_json::json!({ "task": path }),
        serde_json::json!(["t", 1, {}]),
        path,
        "<task>".into(),
    ] {
        assert!(serde_json::from_value::<crate::TaskHandle>(forged).is_err());
    }
}

#[test]
fn an_interface_of_types_alone_needs_no_grant_and_no_offer() {
    in_private_mounts_async(async || {
        let dir = tempfile::tempdir().unwrap();
        let types = r#"(component (import "acme:audit/types@1.0.0" (instance (type $n u32) (export "n" (type (eq $n)))))"#;
        let component = wat::parse_str(AUDITOR.replacen("(component", types, 1)).unwrap();
        let log = Interface::new(LOG).function("double", async |_, (n,): (u32,)| n);
        audited(dir.path(), log).hook("auditor", component).start().await.unwrap().shutdown().await;
    });
}
