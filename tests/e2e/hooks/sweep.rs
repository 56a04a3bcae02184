//! `kill -9` before and after every durable write and every CSI call of a job that has a
//! registration, a scratch volume and a device, while its registry refuses to let go.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use piton_testing::http::Message;
use serde_json::json;

use super::{debts, example_hook, leases};
use crate::harness::{Agent, Job, Machine, server, skip, wait_until};

#[derive(Default)]
struct Registry {
    entries: BTreeSet<String>,
    registrations: usize,
    /// It then still takes a registration, and loses the answer.
    is_down: bool,
}

impl Registry {
    fn answer(&mut self, request: &Message) -> Message {
        if !request.body.is_empty() {
            self.entries.insert(request.target().into());
            self.registrations += 1;
        } else if !self.is_down {
            self.entries.remove(request.target());
        }
        Message::response(if self.is_down { 503 } else { 200 })
    }
}

/// The two jobs' writes share commits, which can shift the count past a place.
const MAX_PASSES: usize = 6;

/// Holds the one device for a moment, and notes if another task has it too.
const USE_DEVICE: &str = "mkdir /lock/held || touch /lock/twice; sleep 0.1; rmdir /lock/held";

fn job(id: &str) -> Job {
    let job = Job::batch(id, USE_DEVICE).in_group("volume \"lock\" { source = \"lock\" }");
    job.in_task(&Job::mount("lock")).in_task("resources {\ndevice \"gpu\" {}\n}")
}

#[test]
fn a_crash_at_any_point_leaves_no_registration_volume_or_lease() {
    if !cfg!(debug_assertions) {
        return skip("only debug builds have crash points");
    }
    let registry = Arc::new(Mutex::new(Registry::default()));
    let service = server({
        let registry = registry.clone();
        move |request| registry.lock().unwrap().answer(request)
    });
    let machine = Machine::new();
    machine.sh("mkdir -m 777 lock");
    let config = [
        &example_hook("registry", &service.address)
            .replace("  grant", "  cleanup_wait = \"20ms\"\n  select { job = \"job-*\" }\n  grant"),
        &example_hook("scratch", ""),
        "hook \"devices\" {\ngrant {\ndevices = [\"/dev/zero\"]\nenv = true\n}\n\
         config = { devices = { gpu = [\"/dev/zero\"] } }\n}\nhost_volume \"lock\" { path = \"lock\" }",
    ];
    let mut agent = Agent::start_on(machine, &config.concat());
    let list_snapshots = ["volume", "snapshot", "list", "--plugin", "local"];
    agent.cli(&list_snapshots).ok();

    let places = ["a durable write", "CreateVolume", "NodePublishVolume", "DeleteVolume"];
    let places =
        places.iter().flat_map(|place| [format!("before {place}"), format!("after {place}")]);
    let (mut missing, mut countdown, mut passes) = (BTreeSet::from_iter(places), 0, 0);
    for round in 0.. {
        let ids = [format!("job-{round}"), format!("rival-{round}")];
        agent
            .machine
            .write("job.hcl", job(&ids[0]).in_task("scratch { destination = \"/s\" }").hcl());
        agent.machine.write("rival.hcl", job(&ids[1]).hcl());
        let commands =
            [["job", "run", "--detach", "rival.hcl"], ["job", "run", "--wait", "job.hcl"]];
        registry.lock().unwrap().is_down = true;

        agent.machine.write("crash", countdown.to_string());
        let got_through = commands.iter().all(|args| agent.cli(args).code == Some(0));
        // The countdown cannot be called off safely, so other calls use it up.
        while agent.cli(&list_snapshots).code == Some(0) {
            assert!(got_through, "a command failed, though the agent lives");
        }
        wait_until(|| agent.has_exited(), |exited| *exited);
        missing.remove(&agent.machine.read("crash"));
        agent.resume();

        let is_stored = |id: &&String| agent.cli(&["job", "status", id]).code == Some(0);
        ids.iter().filter(is_stored).for_each(|id| _ = agent.wait_for_alloc(id, "complete"));
        registry.lock().unwrap().is_down = false;
        agent.cli(&["hook", "reload"]).ok();
        wait_until(|| debts(&agent), Vec::is_empty);
        assert_eq!(registry.lock().unwrap().entries, [].into());
        assert_eq!((agent.json(&["volume", "status"]), leases(&agent)), (json!([]), Vec::new()));
        assert_eq!(
            agent.machine.sh("ls lock; find data/csi-local -mindepth 2"),
            "",
            "round {round}"
        );
        agent.cli(&["system", "gc"]).ok();
        countdown = if got_through { 0 } else { countdown + 1 };
        passes += usize::from(got_through);
        if got_through && missing.is_empty() {
            break;
        }
        assert!(passes < MAX_PASSES, "the agent never crashed at {missing:#?}");
    }
    assert!(registry.lock().unwrap().registrations > 0);
    agent.assert_drains_clean();
}
