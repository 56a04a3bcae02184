//! Access modes, `per_alloc`, read-only and block volumes, topology and the volume limit.

use super::rig::{PLUGIN, Rig};
use super::*;
use crate::harness::{volume_file, wait_until};
use crate::scripted::DEVICE_FILE;

fn read_only(job: &Job) -> String {
    job.hcl().replace("read_only = false", "read_only = true")
}

#[test]
fn each_access_mode_admits_its_second_user_or_makes_it_wait() {
    let rig = Rig::start("", |_| ());
    for (mode, csi_mode, shares) in [
        ("single-node-writer", 1, false),
        ("single-node-reader-only", 2, false),
        ("multi-node-reader-only", 3, true),
        ("multi-node-single-writer", 4, false),
        ("multi-node-multi-writer", 5, true),
    ] {
        rig.create(mode, mode, "").ok();
        let [first, second] = [1, 2].map(|n| format!("{mode}-{n}"));
        rig.run(&user(&first, mode, mode));
        assert_eq!(rig.calls(Publish).pop().unwrap().capabilities[0].mode, csi_mode);
        rig.launch(&user(&second, mode, mode));
        if !shares {
            rig.wait_until_waiting(&second, "is claimed by allocation");
            rig.begin_stop(&first);
        }
        rig.wait_for_alloc(&second, "running");
        assert_eq!(rig.claims(mode).len(), 1 + usize::from(shares), "{mode}");
    }
    let one_writer = "multi-node-single-writer";
    rig.submit(&read_only(&user("reader", one_writer, one_writer)));
    rig.wait_for_alloc("reader", "running");
    let alloc = rig.run_to("failed", &user("wrong", SINGLE, SHARED));
    assert!(alloc.has_event(&["has no capability with access_mode"]), "{alloc:#?}");
    rig.finish();
}

#[test]
fn count_2_is_refused_on_a_single_writer_volume_and_runs_on_a_multi_writer_one() {
    let rig = Rig::with(&["data"], SHARED);
    let two = |mode| {
        Job::service("job", &format!("echo up > /data/$NOMAD_ALLOC_INDEX; {IDLE}"))
            .volume("data", mode)
            .in_group("count = 2")
    };

    rig.with_file(&["job", "run", "--detach"], &two(SINGLE).hcl())
        .fails_with(&["sharing", "per_alloc"]);
    assert_eq!(rig.ids("job"), [PLUGIN]);
    rig.launch(&two(SHARED));
    ["0", "1"].iter().for_each(|file| rig.wait_for_file("data", file));
    assert_eq!(rig.steps("data"), [Attach, Stage, Publish, Publish]);
    rig.finish();
}

#[test]
fn per_alloc_gives_each_allocation_the_volume_of_its_index() {
    let rig = Rig::with(&["data[0]", "data[1]"], SINGLE);
    let job = Job::batch("job", "echo $NOMAD_ALLOC_INDEX > /data/index")
        .volume("data", SINGLE)
        .in_group("count = 2");
    rig.submit(&job.hcl().replace("read_only = false", "per_alloc = true"));

    wait_until(
        || ["data[0]", "data[1]"].map(|id| rig.read(id, "index")),
        |it| *it == ["0\n", "1\n"],
    );
    rig.finish();
}

#[test]
fn a_read_only_volume_cannot_be_written_and_its_published_path_is_the_one_torn_down() {
    let rig = Rig::with(&["data"], SINGLE);
    rig.write("data", "file", "kept");
    let reader = |id| Job::batch(id, "cat /data/file && ! touch /data/new").volume("data", SINGLE);
    let only_the_mount =
        reader("mount").hcl().replace("destination =", "read_only = true\ndestination =");

    for (id, job, published_read_only) in
        [("volume", read_only(&reader("volume")), true), ("mount", only_the_mount, false)]
    {
        rig.submit(&job);
        assert_eq!(rig.logs(&rig.wait_for_alloc(id, "complete")), "kept");
        let [publish, unpublish] = [Publish, Unpublish].map(|kind| rig.calls(kind).pop().unwrap());
        assert_eq!(publish.readonly, published_read_only);
        assert_eq!(unpublish.target_path, publish.target_path);
    }
    rig.finish();
}

#[test]
fn a_block_volume_appears_in_the_task_as_the_plugins_device() {
    let rig = Rig::start("", |_| ());
    let as_block = |hcl: String| hcl.replace("file-system", "block-device");
    rig.with_file(&["volume", "create"], &as_block(volume_file("disk", PLUGIN, SINGLE, ""))).ok();

    rig.submit(&as_block(Job::batch("job", "printf boot 1<> /disk").volume("disk", SINGLE).hcl()));
    rig.wait_for_alloc("job", "complete");
    assert!(rig.read("disk", DEVICE_FILE).starts_with("boot\0"));
    assert!(rig.calls(Publish)[0].capabilities[0].block);
    assert_eq!(rig.steps("disk"), CYCLE);
    rig.finish();
}

#[test]
fn a_volume_is_used_only_where_its_topology_reaches() {
    let rig = Rig::start("", |it| it.topology = [("zone".into(), "a".into())].into());
    for (id, key, zone) in [("near", "ZONE", "a"), ("far", "zone", "b")] {
        let request = format!(
            "topology_request {{ required {{ topology {{ segments {{ {key} = {zone:?} }} }} }} }}"
        );
        rig.create(id, SINGLE, &request).ok();
        assert_eq!(rig.volume(id)["Topologies"][0]["Segments"][key], zone);
    }

    rig.run(&user("near", "near", SINGLE));
    let alloc = rig.run_to("failed", &user("far", "far", SINGLE));
    assert!(alloc.has_event(&["only accessible from", "zone"]), "{alloc:#?}");
    assert_eq!(rig.steps("far"), []);
    rig.finish();
}

#[test]
fn a_volume_over_the_nodes_limit_waits_for_a_free_slot() {
    let rig = Rig::start("", |it| it.max_volumes = 1);
    ["a", "b"].iter().for_each(|id| _ = rig.create(id, SHARED, "").ok());
    rig.run(&user("a1", "a", SHARED));
    rig.run(&user("a2", "a", SHARED));

    rig.run_until_waiting(&user("b", "b", SHARED), "limit of 1 volumes");
    rig.stop("a1");
    assert_eq!(rig.steps("b"), []);
    rig.stop("a2");
    rig.wait_for_alloc("b", "running");
    rig.finish();
}
