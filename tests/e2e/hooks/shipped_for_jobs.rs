//! The shipped hooks that change jobs or own a block of them, configured as their manual shows.

use serde_json::json;

use super::manual::example;
use super::{IDLE, WRITER, assert_event, create_volume, leases, run, submit};
use crate::harness::{Agent, Job, needs_root, volume_file, wait_until};

#[test]
fn defaults_fills_in_what_a_job_leaves_unset_and_the_same_file_replaces_nothing() {
    if !needs_root("limits that a job states") {
        return;
    }
    let mut agent = Agent::start(&example("defaults", ""));
    let script = &format!(
        "echo $REGION $NOMAD_CPU_LIMIT $NOMAD_MEMORY_LIMIT $(ulimit -n) $(ulimit -Hn); {IDLE}"
    );
    let own = "env { REGION = \"own\" }\nresources {\ncpu = 50\nmemory_max = 400\n}";
    let job = Job::service("web-1", script).task("own", script, own);
    let alloc = run(&agent, &job, "running");
    let wait_for = |task, text: &str| {
        wait_until(|| agent.cli(&["alloc", "logs", alloc.id(), task]).ok(), |it| it == text);
    };
    wait_for("main", "eu-1 200 128 512 2048\nup\n");
    wait_for("own", "own 50 128 512 2048\nup\n");
    wait_for("shipper", "shipping web-1\n");
    assert_eq!(agent.logs(&run(&agent, &Job::batch("other", "echo $REGION"), "complete")), "\n");

    agent.kill();
    agent.resume();
    assert!(submit(&agent, &job).ok().contains("is unchanged"));
    assert_eq!(agent.allocs("web-1").len(), 1);
    assert!(agent.cli(&["job", "status", "web-1"]).ok().contains("group.group.task.shipper"));
}

fn version(number: u32) -> Job {
    let script = format!(
        "trap 'sleep 0.2; echo {number} > /data/last; exit' INT; echo up; sleep 1000 & wait"
    );
    Job::service("db", &script).volume("data", WRITER).in_group("snapshot { keep = 2 }")
}

/// What each snapshot holds, sorted.
fn snapshots(agent: &Agent) -> Vec<String> {
    let list = agent.json(&["volume", "snapshot", "list", "--plugin", "local"]);
    let read = |snapshot: &serde_json::Value| {
        let id = snapshot["ID"].as_str().unwrap();
        agent
            .with_file(
                &["volume", "create"],
                &volume_file("copy", "local", WRITER, &format!("snapshot_id = {id:?}")),
            )
            .ok();
        let text = agent.logs(&run(
            agent,
            &Job::batch("read", "cat /copy/last").volume("copy", WRITER),
            "complete",
        ));
        agent.cli(&["volume", "delete", "copy"]).ok();
        text.trim().to_owned()
    };
    let mut texts: Vec<_> = list.as_array().unwrap().iter().map(read).collect();
    texts.sort();
    texts
}

#[test]
fn snapshot_keeps_what_the_old_writer_left_before_each_new_version() {
    let mut agent = Agent::start(&example("snapshot", ""));
    create_volume(&agent, "data", "local");
    agent.cli(&["volume", "snapshot", "create", "data", "operators"]).ok();
    let start = |agent: &Agent, job: &Job| agent.wait_for_log(&run(agent, job, "running"), "up");
    (0..4).for_each(|number| _ = start(&agent, &version(number)));
    agent.cli(&["volume", "snapshot", "delete", "local", "operators"]).ok();
    assert_eq!(snapshots(&agent), ["1", "2"]);

    agent.reboot();
    agent.resume();
    let alloc = agent.wait_for("db", |it| it.task("main")["Restarts"] == 1 && it.pid() != 0);
    agent.wait_for_log(&alloc, "up\nup");
    assert_eq!(snapshots(&agent), ["1", "2"]);

    agent.cli(&["job", "stop", "--purge", "db"]).ok();
    start(&agent, &version(9));
    assert_eq!(snapshots(&agent), ["2", "3"]);
}

#[test]
fn snapshot_pushes_none_out_for_an_unchanged_job_or_for_a_later_volume_of_the_same_id() {
    let agent = Agent::start(&example("snapshot", ""));
    create_volume(&agent, "data", "local");
    let start = |number| agent.wait_for_log(&run(&agent, &version(number), "running"), "up");
    (0..2).for_each(|number| _ = start(number));
    agent.stop("db");
    start(1);
    assert_eq!(snapshots(&agent), ["0"]);

    agent.stop("db");
    agent.cli(&["volume", "delete", "data"]).ok();
    create_volume(&agent, "data", "local");
    (2..5).for_each(|number| _ = start(number));
    assert_eq!(snapshots(&agent), ["0", "2", "3"]);
}

#[test]
fn a_config_under_which_a_hook_could_not_do_its_work_is_refused() {
    let agent = Agent::start("hook \"snapshot\" {}");
    let job = Job::service("db", IDLE).volume("data", WRITER);
    submit(&agent, &job.clone().in_group("snapshot {}")).fails_with(&["snapshots = true"]);
    submit(&agent, &job.in_task("snapshot {}")).fails_with(&["move it into a group block"]);
    let renamed =
        example("devices", "").replace("\"devices\" {", "\"gpus\" {\nsource = \"builtin:devices\"");
    for (config, words) in [
        ("hook \"snapshot\" {}", "snapshots = true"),
        ("hook \"defaults\" { config = { env = { A = \"1\" } } }", "[\"group.*.task.*\"]"),
        ("hook \"notify\" { config = { url = \"127.0.0.1:9000\" } }", "`https://`"),
        (&renamed, "call its block \"devices\""),
    ] {
        agent.with_file(&["config", "validate"], config).fails_with(&[words]);
    }
}

#[test]
fn a_reload_reaches_those_that_wait_for_a_device() {
    let config = |paths: &str| {
        let example = example("devices", "").replace("/dev/nvidia*", "/dev/*");
        example
            .replace("/dev/nvidiactl", "/dev/null")
            .replace("\"/dev/nvidia0\", \"/dev/nvidia1\"", paths)
    };
    let agent = Agent::start(&config("\"/dev/zero\""));
    let job = |id| {
        Job::service(id, &format!("echo $PITON_DEVICES; {IDLE}"))
            .in_task("resources {\ndevice \"gpu\" {}\n}")
    };
    let wait_then_reload = |id, config: &str| {
        submit(&agent, &job(id).in_group("reschedule {\nattempts = 0\nunlimited = false\n}")).ok();
        let waiting = agent.wait_for(id, |alloc| alloc.0["WaitingFor"] != "");
        agent.configure(config);
        agent.cli(&["hook", "reload"]).ok();
        waiting
    };
    run(&agent, &job("first"), "running");
    let second = wait_then_reload("second", &config("\"/dev/zero\", \"/dev/full\""));
    assert_eq!(agent.wait_for_log(&second, "up"), "/dev/full\nup\n");
    wait_then_reload("third", "");
    assert_event(&agent.wait_for_alloc("third", "failed"), &["needs the hook \"devices\""]);
}

#[test]
fn snapshot_checks_its_block() {
    let agent = Agent::start(&example("snapshot", ""));
    for (block, words) in [
        ("snapshot { kep = 3 }", "unknown field `kep`"),
        ("snapshot { keep = 0 }", "`keep` is out of range"),
        ("snapshot { volumes = [\"dta\"] }", "no CSI volume \"dta\""),
        ("snapshot {}\nsnapshot {}", "twice"),
    ] {
        submit(&agent, &Job::service("db", IDLE).volume("data", WRITER).in_group(block))
            .fails_with(&[words]);
    }
}

#[test]
fn devices_gives_each_task_its_own_and_has_the_next_wait() {
    let config = example("devices", "")
        .replace("/dev/nvidia*", "/dev/*")
        .replace("/dev/nvidiactl", "/dev/null");
    let mut agent = Agent::start(
        &config.replace("/dev/nvidia0", "/dev/zero").replace("/dev/nvidia1", "/dev/full"),
    );
    let job = |id, name: &str, count: u32| {
        let block = format!("resources {{\ndevice {name:?} {{ count = {count} }}\n}}");
        Job::service(id, &format!("echo $PITON_DEVICES; {IDLE}")).in_task(&block)
    };
    submit(&agent, &job("greedy", "gpu", 3)).fails_with(&["more of \"gpu\" than this node has"]);
    submit(&agent, &job("other", "amd/gpu", 1)).fails_with(&["2 of \"nvidia/gpu/t4\""]);
    let first = run(&agent, &job("first", "nvidia/gpu", 1), "running");
    assert_eq!(agent.wait_for_log(&first, "up"), "/dev/zero\nup\n");
    assert_eq!(first.task("main")["Patches"][1]["Path"], "devices./dev/zero");

    submit(&agent, &job("both", "gpu", 2)).ok();
    agent.kill();
    agent.resume();
    let waiting = agent.wait_for("both", |alloc| alloc.0["WaitingFor"] != "");
    assert_event(&waiting, &["no \"gpu\" is free"]);
    assert_eq!(leases(&agent), [("devices/dev/zero".into(), first.id().into())]);
    agent.stop("first");
    assert_eq!(agent.wait_for_log(&waiting, "up"), "/dev/full,/dev/zero\nup\n");
    assert_eq!(agent.alloc(waiting.id()).0["Failure"], json!(""));
}
