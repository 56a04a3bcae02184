//! A full disk, state files that cannot be used, and a state directory of an earlier version.

use std::path::PathBuf;
use std::process::Stdio;

use super::rig::{PLUGIN, Rig};
use super::*;
use crate::harness::{Machine, Ran, eventually, in_checkout, volume_file, wait_until};
use crate::scripted::Role;

#[test]
fn a_full_disk_refuses_new_work_harms_no_task_lets_a_job_stop_and_recovers() {
    let machine = Machine::new();
    machine.sh("mkdir data; mount -t tmpfs -o size=24m,mode=711 tmpfs data");
    let mut rig = Rig::bare(machine, "");
    rig.run_plugin(PLUGIN, Role::Monolith);
    ["data", "other"].iter().for_each(|id| _ = rig.create(id, SINGLE, "").ok());
    let chatter = "while echo $NOMAD_ALLOC_ID; do echo >> /data/beats; sleep 0.02; done";
    let staying = rig.run(&Job::service("staying", chatter).volume("data", SINGLE));
    rig.run(&user("leaving", "other", SINGLE));
    let fill = |rig: &Rig| rig.machine.sh("! cat /dev/zero >> data/filler");
    let new = Job::batch("new", "true").volume("other", SINGLE);

    fill(&rig);
    rig.with_file(&["job", "run", "--detach"], &new.hcl()).fails_with(&["is full", "free some"]);
    rig.create("new", SINGLE, "").fails_with(&["is full"]);
    rig.stop("leaving");
    assert_eq!(rig.steps("other"), CYCLE);
    fill(&rig);
    rig.restart();
    // More than the last page of its log can take.
    let beats = rig.read("data", "beats").len();
    wait_until(|| rig.read("data", "beats").len(), |now| *now > beats + 120);
    rig.assert_unharmed(&staying, "data");

    rig.machine.sh("rm data/filler");
    rig.run_to("complete", &new);
    rig.restart();
    rig.assert_unharmed(&staying, "data");
    assert_eq!(rig.ids("job"), [PLUGIN, "leaving", "new", "staying"]);
    rig.finish();
}

#[test]
fn a_damaged_truncated_empty_or_newer_state_file_is_refused_by_name_and_untouched() {
    let mut rig = Rig::with(&["data"], SINGLE);
    let alloc = rig.run(&user("job", "data", SINGLE));
    rig.terminate();
    let file = rig.data("state.redb");
    let good = std::fs::read(&file).unwrap();
    // The records still parse, so only a checksum can tell.
    let mut flipped = good.clone();
    for (at, _) in good.windows(11).enumerate().filter(|(_, it)| it == b"vendor-data") {
        flipped[at] ^= 1;
    }
    rig.edit_state(|state| {
        let format = redb::TableDefinition::<&str, u64>::new("format");
        state.open_table(format).unwrap().insert("version", 1000).unwrap();
    });
    let newer = std::fs::read(&file).unwrap();

    for (bytes, why) in [
        (&flipped[..], "is damaged"),
        (&good[..good.len() / 2], "is damaged"),
        (b"not a database", "is damaged"),
        (b"", "it is empty"),
        (&newer, "has format 1000"),
    ] {
        std::fs::write(&file, bytes).unwrap();
        let mut agent = rig.command().stderr(Stdio::piped()).spawn().unwrap();
        let status = eventually(|| agent.try_wait().unwrap().ok_or("it was accepted"));
        let stderr = String::from_utf8(agent.wait_with_output().unwrap().stderr).unwrap();
        assert_eq!(status.code(), Some(1), "{stderr}");
        assert!(stderr.contains(file.to_str().unwrap()) && stderr.contains(why), "{stderr}");
        assert!(std::fs::read(&file).unwrap() == bytes, "it was changed: {stderr}");
    }
    std::fs::write(&file, good).unwrap();
    rig.resume();
    rig.assert_unharmed(&alloc, "data");
    rig.finish();
}

#[test]
fn a_data_directory_in_which_the_nomad_driver_has_work_is_refused_and_untouched() {
    let mut rig = Rig::bare(Machine::new(), "");
    rig.terminate();
    let record = std::fs::read(in_checkout("tests/fixtures/nomad-alloc-v1.json")).unwrap();
    rig.edit_state(|state| {
        let table = redb::TableDefinition::<&str, &[u8]>::new("nomad-allocs");
        state.open_table(table).unwrap().insert("id", &record[..]).unwrap();
    });
    let before = std::fs::read(rig.data("state.redb")).unwrap();

    Ran::of(&mut rig.command()).fails_with(&["Nomad driver", "--data-dir"]);
    assert!(std::fs::read(rig.data("state.redb")).unwrap() == before);
}

#[test]
fn a_state_directory_of_format_1_opens_whole() {
    let rig = open_fixture(1, "");
    assert_eq!(rig.ids("job"), ["done", "piton-csi-local", "stopped", "writer"]);
    assert_first_formats_records(&rig);
    rig.finish();
}

#[test]
fn a_state_directory_of_format_2_opens_whole() {
    let rig = open_fixture(2, OF_FORMAT_2);
    let jobs = ["done", "nightly", "piton-csi-local", "stopped", "web", "writer"];
    assert_eq!(rig.ids("job"), jobs);
    assert_first_formats_records(&rig);

    assert_eq!(rig.json(&["var", "get", "nomad/jobs/web"])["Items"]["word"], "kept");
    rig.wait_for_log(&rig.wait_for_alloc("web", "running"), "kept\nkept\n");
    let history = rig.cli(&["job", "history", "-p", "web"]).ok();
    assert!(history.contains("meta.round") && !history.contains("hunter"), "{history}");
    assert_eq!(rig.json(&["job", "deployments", "--latest", "web"])["Status"], "successful");
    assert_eq!(rig.json(&["service", "info", "web"])[0]["ServiceName"], "web");
    assert_eq!(rig.json(&["job", "status", "nightly"])["Periodic"], true);
    assert!(rig.cli(&["debt", "list"]).ok().contains("notify"));
    assert!(
        rig.cli(&["volume", "snapshot", "restore", "snap", "restored"]).ok().contains("restored")
    );
    let first = rig.machine.sh(&format!(
        "{:?} events --address unix://$PWD/data/piton.sock --after 0 --json >events & until [ -s events ]; do sleep 0.05; done; kill $!; head -1 events",
        crate::harness::binary()
    ));
    assert!(first.contains("\"Number\":1,") || first.contains("\"Number\":1}"), "{first}");
    rig.finish();
}

/// Its webhook is down, so its notices stay owed.
const OF_FORMAT_2: &str = r#"
node { name = "fixture" }
hook "notify" {
  select { job = "done" }
  cleanup_wait = "0s"
  grant { http = ["127.0.0.1:1"] }
  config = { url = "http://127.0.0.1:1/", events = ["task_exited"] }
}"#;

fn fixture(format: u32) -> PathBuf {
    in_checkout(&format!("tests/fixtures/state-v{format}.tar.gz"))
}

fn open_fixture(format: u32, config: &str) -> Rig {
    let machine = Machine::new();
    machine.sh(&format!("tar --no-same-owner -xpzf {:?}", fixture(format)));
    Rig::bare(machine, config)
}

#[track_caller]
fn assert_first_formats_records(rig: &Rig) {
    assert_eq!(rig.logs(&rig.wait_for_alloc("done", "complete")), "finished\n");
    assert_eq!(rig.json(&["job", "status", "stopped"])["Stop"], true);
    assert_eq!(rig.ids("plugin"), ["local"]);
    assert_eq!(rig.volume("data")["Capacity"], 1 << 20);
    let writer = rig.allocs("writer").remove(0);
    assert_eq!(rig.claims("data"), [writer.id()]);
    assert!(rig.cli(&["alloc", "resources", writer.id()]).ok().contains("csi/mounts"));
    // Its first run, and now its second, which finds the line that the first one wrote.
    rig.wait_for_log(&writer, "run\nrun\nrun\n");
    assert_eq!(rig.json(&["volume", "snapshot", "list", "--plugin", "local"])[0]["IsReady"], true);
}

/// Run it once for each new format, with its number. The fixtures of released formats never change.
#[test]
#[ignore = "it writes the fixture"]
fn write_the_state_fixture() {
    let machine = Machine::new();
    // Without cgroups, no run's record names a path outside the machine's directory.
    machine.sh("mount -t tmpfs -o ro tmpfs /sys/fs/cgroup");
    let mut rig = Rig::bare(machine, OF_FORMAT_2);
    let volume = volume_file(
        "data",
        "local",
        SINGLE,
        "capacity_min = \"1MiB\"\nsecrets { key = \"value\" }",
    );
    rig.with_file(&["volume", "create"], &volume).ok();
    rig.run_to("complete", &Job::batch("done", "echo finished"));
    rig.run(&Job::service("stopped", IDLE));
    rig.stop("stopped");
    let script = format!("umask 0; echo run >> /data/runs; cat /data/runs; {IDLE}");
    let writer = rig.run(&Job::service("writer", &script).volume("data", SINGLE));
    rig.wait_for_log(&writer, "run\n");
    rig.cli(&["volume", "snapshot", "create", "data", "snap"]).ok();
    rig.cli(&["var", "put", "nomad/jobs/web", "word=kept"]).ok();
    for round in 0..2 {
        let text = r#"{{ with nomadVar \"nomad/jobs/web\" }}{{ .word }}{{ end }}\n"#;
        let web = Job::service("web", &format!("cat /local/word; {IDLE}"))
            .in_job(&format!("meta {{\nround = {round}\nnote = var.note\n}}"))
            .in_group("update { min_healthy_time = \"100ms\" }\nservice { name = \"web\" }")
            .in_task(&format!("template {{\ndestination = \"local/word\"\ndata = \"{text}\"\n}}"));
        let note = "variable \"note\" {\ndefault = \"hunter2\"\nsensitive = true\n}";
        rig.with_file(&["job", "run"], &format!("{note}\n{}", web.hcl())).ok();
    }
    rig.submit(
        &Job::batch("nightly", "true").in_job("periodic { crons = [\"0 0 29 2 *\"] }").hcl(),
    );
    rig.terminate();
    rig.reboot();
    // The components are the shipped ones, which every build brings along.
    rig.machine.sh(&format!("tar --numeric-owner --exclude=data/hooks -czf {:?} data", fixture(2)));
}
