//! Status, `piton top`, and snapshots by name.

use piton_testing::http::Message;

use super::*;
use crate::harness::{needs_root, volume_file};

#[test]
fn a_crash_loop_is_not_counted_as_running_and_its_status_says_why() {
    let agent = Agent::start("");
    let script = "seq 1 9 >&2; printf 'no \\033[2Jdatabase\\n' >&2; exit 3";
    agent.submit(
        &Job::service("web", script).in_group("restart {\nattempts = 1\ndelay = \"10m\"\n}").hcl(),
    );
    let alloc = agent.wait_for("web", |it| it.task("main")["NextStartTime"] != 0);
    let listed = agent.cli(&["job", "status"]).ok();
    let line: Vec<_> = listed.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(line[4..7], ["0/1", "0/1", "1"], "{listed}");
    for shown in
        [["job", "status", "web"], ["alloc", "status", alloc.id()]].map(|it| agent.cli(&it).ok())
    {
        for part in ["failing", "code 3", "Next attempt", "in 1", "Last stderr", "database"] {
            assert!(shown.contains(part), "{part} in {shown}");
        }
        assert!(!shown.contains('\x1b'));
    }
    assert!(alloc.task("main")["LastStderr"].as_str().unwrap().starts_with("6\n7\n"));
    assert!(agent.cli(&["alloc", "logs", "--stderr", "--job", "web"]).ok().starts_with("1\n2\n"));
}

#[test]
fn a_task_whose_check_fails_runs_and_is_not_healthy() {
    let agent = Agent::start("");
    let service = "service {\nport = \"p\"\ncheck {\ntype = \"tcp\"\ninterval = \"100ms\"\ntimeout = \"1s\"\n}\n}";
    agent.submit(&web(0, 1, "").in_group("network {\nport \"p\" {}\n}").in_task(service).hcl());
    agent.wait_for("web", |it| it.0["Health"] == "unhealthy");
    let group = agent.json(&["job", "status", "web"])["TaskGroups"][0].take();
    assert_eq!([&group["Running"], &group["Healthy"]], [1, 0]);
    assert_eq!(agent.json(&["top"])[0]["Health"], "unhealthy");
}

#[test]
fn top_and_the_metrics_show_who_uses_what() {
    let Some(machine) = Machine::with_network().filter(|_| needs_root("cgroups")) else { return };
    let agent = Agent::start_on(machine, "metrics_address = \"127.0.0.1:9464\"");
    let hungry = "head -c 20M /dev/zero > /dev/shm/kept; echo up; exec sleep 1000";
    let alloc = agent.run_job(
        &Job::service("hungry", hungry).in_task("resources { memory = 64 }").hcl(),
        "running",
    );
    agent.wait_for_log(&alloc, "up");
    agent.run_job(&Job::service("busy", "while :; do :; done").hcl(), "running");

    let first = agent.json(&["top"])[0].take();
    assert_eq!(
        (&first["JobID"], &first["MemoryLimitBytes"]),
        (&"hungry".into(), &(64 << 20).into())
    );
    assert!(first["MemoryBytes"].as_u64().unwrap() > 20 << 20, "{first}");
    let is_busy =
        |all: &Value| all[0]["JobID"] == "busy" && all[0]["CpuPercent"].as_f64().unwrap() > 0.0;
    wait_until(|| agent.json(&["top", "--sort", "cpu"]), is_busy);
    agent.stop("busy");

    let metrics = Message::request("GET", "/metrics").send("127.0.0.1:9464").unwrap().body;
    let metrics = String::from_utf8(metrics).unwrap();
    let of = |name: &str| {
        metrics.lines().find(|it| it.starts_with(name) && it.contains(alloc.id())).unwrap()
    };
    assert!(
        of("piton_task_memory_limit_bytes").ends_with(" 67108864")
            && of("piton_task_healthy").ends_with(" 1")
    );
    assert!(
        !of("piton_task_memory_bytes").ends_with(" 0")
            && !of("piton_task_cpu_seconds_total").ends_with(" 0.0")
    );

    let address = format!("unix://{}", agent.data("piton.sock").display());
    let top = format!("{:?} top --address {address}", crate::harness::binary());
    let mut terminal = agent.machine.command("script");
    let mut terminal = terminal
        .args(["-qfc", &top, "screen"])
        .stdout(std::process::Stdio::null())
        .spawn()
        .unwrap();
    wait_until(
        || agent.machine.read("screen"),
        |it| it.matches("/ 64.0 MiB").count() > 1 && it.contains("\x1b[H"),
    );
    agent.machine.signal(&terminal, rustix::process::Signal::KILL);
    terminal.wait().unwrap();
}

#[test]
fn a_snapshot_is_restored_by_its_name_even_once_its_volume_is_gone() {
    let agent = Agent::start("");
    let create = |id, rest| {
        agent
            .with_file(&["volume", "create"], &volume_file(id, "local", "single-node-writer", rest))
    };
    let run = |id: &str, script| {
        let job = Job::batch(id, &format!("cd /{id}; {script}")).volume(id, "single-node-writer");
        agent.logs(&agent.run_job(&job.hcl(), "complete"))
    };
    create("db", "").ok();
    run("db", "echo monday > file");
    agent.cli(&["volume", "snapshot", "create", "db", "nightly"]).ok();
    run("db", "echo tuesday > file");
    assert_eq!(
        agent.json(&["volume", "snapshot", "list", "--plugin", "local"])[0]["Name"],
        "nightly"
    );
    let restore = |args: &[&str]| agent.cli(&[&["volume", "snapshot", "restore"], args].concat());
    restore(&["nightly", "db"]).fails_with(&["volume db exists"]);
    restore(&["weekly", "other"]).fails_with(&["no snapshot \"weekly\""]);
    restore(&["--namespace", "other", "nightly", "other"]).fails_with(&["no snapshot"]);
    restore(&["--like", "db", "nightly", "like"]).ok();

    agent.cli(&["volume", "delete", "db"]).ok();
    restore(&["nightly", "restored"]).ok();
    create("by-file", "snapshot_id = \"nightly\"").ok();
    assert_eq!(["like", "restored", "by-file"].map(|id| run(id, "cat file")), ["monday\n"; 3]);
}
