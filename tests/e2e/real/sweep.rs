//! `kill -9` before and after every durable write of a job that has networks, a registration in
//! Consul and a token from Vault.

use serde_json::json;

use super::*;
use crate::harness::{Consul, Vault, skip};

#[test]
fn a_crash_at_any_point_leaves_no_network_registration_or_token() {
    if !cfg!(debug_assertions) {
        return skip("only debug builds have crash points");
    }
    let Some(machine) = Machine::with_network() else { return };
    let Some((consul, vault)) = Consul::start(&machine).zip(Vault::start(&machine)) else { return };
    let mut agent = Agent::start_on(machine, &format!("{}\n{}", Consul::CONFIG, Vault::config("")));
    // The task ends only once it has seen itself in Consul.
    let script = format!(
        "until busybox wget -qO- {}/v1/agent/services | grep -q $NOMAD_ALLOC_ID; do sleep 0.02; done",
        Consul::ADDRESS
    );
    let job = Job::batch("job", "test -s /secrets/vault_token")
        .in_group("network {\nmode = \"bridge\"\nport \"http\" {}\n}\nservice { port = \"http\" }")
        .in_task("vault { policies = [\"app\"] }");
    let image = versioned("1").write_oci_archive(&agent.machine.path("image.tar"));
    let watcher = format!(
        "task \"watch\" {{\ndriver = \"docker\"\nconfig {{\nimage = {image:?}\nnetwork_mode = \"host\"\n\
         args = [\"sh\", \"-c\", {script:?}]\n}}\n}}"
    );
    let job = job.in_group(&watcher).in_group("restart {\nattempts = 3\ndelay = \"0s\"\n}").hcl();
    agent.run_job(&job, "complete");

    for countdown in 0.. {
        let id = format!("job-{countdown}");
        agent.machine.write("job.hcl", job.replace("job \"job\"", &format!("job {id:?}")));
        agent.machine.write("crash", countdown.to_string());
        let got_through = agent.cli(&["job", "run", "--wait", "job.hcl"]).code == Some(0);
        assert!(!agent.use_up_countdown() || got_through, "the job failed, though the agent lived");
        agent.resume();
        if agent.cli(&["job", "status", &id]).code == Some(0) {
            agent.wait_for_alloc(&id, "complete");
        }
        assert_no_network_is_left(&agent);
        assert_eq!((consul.services(), vault.tokens()), (json!({}), 0), "at {countdown}");
        if got_through {
            assert!(countdown > 20, "the job made only {countdown} writes");
            break;
        }
    }
    agent.assert_drains_clean();
}
