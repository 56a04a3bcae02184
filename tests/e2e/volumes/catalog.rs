//! How volumes enter and leave the catalog.

use super::rig::Rig;
use super::*;

#[test]
fn a_volume_in_use_can_be_neither_deleted_nor_deregistered() {
    let rig = Rig::with(&["data"], SINGLE);
    let assert_refused = || {
        for command in ["delete", "deregister"] {
            rig.cli(&["volume", command, "data"]).fails_with(&["in use", "job job"]);
        }
    };
    let alloc = rig.run(&user("job", "data", SINGLE));
    assert_refused();
    rig.assert_unharmed(&alloc, "data");
    let detach = rig.script.when(Detach).hold_before();
    rig.begin_stop("job");
    detach.wait_until_reached();
    assert_refused();
    detach.release();
    rig.wait_for_alloc("job", "complete");

    rig.cli(&["volume", "deregister", "data"]).ok();
    assert_ne!(rig.read("data", "alive"), "");
    let file = "external_id = \"vendor-data\"\ncontext { pool = \"pool-of-data\" }";
    rig.register("data", SINGLE, file).ok();
    rig.cli(&["volume", "delete", "data"]).ok();
    assert!(rig.script.volume("data").is_none() && rig.ids("volume").is_empty());
    rig.finish();
}

#[test]
fn only_storage_that_the_plugin_confirms_is_registered_and_only_once() {
    let rig = Rig::start("", |_| ());
    let external = rig.script.add_volume("data", [("pool".into(), "old".into())].into());
    let file = format!("external_id = {external:?}\ncontext {{ pool = \"old\" }}");
    rig.run_until_waiting(&user("job", "data", SINGLE), "there is no volume data");

    rig.register("data", SINGLE, "external_id = \"typo\"").fails_with(&["NotFound"]);
    rig.script.when(Validate).say_no();
    rig.register("data", SINGLE, &file).fails_with(&["does not confirm"]);
    assert!(rig.ids("volume").is_empty());
    rig.register("data", SINGLE, &file).ok();
    rig.register("twin", SINGLE, &file).fails_with(&["already names that storage"]);
    assert_eq!(rig.calls(Validate).len(), 3, "the twin was refused before any call");
    rig.assert_unharmed(&rig.wait_for_alloc("job", "running"), "data");
    rig.finish();
}

#[test]
fn a_file_submitted_again_without_its_context_keeps_the_plugins() {
    let rig = Rig::with(&["data"], SINGLE);
    rig.create("data", SINGLE, "").ok();
    rig.register("data", SINGLE, "external_id = \"vendor-data\"").ok();

    rig.run(&user("job", "data", SINGLE));
    assert_eq!(rig.calls(Publish)[0].volume_context["pool"], "pool-of-data");
    rig.finish();
}

#[test]
fn storage_whose_creation_was_never_answered_is_found_again_and_not_leaked() {
    let mut rig = Rig::start("", |_| ());
    let held = rig.script.when(Create).times(2).hold_after();
    std::thread::scope(|scope| {
        let rig = &rig;
        for id in ["kept", "unwanted"] {
            scope.spawn(move || rig.create(id, SINGLE, "").fails_with(&[]));
        }
        held.wait_for_calls(2);
        rig.signal(rustix::process::Signal::KILL);
    });
    crate::harness::wait_until(|| rig.has_exited(), |exited| *exited);
    held.release();
    rig.resume();
    rig.write("kept", "file", "the same storage");
    rig.run_until_waiting(&user("job", "kept", SINGLE), "is still creating");

    rig.create("kept", SINGLE, "").ok();
    rig.assert_unharmed(&rig.wait_for_alloc("job", "running"), "kept");
    assert_eq!(rig.read("kept", "file"), "the same storage");
    rig.cli(&["volume", "delete", "unwanted"]).ok();
    assert_eq!(rig.script.steps("unwanted"), [Create, Create, Delete]);
    assert_eq!(rig.ids("volume"), ["kept"]);
    rig.finish();
}
