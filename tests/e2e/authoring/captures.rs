//! `piton hook capture`: a failure on an agent, replayed on another machine.

use piton_testing::http::Message;
use serde_json::{Value, json};

use super::{PYTHON, has_tools, hook, with_a_home};
use crate::harness::{Agent, Alloc, Job, Machine, Ran, in_checkout, probe, server, volume_file};

fn capture(agent: &Agent, alloc: &Alloc, options: &[&str]) -> String {
    agent.cli(&[&["hook", "capture", &alloc.id()[..8]], options].concat()).ok()
}

/// The cause of the allocation's last failure of a hook.
fn cause(alloc: &Alloc) -> String {
    let event = alloc.events().into_iter().rfind(|it| it.starts_with("Hook Failed")).unwrap();
    event.lines().next().unwrap().trim_start_matches("Hook Failed: ").into()
}

/// Runs the case with the probe, on a machine that has no network and knows nothing of the agent.
fn replay(case: &str) -> Ran {
    let machine = Machine::new();
    machine.write("hook.wasm", std::fs::read(in_checkout("tests/fixtures/probe.wasm")).unwrap());
    machine.write("failure.hcl", case);
    Ran::of(machine.command("unshare").args([
        "--net",
        env!("CARGO_BIN_EXE_piton"),
        "hook",
        "test",
        "failure.hcl",
    ]))
}

#[track_caller]
fn assert_replays(case: &str, alloc: &Alloc) {
    let replayed = replay(case);
    assert!(
        replayed.stdout.contains(&cause(alloc)),
        "{} in {replayed:#?} from\n{case}",
        cause(alloc)
    );
}

#[test]
fn a_failure_is_replayed_elsewhere_and_passes_once_the_hook_is_mended() {
    if !has_tools(PYTHON) {
        return;
    }
    let source = "from piton import config, http, task_env\n\n\n\
                  def prestart(task):\n    \
                      found = http.get(config(dict)['url'] + task.allocation.job.meta['team']).json()\n    \
                      task_env.set('OWNER', found['owner'])\n";
    let author = with_a_home();
    hook(&author, &["new", "owner", "--lang", "python"]).ok();
    super::lend_interpreter(&author, "owner", "python");
    hook(&author, &["build", "owner"]).ok();
    hook(&author, &["test", "owner"]).ok();
    author.write("owner/hook.py", source);
    hook(&author, &["build", "owner"]).ok();

    let directory = server(|_| Message::response(200).with_body(r#"{"lead": "ada"}"#));
    let agent = Agent::start(&format!(
        "hook \"owner\" {{\nsource = {:?}\ngrant {{\nenv = true\nhttp = [\"config:url\"]\n}}\nconfig = {{ url = \"http://{}/\" }}\n}}",
        author.path("owner/hook.wasm"),
        directory.address
    ));
    let alloc = agent
        .run_job(&Job::batch("job", "true").in_job("meta { team = \"search\" }").hcl(), "failed");
    assert!(cause(&alloc).ends_with("KeyError: 'owner' (hook.py:6)"), "{}", cause(&alloc));
    author.write("owner/failure.hcl", capture(&agent, &alloc, &["--sensitive"]));
    drop(agent);

    let replayed = hook(&author, &["test", "owner/failure.hcl"]).fails_with(&[]);
    assert!(replayed.stdout.contains(&cause(&alloc)), "{replayed:#?}");
    author.write(
        "owner/hook.py",
        source.replace("found['owner']", "found.get('owner') or found['lead']"),
    );
    hook(&author, &["build", "owner"]).ok();
    hook(&author, &["test", "owner/failure.hcl"]).ok();
    assert_eq!(directory.requests("/search").len(), 1);
}

#[test]
fn no_marked_secret_is_in_a_capture_and_what_may_be_one_only_on_request() {
    let (marked, escaped) = ("marked-4711", "quoted \"4712\" <ä>");
    let service = server(move |request| {
        let body = match request.target() {
            "/binary" => [b"\xff", marked.as_bytes()].concat(),
            _ => json!({ "token": marked, "other": escaped, "word": "body-4713" })
                .to_string()
                .replace('<', "\\u003c")
                .into(),
        };
        Message::response(200).with("set-cookie", "header-4714").with_body(body)
    });
    let url = |path: &str| format!("http://{}/{path}", service.address);
    let actions = json!({ "poststart": [
        { "do": "secret", "name": "one" },
        { "do": "secret", "name": "two" },
        { "do": "http", "url": url("json") },
        { "do": "http", "url": url("binary") },
        { "do": "exec", "argv": ["/bin/sh", "-c", format!("echo {marked} output-$((4715)) | tee $NOMAD_TASK_DIR/file")] },
        { "do": "read-file", "path": "/local/file" },
        { "do": "describe" },
        { "do": "fail", "message": format!("it says {marked}") },
    ] });
    let machine = Machine::new();
    machine.write("one", marked);
    machine.write("two", escaped);
    let rest = "grant {\nhttp = [\"127.0.0.1:*\"]\nexec = true\nfiles = \"read\"\n}\n\
                secret \"one\" { file = \"one\" }\nsecret \"two\" { file = \"two\" }";
    let agent = Agent::start_on(machine, &probe("p", rest, actions));
    let job = Job::batch("job", "sleep 1000")
        .in_task(&format!("env {{\nDB_PASSWORD = \"env-4716\"\nCOPY = {marked:?}\n}}"));
    let alloc = agent.run_job(&job.hcl(), "failed");

    let (plain, sensitive) =
        (capture(&agent, &alloc, &[]), capture(&agent, &alloc, &["--sensitive"]));
    for case in [&plain, &sensitive] {
        assert!(
            !case.contains("4711") && !case.contains("4712") && !case.contains("base64"),
            "{case}"
        );
        assert_replays(case, &alloc);
    }
    for unmarked in ["body-4713", "header-4714", "output-4715", "env-4716"] {
        assert!(
            !plain.contains(unmarked) && sensitive.contains(unmarked),
            "{unmarked} in\n{plain}\n{sensitive}"
        );
    }
    for left_out in [
        "the body of http",
        "the stdout of task-exec.run",
        "the file /local/file",
        "env.DB_PASSWORD",
    ] {
        assert!(plain.contains(left_out), "{left_out} in\n{plain}");
    }
}

#[test]
fn a_calls_inputs_and_its_steps_are_replayed() {
    let failing = |name: &str, rest: &str, point: &str, mut actions: Value| {
        let fail = json!({ "do": "fail", "message": "{task} {code} saw {last}" });
        actions.as_array_mut().unwrap().push(fail);
        let earlier = json!([{ "do": "put", "key": "kept", "value": "a ${value}" }, { "do": "set-state", "value": "mine" }]);
        probe(
            name,
            &format!("select {{ job = {name:?} }}\n{rest}"),
            json!({ "prestart": earlier, point: actions }),
        )
    };
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = format!("http://{}/", silent.local_addr().unwrap());
    let blocks = [
        failing("resource", "", "exited", json!([{ "do": "get", "key": "resource/kept" }])),
        failing("state", "", "stop", json!([{ "do": "get-state" }])),
        failing(
            "steps",
            "grant { csi = true }",
            "poststart",
            json!([{ "do": "csi", "step": "step", "label": "data" }]),
        ),
        failing(
            "late",
            "grant { http = [\"127.0.0.1:*\"] }",
            "exited",
            json!([{ "do": "http", "url": silent, "ms": 50 }]),
        ),
        failing(
            "away",
            "grant { http = [\"127.0.0.1:*\"] }",
            "exited",
            json!([{ "do": "http", "url": "http://127.0.0.1:1/" }]),
        ),
    ];
    let agent = Agent::start(&blocks.concat());
    agent
        .with_file(&["volume", "create"], &volume_file("data", "local", "single-node-writer", ""))
        .ok();
    for name in ["resource", "state", "steps", "late", "away"] {
        let job = Job::batch(name, "sleep 0.2; exit 3").volume("data", "single-node-writer");
        let alloc = agent.run_job(&job.hcl(), "failed");
        assert_replays(&capture(&agent, &alloc, &["--hook", name, "--sensitive"]), &alloc);
        agent
            .cli(&["hook", "capture", alloc.id(), "--hook", "csi"])
            .fails_with(&["no failed call of the hook"]);
    }
}

#[test]
fn a_shipped_hooks_failure_is_replayed_for_a_job_with_many_blocks() {
    let agent = Agent::start("");
    let job = Job::batch("job", "true")
        .in_job("constraint {\nattribute = \"${attr.kernel.name}\"\nvalue = \"linux\"\n}")
        .in_group("network {\nport \"web\" {}\n}\nservice {\nname = \"web\"\nprovider = \"nomad\"\nport = \"web\"\n}")
        .in_task("template {\ndestination = \"local/a\"\ndata = \"{{ env \\\"NOMAD_ALLOC_ID\\\" | parseInt }}\"\n}");
    let alloc = agent.run_job(&job.hcl(), "failed");
    assert_replays(&capture(&agent, &alloc, &[]), &alloc);
}
