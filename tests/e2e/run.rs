//! `piton run`, the quickstart, and the program that embeds an agent.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::Signal;

use crate::harness::{Agent, Job, Machine, Ran, in_checkout, needs_root, volume_file, wait_until};

const PITON: &str = env!("CARGO_BIN_EXE_piton");

#[track_caller]
fn assert_nothing_is_left(machine: &Machine, data: &str) {
    wait_until(|| machine.processes(), Vec::is_empty);
    assert_eq!(machine.mounts().iter().find(|mount| mount.contains(data)), None);
    assert_eq!(
        machine.sh(&format!("cd {data}; find alloc run csi/sock csi/mnt/* -mindepth 1")),
        ""
    );
}

#[test]
fn the_quickstart_shows_its_hooks_and_a_second_run_finds_the_first_runs_data() {
    let (machine, quickstart) = (Machine::new(), in_checkout("examples/quickstart"));
    let run = || Ran::of(machine.piton(&["run", "--data-dir", "data"]).arg(&quickstart));

    let first = run();
    for word in [
        "plugin-supervisor",
        "prerun",
        "NodePublishVolume",
        "prestart",
        "ControllerUnpublishVolume",
    ] {
        assert!(first.stderr.contains(word), "{word} in {first:#?}");
    }
    let first = first.ok();
    let second = run().ok();
    assert!(
        second.contains("2 run(s)") && second.contains(first.lines().last().unwrap()),
        "{second}"
    );
    assert_nothing_is_left(&machine, "data");
}

#[test]
fn the_quickstart_works_for_an_ordinary_user() {
    if !needs_root("becoming another user") {
        return;
    }
    let machine = Machine::new();
    machine.sh(&format!("cp -r {:?} .", in_checkout("examples/quickstart")));
    let run = || Ran::of(machine.piton_as_nobody().args(["run", "quickstart"])).ok();

    assert!(run().contains("1 run(s)"));
    assert!(run().contains("2 run(s)"));
    assert_nothing_is_left(&machine, "home/piton-run");
}

#[test]
fn without_user_namespaces_an_ordinary_user_is_told_what_to_do() {
    // The limit belongs to the new user namespace, so the host's own stays as it is.
    let script =
        "echo 0 > /proc/sys/user/max_user_namespaces && exec \"$0\" run --data-dir data \"$1\"";
    let machine = Machine::new();
    let mut run = machine.command("unshare");
    run.args(["--map-user=1000", "--map-group=1000", "--keep-caps", "sh", "-c", script, PITON]);

    Ran::of(run.arg(in_checkout("examples/quickstart"))).fails_with(&["user namespaces", "sysctl"]);
}

#[test]
fn a_run_exits_with_its_jobs_status() {
    let machine = Machine::new();
    machine.write("job.hcl", Job::batch("job", "echo out; echo err >&2; exit 42").hcl());

    let ran = Ran::of(&mut machine.piton(&["run", "--data-dir", "data", "job.hcl"]));
    assert_eq!((ran.code, &*ran.stdout), (Some(42), "out\n"));
    assert!(ran.stderr.lines().any(|line| line == "err"), "{ran:#?}");
}

#[test]
fn ctrl_c_cleans_up_and_so_does_the_run_after_a_killed_one() {
    let machine = Machine::new();
    let job = Job::service("job", "echo up; exec sleep 1000").volume("v", "single-node-writer");
    machine.write("files/job.hcl", job.hcl());
    machine.write("files/v.hcl", volume_file("v", "local", "single-node-writer", ""));
    let end_with = |signal| {
        let mut run = machine.piton(&["run", "--data-dir", "data", "files"]);
        let mut run = run.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut output = BufReader::new(run.stdout.take().unwrap()).lines();
        assert_eq!(output.next().unwrap().unwrap(), "up");
        machine.signal(&run, signal);
        run.wait().unwrap().code()
    };

    end_with(Signal::KILL);
    assert!(machine.mounts().iter().any(|mount| mount.ends_with("/mount")));
    assert_eq!(end_with(Signal::INT), Some(130));
    assert_nothing_is_left(&machine, "data");
}

#[test]
fn an_agents_data_directory_is_refused_untouched_until_its_jobs_are_stopped() {
    let mut agent = Agent::start("");
    agent.run_job(&Job::service("kept", "exec sleep 1000").hcl(), "running");
    agent.machine.write("job.hcl", Job::batch("job", "echo ran").hcl());
    let run = |agent: &Agent| agent.cli(&["run", "--data-dir", "data", "job.hcl"]);
    let state = |agent: &Agent| std::fs::read(agent.data("state.redb")).unwrap();

    agent.terminate();
    let before = state(&agent);
    run(&agent).fails_with(&["an agent's data directory", "\"kept\""]);
    assert!(state(&agent) == before, "the state file was changed");

    agent.resume();
    agent.stop("kept");
    agent.terminate();
    assert_eq!(run(&agent).ok(), "ran\n");
}

#[test]
fn the_embedding_example_runs_a_job_with_no_piton_on_the_path() {
    let example = std::path::Path::new(PITON).with_file_name("examples/embed");
    assert!(
        example.exists(),
        "build it with `cargo build --examples`, as a plain `cargo test` does"
    );
    let machine = Machine::new();

    let output = Ran::of(machine.command(example).env("TMPDIR", machine.path(""))).ok();
    assert!(output.starts_with("Hello from hello.greet[0]\n"), "{output}");
    assert!(output.contains("Terminated: exit code 0"), "{output}");
}
