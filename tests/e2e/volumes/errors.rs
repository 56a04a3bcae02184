//! What follows from each CSI error code, and what an error may never show.

use std::fs::File;

use tonic::Code::{self, *};

use super::rig::{PLUGIN, Rig};
use super::*;
use crate::harness::wait_until;

const FATAL_CODES: [(Code, &str); 6] = [
    (InvalidArgument, "correct the volume's parameters"),
    (AlreadyExists, "ask for the modes"),
    (PermissionDenied, "the rights"),
    (OutOfRange, "a capacity"),
    (Unimplemented, "implements this call"),
    (Unauthenticated, "correct the volume's secrets"),
];

fn every_code() -> impl Iterator<Item = Code> {
    (1..=16).map(Code::from_i32)
}

/// Runs one job for each code and each call, side by side. The call fails once, with that code.
fn fail_each(rig: &Rig, kinds: &[Kind], codes: impl Iterator<Item = Code>) -> Vec<(String, Code)> {
    let launch = |code| {
        let id = format!("{:?}-{code:?}", kinds[0]);
        rig.create(&id, SINGLE, "").ok();
        kinds.iter().for_each(|kind| _ = rig.script.when(*kind).volume(&id).fail(code, "scripted"));
        (rig.launch(&Job::batch(&id, "true").volume(&id, SINGLE)), code)
    };
    codes.map(launch).collect()
}

#[test]
fn a_setup_fails_with_the_fix_where_the_request_must_change_and_is_undone() {
    let rig = Rig::start("", |_| ());
    for kind in [Attach, Stage, Publish] {
        let jobs = fail_each(&rig, &[kind], FATAL_CODES.iter().map(|it| it.0));
        for ((id, _), (_, fix)) in jobs.iter().zip(FATAL_CODES) {
            let alloc = rig.wait_for_alloc(id, "failed");
            assert!(alloc.has_event(&["scripted", fix]), "{alloc:#?}");
            assert_eq!(rig.calls(kind).iter().filter(|call| call.is_for(id)).count(), 1, "{id}");
        }
        rig.script.assert_clean();
    }
    rig.finish();
}

#[test]
fn a_setup_is_retried_after_every_other_code() {
    let rig = Rig::start("", |_| ());
    let codes = every_code().filter(|code| FATAL_CODES.iter().all(|it| it.0 != *code));
    for (id, code) in fail_each(&rig, &CYCLE[..3], codes) {
        let alloc = rig.wait_for_alloc(&id, "complete");
        assert!(
            alloc.has_event(&["Waiting", &format!("NodeStageVolume failed with {code:?}")]),
            "{alloc:#?}"
        );
        assert_eq!(rig.steps(&id), CYCLE);
    }
    rig.finish();
}

#[test]
fn a_release_is_retried_after_every_code() {
    let rig = Rig::start("", |_| ());
    let mut failed = fail_each(&rig, &CYCLE[3..], every_code().filter(|code| *code != NotFound));
    failed.extend(fail_each(&rig, &CYCLE[3..5], [NotFound].into_iter()));
    for (id, code) in failed {
        rig.wait_for_alloc(&id, if code == DataLoss { "failed" } else { "complete" });
        assert_eq!(rig.steps(&id), CYCLE, "{id}");
    }
    rig.finish();
}

#[test]
fn an_operators_call_is_repeated_while_the_plugin_is_busy_and_otherwise_names_the_fix() {
    let rig = Rig::start("", |_| ());
    for (code, fix) in [
        (InvalidArgument, "correct the request's"),
        (NotFound, "check that it exists"),
        (AlreadyExists, "that name is taken"),
        (PermissionDenied, "correct the secrets"),
        (Unauthenticated, "correct the secrets"),
        (ResourceExhausted, "raise the quota"),
        (OutOfRange, "choose a capacity"),
        (Unimplemented, "cannot do this"),
    ] {
        rig.script.when(Create).fail(code, "scripted");
        rig.create("data", SINGLE, "").fails_with(&["scripted", fix]);
        assert!(rig.ids("volume").is_empty(), "{code:?}");
    }
    [Aborted, Unavailable].iter().for_each(|code| _ = rig.script.when(Create).fail(*code, "busy"));
    rig.create("data", SINGLE, "").ok();

    rig.script.when(Delete).fail(FailedPrecondition, "it has snapshots");
    rig.cli(&["volume", "delete", "data"]).fails_with(&["it has snapshots", "depends on it"]);
    rig.run_to("complete", &Job::batch("job", "true").volume("data", SINGLE));
    rig.finish();
}

#[test]
fn secrets_and_mount_flags_reach_the_plugin_and_nothing_else_even_if_it_echoes_them() {
    const HIDDEN: [&str; 4] = ["s3cret-key", "password=fl4g", "token=j0bfl4g", "sn4p-secret"];
    let [secret, volume_flag, job_flag, snapshot_secret] = HIDDEN;
    let rig = Rig::start("log_level = \"trace\"", |_| ());
    let events = File::create(rig.machine.path("events")).unwrap();
    let mut listener = rig.client(&["events", "--json"]).stdout(events).spawn().unwrap();
    wait_until(
        || (rig.create("ping", SINGLE, ""), rig.machine.read("events")).1,
        |it| !it.is_empty(),
    );
    let echo = |kind, words: &[&str]| {
        rig.script.when(kind).always().fail(Internal, &format!("echo {}", words.join(",")))
    };
    let options = |flag: &str| format!("mount_options {{ mount_flags = [{flag:?}] }}");
    let file = format!("secrets {{ key = {secret:?} }}\n{}", options(volume_flag));
    let mut shown = Vec::new();
    let mut refused = |rule: crate::scripted::rules::Rule, ran: crate::harness::Ran| {
        shown.push(ran.fails_with(&["echo"]).stderr);
        rule.release();
    };

    refused(echo(Create, &HIDDEN[..2]), rig.create("data", SINGLE, &file));
    rig.create("data", SINGLE, &file).ok();
    let snapshot = [
        "volume",
        "snapshot",
        "create",
        "data",
        "snap",
        "--secret",
        &format!("extra={snapshot_secret}"),
    ];
    // The plugin may remember the flags from the creation.
    refused(echo(CreateSnapshot, &[secret, volume_flag, snapshot_secret]), rig.cli(&snapshot));
    let rules = CYCLE.map(|kind| echo(kind, &HIDDEN[..3]));
    rig.submit(
        &Job::batch("job", "true")
            .volume("data", SINGLE)
            .hcl()
            .replace("read_only = false", &options(job_flag)),
    );
    let alloc = rig.allocs("job").remove(0);
    for rule in rules {
        rule.wait_until_reached();
        rig.wait_for_claim_error("data", "echo");
        shown.push(rig.volume("data").to_string());
        rule.release();
    }
    rig.wait_for_alloc("job", "complete");

    let stage = rig.calls(Stage).pop().unwrap();
    assert_eq!(stage.secrets["key"], secret);
    assert!(stage.capabilities[0].mount_flags.iter().any(|flag| flag == job_flag));
    for args in [
        &["job", "status", "job"][..],
        &["alloc", "status", alloc.id()],
        &["alloc", "trace", alloc.id()],
        &["volume", "status"],
        &["plugin", "status", PLUGIN],
    ] {
        shown.extend([rig.cli(args).ok(), rig.json(args).to_string()]);
    }
    shown.push(wait_until(
        || rig.machine.read("events"),
        |it| it.contains("echo") && it.contains("Released"),
    ));
    shown.push(rig.log());
    for line in shown.iter().flat_map(|text| text.lines()) {
        assert!(HIDDEN.iter().all(|hidden| !line.contains(hidden)), "{line}");
    }
    rig.machine.signal(&listener, rustix::process::Signal::KILL);
    listener.wait().unwrap();
    rig.finish();
}
