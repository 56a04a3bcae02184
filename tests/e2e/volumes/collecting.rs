//! Garbage collection, forced and periodic, beside claims.

use tonic::Code;

use super::rig::{PLUGIN, Rig};
use super::*;
use crate::harness::wait_until;

#[test]
fn the_claim_of_a_failed_mount_outlasts_a_purge_and_gc_and_is_released() {
    let rig = Rig::with(&["data"], SINGLE);
    rig.script.when(Publish).fail(Code::InvalidArgument, "bad option");
    let stuck = rig.script.when(Unstage).always().fail(Code::Internal, "stuck");
    rig.launch(&user("job", "data", SINGLE));
    let claim = rig.wait_for_claim_error("data", "stuck");

    rig.cli(&["job", "stop", "--detach", "--purge", "job"]).ok();
    assert_eq!(rig.gc()["Allocations"], 0);
    assert_eq!(rig.claims("data"), [claim["AllocID"].as_str().unwrap()]);
    stuck.release();
    wait_until(|| rig.gc(), |collected| collected["Allocations"] == 1);
    rig.script.assert_clean();
    rig.finish();
}

#[test]
fn forced_gc_unmounts_nothing_under_a_task_that_is_still_stopping() {
    let rig = Rig::with(&["data"], SINGLE);
    let alloc = rig.run_until_stopping(&slow_stopper("job", "data"), "data");

    rig.cli(&["job", "stop", "--detach", "--purge", "job"]).ok();
    assert_eq!(rig.gc()["Allocations"], 0);
    rig.assert_unharmed(&alloc, "data");
    assert_eq!(rig.steps("data"), CYCLE[..3]);
    rig.write("data", "go", "");
    rig.script.wait_until_clean();
    assert_eq!(rig.read("data", "last"), "words\n");
    rig.finish();
}

#[test]
fn a_claim_whose_allocation_has_no_records_is_released() {
    let mut rig = Rig::with(&["data"], SHARED);
    let other = rig.run(&user("other", "data", SHARED));
    let alloc = rig.run(&user("job", "data", SHARED));
    let stuck = rig.script.when(Unpublish).always().fail(Code::Internal, "stuck");
    rig.cli(&["job", "stop", "--detach", "--purge", "job"]).ok();
    stuck.wait_until_reached();
    rig.kill();
    rig.lose_records(&["placements", "allocs", "resources"], alloc.id());
    stuck.release();
    rig.resume();

    wait_until(|| rig.claims("data"), |claims| *claims == [other.id()]);
    assert_eq!(rig.steps("data"), [Attach, Stage, Publish, Publish, Unpublish]);
    rig.assert_unharmed(&other, "data");
    rig.finish();
}

#[test]
fn periodic_gc_takes_released_allocations_and_unused_plugins_and_nothing_else() {
    let config = "gc {\ninterval = \"100ms\"\nkeep_for = \"1ms\"\n}";
    let rig = Rig::configured(config, &["data", "stuck"], SINGLE);
    let stuck = rig.script.when(Detach).volume("stuck").always().fail(Code::Internal, "stuck");
    rig.launch(&Job::batch("stuck", "true").volume("stuck", SINGLE));
    stuck.wait_until_reached();

    rig.launch(&Job::batch("job", "echo ran > /data/file").volume("data", SINGLE));
    wait_until(|| rig.ids("job"), |jobs| *jobs == [PLUGIN, "stuck"]);
    assert_eq!(rig.steps("data"), CYCLE);
    assert_eq!(rig.claims("stuck").len(), 1);

    stuck.release();
    wait_until(|| rig.ids("alloc"), |allocs| allocs.len() == 1);
    rig.begin_stop(PLUGIN);
    wait_until(|| rig.ids("alloc"), Vec::is_empty);
    assert_eq!(rig.ids("plugin"), [PLUGIN]);
    ["data", "stuck"].iter().for_each(|id| _ = rig.cli(&["volume", "deregister", id]).ok());
    wait_until(|| rig.ids("plugin"), Vec::is_empty);
    assert_eq!(rig.machine.sh("find data/alloc data/csi/mnt -mindepth 1"), "");
    rig.finish();
}
