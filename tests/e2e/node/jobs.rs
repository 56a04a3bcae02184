//! Jobs, and Nomad's tools, on nodes of one server.

use std::io::Write;
use std::process::Stdio;

use rustix::process::Signal;

use super::fleet::{Fleet, IDLE, only_on, task};
use crate::harness::{Agent, Job, Ran, in_checkout, wait_until};
use crate::nomad::cluster::get;

const SERVE: &str = "trap 'echo hung up' HUP; echo started; echo oops >&2; echo key >/secrets/key; echo text >/local/file
    /bin/busybox ln -s ../secrets/key /local/link; /bin/busybox ln -s /etc/passwd /local/host
    /bin/busybox httpd -p $NOMAD_PORT_http -h /local; while :; do /bin/busybox usleep 100000; done";

fn web(service: &str, tag: &str) -> String {
    let check =
        "check {\ntype = \"http\"\npath = \"/file\"\ninterval = \"1s\"\ntimeout = \"5s\"\n}";
    let service = format!(
        "service {{\nname = {service:?}\nprovider = \"nomad\"\nport = \"http\"\ntags = [{tag:?}]\n{check}\n}}"
    );
    let action =
        "action \"greet\" {\ncommand = \"/bin/busybox\"\nargs = [\"echo\", \"an action\"]\n}";
    let task = task("serve", SERVE, &format!("{service}\n{action}"));
    format!(
        "{}group \"web\" {{\nupdate {{ min_healthy_time = \"1s\" }}\nnetwork {{\nport \"http\" {{}}\n}}\n{task}}}",
        only_on("a")
    )
}

fn wait_for_deployment(job: &str, version: u64) {
    let is_done =
        |it: &serde_json::Value| it["JobVersion"] == version && it["Status"] == "successful";
    wait_until(|| get(&format!("job/{job}/deployment")).unwrap_or_default(), is_done);
}

#[test]
fn nomads_tools_and_pitons_own_work_on_a_node() {
    let Some(mut fleet) = Fleet::with_server() else { return };
    fleet.add_node("a", "", "");
    fleet.submit("web", &web("web", "one"));
    let alloc = fleet.wait_for_status("web", "running");
    let id = alloc.id();
    wait_for_deployment("web", 0);

    assert_eq!(fleet.wait_for_output(&alloc, "serve", "started"), "started\n");
    assert_eq!(fleet.nomad(&["alloc", "logs", "-stderr", "-tail", "-c", "3", id]).ok(), "ps\n");
    assert_eq!(fleet.nomad(&["alloc", "fs", id, "serve/local/file"]).ok(), "text\n");
    assert!(fleet.nomad(&["alloc", "fs", id, "serve/local"]).ok().contains("file"));
    for path in
        ["serve/secrets/key", "serve/local/link", "serve/local/host", "alloc/../serve/secrets/key"]
    {
        fleet.nomad(&["alloc", "fs", id, path]).fails_with(&["Permission denied"]);
    }

    let mut exec = fleet.command("nomad");
    exec.args([
        "alloc",
        "exec",
        "-t=false",
        id,
        "/bin/busybox",
        "sh",
        "-c",
        "/bin/busybox cat; exit 7",
    ]);
    let mut exec = exec.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    exec.stdin.take().unwrap().write_all(b"not \xff text").unwrap();
    let output = exec.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(7), &b"not \xff text"[..]));
    let action = ["action", "-t=false", "-job", "web", "-group", "web", "-task", "serve", "greet"];
    assert_eq!(fleet.nomad(&action).ok(), "an action\n");

    assert!(fleet.nomad(&["alloc", "checks", id]).ok().contains("success"));
    let stats = get(&format!("client/allocation/{id}/stats")).unwrap();
    assert!(
        stats["Tasks"]["serve"]["ResourceUsage"]["MemoryStats"]["RSS"].as_u64() > Some(0),
        "{stats}"
    );
    assert!(fleet.nomad(&["alloc", "status", "-stats", id]).ok().contains("Memory Stats"));
    let status =
        fleet.nomad(&["node", "status", "-stats", &fleet.wait_for_node("a", "ready")]).ok();
    assert!(
        status.contains("Host Resource Utilization") && !status.contains("raw_exec"),
        "{status}"
    );

    fleet.nomad(&["alloc", "signal", "-s", "SIGHUP", id]).ok();
    fleet.wait_for_output(&alloc, "serve", "hung up");
    fleet.nomad(&["alloc", "restart", id]).ok();
    fleet.wait_for("web", |it| {
        it.restarts("serve") == 1 && it.0["TaskStates"]["serve"]["State"] == "running"
    });

    assert!(fleet.piton("a", &["alloc", "trace", id]).ok().contains("poststart"));
    assert!(fleet.piton("a", &["job", "status", "web"]).ok().contains(&id[..8]));
    assert!(fleet.piton("a", &["top"]).ok().contains("serve"));
    fleet.piton("a", &["job", "run", "web.nomad.hcl"]).fails_with(&["nomad job run"]);
    fleet.piton("a", &["job", "stop", "web"]).fails_with(&["nomad job stop"]);
    fleet.piton("a", &["var", "put", "a", "b=c"]).fails_with(&["nomad var put"]);
    fleet.piton("a", &["system", "drain"]).fails_with(&["nomad node drain"]);

    fleet.nomad(&["job", "stop", "-detach", "web"]).ok();
    fleet.wait_for_status("web", "complete");
    wait_until(
        || (fleet.piton("a", &["system", "gc"]).ok(), fleet.machine.sh("ls a/data/alloc*")).1,
        String::is_empty,
    );
}

#[test]
fn a_template_follows_variables_and_another_nodes_services_and_tasks_outlast_the_agent_and_the_servers()
 {
    let Some(mut fleet) = Fleet::with_server() else { return };
    fleet.add_node("a", "", "");
    fleet.add_node("b", "", "");
    wait_until(
        || fleet.nomad(&["var", "put", "nomad/jobs/reader", "word=first-secret"]),
        |ran| ran.code == Some(0),
    );
    fleet.submit("web", &web("web", "one"));
    wait_for_deployment("web", 0);

    let data = r#"{{ with nomadVar "nomad/jobs/reader" }}{{ .word }}{{ end }} {{ range nomadService "web" }}{{ .Address }} {{ .Node }} {{ .Tags }}{{ end }} {{ range nomadServices }}<{{ .Name }}>{{ end }}"#;
    let template = format!(
        "template {{\ndata = {data:?}\ndestination = \"local/page\"\nchange_mode = \"noop\"\n}}"
    );
    fleet.submit(
        "reader",
        &format!(
            "{}{}",
            only_on("b"),
            task("read", &format!("/bin/busybox cat /local/page; {IDLE}"), &template)
        ),
    );
    let (reader, a) =
        (fleet.wait_for_status("reader", "running"), fleet.wait_for_node("a", "ready"));
    assert_eq!(
        fleet.wait_for_output(&reader, "read", " "),
        format!("first-secret 10.9.0.2 {a} [one] <web>")
    );

    // Servers change services in place.
    let page = ["alloc", "fs", reader.id(), "read/local/page"];
    fleet.submit("web", &web("web", "two"));
    fleet.wait_for_words(&page, "[two]");
    wait_for_deployment("web", 1);
    fleet.submit("web", &web("renamed", "two"));
    fleet.wait_for_words(&page, "first-secret  <renamed>");
    wait_for_deployment("web", 2);
    assert_eq!(get("job/web/allocations").unwrap().as_array().unwrap().len(), 1);

    let before = fleet.pids("busybox sleep");
    fleet.end("server-0", Signal::KILL);
    fleet.end("b", Signal::KILL);
    fleet.resume_node("b");
    wait_until(
        || fleet.piton("b", &["alloc", "status", reader.id()]).stdout,
        |it| it.contains("Restored"),
    );
    fleet.add_server(0, "server { bootstrap_expect = 1 }");
    wait_until(
        || fleet.nomad(&["var", "put", "-force", "nomad/jobs/reader", "word=second"]),
        |ran| ran.code == Some(0),
    );
    fleet.wait_for_words(&page, "second");
    assert!(!before.is_empty() && before.iter().all(|pid| fleet.machine.is_running(*pid)));
    fleet.machine.sh(
        "! grep -q -e first-secret -e \"$(printf first-secret | base64)\" b/data/state.redb b.log",
    );

    fleet.nomad(&["job", "stop", "-purge", "-detach", "reader"]).ok();
    fleet.nomad(&["system", "gc"]).ok();
    wait_until(|| fleet.pids("busybox sleep"), Vec::is_empty);
}

#[test]
fn jobs_get_payloads_and_hooks_blocks_and_fail_for_what_piton_lacks() {
    let Some(mut fleet) = Fleet::with_server() else { return };
    let source = in_checkout("tests/fixtures/examples/health.wasm");
    fleet.add_node(
        "a",
        "",
        &format!("hook \"health\" {{\nsource = {source:?}\ngrant {{ own_ports = true }}\n}}"),
    );

    let cat = task("cat", "/bin/busybox cat /local/input", "dispatch_payload { file = \"input\" }");
    fleet.submit("launch", &format!("type = \"batch\"\nparameterized {{}}\n{cat}"));
    fleet.machine.write("input", "a payload\n".repeat(50));
    let sent = fleet.nomad(&["job", "dispatch", "-detach", "launch", "input"]).ok();
    let child = sent.lines().next().unwrap().rsplit(' ').next().unwrap();
    assert_eq!(
        fleet.wait_for_output(&fleet.wait_for_status(child, "complete"), "cat", "a payload"),
        "a payload\n".repeat(50)
    );

    let blocks = |text: &str| format!("meta {{\npiton_blocks = <<-HCL\n{text}\nHCL\n}}");
    let checked = task("main", IDLE, &blocks("health {\nport = \"http\"\npath = \"/\"\n}"));
    let update = "update {\nmin_healthy_time = \"2s\"\nhealthy_deadline = \"3s\"\n}";
    fleet.submit(
        "checked",
        &format!("group \"g\" {{\n{update}\nnetwork {{\nport \"http\" {{}}\n}}\n{checked}}}"),
    );
    let unhealthy = fleet.wait_for("checked", |it| it.0["DeploymentStatus"]["Healthy"] == false);
    assert!(unhealthy.events().contains("hook \"health\" says"), "{unhealthy:?}");

    for (job, rest, why) in [
        (
            "identity",
            "identity { env = true }".into(),
            "giving a task an `identity` is not supported",
        ),
        ("unknown", blocks("nobodys {}"), "nobodys"),
        ("smuggled", blocks("template {}"), "`template` is not a block of a user's hook"),
    ] {
        fleet.submit(job, &task("main", IDLE, &rest));
        let failed = fleet.wait_for_status(job, "failed");
        assert!(failed.events().contains(why), "{failed:?}");
    }

    let soon =
        "restart { attempts = 0 }\nreschedule {\ndelay = \"5s\"\ndelay_function = \"constant\"\n}";
    fleet.submit("crash", &format!("group \"crash\" {{\n{soon}\n{}}}", task("main", "exit 3", "")));
    let first = fleet.wait_for_status("crash", "failed");
    assert!(first.events().contains("exit code 3"), "{first:?}");
    fleet.wait_for("crash", |it| it.id() != first.id() && it.events().contains("Started"));
}

#[test]
fn a_sticky_disk_outlasts_a_version_that_the_node_refuses() {
    let Some(mut fleet) = Fleet::with_server() else { return };
    fleet.add_node("a", "", "");
    let version = |word: &str, rest: &str| {
        let task = task(
            "main",
            &format!(
                "echo {word} ${{attr.nomad.version}} >>/alloc/data/words; /bin/busybox cat /alloc/data/words; {IDLE}"
            ),
            rest,
        );
        fleet.submit(
            "keep",
            &format!("group \"g\" {{\nephemeral_disk {{ sticky = true }}\n{task}}}"),
        );
    };
    version("one", "");
    fleet.wait_for_output(&fleet.wait_for_status("keep", "running"), "main", "one");
    version("two", "identity { env = true }");
    fleet.wait_for_status("keep", "failed");
    version("three", "");
    let last = fleet.wait_for("keep", |it| it.is_running() && it.0["JobVersion"] == 2);
    assert_eq!(fleet.wait_for_output(&last, "main", "three"), "one 1.11.3\nthree 1.11.3\n");
}

#[test]
fn a_data_directory_belongs_to_one_mode() {
    let mut agent = Agent::start("");
    agent.submit(&Job::service("web", "exec sleep 1000").hcl());
    agent.wait_for_alloc("web", "running");
    agent.kill();
    let machine = &agent.machine;
    // Nothing listens there.
    machine.write("node.hcl", "cluster { servers = [\"127.0.0.1:1\"] }");
    let start = |args: &[&str]| Ran::of(machine.piton(&["agent"]).args(args));
    start(&["--config", "node.hcl", "--data-dir", "data"])
        .fails_with(&["in no cluster", "--data-dir"]);

    let mut node = machine
        .piton(&["agent", "--config", "node.hcl", "--data-dir", "node"])
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_until(|| machine.path("node/piton.sock").exists(), |it| *it);
    machine.signal(&node, Signal::KILL);
    node.wait().unwrap();
    start(&["--data-dir", "node"]).fails_with(&["a cluster's node", "--data-dir"]);
}
