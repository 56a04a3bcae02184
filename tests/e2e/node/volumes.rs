//! A single-writer volume on storage that every node reaches, and that keeps no writer out by itself.

use rustix::process::Signal;

use super::fleet::{Fleet, IDLE, RAW_EXEC, only_on, task};
use crate::harness::{binary, eventually, in_checkout, skip, wait_until};
use crate::nomad::cluster::{Alloc, get};

const HASTY_SERVER: &str =
    "server {\nbootstrap_expect = 1\nmin_heartbeat_ttl = \"4s\"\nheartbeat_grace = \"12s\"\n}";
const HASTY_NODE: &str = "down_after = \"16s\"";
const MODES: &str = "access_mode = \"single-node-writer\"\nattachment_mode = \"file-system\"";

/// The servers' calls of the controller go to the node `c`, which takes no other work.
fn with_controller(mut fleet: Fleet) -> Fleet {
    fleet.add_server(0, HASTY_SERVER);
    fleet.wait_for_leader();
    fleet.add_node("c", HASTY_NODE, RAW_EXEC);
    run_plugin(&fleet, "c", "controller");
    fleet
}

fn add_node(fleet: &mut Fleet, name: &str) {
    fleet.add_node(name, HASTY_NODE, RAW_EXEC);
    run_plugin(fleet, name, "node");
}

fn run_plugin(fleet: &Fleet, node: &str, kind: &str) {
    let (program, root, base) = (
        binary(),
        fleet.machine.path("storage"),
        fleet.machine.path(&format!("{node}/data/client/csi/{kind}/disks")),
    );
    let body = format!(
        r#"type = "system"
        {}
        task "plugin" {{
          driver = "raw_exec"
          config {{
            command = {program:?}
            args    = ["csi-local", "--root", {root:?}]
          }}
          csi_plugin {{
            id                     = "disks"
            type                   = {kind:?}
            stage_publish_base_dir = {base:?}
          }}
        }}"#,
        only_on(node)
    );
    fleet.submit(&format!("plugin-{node}"), &body);
    let (id, role) =
        (fleet.wait_for_node(node, "ready"), if kind == "node" { "Nodes" } else { "Controllers" });
    wait_until(
        || get("plugin/csi/disks").unwrap_or_default(),
        |it| it[role][&id]["Healthy"] == true,
    );
}

fn create_volume(fleet: &Fleet, name: &str, rest: &str) {
    let text = format!(
        "type = \"csi\"\nid = {name:?}\nname = {name:?}\nplugin_id = \"disks\"\ncapability {{\n{MODES}\n}}\n{rest}"
    );
    fleet.machine.write("volume.hcl", text);
    fleet.nomad(&["volume", "create", "volume.hcl"]).ok();
}

/// Each of its allocations keeps writing its id to the volume. `rest` holds more lines of its group.
fn run_writer(fleet: &Fleet, rest: &str) {
    let script =
        "while :; do echo $NOMAD_ALLOC_ID >>/data/writers; /bin/busybox usleep 50000; done";
    let task =
        task("write", script, "volume_mount {\nvolume = \"data\"\ndestination = \"/data\"\n}");
    let volume = format!("volume \"data\" {{\ntype = \"csi\"\nsource = \"data\"\n{MODES}\n}}");
    fleet.submit("writer", &format!("group \"writer\" {{\n{volume}\n{rest}\n{task}}}"));
}

/// The ids in the order in which they wrote, each once for every turn that it had.
fn turns(fleet: &Fleet) -> Vec<String> {
    let lines = fleet.machine.sh("cat storage/volumes/*/data/writers 2>/dev/null || true");
    let mut ids: Vec<_> = lines.lines().map(String::from).collect();
    ids.dedup();
    ids
}

fn wait_for_writer_on(fleet: &Fleet, node: &str) -> Alloc {
    let alloc = fleet.wait_until_running_on("writer", node);
    wait_until(|| turns(fleet), |ids| ids.iter().any(|id| id == alloc.id()));
    alloc
}

/// Servers reap a lost allocation's claim when any volume is next written to.
fn fail_over(fleet: &Fleet, from: &Alloc, to: &str) -> Alloc {
    fleet.wait_for("writer", |it| it.id() == from.id() && it.0["ClientStatus"] == "lost");
    create_volume(fleet, &format!("after-{}", from.id()), "");
    wait_for_writer_on(fleet, to)
}

fn wait_until_unmounted(fleet: &Fleet, node: &str) {
    wait_until(
        || fleet.on(node, "cat /proc/mounts"),
        |mounts| !mounts.contains(&format!("/{node}/data/csi/mnt/")),
    );
}

fn a_volume_moves_and_never_has_two_writers(fleet: Fleet) {
    let mut fleet = with_controller(fleet);
    add_node(&mut fleet, "b");
    create_volume(&fleet, "data", "");
    run_writer(&fleet, "");
    let first = wait_for_writer_on(&fleet, "b");
    assert!(fleet.on("b", "cat /proc/mounts").contains("/b/data/csi/mnt/"));
    add_node(&mut fleet, "a");

    let b = fleet.wait_for_node("b", "ready");
    fleet.nomad(&["node", "drain", "-enable", "-yes", "-ignore-system", "-detach", &b]).ok();
    let second = wait_for_writer_on(&fleet, "a");
    fleet.wait_for("writer", |it| it.id() == first.id() && it.0["ClientStatus"] == "complete");
    fleet.nomad(&["node", "drain", "-disable", "-yes", &b]).ok();

    fleet.cut_off("a");
    let third = fail_over(&fleet, &second, "b");
    wait_until_unmounted(&fleet, "a");
    fleet.reconnect("a");
    let fenced =
        fleet.wait_for("writer", |it| it.id() == second.id() && it.0["ClientStatus"] == "failed");
    assert!(fenced.events().contains("it was fenced"), "{fenced:?}");
    wait_until(|| get("plugin/csi/disks").unwrap(), |it| it["NodesHealthy"] == 2);
    wait_until(
        || get("volume/csi/data").unwrap(),
        |it| it["WriteAllocs"].as_object().unwrap().len() == 1,
    );
    fleet.wait_until_running_on("plugin-a", "a");

    fleet.signal("b", Signal::STOP);
    let fourth = fail_over(&fleet, &third, "a");
    fleet.signal("b", Signal::CONT);
    wait_until_unmounted(&fleet, "b");
    assert_eq!(turns(&fleet), [first.id(), second.id(), third.id(), fourth.id()]);
}

#[test]
fn a_volume_moves_on_a_drain_a_partition_and_a_freeze_and_never_has_two_writers() {
    Fleet::empty().into_iter().for_each(a_volume_moves_and_never_has_two_writers);
}

#[test]
fn that_holds_with_servers_of_1_9_too() {
    let old = in_checkout("target/tools/nomad-1.9/bin/nomad");
    if !old.exists() {
        return skip("there is no Nomad 1.9.7; scripts/test installs it");
    }
    let Some(mut fleet) = Fleet::empty() else { return };
    fleet.server = old.display().to_string();
    a_volume_moves_and_never_has_two_writers(fleet);
}

/// This also shows that the storage would let the tests above fail.
#[test]
fn nomads_client_goes_on_writing_when_it_is_cut_off() {
    let Some(mut fleet) = Fleet::empty().map(with_controller) else { return };
    fleet.add_nomad_client("a");
    run_plugin(&fleet, "a", "node");
    create_volume(&fleet, "data", "");
    run_writer(&fleet, "");
    let first = wait_for_writer_on(&fleet, "a");
    add_node(&mut fleet, "b");
    fleet.cut_off("a");
    fail_over(&fleet, &first, "b");
    wait_until(|| turns(&fleet).len(), |count| *count > 10);
}

#[test]
fn with_lost_after_a_writer_outlasts_a_partition_and_the_death_of_its_agent() {
    let Some(mut fleet) = Fleet::empty().map(with_controller) else { return };
    add_node(&mut fleet, "a");
    create_volume(&fleet, "data", "");
    run_writer(&fleet, "disconnect {\nlost_after = \"1h\"\nreplace = false\n}");
    let writer = wait_for_writer_on(&fleet, "a");
    fleet.cut_off("a");
    fleet.end("a", Signal::KILL);
    fleet.wait_for_status("writer", "unknown");
    fleet.resume_node("a");
    fleet.reconnect("a");
    fleet.wait_for_node("a", "ready");
    let back = fleet.wait_for_status("writer", "running");
    assert_eq!((back.id(), back.restarts("write")), (writer.id(), 0));
    assert!(!fleet.pids("/data/writers").is_empty());
}

#[test]
fn a_node_that_is_cut_off_stops_only_what_asks_for_that_if_fencing_is_off() {
    let Some(mut fleet) = Fleet::empty() else { return };
    fleet.add_server(0, HASTY_SERVER);
    fleet.add_node("a", "fencing = false\ndown_after = \"1s\"", RAW_EXEC);
    run_plugin(&fleet, "a", "monolith");
    create_volume(&fleet, "data", "");
    run_writer(&fleet, "");
    fleet.submit(
        "shy",
        &format!(
            "group \"g\" {{\ndisconnect {{ stop_on_client_after = \"3s\" }}\n{}}}",
            task("t", IDLE, "")
        ),
    );
    wait_for_writer_on(&fleet, "a");
    wait_until(|| fleet.pids("busybox sleep"), |pids| !pids.is_empty());
    fleet.cut_off("a");
    wait_until(|| fleet.pids("busybox sleep"), Vec::is_empty);
    assert!(!fleet.pids("/data/writers").is_empty());
}

#[test]
fn a_mounted_volume_is_neither_deleted_nor_detached_and_the_controller_serves_the_rest() {
    let Some(mut fleet) = Fleet::with_server() else { return };
    fleet.add_node("a", "", RAW_EXEC);
    run_plugin(&fleet, "a", "monolith");
    let rest =
        "secrets { key = \"hunter2-secret\" }\nmount_options { mount_flags = [\"noatime\"] }";
    create_volume(&fleet, "data", &format!("capacity_min = \"1MiB\"\n{rest}"));
    run_writer(&fleet, "shutdown_delay = \"3s\"");
    wait_for_writer_on(&fleet, "a");

    fleet.nomad(&["volume", "delete", "data"]).fails_with(&["in use on this node"]);
    assert!(fleet.on("a", "grep /a/data/csi/mnt/ /proc/mounts").contains("noatime"));
    create_volume(&fleet, "data", &format!("capacity_min = \"2MiB\"\n{rest}"));
    assert_eq!(get("volume/csi/data").unwrap()["Capacity"], 2 << 20);
    let made = fleet.nomad(&["volume", "snapshot", "create", "-verbose", "data", "backup"]).ok();
    let snapshot = made.lines().nth(1).unwrap().split(' ').next().unwrap();
    assert!(
        fleet
            .nomad(&["volume", "snapshot", "list", "-verbose", "-plugin", "disks"])
            .ok()
            .contains(snapshot)
    );
    fleet.nomad(&["volume", "snapshot", "delete", "disks", snapshot]).ok();
    assert!(fleet.nomad(&["volume", "status", "-type", "csi", "-verbose"]).ok().contains("local"));

    // Servers delete the allocation with no stop, and reap its claim while its task still runs.
    fleet.nomad(&["job", "stop", "-purge", "-detach", "writer"]).ok();
    eventually(|| {
        fleet.nomad(&["system", "gc"]).ok();
        let is_free = get("volume/csi/data").unwrap()["WriteAllocs"]
            .as_object()
            .is_none_or(|it| it.is_empty());
        is_free.then_some(()).ok_or("it is still claimed")
    });
    assert!(fleet.pids("/data/writers").is_empty());
    assert!(!fleet.on("a", "cat /proc/mounts").contains("/a/data/csi/mnt/"));
    wait_until(|| fleet.nomad(&["volume", "delete", "data"]), |ran| ran.code == Some(0));
    assert!(!fleet.log("a").contains("hunter2"));
}
