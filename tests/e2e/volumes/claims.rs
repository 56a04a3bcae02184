//! Claims, and releases that are slow, fail or lose their replies.

use tonic::Code;

use super::rig::{PLUGIN, Rig};
use super::*;
use crate::harness::wait_until;

#[test]
fn a_release_shows_its_step_and_last_error_and_resumes_there_by_itself() {
    let mut rig = Rig::with(&["data"], SINGLE);
    let alloc = rig.run(&user("job", "data", SINGLE));
    let stuck = [(Unpublish, "unpublishing"), (Unstage, "unpublishing"), (Detach, "node-detached")]
        .map(|(kind, step)| {
            let words = format!("no {kind:?} today");
            (rig.script.when(kind).always().fail(Code::Internal, &words), words, step)
        });
    assert_eq!(rig.volume("data")["Claims"][0]["Step"], "taken");

    rig.begin_stop("job");
    for (rule, words, step) in stuck {
        assert_eq!(rig.wait_for_claim_error("data", &words)["Step"], step);
        let page = rig.cli(&["volume", "status", "data"]).ok();
        assert!([&alloc.id()[..8], step, &words].iter().all(|it| page.contains(it)), "{page}");
        if step == "node-detached" {
            rig.restart();
            assert_eq!(rig.volume("data")["Claims"][0]["Step"], step);
        }
        rule.release();
    }
    rig.wait_for_alloc("job", "complete");
    assert_eq!(rig.steps("data"), CYCLE);
    rig.finish();
}

#[test]
fn a_plugin_stays_for_the_release_of_a_setup_that_kept_failing() {
    let rig = Rig::with(&["data"], SINGLE);
    rig.script.when(Publish).always().fail(Code::Internal, "no mount today");
    let unpublish = rig.script.when(Unpublish).hold_before();
    rig.launch(&user("job", "data", SINGLE));
    rig.wait_for_claim_error("data", "no mount today");

    rig.begin_stop("job");
    unpublish.wait_until_reached();
    assert_eq!(rig.volume("data")["Claims"][0]["LastError"], "");
    rig.begin_stop(PLUGIN);
    rig.wait_until_waiting(PLUGIN, "has yet to release volume data");
    unpublish.release();
    rig.wait_for_alloc("job", "complete");
    rig.finish();
}

#[test]
fn volume_detach_frees_a_stuck_claim_but_only_by_force_and_never_under_a_task() {
    let rig = Rig::with(&["data"], SINGLE);
    let alloc = rig.run(&user("job", "data", SINGLE));
    rig.cli(&["volume", "detach", "--force", "data"]).fails_with(&["stop job job first"]);
    rig.assert_unharmed(&alloc, "data");
    let refusing = rig.script.when(Detach).always().fail(Code::Internal, "the array is down");
    rig.begin_stop("job");
    rig.wait_for_claim_error("data", "the array is down");
    rig.run_until_waiting(&user("next", "data", SINGLE), "being released");

    rig.cli(&["volume", "detach", "data"]).fails_with(&["may stay attached", "--force"]);
    assert_eq!(rig.claims("data"), [alloc.id()]);
    let forced = rig.cli(&["volume", "detach", "--force", "data", &alloc.id()[..8]]).ok();
    assert!(forced.contains("the array is down"), "{forced}");
    rig.wait_for_alloc("job", "complete");
    rig.assert_unharmed(&rig.wait_for_alloc("next", "running"), "data");
    refusing.release();
    rig.finish();
}

#[test]
fn volume_detach_unmounts_by_itself_when_the_plugin_is_gone() {
    let rig = Rig::with(&["data"], SINGLE);
    rig.run(&user("job", "data", SINGLE));
    rig.write("data", "file", "precious");
    rig.stop(PLUGIN);
    rig.begin_stop("job");
    rig.wait_for_claim_error("data", "no job runs it");

    let unconfirmed = rig.cli(&["volume", "detach", "--force", "data"]).ok();
    assert!(unconfirmed.contains("unstage: ") && unconfirmed.contains("detach: "), "{unconfirmed}");
    rig.wait_for_alloc("job", "complete");
    rig.cli(&["volume", "detach", "--force", "data"]).fails_with(&["no claim to free"]);
    assert_eq!(rig.read("data", "file"), "precious");
    rig.assert_drains_clean();
}

#[test]
fn a_replacement_waits_for_a_slow_unpublish_and_says_why_and_a_stop_ends_the_wait() {
    let rig = Rig::with(&["data"], SINGLE);
    let version = |n: u32| user("job", "data", SINGLE).in_task(&format!("env {{ V = \"{n}\" }}"));
    let old = rig.run(&version(1));
    let slow = rig.script.when(Unpublish).hold_before();

    rig.launch(&version(2));
    slow.wait_until_reached();
    rig.wait_until_waiting("job", "volume data");
    rig.begin_stop("job");
    assert!(!rig.wait_for_alloc("job", "complete").has_event(&["Started"]));
    assert_eq!(rig.claims("data"), [old.id()]);

    rig.run_until_waiting(&version(3), "volume data");
    slow.release();
    rig.assert_unharmed(&rig.wait_for_alloc("job", "running"), "data");
    rig.finish();
}

#[test]
fn a_call_that_times_out_and_completes_after_the_stop_is_undone() {
    let rig = Rig::start("csi { call_timeout = \"2s\" }", |_| ());
    let late = [(Publish, "publish"), (Stage, "stage"), (Attach, "attach")].map(|(kind, id)| {
        // On a busy machine the creation may time out too.
        crate::harness::eventually(|| {
            Some(rig.create(id, SINGLE, "")).filter(|it| it.code == Some(0)).ok_or(id)
        });
        let hold = rig.script.when(kind).volume(id).hold_before();
        rig.launch(&user(id, id, SINGLE));
        hold.wait_until_reached();
        rig.begin_stop(id);
        (hold, kind, id)
    });

    for (hold, kind, id) in late {
        // The plugin is still busy with the first call when its inverse comes.
        rig.wait_for_claim_error(id, "Aborted");
        hold.release();
        rig.wait_for_alloc(id, "complete");
        let done = CYCLE.iter().position(|it| *it == kind).unwrap();
        assert_eq!(rig.steps(id), [&CYCLE[..=done], &CYCLE[5 - done..]].concat());
    }
    rig.finish();
}

#[test]
fn not_found_ends_an_unpublish_only_if_the_target_is_gone() {
    let rig = Rig::with(&["gone", "mounted"], SINGLE);
    rig.script.when(Unpublish).volume("gone").lose_reply();
    let not_found = rig.script.when(Unpublish).always().fail(Code::NotFound, "no such volume");

    rig.run_to("complete", &Job::batch("gone", "true").volume("gone", SINGLE));
    assert_eq!(not_found.wait_until_reached().volume_id, "vendor-gone");
    assert_eq!(rig.steps("gone"), CYCLE);

    rig.launch(&Job::batch("mounted", "true").volume("mounted", SINGLE));
    rig.wait_for_claim_error("mounted", "is still mounted");
    assert_eq!(rig.steps("mounted"), CYCLE[..3]);
    not_found.release();
    rig.finish();
}

#[test]
fn every_lost_reply_is_repeated() {
    let rig = Rig::with(&["data"], SINGLE);
    CYCLE.iter().for_each(|kind| _ = rig.script.when(*kind).lose_reply());

    rig.run_to("complete", &Job::batch("job", "echo ran > /data/file").volume("data", SINGLE));
    assert_eq!(rig.read("data", "file"), "ran\n");
    assert_eq!(rig.steps("data"), CYCLE.map(|kind| [kind; 2]).concat());
    rig.finish();
}

#[test]
fn attaches_and_detaches_of_one_plugin_take_turns() {
    let rig = Rig::with(&["a", "b", "c"], SINGLE);
    rig.run(&user("c", "c", SINGLE));
    let first = rig.script.when(Attach).hold_after();
    rig.launch(&user("a", "a", SINGLE));
    first.wait_until_reached();

    rig.launch(&user("b", "b", SINGLE));
    rig.begin_stop("c");
    // That is recorded just before a call takes its turn.
    for id in ["b", "c"] {
        wait_until(|| rig.volume(id), |volume| volume["Attachment"] == "uncertain");
    }
    first.release();
    rig.wait_for_alloc("b", "running");
    rig.wait_for_alloc("c", "complete");
    assert_eq!(rig.script.attach_overlaps(), 0);
    rig.finish();
}

#[test]
fn attach_concurrency_lets_attaches_overlap() {
    let rig = Rig::configured("csi { attach_concurrency = 2 }", &["a", "b"], SINGLE);
    let both = rig.script.when(Attach).times(2).hold_after();

    rig.launch(&user("a", "a", SINGLE));
    rig.launch(&user("b", "b", SINGLE));
    both.wait_for_calls(2);
    assert_eq!(rig.script.attach_overlaps(), 1);
    both.release();
    rig.finish();
}
