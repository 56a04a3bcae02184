//! Snapshots, clones and expansion.

use tonic::Code;

use super::rig::{PLUGIN, Rig};
use super::*;
use crate::harness::{Machine, volume_file, wait_until};
use crate::scripted::Kind;
use crate::scripted::model::Expansion;

const MIB: i64 = 1 << 20;

fn capacity(mib: i64) -> String {
    format!("capacity_min = \"{mib}MiB\"")
}

fn snapshots(rig: &Rig, plugin: &str) -> Vec<String> {
    let list = rig.json(&["volume", "snapshot", "list", "--plugin", plugin]);
    list.as_array().unwrap().iter().map(|it| it["ID"].as_str().unwrap().into()).collect()
}

/// What any plugin that has the capabilities must do, seen only through the agent.
fn snapshot_restore_clone_and_expand(rig: &Rig, plugin: &str) {
    let create = |id: &str, rest: &str| {
        rig.with_file(&["volume", "create"], &volume_file(id, plugin, SINGLE, rest))
    };
    let output = |id: &str, volume: &str, script: &str| {
        let job = Job::batch(id, &format!("cd /{volume}; {script}")).volume(volume, SINGLE);
        rig.logs(&rig.run_to("complete", &job))
    };
    create("data", &capacity(1)).ok();
    output("first", "data", "echo first > file");
    let snapshot = rig.json(&["volume", "snapshot", "create", "data", "snap"]);
    assert_eq!(snapshot["IsReady"], true);
    let id = snapshot["ID"].as_str().unwrap();
    output("second", "data", "echo second >> file");

    create("restored", &format!("snapshot_id = {id:?}")).ok();
    create("clone", &format!("clone_id = {}", rig.volume("data")["ExternalID"])).ok();
    assert_eq!(output("restored", "restored", "cat file"), "first\n");
    assert_eq!(output("clone", "clone", "cat file; echo mine > file"), "first\nsecond\n");
    assert_eq!(output("third", "data", "cat file"), "first\nsecond\n");
    assert_eq!(snapshots(rig, plugin), [id]);
    rig.cli(&["volume", "snapshot", "delete", plugin, id]).ok();
    assert!(snapshots(rig, plugin).is_empty());
    create("late", &format!("snapshot_id = {id:?}")).fails_with(&["NotFound"]);

    let alloc = rig.run(&user("job", "data", SINGLE));
    create("data", &capacity(2)).ok();
    let volume = rig.volume("data");
    assert!(volume["Capacity"] == 2 * MIB && volume["NodeExpansionOwed"] == false, "{volume:#}");
    assert_eq!(rig.alloc(alloc.id()).pid(), alloc.pid());
    create("data", "capacity_max = \"1MiB\"").fails_with(&["cannot shrink"]);
}

#[test]
fn the_scripted_plugin_snapshots_restores_clones_and_expands_in_use() {
    let rig = Rig::start("", |it| it.snapshot_polls = 2);
    snapshot_restore_clone_and_expand(&rig, PLUGIN);
    assert!(rig.steps("data").ends_with(&[Publish, ControllerExpand, NodeExpand]));
    rig.finish();
}

#[test]
fn the_bundled_plugin_snapshots_restores_clones_and_expands_in_use() {
    let rig = Rig::bare(Machine::new(), "");
    snapshot_restore_clone_and_expand(&rig, "local");
    rig.finish();
}

#[test]
fn a_listing_follows_the_plugins_pages_and_starts_over_when_a_token_expires() {
    let rig = Rig::with(&["data"], SINGLE);
    rig.script.configure(|it| it.page_size = 2);
    let names = ["a", "b", "c", "d", "e"];
    names.iter().for_each(|name| _ = rig.cli(&["volume", "snapshot", "create", "data", name]).ok());
    rig.script.when(ListSnapshots).skip(1).fail(Code::Aborted, "the token expired");

    assert_eq!(snapshots(&rig, PLUGIN), names.map(|name| format!("snapshot-{name}")));
    let tokens: Vec<_> = rig.calls(ListSnapshots).iter().map(|it| it.token.clone()).collect();
    assert_eq!(tokens, ["", "from-2", "", "from-2", "from-4"]);
    rig.finish();
}

#[test]
fn a_node_expansion_stays_owed_through_a_restart_and_a_failure_until_a_mount_pays_it() {
    let mut rig = Rig::with(&["data"], SINGLE);
    let mount =
        |rig: &Rig, id| rig.run_to("complete", &Job::batch(id, "true").volume("data", SINGLE));
    let is_owed = |rig: &Rig| rig.volume("data")["NodeExpansionOwed"] == true;
    rig.create("data", SINGLE, &capacity(2)).ok();
    rig.restart();
    assert!(is_owed(&rig) && rig.calls(NodeExpand).is_empty());

    rig.script.when(NodeExpand).fail(Code::Internal, "resize failed");
    assert!(mount(&rig, "failing").has_event(&["keeps its old size", "resize failed"]));
    assert!(is_owed(&rig));
    mount(&rig, "paying");
    assert!(!is_owed(&rig) && !rig.script.volume("data").unwrap().node_expansion_owed);
    assert_eq!(rig.calls(NodeExpand)[1].required_bytes, 2 * MIB);

    // CSI forbids a repeat after this code.
    rig.create("data", SINGLE, &capacity(3)).ok();
    rig.script.when(NodeExpand).fail(Code::FailedPrecondition, "never");
    mount(&rig, "refused");
    mount(&rig, "last");
    assert_eq!(rig.calls(NodeExpand).len(), 3);
    rig.finish();
}

#[test]
fn a_plugin_that_expands_only_offline_is_not_asked_to_under_a_user() {
    let rig = Rig::start("", |it| it.expansion = Expansion::Offline);
    rig.create("data", SINGLE, &capacity(1)).ok();
    rig.run(&user("job", "data", SINGLE));

    rig.create("data", SINGLE, &capacity(2)).fails_with(&["cannot expand a volume in use"]);
    rig.stop("job");
    rig.create("data", SINGLE, &capacity(2)).ok();
    assert_eq!(rig.script.volume("data").unwrap().capacity_bytes, 2 * MIB);
    rig.finish();
}

#[test]
fn a_snapshot_that_is_not_ready_in_time_fails_and_can_be_waited_for_again() {
    let rig = Rig::start("csi { call_timeout = \"1s\" }", |it| it.snapshot_polls = u32::MAX);
    rig.create("data", SINGLE, "").ok();
    for _ in 0..2 {
        rig.cli(&["volume", "snapshot", "create", "data", "snap"]).fails_with(&["is not ready"]);
    }
    rig.finish();
}

#[test]
fn a_version_whose_snapshot_fails_does_not_start_until_it_has_one() {
    let rig =
        Rig::configured("hook \"snapshot\" {\ngrant { snapshots = true }\n}", &["data"], SINGLE);
    let job = |script| Job::service("db", script).volume("data", SINGLE).in_group("snapshot {}");
    rig.run(&job("exec sleep 1000"));
    let _full =
        rig.script.when(Kind::CreateSnapshot).times(1).fail(Code::ResourceExhausted, "over quota");
    let again =
        "reschedule {\nattempts = 1\ninterval = \"1h\"\ndelay = \"10ms\"\nunlimited = false\n}";
    rig.launch(&job("exec sleep 1001").in_group(again));
    let allocs = wait_until(
        || rig.allocs("db"),
        |all| all.get(2).is_some_and(|it| it.status() == "running"),
    );
    let failure = allocs[1].0["Failure"].as_str().unwrap();
    assert!(
        failure.contains("the snapshot of volume \"data\"") && failure.contains("over quota"),
        "{failure}"
    );
    assert_eq!(
        (&allocs[1].task("main")["StartTime"], snapshots(&rig, PLUGIN).len()),
        (&0.into(), 1)
    );
}
