//! Hooks that are wrong, fail or are turned off.

use serde_json::{Value, json};

use super::rig::Rig;
use super::*;
use crate::harness::probe;

fn reload(rig: &Rig, config: &str) {
    rig.configure(config);
    rig.cli(&["hook", "reload"]).ok();
}

/// Stops `job` under a `csi` hook that takes these steps at `postrun` and then traps with the
/// lock held. Each step comes with the words of its refusal, if it is illegal.
fn stop_with_wrong_hook(rig: &Rig, steps: &[(&str, Option<&str>)]) {
    let step = |step: &str| json!({ "do": "csi", "step": step, "label": "data", "go_on": true });
    let postrun = steps.iter().map(|it| step(it.0)).chain([json!({ "do": "panic" })]);
    let actions =
        json!({ "alloc-pre-kill": [step("unpublish")], "postrun": Value::from_iter(postrun) });
    reload(rig, &probe("csi", "grant { csi = true }", actions));

    rig.begin_stop("job");
    let alloc = rig.wait_for("job", |it| it.has_event(&["Hook Failed", "postrun"]));
    // The retries' events soon take this one's place in the status.
    assert!(rig.log().contains("only after the allocation's processes have exited"));
    for (step, why) in steps.iter().filter_map(|(step, why)| Some((step, (*why)?))) {
        assert!(
            alloc.has_event(&[&format!("{step} refused"), why]),
            "{why}: {:#?}",
            alloc.events()
        );
    }
    assert_eq!(alloc.0["Released"], false);
    // This takes the lock, so the trap has let go of it.
    rig.cli(&["volume", "snapshot", "create", "data", "snap"]).ok();
}

#[test]
fn a_wrong_csi_hook_cannot_take_a_volume_from_another_user() {
    let rig = Rig::with(&["data"], SHARED);
    let other = rig.run(&user("other", "data", SHARED));
    rig.run(&user("job", "data", SHARED));
    rig.write("data", "file", "precious");

    stop_with_wrong_hook(
        &rig,
        &[
            ("unstage", Some("while a publication remains")),
            ("detach", Some("while a publication remains")),
            ("free", Some("must be unpublished first")),
            ("publish", Some("the allocation has ended")),
        ],
    );
    assert_eq!(rig.steps("data"), [Attach, Stage, Publish, Publish]);
    rig.assert_unharmed(&other, "data");

    reload(&rig, "");
    rig.wait_for_alloc("job", "complete");
    assert_eq!(rig.steps("data")[4..], [Unpublish]);
    rig.assert_unharmed(&other, "data");
    assert_eq!(rig.read("data", "file"), "precious");
    rig.finish();
}

#[test]
fn a_wrong_csi_hook_can_neither_detach_first_nor_leak_the_volume() {
    let rig = Rig::with(&["data"], SINGLE);
    rig.run(&user("job", "data", SINGLE));

    stop_with_wrong_hook(
        &rig,
        &[
            ("unpublish", None),
            ("detach", Some("while staging remains")),
            ("advance-node-detached", Some("must unstage it first")),
            ("free", Some("must unstage it first")),
        ],
    );
    assert_eq!(rig.steps("data"), CYCLE[..4]);

    reload(&rig, "");
    rig.wait_for_alloc("job", "complete");
    assert_eq!(rig.steps("data"), CYCLE);
    rig.finish();
}

#[test]
fn cleanup_hooks_that_fail_are_each_reported_and_the_volume_is_still_released() {
    let failing =
        |name| probe(name, "", json!({ "postrun": [{ "do": "fail", "message": "{hook} broke" }] }));
    let rig = Rig::configured(&(failing("one") + &failing("two")), &["data"], SINGLE);

    let alloc = rig.run_to("complete", &Job::batch("job", "true").volume("data", SINGLE));
    assert!(alloc.has_event(&["one broke"]) && alloc.has_event(&["two broke"]), "{alloc:#?}");
    assert_eq!(rig.steps("data"), CYCLE);
    rig.finish();
}

#[test]
fn a_stop_just_before_the_start_never_starts_a_task_without_its_prestart_hooks() {
    let held = probe(
        "held",
        "select { job = \"held\" }",
        json!({ "prestart": [{ "do": "retry", "message": "not yet" }] }),
    );
    let rig = Rig::configured(&held, &["data"], SINGLE);
    let job = |id| {
        Job::service(id, &format!("test -d /data || echo no volume; {IDLE}")).volume("data", SINGLE)
    };
    rig.run_until_waiting(&job("held"), "not yet");
    rig.stop("held");
    assert!(!rig.wait_for_alloc("held", "complete").has_event(&["Started"]));

    // Here the stop races the prestart hooks.
    for _ in 0..5 {
        let publish = rig.script.when(Publish).hold_after();
        rig.launch(&job("raced"));
        publish.wait_until_reached();
        std::thread::scope(|scope| {
            scope.spawn(|| rig.stop("raced"));
            rig.ids("job");
            publish.release();
        });
        assert_eq!(rig.logs(&rig.wait_for_alloc("raced", "complete")), "");
    }
    rig.finish();
}

#[test]
fn a_finished_allocation_refuses_a_restart_and_no_hook_is_called() {
    let rig = Rig::with(&["data"], SINGLE);
    let alloc = rig.run_to("complete", &Job::batch("job", "true").volume("data", SINGLE));
    let trace = rig.json(&["alloc", "trace", alloc.id()]);
    assert!(trace.to_string().contains("NodePublishVolume"), "{trace:#}");

    rig.cli(&["alloc", "restart", alloc.id()]).fails_with(&["has finished"]);
    assert_eq!(rig.json(&["alloc", "trace", alloc.id()]), trace);
    assert_eq!(rig.steps("data"), CYCLE);
    rig.finish();
}

#[test]
fn a_stored_job_does_not_start_without_its_volume_once_a_hook_is_off() {
    for (hook, words) in
        [("csi", "is the csi hook turned off?"), ("volume", "no hook sees to that")]
    {
        let rig = Rig::with(&["data"], SINGLE);
        rig.run(&user("job", "data", SINGLE));
        rig.cli(&["system", "drain"]).ok();
        rig.configure(&format!("hook {hook:?} {{ enabled = false }}"));
        rig.cli(&["hook", "reload"]).ok();
        rig.cli(&["system", "drain", "--disable"]).ok();

        let alloc = rig.wait_for("job", |alloc| alloc.status() == "failed");
        assert!(alloc.has_event(&[words]) && !alloc.has_event(&["Started"]), "{alloc:#?}");
        rig.finish();
    }
}
