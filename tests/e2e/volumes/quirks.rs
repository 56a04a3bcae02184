//! What real plugins do, whatever CSI says.

use super::rig::{PLUGIN, Rig};
use super::*;
use crate::harness::{needs_root, volume_file, wait_until};
use crate::scripted::model::Confirmation;

#[test]
fn a_vague_confirmation_is_enough_but_for_a_file_system_with_several_writers() {
    let rig = Rig::start("", |_| ());
    let register = |id: &str, confirmation, mode: &str, attachment: &str| {
        rig.script.configure(|it| it.confirmation = confirmation);
        let rest = format!("external_id = {:?}", rig.script.add_volume(id, [].into()));
        let file = volume_file(id, PLUGIN, mode, &rest).replace("file-system", attachment);
        rig.with_file(&["volume", "register"], &file)
    };
    register("a", Confirmation::OnlyModes, SHARED, "file-system").ok();
    register("b", Confirmation::Nothing, SINGLE, "file-system").ok();
    register("c", Confirmation::Nothing, SHARED, "block-device").ok();
    register("d", Confirmation::Nothing, SHARED, "file-system").fails_with(&["does not confirm"]);
}

#[test]
fn each_service_gets_the_modes_that_it_knows() {
    let rig = Rig::start("", |it| {
        (it.single_node_multi_writer, it.only_node_multi_writer) = (true, true)
    });
    rig.create("data", SINGLE, "").ok();
    rig.run(&user("job", "data", SINGLE));
    let modes = [Create, Attach, Stage, Publish].map(|it| rig.calls(it)[0].capabilities[0].mode);
    assert_eq!(modes, [1, 1, 6, 6]);
    rig.finish();
}

#[test]
fn an_oversized_context_is_refused_and_its_effect_undone() {
    let rig = Rig::with(&["data"], SINGLE);
    rig.script.configure(|it| it.context_padding_bytes = 3 << 20);
    rig.create("big", SINGLE, "").fails_with(&["at most 65536", "smaller context"]);
    assert!(rig.script.volume("big").is_none() && rig.ids("volume") == ["data"]);
    rig.run_to("failed", &user("job", "data", SINGLE));
    assert_eq!(rig.steps("data"), [Attach, Detach]);

    // Storage that was there before the call is left alone.
    rig.cli(&["volume", "deregister", "data"]).ok();
    rig.create("data", SINGLE, "").fails_with(&["smaller context"]);
    assert!(rig.script.volume("data").is_some());
    rig.finish();
}

#[test]
fn a_task_of_any_user_opens_its_block_volume() {
    if !needs_root("making a device") {
        return;
    }
    let rig = Rig::start("", |_| ());
    let as_block = |file: String| file.replace("file-system", "block-device");
    rig.with_file(&["volume", "create"], &as_block(volume_file("data", PLUGIN, SINGLE, ""))).ok();
    let job = Job::batch("job", "echo x > /data && head -c 3 /data | wc -c")
        .volume("data", SINGLE)
        .in_task("user = \"999\"")
        .task("first", &until("/alloc/go"), "lifecycle { hook = \"prestart\" }");
    rig.submit(&as_block(job.hcl()));
    let id = rig.wait_for_alloc("job", "running").id().to_owned();
    // The script publishes a plain file. This stands for a device that only root may open.
    let targets =
        wait_until(|| rig.script.volume("data").unwrap().publications, |it| it.len() == 1);
    let target = targets.keys().next().unwrap();
    rig.machine.sh(&format!(
        "umount {target}; mknod -m 600 zero c 1 5; mount --bind zero {target}; touch data/alloc/{id}/alloc/go"
    ));
    rig.wait_for_alloc("job", "complete");
    assert_eq!(rig.cli(&["alloc", "logs", &id, "main"]).ok(), "3\n");
    assert_eq!(rig.machine.sh("stat -c %a:%u zero"), "600:0\n");
    rig.finish();
}
