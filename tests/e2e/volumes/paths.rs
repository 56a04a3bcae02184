//! Namespaces, directories, and what job files say about volumes.

use super::rig::{PLUGIN, Rig};
use super::*;
use crate::harness::{Machine, wait_until};
use crate::scripted::Role;

#[test]
fn volumes_of_one_name_in_two_namespaces_share_nothing() {
    let rig = Rig::with(&["data"], SINGLE);
    rig.create("data", SINGLE, "namespace = \"team\"").ok();
    let job = Job::service("job", &format!("echo $NOMAD_NAMESPACE >> /data/owner; {IDLE}"))
        .volume("data", SINGLE);
    let ours = rig.run(&job);
    rig.launch(&job.in_job("namespace = \"team\""));

    wait_until(
        || ["data", "team-data"].map(|it| rig.read(it, "owner")),
        |it| *it == ["default\n", "team\n"],
    );
    let publishes = rig.calls(Publish);
    assert_ne!(publishes[0].staging_path, publishes[1].staging_path);
    rig.cli(&["job", "stop", "--namespace", "team", "job"]).ok();
    rig.cli(&["volume", "delete", "--namespace", "team", "data"]).ok();
    rig.assert_unharmed(&ours, "data");
    rig.finish();
}

#[test]
fn cleanup_never_crosses_a_mount_point_and_later_leaves_no_directory() {
    let rig = Rig::with(&["data"], SINGLE);
    let alloc = rig.run(&user("job", "data", SINGLE));
    rig.machine.write("foreign/file", "precious");
    // One in the allocation's directory, and one beside the target, as some plugins make.
    let beside_target = format!("{}-extra", rig.calls(Publish)[0].target_path);
    let points = [format!("data/alloc/{}/alloc/data/foreign", alloc.id()), beside_target];
    for point in &points {
        rig.machine.sh(&format!("mkdir {point}; mount --bind foreign {point}"));
    }

    rig.begin_stop("job");
    rig.wait_for_claim_error("data", "-extra is still mounted");
    rig.machine.sh(&format!("umount {}", points[1]));
    rig.wait_for_alloc("job", "complete");
    rig.cli(&["system", "gc"]).fails_with(&[&alloc.id()[..8], "unmount it first"]);
    assert_eq!(rig.machine.read("foreign/file"), "precious");

    rig.machine.sh(&format!("if mountpoint -q {0}; then umount {0}; fi", points[0]));
    rig.gc();
    assert_eq!(rig.machine.sh(&format!("find data -name {} -o -name '[sp]-*'", alloc.id())), "");
    rig.finish();
}

#[test]
fn a_changed_volume_or_plugin_block_replaces_the_allocation() {
    let rig = Rig::with(&["data", "other"], SINGLE);
    let plugin = rig.script.job(PLUGIN, PLUGIN, Role::Monolith);
    let job = user("job", "data", SINGLE).hcl();
    rig.submit(&job);

    for (id, mut hcl, changes) in [
        (
            "job",
            job,
            &[
                ("source = \"data\"", "source = \"other\""),
                ("read_only = false", "read_only = true"),
                ("\"/data\"", "\"/elsewhere\""),
            ][..],
        ),
        (PLUGIN, plugin, &[("csi_plugin {", "csi_plugin {\nmount_dir = \"/sockets\"")]),
    ] {
        for (from, to) in changes {
            let before = rig.wait_for_alloc(id, "running");
            hcl = hcl.replace(from, to);
            rig.submit(&hcl);
            assert_eq!(
                rig.wait_for_alloc(id, "running").0["PreviousAllocation"],
                before.id(),
                "{to}"
            );
        }
    }
    rig.wait_until_serving(&rig.wait_for_alloc(PLUGIN, "running"), Role::Node);
    wait_until(|| rig.steps("data"), |steps| *steps == CYCLE);
    rig.finish();
}

#[test]
fn a_bad_volume_block_is_refused_at_submission_and_the_field_is_named() {
    let rig = Rig::bare(Machine::new(), "");
    let job = user("job", "data", SINGLE);
    let options = "\"block-device\"\nmount_options { fs_type = \"ext4\" }";

    for (hcl, field) in [
        (job.clone().in_task("volume_mount {}").hcl(), "`volume`"),
        (job.hcl().replace("access_mode =", "# "), "`access_mode`"),
        (job.hcl().replace("attachment_mode =", "# "), "`attachment_mode`"),
        (job.hcl().replace("\"file-system\"", options), "`mount_options`"),
        (job.hcl().replace("source = \"data\"", "source = \"${meta.missing}\""), "meta.missing"),
    ] {
        rig.with_file(&["job", "run", "--detach"], &hcl).fails_with(&[field]);
    }
    assert!(rig.ids("job").is_empty());
}

#[test]
fn runtime_variables_are_expanded_in_a_source_a_destination_and_a_plugin_id() {
    let rig = Rig::bare(Machine::new(), "");
    rig.submit(&rig.script.job(PLUGIN, "${NOMAD_JOB_ID}", Role::Monolith));
    rig.create("job-0", SINGLE, "").ok();
    assert_eq!(rig.ids("plugin"), [PLUGIN]);

    let job = Job::batch("job", "echo ran > /main/file")
        .volume("data", SINGLE)
        .hcl()
        .replace("source = \"data\"", "source = \"${NOMAD_JOB_ID}-${NOMAD_ALLOC_INDEX}\"");
    rig.submit(&job.replace("\"/data\"", "\"/${NOMAD_TASK_NAME}\""));
    rig.wait_for_alloc("job", "complete");
    assert_eq!(rig.read("job-0", "file"), "ran\n");
    rig.finish();
}
