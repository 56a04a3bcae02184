//! The bundled plugin's volumes and snapshots hold what their names and files say.

use rustix::process::Signal;

use super::*;
use crate::harness::{Alloc, Machine, needs_root, wait_until};

const LIMITED: &str = "capacity_max = \"16MiB\"";

/// Appends a line to each of 20 files in turn, for ever, from ever new processes.
fn start_writer(agent: &Agent, volume: &str) -> Alloc {
    let script = "echo up; while :; do for f in $(seq 10 29); do echo >> f$f; done; done";
    let job = Job::service("writer", &format!("cd /{volume}; {script}")).volume(volume, SINGLE);
    let alloc = agent.run_job(&job.hcl(), "running");
    agent.wait_for_log(&alloc, "up");
    await_progress(agent, &alloc, volume);
    alloc
}

fn await_progress(agent: &Agent, writer: &Alloc, volume: &str) {
    let length =
        || agent.machine.sh(&format!("wc -c < /proc/{}/root/{volume}/f29 || :", writer.pid()));
    let before = length();
    wait_until(length, |now| *now != before);
}

#[track_caller]
fn assert_one_moment(agent: &Agent, volume: &str) {
    let shown = in_volume(agent, volume, "stat -c %s f??");
    let lengths: Vec<u64> = shown.lines().map(|line| line.parse().unwrap()).collect();
    assert!(lengths.is_sorted_by(|a, b| a >= b) && lengths[0] - lengths[19] <= 1, "{lengths:?}");
}

fn copies_are_of_one_moment(capacity: &str) {
    let agent = Agent::start("");
    create(&agent, "v", capacity).ok();
    let writer = start_writer(&agent, "v");
    for round in 0..3 {
        let snapshot = agent.json(&["volume", "snapshot", "create", "v", &format!("s{round}")]);
        create(
            &agent,
            &format!("r{round}"),
            &format!("{capacity}\nsnapshot_id = {}", snapshot["ID"]),
        )
        .ok();
        assert_one_moment(&agent, &format!("r{round}"));
    }
    create(
        &agent,
        "clone",
        &format!("clone_id = {}", agent.json(&["volume", "status", "v"])["ExternalID"]),
    )
    .ok();
    assert_one_moment(&agent, "clone");
    await_progress(&agent, &writer, "v");
    agent.assert_drains_clean();
}

#[test]
fn a_busy_volumes_snapshots_and_clones_are_of_one_moment() {
    copies_are_of_one_moment("");
    if needs_root("a volume with a maximum") {
        copies_are_of_one_moment(LIMITED);
    }
}

#[test]
fn writers_go_on_when_the_plugin_and_the_agent_die_during_a_copy() {
    let mut agent = Agent::start("");
    create(&agent, "v", "").ok();
    in_volume(&agent, "v", "seq 20000 | xargs touch");
    let (writer, plugin) = (start_writer(&agent, "v"), agent.allocs("piton-csi-local").remove(0));
    let mut snapshot = agent.client(&["volume", "snapshot", "create", "v", "s"]);
    let mut snapshot = snapshot.stderr(std::process::Stdio::null()).spawn().unwrap();
    let stat = || agent.machine.read(format!("/proc/{}/stat", writer.pid()));
    wait_until(stat, |stat| stat.contains(") t "));

    // The agent first, so that it starts no other plugin.
    agent.kill();
    agent.machine.sh(&format!("kill -9 {}", plugin.task("plugin")["PID"]));
    assert!(!snapshot.wait().unwrap().success());
    await_progress(&agent, &writer, "v");
    agent.resume();
    assert_eq!(agent.json(&["volume", "snapshot", "create", "v", "s"])["IsReady"], true);
}

#[test]
fn a_copy_is_refused_under_a_writer_that_cannot_be_frozen() {
    let agent = Agent::start("");
    create(&agent, "v", "").ok();
    in_volume(&agent, "v", "seq 3000 | xargs touch");
    let mut writer = agent.machine.command("sh");
    let script = "cd data/csi-local/volumes/*/data; while :; do : > busy; rm busy; done";
    let mut writer = writer.args(["-c", script]).spawn().unwrap();
    wait_until(
        || agent.machine.sh("find data/csi-local -name busy || :"),
        |found| !found.is_empty(),
    );

    agent
        .cli(&["volume", "snapshot", "create", "v", "s"])
        .fails_with(&["changed during the copy", "stop it first"]);
    agent.machine.signal(&writer, Signal::KILL);
    writer.wait().unwrap();
    assert_eq!(
        agent.json(&["volume", "snapshot", "list", "--plugin", "local"]),
        serde_json::json!([])
    );
}

#[test]
fn a_released_volume_is_on_disk() {
    if !needs_root("a disk of the test's own") {
        return;
    }
    let machine = Machine::new();
    machine.sh("truncate -s 128M disk; mkfs.ext4 -q disk; mkdir data cut; mount -o loop,commit=600 disk data");
    let agent = Agent::start_on(machine, "");
    for (volume, capacity) in [("directory", ""), ("limited", LIMITED)] {
        create(&agent, volume, capacity).ok();
        in_volume(&agent, volume, "echo safe > file");
        // The file holds what the kernel has sent to the disk, and a power cut would leave no more.
        let found = agent.machine.sh(&format!(
            "cp disk after; mount -o loop after cut; cd cut/csi-local/volumes/vol-{volume}-*
             if [ -e disk.ext4 ]; then mkdir data; mount -o loop disk.ext4 data; fi; cat data/file"
        ));
        agent.machine.sh("umount -l cut; rm after");
        assert_eq!(found, "safe\n", "{volume}");
    }
}

#[test]
fn a_snapshot_is_deleted_by_its_name_and_its_name_never_stands_for_old_data() {
    let mut agent = Agent::start("");
    create(&agent, "v", "").ok();
    in_volume(&agent, "v", "echo old > file");
    let snapshot =
        |agent: &Agent, args: &[&str]| agent.cli(&[&["volume", "snapshot"], args].concat());
    snapshot(&agent, &["create", "v", "nightly"]).ok();
    in_volume(&agent, "v", "echo new > file");
    agent.kill();
    agent.resume();

    snapshot(&agent, &["create", "v", "nightly"]).fails_with(&["holds earlier data"]);
    snapshot(&agent, &["delete", "local", "nightly"]).ok();
    assert_eq!(
        snapshot(&agent, &["delete", "local", "nightly"]).fails_with(&["no snapshot"]).code,
        Some(3)
    );
    let id = &agent.json(&["volume", "snapshot", "create", "v", "nightly"])["ID"];
    create(&agent, "restored", &format!("snapshot_id = {id}")).ok();
    assert_eq!(in_volume(&agent, "restored", "cat file"), "new\n");

    agent.cli(&["volume", "delete", "v"]).ok();
    create(&agent, "v", "").ok();
    snapshot(&agent, &["create", "v", "nightly"]).fails_with(&["exists of another volume"]);
}

#[test]
fn a_volume_file_for_the_other_command_is_refused() {
    let agent = Agent::start("");
    create(&agent, "v", "external_id = \"vol-1\"").fails_with(&["piton volume register"]);
    let restoring = volume_file("v", "local", SINGLE, "snapshot_id = \"snap-1\"");
    agent.with_file(&["volume", "register"], &restoring).fails_with(&["piton volume create"]);
    assert_eq!(agent.json(&["volume", "status"]), serde_json::json!([]));
}

/// What a script prints in the volume `db` of the namespace `prod`.
pub fn in_prod_db(agent: &Agent, script: &str) -> String {
    let job = Job::batch("job", script).in_job("namespace = \"prod\"").volume("db", SINGLE);
    let job = agent.with_file(&["job", "run", "--wait", "--json"], &job.hcl()).ok();
    let allocs = job.parse::<serde_json::Value>().unwrap()["Allocations"].take();
    agent.logs(&Alloc(allocs.as_array().unwrap().last().unwrap().clone()))
}

/// `db` in `prod` holds the file `file`.
pub fn assert_prods_data_stays_prods(agent: &Agent) {
    agent.cli(&["volume", "deregister", "--namespace", "prod", "db"]).ok();
    create(agent, "prod-db", "").ok();
    assert_eq!(in_volume(agent, "prod-db", "ls; touch other"), "");
    create(agent, "db", "namespace = \"prod\"").ok();
    assert_eq!(in_prod_db(agent, "ls /db"), "file\n");
    agent.cli(&["volume", "deregister", "prod-db"]).ok();
    create(agent, "prod-db", "").ok();
    assert_eq!(in_volume(agent, "prod-db", "ls"), "other\n");
}

#[test]
fn two_namespaces_never_get_one_storage_by_name() {
    let mut agent = Agent::start("");
    create(&agent, "db", "namespace = \"prod\"").ok();
    in_prod_db(&agent, "touch /db/file");
    agent.kill();
    agent.resume();
    assert_prods_data_stays_prods(&agent);
}

#[test]
fn a_volume_holds_no_more_than_its_maximum_and_grows_with_it() {
    if !needs_root("a volume with a maximum") {
        return;
    }
    let mut agent = Agent::start("");
    let fill = "ls -A; head -c 64M /dev/zero > big 2>/dev/null; echo $(( $(stat -c %s big) >> 20 )); rm big";
    create(&agent, "v", &format!("{LIMITED}\nparameters {{ mode = \"0770\"\ngid = \"65534\" }}"))
        .ok();
    let mib: u32 = in_volume(&agent, "v", fill).trim().parse().unwrap();
    assert!((12..16).contains(&mib), "{mib}");
    assert_eq!(in_volume(&agent, "v", "stat -c %a .; echo kept > file"), "770\n");

    create(
        &agent,
        "v",
        "capacity_max = \"48MiB\"\nparameters { mode = \"0770\"\ngid = \"65534\" }",
    )
    .ok();
    agent.reboot();
    agent.resume();
    let grown = in_volume(&agent, "v", fill);
    let mib: u32 = grown.strip_prefix("file\n").unwrap().trim().parse().unwrap();
    assert!((36..48).contains(&mib), "{mib}");

    agent.cli(&["volume", "delete", "v"]).ok();
    let disk = agent.data("csi-local").display().to_string();
    wait_until(
        || agent.machine.sh("cat /sys/block/loop*/loop/backing_file 2>&1 || :"),
        |it| !it.contains(&disk),
    );
    assert_eq!(agent.machine.sh("find data/csi-local/*/ -mindepth 1"), "");
}

#[test]
fn a_capacity_that_cannot_hold_is_refused() {
    let agent = Agent::start("");
    create(&agent, "v", "capacity_min = \"900TiB\"").fails_with(&["lower capacity_min"]);
    create(&agent, "v", "capacity_max = \"1MiB\"").fails_with(&["capacity_max"]);
    create(&agent, "v", "").ok();
    create(&agent, "v", LIMITED).fails_with(&["cannot be given a maximum"]);
    agent.cli(&["volume", "deregister", "v"]).ok();
    create(&agent, "v", LIMITED).fails_with(&["no maximum"]);

    let machine = Machine::new();
    machine.write("v.hcl", volume_file("v", "local", SINGLE, LIMITED));
    let mut rootless = machine.command("unshare");
    rootless.args(["--map-root-user", "--mount"]).arg(crate::harness::binary());
    Ran::of(rootless.args(["run", "--data-dir", "data", "v.hcl"]))
        .fails_with(&["needs root", "remove capacity_max"]);
}

#[test]
fn a_restore_never_finds_a_deleted_snapshots_data_under_a_new_ones_id() {
    let agent = Agent::start("");
    create(&agent, "v", "").ok();
    let cut = |day: &str| {
        in_volume(&agent, "v", &format!("echo {day} > day"));
        format!(
            "snapshot_id = {}",
            agent.json(&["volume", "snapshot", "create", "v", "night"])["ID"]
        )
    };
    let monday = cut("monday");
    create(&agent, "copy", &monday).ok();
    agent.cli(&["volume", "snapshot", "delete", "local", "night"]).ok();
    let tuesday = cut("tuesday");
    create(&agent, "copy", &tuesday).fails_with(&["cannot change"]);
    create(&agent, "other", &monday).fails_with(&["snapshot list"]);
    agent.cli(&["volume", "deregister", "copy"]).ok();
    create(&agent, "copy", &tuesday).fails_with(&["exists with the source snap-night"]);
}

#[test]
fn a_maximum_holds_for_copies_and_for_storage_that_is_found_again() {
    if !needs_root("a volume with a maximum") {
        return;
    }
    let agent = Agent::start("");
    let mib = |volume: &str| -> u32 {
        in_volume(&agent, volume, "df -m --output=size . | tail -1").trim().parse().unwrap()
    };
    let external_id =
        |volume: &str| agent.json(&["volume", "status", volume])["ExternalID"].clone();
    create(&agent, "v", LIMITED).ok();
    let snapshot = agent.json(&["volume", "snapshot", "create", "v", "s"])["ID"].clone();
    create(&agent, "restored", &format!("snapshot_id = {snapshot}")).ok();
    create(&agent, "cloned", &format!("clone_id = {}", external_id("v"))).ok();
    assert!(mib("restored") <= 16 && mib("cloned") <= 16);

    agent.cli(&["volume", "deregister", "v"]).ok();
    create(&agent, "v", "capacity_max = \"48MiB\"").ok();
    assert!((36..=48).contains(&mib("v")));

    create(&agent, "plain", "").ok();
    let rest = format!("{LIMITED}\nexternal_id = {}", external_id("plain"));
    agent.cli(&["volume", "deregister", "plain"]).ok();
    agent
        .with_file(&["volume", "register"], &volume_file("plain", "local", SINGLE, &rest))
        .fails_with(&["cannot be given a maximum"]);
    agent.cli(&["volume", "status", "plain"]).fails_with(&["no volume"]);
}

#[test]
fn a_job_whose_writes_missed_a_full_disk_fails() {
    if !needs_root("a volume with a maximum") {
        return;
    }
    let machine = Machine::new();
    machine.sh(
        "mkdir -p data/csi-local; chmod 711 data; mount -t tmpfs -o size=64m tmpfs data/csi-local",
    );
    let agent = Agent::start_on(machine, "");
    create(&agent, "v", "capacity_max = \"48MiB\"").ok();
    agent.machine.sh("head -c 50M /dev/zero > data/csi-local/filler");
    let job = Job::batch("job", "head -c 30M /dev/urandom > /v/file").volume("v", SINGLE);
    let alloc = agent.run_job(&job.hcl(), "failed");
    assert!(alloc.has_event(&["Failed", "not all that was written"]), "{:#?}", alloc.events());
    wait_until(|| agent.json(&["job", "status", "job"]), |job| job["Status"] == "dead");
}
