//! Plugins that start badly, come in parts, restart, are upgraded and stop.

use super::rig::{PLUGIN, Rig};
use super::*;
use crate::harness::{Machine, volume_file, wait_until};
use crate::scripted::Role;

fn once(id: &str, volume: &str) -> Job {
    Job::batch(id, "true").volume(volume, SINGLE)
}

/// The job whose instance took the latest call of a kind.
fn served_by(rig: &Rig, kind: Kind) -> String {
    rig.calls(kind).pop().unwrap().instance.job.clone()
}

#[test]
fn a_plugin_that_stays_unready_past_its_health_timeout_is_restarted_by_its_policy() {
    let rig = Rig::bare(Machine::new(), "");
    rig.script.when(Probe).always().say_no();
    let job = rig.script.job_with(PLUGIN, PLUGIN, Role::Monolith, "", "health_timeout = \"300ms\"");
    rig.submit(&job.replace("attempts = 100", "attempts = 2").replace("= \"delay\"", "= \"fail\""));

    let alloc = rig.wait_for_alloc(PLUGIN, "failed");
    assert_eq!(alloc.task("plugin")["Restarts"], 2);
    assert!(alloc.has_event(&["Restarting", "health_timeout"]), "{alloc:#?}");
    assert_eq!(rig.plugin()["NodesHealthy"], 0);
    rig.finish();
}

#[test]
fn a_plugin_that_exits_before_it_registers_fails_only_its_own_task() {
    let rig = Rig::with(&["data"], SINGLE);
    let block = format!("csi_plugin {{\nid = {PLUGIN:?}\ntype = \"monolith\"\n}}");

    let alloc = rig.run_to("failed", &Job::service("broken", "exit 3").raw().in_task(&block));
    assert_eq!(alloc.task("main")["LastExit"]["Code"], 3);
    assert_eq!(rig.plugin()["NodesHealthy"], 1);
    rig.run_to("complete", &once("job", "data"));
    rig.finish();
}

#[test]
fn the_newest_instance_serves_and_an_exit_removes_only_its_own_entry() {
    let rig = Rig::with(&["data"], SINGLE);
    rig.run_plugin("second", Role::Monolith);
    assert_eq!(rig.plugin()["NodesHealthy"], 2);
    rig.run(&user("job", "data", SINGLE));
    assert_eq!(served_by(&rig, Publish), "second");

    rig.stop(PLUGIN);
    assert_eq!(rig.plugin()["NodesHealthy"], 1);
    rig.run_plugin("third", Role::Monolith);
    rig.stop("third");
    rig.stop("job");
    assert_eq!(served_by(&rig, Detach), "second");
    rig.finish();
}

#[test]
fn a_plugin_stops_only_after_a_slow_consumers_release() {
    let rig = Rig::with(&["data"], SINGLE);
    rig.run_until_stopping(&slow_stopper("job", "data"), "data");

    rig.begin_stop(PLUGIN);
    rig.wait_until_waiting(PLUGIN, "has yet to release volume data");
    rig.write("data", "go", "");
    rig.wait_for_alloc(PLUGIN, "complete");
    assert_eq!(rig.steps("data"), CYCLE);
    rig.finish();
}

#[test]
fn a_pending_release_resumes_when_its_plugin_returns() {
    let rig = Rig::with(&["data"], SINGLE);
    let alloc = rig.run(&user("job", "data", SINGLE));
    rig.stop(PLUGIN);
    rig.assert_unharmed(&alloc, "data");
    rig.begin_stop("job");
    rig.wait_until_waiting("job", "no job runs it");

    rig.run_plugin(PLUGIN, Role::Monolith);
    rig.wait_for_alloc("job", "complete");
    assert_eq!(rig.steps("data"), CYCLE);
    rig.finish();
}

#[test]
fn a_plugin_is_killed_and_then_upgraded_under_a_running_consumer() {
    let rig = Rig::with(&["data", "new"], SINGLE);
    let consumer = rig.run(&user("consumer", "data", SINGLE));
    let stage = rig.script.when(Stage).hold_before();
    rig.launch(&once("new", "new"));

    rig.machine.sh(&format!("kill -9 {}", stage.wait_until_reached().instance.pid));
    rig.wait_for_alloc("new", "complete");
    rig.assert_unharmed(&consumer, "data");

    rig.submit(&rig.script.job_with(
        PLUGIN,
        PLUGIN,
        Role::Monolith,
        "resources { memory = 400 }",
        "",
    ));
    let upgraded = rig.wait_for_alloc(PLUGIN, "running");
    assert_ne!(upgraded.0["PreviousAllocation"], "");
    rig.wait_until_serving(&upgraded, Role::Node);
    rig.assert_unharmed(&consumer, "data");
    rig.stop("consumer");
    assert_eq!(rig.calls(Unpublish).pop().unwrap().instance.alloc, upgraded.id());
    assert_eq!(rig.steps("data"), CYCLE);
    rig.finish();
}

#[test]
fn a_node_and_a_controller_each_get_their_own_calls_and_work_waits_for_both() {
    let rig = Rig::bare(Machine::new(), "");
    rig.run_plugin("controller", Role::Controller);
    rig.create("data", SINGLE, "").ok();
    rig.run_until_waiting(&user("job", "data", SINGLE), "the node of plugin disks is not ready");
    assert_eq!(rig.volume("data")["Schedulable"], false);

    rig.run_plugin("node", Role::Node);
    rig.wait_for_alloc("job", "running");
    let plugin = rig.plugin();
    assert!(plugin["NodesHealthy"] == 1 && plugin["ControllersHealthy"] == 1, "{plugin:#}");
    rig.stop("controller");
    rig.begin_stop("job");
    assert_eq!(rig.wait_for_claim_error("data", "the controller of")["Step"], "node-detached");
    rig.run_plugin("controller", Role::Controller);
    wait_until(|| rig.claims("data"), Vec::is_empty);
    let served = CYCLE.map(|kind| served_by(&rig, kind));
    assert_eq!(served, ["controller", "node", "node", "node", "node", "controller"]);
    rig.finish();
}

#[test]
fn a_node_plugin_that_neither_attaches_nor_stages_only_publishes() {
    let rig = Rig::bare(Machine::new(), "");
    rig.script.configure(|it| (it.attach, it.stage) = (false, false));
    rig.run_plugin(PLUGIN, Role::Node);
    let external = rig.script.add_volume("data", [].into());
    rig.register("data", SINGLE, &format!("external_id = {external:?}")).ok();

    rig.run_to("complete", &once("job", "data"));
    assert_eq!(rig.steps("data"), [Publish, Unpublish]);
    rig.finish();
}

#[test]
fn a_plugin_sees_a_valid_authority_and_only_its_own_ids() {
    let rig = Rig::start("", |_| ());
    rig.create("ours", SINGLE, "name = \"theirs\"").ok();
    rig.run_to("complete", &once("job", "ours"));

    assert_eq!(rig.steps("theirs"), CYCLE);
    for call in rig.script.calls() {
        assert_eq!(call.authority, "localhost");
        assert!(["", "vendor-theirs"].contains(&&*call.volume_id), "{call:#?}");
        assert_eq!(
            call.node_id == "vendor-node",
            matches!(call.kind, Attach | Detach),
            "{call:#?}"
        );
    }
    rig.finish();
}

#[test]
fn the_bundled_plugin_comes_back_for_a_release_after_its_job_was_stopped() {
    let rig = Rig::bare(Machine::new(), "");
    rig.with_file(&["volume", "create"], &volume_file("data", "local", SINGLE, "")).ok();
    rig.run(&user("job", "data", SINGLE));

    rig.stop("piton-csi-local");
    rig.stop("job");
    rig.assert_drains_clean();
    rig.cli(&["volume", "delete", "data"]).fails_with(&["draining"]);
}
