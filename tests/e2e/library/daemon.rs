//! `examples/daemon`, which must bill and ship exactly once, however often it is killed.

use std::collections::BTreeMap;
use std::fs::File;
use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;

use crate::authoring::{PYTHON, has_tools, hook};
use crate::harness::{Machine, Ran, binary, eventually, in_checkout, needs_root};

fn daemon(machine: &Machine, args: &[&str]) -> Command {
    let program = binary().with_file_name("examples/daemon");
    assert!(program.exists(), "run `cargo build --example daemon`, or all of `cargo test`");
    let mut command = machine.command(program);
    command.arg("state").args(args);
    command
}

/// The ledger's entries of one kind. A line that is being written is left out.
fn entries(machine: &Machine, kind: &str) -> Vec<Value> {
    let ledger = machine.read("state/ledger.jsonl");
    ledger.lines().filter_map(|line| line.parse::<Value>().ok()?.get(kind).cloned()).collect()
}

fn lines_by_allocation(machine: &Machine, stderr: bool) -> BTreeMap<String, Vec<String>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for entry in entries(machine, "lines").iter().filter(|it| it["log"]["stderr"] == stderr) {
        let lines = entry["lines"].as_array().unwrap().iter().map(|it| it.as_str().unwrap().into());
        all.entry(entry["log"]["allocation"].as_str().unwrap().into()).or_default().extend(lines);
    }
    all
}

#[test]
fn killed_at_random_it_bills_each_of_200_tasks_once_and_ships_each_line_once() {
    if !needs_root("a volume on a loop device") {
        return;
    }
    let (machine, mut random) = (Machine::new(), fastrand::Rng::with_seed(18));
    let progress = || machine.read("state/ledger.jsonl").lines().count();
    let (audit, mut kills) = (machine.path("audit"), 0);
    loop {
        let audit = File::options().create(true).append(true).open(&audit).unwrap();
        let mut running = daemon(&machine, &["200"]).stdout(audit).spawn().unwrap();
        // Some kills come as it starts, and the others once it has got further.
        let goal = progress() + if random.u8(..4) == 0 { 0 } else { random.usize(1..40) };
        eventually(|| {
            if progress() >= goal || running.try_wait().unwrap().is_some() {
                Ok(())
            } else {
                Err(goal)
            }
        });
        std::thread::sleep(Duration::from_millis(random.u64(20..400)));
        if running.try_wait().unwrap().is_none() {
            machine.signal_if_running(&running, Signal::KILL);
        }
        match running.wait().unwrap().code() {
            Some(0) => break,
            Some(1) => panic!("the daemon failed"),
            _ => kills += 1,
        }
    }
    eprintln!("it was killed {kills} times");
    assert!(kills >= 3, "{kills}");

    let usage = entries(&machine, "usage");
    let (stdout, stderr) =
        (lines_by_allocation(&machine, false), lines_by_allocation(&machine, true));
    let mut billed: Vec<_> = usage.iter().map(|it| it["allocation"].as_str().unwrap()).collect();
    billed.sort_unstable();
    assert_eq!((billed.len(), stderr.len()), (200, 200));
    assert_eq!(billed, Vec::from_iter(stdout.keys()));
    for record in &usage {
        let id = record["allocation"].as_str().unwrap();
        let [began, key, ended] = &stdout[id][..] else { panic!("{:?}", stdout[id]) };
        let time = |line: &str| line.split_once(' ').unwrap().1.parse::<i64>().unwrap();
        assert_eq!(
            (&**key, stderr[id].len(), &record["code"]),
            ("has a key of 32 digits", 1, &0.into())
        );
        // The times are those that the task's supervisor saw, and so fall around the task's own.
        let [started, exited] = ["started", "ended"].map(|it| record[it].as_i64().unwrap());
        assert!(started < time(ended) && time(ended) <= exited && time(began) < exited, "{record}");
        assert!(
            record["cpu_nanos"].as_i64() > Some(0)
                && record["peak_memory_bytes"].as_u64() > Some(0),
            "{record}"
        );
    }
    assert_eq!(
        entries(&machine, "missed_events").len() + entries(&machine, "missed_lines").len(),
        0
    );
    let audit = machine.read("audit");
    assert!(audit.contains("volume \"default/data\" is on Some(\"/dev/loop"), "{audit}");
    assert!(
        audit.contains("staged at Some(\"/tmp/") && audit.contains("is in Some(\"/sys/fs/cgroup"),
        "{audit}"
    );
    assert_eq!((machine.processes(), machine.mounts()), (vec![], vec![]));
}

#[test]
fn an_exit_that_no_daemon_saw_is_billed_at_its_own_time() {
    if !needs_root("a volume on a loop device") {
        return;
    }
    let machine = Machine::new();
    let mut first = daemon(&machine, &["4"]).stdout(std::process::Stdio::null()).spawn().unwrap();
    eventually(|| {
        if lines_by_allocation(&machine, false).len() == 4 { Ok(()) } else { Err("not all run") }
    });
    machine.signal(&first, Signal::KILL);
    first.wait().unwrap();
    let billed_before = entries(&machine, "usage").len();
    let is_left = |(_, line): &(u64, String)| line.contains("supervisor") && line.contains("step");
    eventually(|| machine.processes().into_iter().find(is_left).map_or(Ok(()), Err));
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos();

    Ran::of(&mut daemon(&machine, &["4"])).ok();
    let usage = entries(&machine, "usage");
    assert!(billed_before < 4 && usage.len() == 4, "{billed_before} {usage:?}");
    assert!(usage.iter().all(|it| u128::from(it["ended"].as_u64().unwrap()) < now), "{usage:?}");
}

#[test]
fn a_python_hook_takes_the_place_of_the_rust_one() {
    if !has_tools(PYTHON) || !needs_root("a volume on a loop device") {
        return;
    }
    let machine = Machine::new();
    let source = in_checkout("examples/daemon/hooks/task-key-py");
    Ran::of(machine.command("cp").arg("-rL").arg(source).arg("task-key")).ok();
    hook(&machine, &["build", "task-key"]).ok();
    let audit = Ran::of(&mut daemon(&machine, &["1", "task-key/hook.wasm"])).ok();
    assert!(audit.contains("task-key at poststart: task \"step\" of \"work\""), "{audit}");
    let stdout = lines_by_allocation(&machine, false);
    assert_eq!(stdout.values().next().unwrap()[1], "has a key of 32 digits");
}

#[test]
fn a_run_that_a_reboot_cut_short_is_not_billed_for_the_downtime() {
    if !needs_root("a volume on a loop device") {
        return;
    }
    let mut machine = Machine::new();
    let mut first = daemon(&machine, &["20"]).stdout(std::process::Stdio::null()).spawn().unwrap();
    eventually(|| {
        if lines_by_allocation(&machine, false).len() >= 10 { Ok(()) } else { Err("too few run") }
    });
    machine.reboot();
    first.wait().unwrap();
    Ran::of(&mut daemon(&machine, &["20"])).ok();
    let usage = entries(&machine, "usage");
    assert!(usage.iter().any(|it| it["ended"].is_null()), "{usage:?}");
    assert!(usage.iter().all(|it| it["ended"].is_null() || it["cpu_nanos"] != 0), "{usage:?}");
}
