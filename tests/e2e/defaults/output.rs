//! A task's output arrives whole, or its reader is told.

use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;

use super::*;
use crate::harness::{Machine, wait_until};

const SMALL_LOGS: &str = "logs {\nmax_files = 2\nmax_file_size = 1\n}";

#[test]
fn a_run_passes_on_all_output_to_a_reader_that_falls_behind() {
    let machine = Machine::new();
    machine.write("job.hcl", Job::batch("job", "seq 2000000").in_task(SMALL_LOGS).hcl());
    let mut run = machine.piton(&["run", "--data-dir", "data", "job.hcl"]);
    let mut run = run.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut stdout = BufReader::new(run.stdout.take().unwrap());
    stdout.fill_buf().unwrap();
    // By its third file, rotation is due.
    wait_until(
        || machine.sh("ls data/alloc/*/alloc/logs"),
        |files| !files.ends_with("out.0\n") && !files.ends_with("out.1\n"),
    );

    let mut expected = 1..;
    for line in stdout.lines() {
        assert_eq!(line.unwrap(), expected.next().unwrap().to_string());
    }
    assert_eq!((expected.next(), run.wait().unwrap().code()), (Some(2_000_001), Some(0)));
}

#[test]
fn a_log_reader_that_rotation_overtakes_is_told_and_fails() {
    let agent = Agent::start("");
    let script = "echo up; until [ -e /local/go ]; do sleep 0.05; done; seq 4000000";
    let alloc = agent.run_job(&Job::batch("job", script).in_task(SMALL_LOGS).hcl(), "running");
    let mut logs = agent.client(&["alloc", "logs", "-f", alloc.id()]);
    let mut logs = logs.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    logs.stdout.as_mut().unwrap().read_exact(&mut [0; 3]).unwrap();
    agent.machine.sh(&format!("touch data/alloc/{}/main/local/go", alloc.id()));
    agent.wait_for_alloc("job", "complete");
    assert_eq!(agent.json(&["system", "gc"])["Allocations"], 0, "it is still being read");

    let output = logs.wait_with_output().unwrap();
    assert!(output.stdout.ends_with(b"\n4000000\n"));
    assert!(String::from_utf8_lossy(&output.stderr).contains("raise `max_files`"));
    assert_eq!(output.status.code(), Some(1));
}

/// Fills the disk, prints 48,894 bytes, and frees it again once they have been taken.
const OVERFLOW: &str = "echo before; cat /dev/zero > /local/filler 2>/dev/null; seq 10000; \
    until [ -e /secrets/go ]; do sleep 0.05; done; rm /local/filler";

fn small_machine() -> Machine {
    let machine = Machine::new();
    machine.sh("mkdir data; mount -t tmpfs -o size=24m,mode=711 tmpfs data");
    machine
}

#[test]
fn output_that_a_full_disk_drops_is_marked_in_the_log_and_in_an_event() {
    let agent = Agent::start_on(small_machine(), "");
    agent.submit(&Job::service("job", &format!("{OVERFLOW}; {IDLE}")).hcl());
    let alloc = agent.wait_for("job", |alloc| alloc.has_event(&["Output Dropped"]));
    agent.machine.sh(&format!("touch data/alloc/{}/main/secrets/go", alloc.id()));

    // The task writes nothing more, so the mark must come by itself.
    let log = agent.wait_for_log(&alloc, "No space left on device");
    let (kept, mark) = log.split_once("[piton: ").unwrap();
    let dropped: usize =
        mark.split_once(" bytes of output are missing").unwrap().0.parse().unwrap();
    let written = "before\n".len() + 48_894;
    assert!([written, written + 1].contains(&(kept.len() + dropped)), "{} + {dropped}", kept.len());
    agent.wait_for("job", |alloc| alloc.task("main")["DroppedBytes"] == dropped);
}

#[test]
fn a_run_whose_output_was_dropped_fails() {
    let machine = small_machine();
    // More than a pipe holds, so that some is taken while the disk is still full.
    let script = "cat /dev/zero > /local/filler 2>/dev/null; seq 100000; rm /local/filler";
    machine.write("job.hcl", Job::batch("job", script).hcl());
    Ran::of(&mut machine.piton(&["run", "--data-dir", "data", "job.hcl"]))
        .fails_with(&["bytes of output were dropped"]);
}
