//! `kill -9` before and after every CSI call and every durable write of a mount and a release.

use std::collections::BTreeSet;

use super::rig::Rig;
use super::*;
use crate::harness::{Alloc, wait_until};

const CALLS: [&str; 6] = [
    "ControllerPublishVolume",
    "NodeStageVolume",
    "NodePublishVolume",
    "NodeUnpublishVolume",
    "NodeUnstageVolume",
    "ControllerUnpublishVolume",
];

/// A probe or a deferred write can shift the count past a place, so a pass may be repeated.
const MAX_PASSES: usize = 4;

/// A crash point's name, and how many of the cycle's calls had been made.
type Place = (usize, String);

#[test]
fn a_crash_at_any_point_of_a_mount_or_a_release_loses_and_leaks_nothing() {
    if !cfg!(debug_assertions) {
        return crate::harness::skip("only debug builds have crash points");
    }
    let mut missing = BTreeSet::<Place>::new();
    for (side, made) in [("before", 0), ("after", 1)] {
        missing.extend(
            CALLS.iter().enumerate().map(|(at, call)| (at + made, format!("{side} {call}"))),
        );
        missing.extend((0..=CALLS.len()).map(|at| (at, format!("{side} a durable write"))));
    }
    let rig = Rig::with(&["data", "other"], SINGLE);
    let bystander = rig.run(&user("bystander", "other", SINGLE));
    wait_until(|| rig.machine.processes(), |all| all.iter().any(|it| it.1 == "sleep 1000"));
    let mut sweep = Sweep { at_rest: traces(&rig), rig, bystander, runs: String::new() };

    for _ in 0..MAX_PASSES {
        for place in (0..).map_while(|countdown| sweep.round(countdown)) {
            missing.remove(&place);
        }
        if missing.is_empty() {
            return sweep.rig.finish();
        }
    }
    panic!("the agent never crashed at {missing:#?}");
}

struct Sweep {
    rig: Rig,
    bystander: Alloc,
    at_rest: Vec<String>,
    /// What the volume must hold: one line for each round.
    runs: String,
}

impl Sweep {
    /// Runs, releases and collects one job. Returns where the agent crashed, unless it got through.
    fn round(&mut self, countdown: u32) -> Option<Place> {
        let (rig, id) = (&mut self.rig, format!("job-{}", self.runs.lines().count()));
        let job = Job::batch(&id, "echo $NOMAD_JOB_ID >> /data/runs").volume("data", SINGLE);
        rig.machine.write("job.hcl", job.hcl());
        let commands =
            [&["job", "run", "--wait", "job.hcl"][..], &["job", "stop", &id], &["system", "gc"]];
        let calls_before = rig.steps("data").len();

        rig.machine.write("crash", countdown.to_string());
        let done = commands.iter().take_while(|args| rig.cli(args).code == Some(0)).count();
        // The countdown cannot be called off safely, so other calls use it up.
        while rig.cli(&["volume", "snapshot", "list", "--plugin", "disks"]).code == Some(0) {
            assert_eq!(done, commands.len(), "a command failed, though the agent lives");
        }
        wait_until(|| rig.has_exited(), |exited| *exited);
        let place = (rig.steps("data").len() - calls_before, rig.machine.read("crash"));
        eprintln!("{id} crashed at {place:?}");
        assert!(place.1.starts_with("before ") || place.1.starts_with("after "));

        rig.resume();
        // A job that was stored is waited for, since submitting it again could run it again.
        let is_stored = done == 0 && rig.ids("job").contains(&id);
        if is_stored {
            rig.wait_for_alloc(&id, "complete");
        }
        commands[done + usize::from(is_stored)..].iter().for_each(|args| _ = rig.cli(args).ok());
        wait_until(|| (rig.gc(), rig.ids("alloc")).1, |allocs| allocs.len() == 2);
        self.runs += &format!("{id}\n");
        assert_eq!(rig.read("data", "runs"), self.runs);
        assert_eq!(rig.script.violations(), [""; 0]);
        assert_eq!(rig.script.volume("data").unwrap().uses(), [""; 0]);
        assert_eq!(rig.claims("data"), [""; 0]);
        wait_until(|| traces(rig), |traces| *traces == self.at_rest);
        rig.assert_unharmed(&self.bystander, "other");
        assert_eq!(rig.steps("other"), CYCLE[..3]);
        wait_until(|| rig.plugin(), |plugin| plugin["NodesHealthy"] == 1);
        (done < commands.len()).then_some(place)
    }
}

/// Every mount, directory and process that an allocation could leave behind.
fn traces(rig: &Rig) -> Vec<String> {
    let directories = rig.machine.sh("cd data; find alloc run csi/* -maxdepth 2 -type d | sort");
    let is_task = |line: &str| !line.contains("piton agent") && !line.starts_with("piton-spawner");
    let processes = rig.machine.processes().into_iter().filter(|it| is_task(&it.1));
    let processes = processes.map(|(pid, line)| format!("{pid} {line}"));
    processes.chain(rig.machine.mounts()).chain(directories.lines().map(Into::into)).collect()
}
