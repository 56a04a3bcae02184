//! The hooks that ship, configured as their manual shows. `volumes.rs` has `csi-credentials`.

use std::net::TcpListener;

use piton_testing::http::Message;
use serde_json::{Value, json};

use super::manual::example;
use super::{IDLE, WRITER, assert_event, assert_hidden, create_volume, run};
use crate::harness::{
    Agent, Job, Machine, VAULT_TOKEN, eventually, needs_root, probe, server, vault, wait_until,
};

#[test]
fn volume_owner_hands_a_volume_over_and_follows_no_symlink_out() {
    if !needs_root("giving files to another user") {
        return;
    }
    let agent = Agent::start(&example("volume-owner", ""));
    let outside = agent.machine.write("outside/file", "");
    create_volume(&agent, "data", "local");
    let (file, dir) = (outside.display(), outside.parent().unwrap().display());
    let fill = format!(
        "cd /data; mkdir dir; touch dir/file; ln -s {file} to-file; ln -s {dir} dir/to-dir; \
         ln -s ../../../../../outside relative"
    );
    run(&agent, &Job::batch("fill", &fill).volume("data", WRITER), "complete");

    let script = "cd /data; touch dir/new; stat -c %a .; find . -printf '%U:%G\\n' | sort -u";
    let job = Job::batch("db-1", script).volume("data", WRITER).in_task("user = \"999:999\"");
    assert_eq!(agent.logs(&run(&agent, &job, "complete")), "750\n999:999\n");
    assert_eq!(agent.machine.sh("stat -c %u:%g outside outside/file"), "0:0\n0:0\n");
}

#[test]
fn volume_owner_asks_for_the_grant_that_it_needs_at_once() {
    let block = example("volume-owner", "").replace("grant { volumes = \"write\" }", "");
    let agent = Agent::start(&block);
    create_volume(&agent, "data", "local");
    let alloc = run(&agent, &Job::batch("db-1", "true").volume("data", WRITER), "failed");
    assert_event(&alloc, &["Hook Refused", "grant { volumes = \"write\" }"]);
    assert!(!alloc.has_event(&["volumes = \"read\""]), "{:#?}", alloc.events());
}

#[test]
fn template_quotes_nothing_of_a_source_under_secrets() {
    let write = json!({ "do": "write-file", "path": "/secrets/in", "value": "A=1\nB={{hush}}" });
    let writer = probe("writer", "grant { files = \"write\" }", json!({ "prestart": [write] }));
    let agent = Agent::start(&writer);
    let template = "template {\nsource = \"secrets/in\"\ndestination = \"secrets/out\"\n}";
    let alloc = run(&agent, &Job::batch("job", "true").in_task(template), "failed");
    assert_event(&alloc, &["template \"secrets/out\": line 2", "the cause is hidden"]);
    assert!(!alloc.has_event(&["hush"]) && !agent.log().contains("hush"));
}

/// Writes its fate to its stdout. `/local/drain` is the given script.
fn draining(drain: &str) -> Job {
    let script = "trap 'cat /local/drained; echo signalled; exit' INT TERM; echo up; while sleep 0.05; do :; done";
    let drain = Value::from(format!("#!/bin/sh\n{drain}\n"));
    let template =
        format!("template {{\ndestination = \"local/drain\"\nperms = \"755\"\ndata = {drain}\n}}");
    Job::service("web", script).in_task(&template)
}

#[test]
fn pre_stop_runs_its_command_before_the_signal() {
    let agent = Agent::start(&example("pre-stop", "").replace("3s", "1m"));
    let alloc = run(&agent, &draining("sleep 0.2; echo $1 >/local/drained"), "running");
    agent.wait_for_log(&alloc, "up");
    agent.stop("web");
    assert_eq!(agent.logs(&alloc), format!("up\n{}\nsignalled\n", alloc.id()));
}

#[test]
fn pre_stop_gives_up_at_its_deadline_and_the_task_is_stopped() {
    let agent = Agent::start(&example("pre-stop", "").replace("3s", "200ms"));
    let alloc = run(&agent, &draining("exec sleep 1000"), "running");
    agent.wait_for_log(&alloc, "up");
    agent.stop("web");
    assert_event(
        &agent.alloc(alloc.id()),
        &["\"drain\" failed at task-pre-kill", "timed out after 200ms"],
    );
    assert_eq!(agent.logs(&alloc), "up\nsignalled\n");
    agent.assert_drains_clean();
}

#[test]
fn pre_stop_makes_its_http_call_before_a_restart_too() {
    let web = server(|_| Message::response(204));
    let agent = Agent::start(&format!(
        "hook \"pre-stop\" {{\ngrant {{ http = [\"{0}\"] }}\n\
         config = {{ http = {{ url = \"http://{0}/drain/$${{NOMAD_JOB_ID}}\", method = \"POST\" }} }}\n}}",
        web.address
    ));
    let alloc = run(&agent, &Job::service("web", IDLE), "running");
    agent.cli(&["alloc", "restart", alloc.id()]).ok();
    let alloc = agent.wait_for("web", |alloc| alloc.task("main")["Restarts"] == 1);
    assert!(format!("{:?}", web.requests("")).contains("POST /drain/web "));
    assert!(!alloc.has_event(&["Hook Failed"]), "{alloc:#?}");
}

#[test]
fn secrets_come_from_vault_into_the_environment_and_files() {
    if !needs_root("giving a file to another user") {
        return;
    }
    let mut is_first = true;
    let vault = vault(move |path| match path {
        "default/db-1/db" if std::mem::take(&mut is_first) => Err(503),
        "default/db-1/db" => Ok(json!({ "password": "the-db-password" })),
        "default/db-1/tls" => Ok(json!({ "key": "the-private-key" })),
        _ => Err(404),
    });
    let machine = Machine::new();
    machine.write("vault-token", VAULT_TOKEN);
    let agent = Agent::start_on(machine, &example("secrets", &vault.address));
    let job = |name| {
        Job::batch(name, "echo $DB_PASSWORD; stat -c %u:%a /secrets/tls.key; cat /secrets/tls.key")
            .in_task("user = \"999\"")
            .in_group("restart {\nattempts = 1\ndelay = \"10ms\"\nmode = \"fail\"\n}")
    };
    let alloc = run(&agent, &job("db-1"), "complete");
    assert_eq!(agent.logs(&alloc), "the-db-password\n999:400\nthe-private-key");
    assert_event(&alloc, &["Restarting", "Vault answered 503"]);
    for secret in ["the-db-password", "the-private-key", VAULT_TOKEN] {
        assert_hidden(&agent, &alloc, secret);
    }
    assert_eq!(agent.machine.sh("find data -name tls.key"), "");

    let alloc = run(&agent, &job("db-2"), "failed");
    assert_event(&alloc, &["default/db-2/db", "Vault answered 404"]);
    assert_eq!(alloc.task("main")["Restarts"], 0);
    agent.machine.write("vault-token", "revoked");
    assert_event(&run(&agent, &job("db-3"), "failed"), &["Vault answered 403; check the token"]);
}

#[test]
fn notify_posts_the_chosen_events_in_order() {
    let webhook = server(|_| Message::response(200));
    let chosen = example("notify", &webhook.address);
    let all = chosen
        .replace(", events = [\"task_exited\", \"task_failed\"]", "")
        .replace("\"notify\" {", "\"all\" {");
    let agent = Agent::start(&(chosen + &all.replace("/piton", "/all")));
    let alloc = run(&agent, &Job::batch("job", "exit 3"), "failed");
    let posted = |path: &str, count: usize| -> Vec<Value> {
        let posts = wait_until(|| webhook.requests(path), |posts| posts.len() == count);
        posts.iter().map(|post| serde_json::from_slice(&post.body).unwrap()).collect()
    };
    let events =
        |notices: &[Value]| -> Value { notices.iter().map(|it| it["event"].clone()).collect() };
    let all = json!(["task_started", "task_exited", "task_failed", "allocation_failed"]);
    assert_eq!(events(&posted("/all", 4)), all);
    let notices = posted("/piton", 2);
    assert_eq!(events(&notices), json!(["task_exited", "task_failed"]));
    assert_eq!(
        (&notices[0]["allocation"], &notices[0]["exit"]["code"]),
        (&json!(alloc.id()), &json!(3))
    );
    assert_eq!(notices[1]["reason"], "exit code 3");
}

#[test]
fn notify_never_holds_a_task_up() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    silent.set_nonblocking(true).unwrap();
    let config = example("notify", &silent.local_addr().unwrap().to_string());
    let config = config.replace("config = {", "timeout = \"2h\"\nconfig = { timeout = \"1h\",");
    let agent = Agent::start(&config);
    let policy = "restart {\nattempts = 1\ndelay = \"10ms\"\nmode = \"fail\"\n}";
    let job = Job::batch("job", "test -e /local/ran || { touch /local/ran; exit 1; }");
    run(&agent, &job.in_group(policy), "complete");

    drop((eventually(|| silent.accept()), silent));
    agent.wait_for("job", |alloc| alloc.has_event(&["the webhook was not reached"]));
}

#[test]
fn policy_refuses_a_job_with_its_reason() {
    let config =
        example("policy", "") + "tasks {\nallow_privileged = true\nallow_host_binds = true\n}";
    let agent = Agent::start(&config);
    let job = || Job::batch("job", "true");
    let container = |line: &str| {
        let config = format!(
            "driver = \"docker\"\nconfig {{\nnetwork_mode = \"host\"\nimage = \"oci-archive:/none\"\n{line}"
        );
        job().in_task("user = \"app\"").hcl().replace("driver = \"exec\"\nconfig {", &config)
    };
    for (job, objection) in [
        (job().raw().hcl(), "raw_exec"),
        (job().in_task("user = \"0\"").hcl(), "user"),
        (container("volumes = [\"/etc:/host\"]"), "/etc"),
        (container("privileged = true"), "privileged"),
    ] {
        let words = ["policy", "\"main\"", objection, "ask the platform team"];
        agent.with_file(&["job", "run", "--detach"], &job).fails_with(&words);
    }
    assert_eq!(agent.json(&["job", "status"]), json!([]));
    run(&agent, &job(), "complete");
}
