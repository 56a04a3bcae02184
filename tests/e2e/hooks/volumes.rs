//! Hooks and CSI calls: traces, slow plugins and credentials.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use serde_json::json;

use super::{IDLE, WRITER, assert_hidden, create_volume, resource, run};
use crate::harness::{Agent, Alloc, Job, Machine, VAULT_TOKEN, vault, wait_until};
use crate::scripted::{Kind, Role, Script};

fn start_plugin(agent: &Agent) -> Script {
    let script = Script::new(agent.machine.path("script"));
    agent.submit(&script.job("plugin", "disks", Role::Monolith));
    wait_until(|| agent.json(&["plugin", "status"]), |plugins| plugins[0]["NodesHealthy"] == 1);
    script
}

#[test]
fn the_trace_shows_csi_calls_inside_the_hook_calls_that_made_them() {
    let agent = Agent::start("");
    create_volume(&agent, "data", "local");
    let alloc = run(&agent, &Job::service("job", IDLE).volume("data", WRITER), "running");
    let mounts = json!({ "data": { "volume": "data", "read_only": false, "block_device": false } });
    let stored = resource(&agent, &alloc, "csi/mounts").unwrap();
    assert_eq!(stored.parse::<serde_json::Value>().unwrap(), mounts);
    agent.stop("job");
    assert_eq!(resource(&agent, &alloc, "csi/mounts"), None);

    let spans = agent.json(&["alloc", "trace", alloc.id()]);
    let inside = |point: &str| -> Vec<_> {
        let calls = spans.as_array().unwrap().iter();
        let calls = calls.filter(|span| span["Hook"] == "csi" && span["Name"] == point);
        let children = calls.flat_map(|span| span["Children"].as_array().unwrap());
        children.map(|call| call["Name"].as_str().unwrap()).collect()
    };
    assert_eq!(
        inside("prerun"),
        ["ControllerPublishVolume", "NodeStageVolume", "NodePublishVolume"]
    );
    assert_eq!(
        inside("postrun"),
        ["NodeUnpublishVolume", "NodeUnstageVolume", "ControllerUnpublishVolume"]
    );
    let drawn = agent.cli(&["alloc", "trace", alloc.id()]).ok();
    assert!(drawn.contains("└ NodeStageVolume") && drawn.contains('█'), "{drawn}");
}

#[test]
fn calls_blocked_on_a_slow_plugin_starve_no_other_allocation() {
    // More than one plugin may keep busy at once.
    const BLOCKED: usize = 20;
    let agent = Agent::start("");
    let script = start_plugin(&agent);
    create_volume(&agent, "data", "local");
    (0..BLOCKED).for_each(|at| create_volume(&agent, &format!("slow[{at}]"), "disks"));
    let hold = script.when(Kind::Attach).always().hold_before();
    let slow =
        Job::batch("slow", "true").volume("slow", WRITER).in_group(&format!("count = {BLOCKED}"));
    agent.submit(&slow.hcl().replace("type = \"csi\"", "type = \"csi\"\nper_alloc = true"));
    hold.wait_until_reached();
    let waits = |alloc: &Alloc| alloc.0["WaitingFor"] != "";
    wait_until(|| agent.allocs("slow").iter().any(waits), |is_full| *is_full);

    run(&agent, &Job::batch("plain", "true"), "complete");
    run(&agent, &Job::batch("other", "touch /data/file").volume("data", WRITER), "complete");
    assert!(agent.allocs("slow").iter().all(|alloc| alloc.status() == "pending"));
    hold.release();
    agent.stop("slow");
    script.assert_clean();
}

#[test]
fn csi_credentials_are_fetched_for_each_call_and_hold_a_detach_back_while_vault_is_down() {
    let sealed = Arc::new(AtomicBool::new(false));
    let (is_sealed, mut reads) = (sealed.clone(), 0);
    let vault = vault(move |path| match path {
        _ if is_sealed.load(SeqCst) => Err(503),
        "csi/disks" => {
            reads += 1;
            Ok(json!({ "password": format!("one-time-password-{reads}") }))
        }
        _ => Err(404),
    });
    let machine = Machine::new();
    machine.write("vault-token", VAULT_TOKEN);
    let example = super::manual::example("csi-credentials", &vault.address);
    let agent = Agent::start_on(machine, &example.replace("\"ceph\"", "\"disks\""));
    let script = start_plugin(&agent);
    create_volume(&agent, "data", "disks");
    let alloc = run(&agent, &Job::service("job", IDLE).volume("data", WRITER), "running");

    sealed.store(true, SeqCst);
    agent.cli(&["job", "stop", "--detach", "job"]).ok();
    agent.wait_for("job", |alloc| {
        alloc.0["WaitingFor"].as_str().unwrap().contains("Vault answered 503")
    });
    assert!(!script.steps("data").contains(&Kind::Detach));
    sealed.store(false, SeqCst);
    agent.wait_for_alloc("job", "complete");
    script.assert_clean();

    let calls = script.calls();
    let password =
        |kind| calls.iter().find(|call| call.kind == kind).unwrap().secrets["password"].clone();
    let passwords =
        [Kind::Create, Kind::Attach, Kind::Stage, Kind::Publish, Kind::Detach].map(password);
    assert!(passwords.is_sorted_by(|one, next| one != next), "{passwords:?}");
    assert_hidden(&agent, &alloc, "one-time-password");
    assert_hidden(&agent, &alloc, VAULT_TOKEN);
}
