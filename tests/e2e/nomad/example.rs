//! The example in `examples/nomad`, run as the manual says.

use super::cluster::Cluster;
use crate::harness::{in_checkout, wait_until};

#[test]
fn a_task_of_any_user_writes_to_its_volume_and_pre_stop_comes_before_the_signal() {
    let Some(mut cluster) = Cluster::empty() else { return };
    let example = in_checkout("examples/nomad");
    // The checkout may itself lie in the directory that is about to be covered.
    cluster.machine.sh(&format!(
        "cp -r {example:?} example; mkdir -p opt/piton-example/notes opt/piton-example/plugins
         cp -L plugins/piton opt/piton-example/plugins; mount --bind opt /opt"
    ));
    cluster.launch("nomad", "cd example; exec nomad agent -config nomad.hcl");
    cluster.wait_for_leader();
    cluster.nomad(&["job", "run", "-detach", "example/notes.nomad.hcl"]).ok();
    let alloc = cluster.wait_for_status("notes", "running");
    cluster.wait_for_output(&alloc, "write", "started as 1234");

    cluster.nomad(&["job", "stop", "-detach", "notes"]).ok();
    cluster.wait_for_status("notes", "complete");
    let notes = cluster.machine.read("/opt/piton-example/notes/notes");
    assert_eq!(notes, "started as 1234\npre-stop ran\nSIGTERM came\n");
    wait_until(|| cluster.cgroups.of_runs(), |count| *count == 0);
}
