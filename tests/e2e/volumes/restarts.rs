//! Allocations go on from where they were, after a restart of the agent or a reboot.

use serde_json::json;

use super::rig::{PLUGIN, Rig};
use super::*;
use crate::harness::{Alloc, probe, wait_until};

/// Interrupts a starting, a running, a stopping and a releasing allocation, and checks that each
/// goes on. Returns the running one as it was before.
fn interrupt_every_stage(interrupt: impl FnOnce(&mut Rig)) -> (Rig, Alloc) {
    let mut rig = Rig::with(&["starting", "running", "stopping", "releasing"], SINGLE);
    let counting =
        |id| Job::service(id, &format!("echo run >> /{id}/runs; {IDLE}")).volume(id, SINGLE);
    let running = rig.run(&counting("running"));
    rig.wait_for_file("running", "runs");
    rig.run(&counting("releasing"));
    let holds = [(Publish, "starting"), (Unstage, "releasing")]
        .map(|(kind, volume)| rig.script.when(kind).volume(volume).hold_after());
    rig.launch(&counting("starting"));
    rig.begin_stop("releasing");
    holds.iter().for_each(|hold| _ = hold.wait_until_reached());
    rig.run_until_stopping(
        &with_poststop(slow_stopper("stopping", "stopping"), "stopping"),
        "stopping",
    );

    interrupt(&mut rig);
    holds.iter().for_each(|hold| hold.release());
    rig.resume();

    rig.write("stopping", "go", "");
    rig.wait_for_alloc("stopping", "complete");
    assert_eq!(rig.read("stopping", "after"), "ran\n");
    rig.wait_for_alloc("releasing", "complete");
    assert_eq!(
        rig.steps("releasing"),
        [Attach, Stage, Publish, Unpublish, Unstage, Unstage, Detach]
    );
    rig.wait_for_file("starting", "runs");
    rig.assert_unharmed(&rig.wait_for_alloc("starting", "running"), "starting");
    assert_eq!(rig.read("starting", "runs"), "run\n");
    (rig, running)
}

#[test]
fn allocations_at_every_stage_go_on_after_an_agent_restart() {
    let (rig, running) = interrupt_every_stage(|rig| rig.kill());

    rig.assert_unharmed(&running, "running");
    assert_eq!(rig.steps("running"), CYCLE[..3]);
    assert_eq!(rig.steps("starting"), [Attach, Stage, Publish, Publish]);
    assert_eq!(rig.read("stopping", "last"), "words\n");
    rig.finish();
}

#[test]
fn after_a_reboot_volumes_are_set_up_again_before_any_task_starts() {
    let (rig, running) = interrupt_every_stage(|rig| {
        rig.reboot();
        rig.script.reboot();
    });

    wait_until(|| rig.read("running", "runs"), |runs| runs == "run\nrun\n");
    let again = rig.wait_for("running", |it| it.pid() != 0);
    assert_eq!(again.id(), running.id());
    rig.assert_unharmed(&again, "running");
    assert_eq!(rig.steps("running"), [Attach, Stage, Publish, Attach, Stage, Unpublish, Publish]);
    rig.finish();
}

#[test]
fn a_batch_task_that_ends_while_the_agent_is_down_reports_its_code_and_runs_once() {
    let mut rig = Rig::with(&["data"], SINGLE);
    let script = format!("echo run >> /data/runs; {}; exit 7", until("/data/go"));
    let pid = rig.run(&Job::batch("job", &script).volume("data", SINGLE)).pid();
    rig.kill();
    rig.write("data", "go", "");
    wait_until(|| rig.machine.is_running(pid), |running| !running);
    rig.resume();

    assert_eq!(rig.wait_for_alloc("job", "failed").task("main")["LastExit"]["Code"], 7);
    assert_eq!(rig.read("data", "runs"), "run\n");
    assert_eq!(rig.steps("data"), CYCLE);
    rig.finish();
}

#[test]
fn a_hook_that_fails_at_restore_leaves_no_process_without_an_owner() {
    let config = probe("broken", "", json!({ "restore": [{ "do": "panic" }] }));
    let mut rig = Rig::configured(&config, &["data"], SINGLE);
    let alloc = rig.run(&user("job", "data", SINGLE));

    rig.restart();
    rig.wait_for("job", |it| it.has_event(&["Hook Failed", "broken", "restore"]));
    rig.assert_unharmed(&alloc, "data");
    rig.stop("job");
    assert!(!rig.machine.is_running(alloc.pid()));
    rig.finish();
}

#[test]
fn a_plugin_relaunched_after_an_agent_restart_gets_the_same_mounts_and_environment() {
    let mut rig = Rig::with(&["data"], SINGLE);
    // Only an isolated plugin has mounts. This one never serves, and need not.
    let isolated = Job::service("isolated", IDLE)
        .in_task("csi_plugin {\nid = \"idle\"\ntype = \"node\"\nhealth_timeout = \"1h\"\n}")
        .in_group("restart {\nattempts = 1\ndelay = \"10ms\"\n}");
    let pid = rig.run(&isolated).pid();
    let plugin_pid =
        |rig: &Rig| rig.alloc(rig.allocs(PLUGIN)[0].id()).task("plugin")["PID"].as_u64().unwrap();
    let view = |rig: &Rig, pid: u64| {
        wait_until(|| rig.machine.read(format!("/proc/{pid}/comm")), |name| name == "sleep\n");
        let env = format!("tr '\\0' '\\n' < /proc/{pid}/environ | sort");
        rig.machine
            .sh(&format!("{env}; cut -d' ' -f4-6 /proc/{pid}/mountinfo | grep -v cgroup/ | sort"))
    };
    let before = view(&rig, pid);
    for part in ["CSI_ENDPOINT=unix:///csi/csi.sock", " /csi ", " /local/csi "] {
        assert!(before.contains(part), "{part} in {before}");
    }

    rig.restart();
    rig.machine.sh(&format!("kill -9 {pid} {}", plugin_pid(&rig)));
    let again = rig.wait_for("isolated", |it| ![0, pid].contains(&it.pid()));
    assert_eq!(view(&rig, again.pid()), before);
    rig.assert_unharmed(&rig.run(&user("job", "data", SINGLE)), "data");
    rig.finish();
}
