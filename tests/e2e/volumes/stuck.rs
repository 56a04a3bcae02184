//! A volume is always freed, and a call that hangs holds up little else.

use tonic::Code;

use super::rig::Rig;
use super::*;
use crate::harness::wait_until;

#[test]
fn no_claim_outlives_its_release_when_versions_chase_each_other() {
    let rig = Rig::configured("gc { interval = \"24h\" }", &["data"], SINGLE);
    let version = |n: u32| user("job", "data", SINGLE).in_job(&format!("meta {{ n = {n} }}")).hcl();
    std::thread::scope(|scope| {
        for start in [0, 1000] {
            let rig = &rig;
            scope.spawn(move || (start..start + 60).for_each(|n| rig.submit(&version(n))));
        }
    });
    let newest = rig.wait_for_alloc("job", "running");
    assert_eq!(rig.claims("data"), [newest.id()]);
    rig.finish();
}

#[test]
fn a_detach_that_finds_nothing_is_done() {
    let rig = Rig::with(&["data"], SINGLE);
    rig.run(&user("job", "data", SINGLE));
    rig.script.when(Detach).always().fail(Code::NotFound, "no such server");
    rig.stop("job");
    assert!(rig.claims("data").is_empty());
    assert_eq!(rig.calls(Detach).len(), 1);
}

#[test]
fn a_release_waits_for_at_most_one_attach_that_hangs() {
    let hung: Vec<_> = (0..20).map(|n| format!("hung{n}")).collect();
    let rig = Rig::configured("csi { call_timeout = \"1h\" }", &["data"], SINGLE);
    rig.run(&user("healthy", "data", SINGLE));
    hung.iter().for_each(|id| _ = rig.create(id, SINGLE, "").ok());
    let first = rig.script.when(Attach).hold_before();
    let others = rig.script.when(Attach).always().hold_before();
    hung.iter().for_each(|id| _ = rig.launch(&user(id, id, SINGLE)));
    first.wait_until_reached();
    rig.wait_until_waiting("hung19", "busy with other volumes");

    // One that has not had its turn has nothing to wait for.
    rig.stop("hung9");
    rig.begin_stop("healthy");
    wait_until(|| rig.volume("data"), |it| it["Claims"][0]["Step"] == "node-detached");
    // Its call is queued once that is on disk, which a later commit shows.
    rig.run_to("complete", &Job::batch("later", "true"));
    first.release();
    rig.wait_for_alloc("healthy", "complete");
    others.release();
    rig.finish();
}

#[test]
fn a_task_whose_run_directory_is_lost_is_ended_before_another_writes() {
    for (damage, is_raw) in [("rm -r data/run/ID", false), ("rm data/run/ID/*/*/*.sock", true)] {
        let mut rig = Rig::with(&["data"], SINGLE);
        let again = "restart {\nattempts = 1\ndelay = \"1ms\"\n}";
        let job = Job::service("job", &format!("trap '' TERM; {IDLE}")).in_group(again);
        let alloc = rig.run(&if is_raw { job.raw() } else { job.volume("data", SINGLE) });
        rig.terminate();
        rig.machine.sh(&damage.replace("ID", alloc.id()));
        rig.resume();
        rig.wait_for("job", |it| ![0, alloc.pid()].contains(&it.pid()));
        assert!(!rig.machine.is_running(alloc.pid()));
        rig.finish();
    }
}

#[test]
fn a_forced_stop_skips_delays_and_poststop_tasks_and_still_releases() {
    let rig = Rig::with(&["data"], SINGLE);
    let job = with_poststop(slow_stopper("job", "data"), "data").hcl().replace("30s", "1h");
    rig.submit(&job);
    rig.wait_for_file("data", "up");
    rig.cli(&["job", "stop", "--purge", "--detach", "job"]).ok();
    rig.wait_for_file("data", "stopping");
    rig.cli(&["job", "stop", "--force", "--purge", "job"]).ok();
    assert_eq!([rig.read("data", "last"), rig.read("data", "after")], ["", ""]);
    assert_eq!(rig.steps("data"), CYCLE);
    rig.finish();
}

#[test]
fn an_unfinished_restore_is_deleted_though_its_snapshot_is_gone() {
    let rig = Rig::with(&["data"], SINGLE);
    let id = rig.json(&["volume", "snapshot", "create", "data", "snap"])["ID"].clone();
    rig.script.when(Create).fail(Code::Internal, "cut short");
    rig.create("copy", SINGLE, &format!("snapshot_id = {id}")).fails_with(&["cut short"]);
    rig.cli(&["volume", "snapshot", "delete", "disks", id.as_str().unwrap()]).ok();
    rig.cli(&["volume", "delete", "copy"]).ok();
    assert_eq!(rig.ids("volume"), ["data"]);
    rig.finish();
}
