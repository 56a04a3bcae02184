//! `piton hook test`: its expectations, its stubs, and the shipped hooks' own cases.

use serde_json::{Value, json};

use super::{hook, hook_json};
use crate::harness::{Machine, Ran, in_checkout, probe};

/// Writes `tests.hcl`, with these cases of the frozen guest that reports each point.
fn with_cases(cases: &str) -> Machine {
    let (machine, source) = (Machine::new(), in_checkout("tests/fixtures/frozen/everything.wasm"));
    machine.write("tests.hcl", format!("hook \"all\" {{\nsource = {source:?}\n}}\n{cases}"));
    machine
}

#[test]
fn guests_compiled_for_version_1_0_0_still_load_and_run() {
    let frozen = in_checkout("tests/fixtures/frozen");
    let printed = hook(&Machine::new(), &["test", frozen.to_str().unwrap()]).ok();
    assert!(printed.ends_with("3 passed, 0 failed\n"), "{printed}");
}

#[test]
fn every_expectation_can_fail_and_shows_expected_and_actual() {
    let machine = with_cases(
        r#"case "wrong" {
          resources = { "all/key" = "text" }
          call "admit" {}
          call "prestart" {
            outcome     = "retry"
            error       = "why"
            events      = []
            tick        = true
            env         = { A = "1" }
            mounts      = { "/a" = "/b" }
            credentials = { key = "value" }
            resources   = { "all/key" = null }
            files       = { "/local/a" = "" }
          }
        }
        case "unselected" {
          hook "all" {
            select { job = "other" }
          }
          call "prestart" {}
        }
        case "right" {
          call "stop" {}
        }"#,
    );
    let ran = hook(&machine, &["test"]).fails_with(&[]);
    assert_eq!(ran.stdout.matches("call 2 (prestart)").count(), 9, "{ran:#?}");
    let env = "call 2 (prestart), env:\n    expected  {\"A\":\"1\"}\n    actual    {}\n";
    assert!(ran.stdout.contains(env) && ran.stdout.contains("\"skipped\""), "{ran:#?}");
    assert!(ran.stdout.ends_with("ok  right\n1 passed, 2 failed\n"), "{ran:#?}");

    let timed = hook_json(&machine, &["test", "--case", "right", "--bench", "3"]);
    assert!(timed[0]["MedianNanos"].as_u64() > Some(0), "{timed}");
    let log = hook(&machine, &["test", "--case", "right", "--verbose"]).stderr;
    assert!(log.contains("hook call"), "{log}");
    hook(&machine, &["test", "--case", "absent"]).fails_with(&["no case"]);
}

#[test]
fn a_file_of_cases_that_would_check_less_than_it_says_is_refused() {
    let case = |body: &str| format!("case \"a\" {{\n{body}\n}}\n");
    for (cases, why) in [
        (String::new(), "has no `case`"),
        (case(""), "has no `call`"),
        (case("call \"pre-start\" {}"), "did you mean \"prestart\""),
        (case("call \"stop\" { evnts = [] }"), "did you mean \"events\""),
        (case("call \"stop\" { task = \"other\" }"), "no such task"),
        (case("call \"stop\" { files = { \"/etc/a\" = null } }"), "cannot reach"),
        (case("files = { \"/local/../a\" = \"\" }\ncall \"stop\" {}"), "/local/../a"),
    ] {
        hook(&with_cases(&cases), &["test"]).fails_with(&[why]);
    }
}

/// Runs one case of the probe, which does `actions` at `prestart`.
fn probing(grants: &str, actions: Value, case: &str) -> Ran {
    let (machine, block) = (Machine::new(), probe("p", grants, json!({ "prestart": actions })));
    machine.write("tests.hcl", format!("{block}case \"a\" {{\n{case}\n}}\n"));
    hook(&machine, &["test"])
}

#[test]
fn the_shipped_hooks_pass_their_cases_with_no_root() {
    let machine = Machine::new();
    let files = std::fs::read_dir(in_checkout("hooks"))
        .unwrap()
        .map(|it| it.unwrap().path().join("tests.hcl"));
    let files: Vec<_> = files.filter(|file| file.exists()).collect();
    assert!(files.len() >= 14, "{files:?}");
    let failed = files.iter().map(|file| {
        machine.write("tests.hcl", std::fs::read(file).unwrap());
        let mut unshared = machine.command("unshare");
        unshared.args([
            "--user",
            "--net",
            "--map-user=1000",
            "--map-group=1000",
            env!("CARGO_BIN_EXE_piton"),
            "hook",
            "test",
        ]);
        (file, Ran::of(&mut unshared))
    });
    let failed: Vec<_> = failed.filter(|(_, ran)| ran.code != Some(0)).collect();
    assert!(failed.is_empty(), "{failed:#?}");
}

#[test]
fn an_embedders_interface_is_stubbed() {
    let cases = in_checkout("examples/daemon/hooks/task-key/tests.hcl");
    assert!(
        hook(&Machine::new(), &["test", cases.to_str().unwrap()])
            .ok()
            .ends_with("1 passed, 0 failed\n")
    );
}

#[test]
fn stubs_answer_signals_restarts_and_commands_and_called_sees_each() {
    let grants = "grant {\nsignal = true\nrestart = true\nexec = true\n}";
    let actions = json!([
        { "do": "signal", "name": "HUP" },
        { "do": "exec", "argv": ["one"], "expect": "1 first" },
        { "do": "exec", "argv": ["one"], "expect": "0 later" },
        { "do": "restart", "message": "why" },
    ]);
    let stubs = r#"stub "task-control.signal" {}
        stub "task-control.restart" {}
        stub "task-exec.run" { when = { argv = ["other"] } }
        stub "task-exec.run" {
          returns = { code = 1, stdout = "first" }
          times   = 1
        }
        stub "task-exec.run" { returns = { stderr = "later" } }"#;
    let called = |list: &str| {
        probing(
            grants,
            actions.clone(),
            &format!("{stubs}\ncall \"prestart\" {{ called = [{list}] }}"),
        )
    };
    let rest = r#""task-exec.run", "task-exec.run", { function = "task-control.restart", reason = "*why" }"#;
    called(&format!(r#"{{ function = "task-control.signal", name = "SIGHUP" }}, {rest}"#)).ok();
    for wrong in
        [rest.into(), format!(r#"{{ function = "task-control.signal", name = "SIGINT" }}, {rest}"#)]
    {
        let ran = called(&wrong).fails_with(&[]);
        assert!(ran.stdout.contains("called:") && ran.stdout.contains("SIGHUP"), "{ran:#?}");
    }
}

#[test]
fn a_stub_gives_no_grant_and_one_that_is_wrong_or_missing_says_so() {
    let exec = json!([{ "do": "exec", "argv": ["one"], "go_on": true }]);
    let stub =
        |body: &str| format!("stub \"task-exec.run\" {{\n{body}\n}}\ncall \"prestart\" {{}}");
    for (grants, actions, case, why) in [
        ("", json!([{ "do": "exec", "argv": ["one"] }]), stub(""), "grant { exec = true }"),
        (
            "grant { exec = true }",
            json!([{ "do": "exec" }]),
            "call \"prestart\" {}".into(),
            "`stub \"task-exec.run\"",
        ),
        (
            "grant { exec = true }",
            exec.clone(),
            stub("when = { argv = [\"two\"] }"),
            "is left that matches",
        ),
        (
            "grant { exec = true }",
            exec.clone(),
            stub("returns = { output = 1 }"),
            "it has no `output`, only code",
        ),
        ("grant { exec = true }", exec.clone(), stub("error = 1"), "an error is text"),
        (
            "",
            exec.clone(),
            stub("when = { args = [] }"),
            "has no argument \"args\"; it has task, argv",
        ),
        ("", exec.clone(), stub("returns = 1\nerror = \"no\""), "a stub has one answer"),
        (
            "",
            exec.clone(),
            "stub \"task-exec.rum\" {}\ncall \"stop\" {}".into(),
            "did you mean \"task-exec.run\"",
        ),
        (
            "",
            exec.clone(),
            "call \"stop\" { called = [\"csi.step\"] }".into(),
            "no function \"csi.step\" here",
        ),
    ] {
        let ran = probing(grants, actions, &case).fails_with(&[]);
        assert!((ran.stdout.clone() + &ran.stderr).contains(why), "{why} in {ran:#?}");
    }
}

#[test]
fn a_stub_that_hangs_meets_the_hooks_own_timeout() {
    let actions = json!([{ "do": "http", "url": "http://slow.example/", "ms": 20 }]);
    let case = "stub \"http\" { hangs = true }\ncall \"prestart\" { outcome = \"recoverable\" }";
    probing("grant { http = [\"*\"] }", actions, case).ok();
}

#[test]
fn a_range_of_ports_is_granted_as_it_reads() {
    for (grant, port, outcome) in
        [("*", 1, "ok"), ("8000-9000", 9000, "ok"), ("8000-9000", 9001, "failed")]
    {
        let actions = json!([{ "do": "http", "url": format!("http://127.0.0.1:{port}/") }]);
        let case = format!("stub \"http\" {{}}\ncall \"prestart\" {{ outcome = {outcome:?} }}");
        probing(&format!("grant {{ http = [\"127.0.0.1:{grant}\"] }}"), actions, &case).ok();
    }
}

#[test]
fn a_file_or_a_socket_that_was_not_granted_gets_the_usual_refusal() {
    let write = json!({ "do": "write-file", "path": "/local/x" });
    for (grants, action, line) in [
        ("", write.clone(), "files = \"write\""),
        ("grant { files = \"read\" }", write, "files = \"write\""),
        ("", json!({ "do": "read-file", "path": "/volumes/data/x" }), "volumes = \"read\""),
        ("", json!({ "do": "connect", "url": "127.0.0.1:1" }), "use its SDK's HTTP client"),
        ("", json!({ "do": "connect", "url": "localhost:1" }), "use its SDK's HTTP client"),
    ] {
        let call = format!(
            "call \"prestart\" {{\noutcome = \"failed\"\nerror = {line:?}\nevents = [{line:?}]\n}}"
        );
        probing(grants, json!([action]), &call).ok();
    }
    let elsewhere = json!([{ "do": "write-file", "path": "/x" }]);
    probing("", elsewhere, "call \"prestart\" {\noutcome = \"failed\"\nevents = []\n}").ok();
}
