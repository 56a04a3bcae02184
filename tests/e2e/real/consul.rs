//! Services and keys in a real Consul.

use serde_json::json;

use super::services::checked;
use super::*;
use crate::harness::Consul;

fn start() -> Option<(Consul, Agent)> {
    let machine = Machine::with_network()?;
    let consul = Consul::start(&machine)?;
    Some((consul, Agent::start_on(machine, Consul::CONFIG)))
}

fn web(check: &str) -> String {
    let job = Job::service("job", SERVE).in_group("network {\nport \"http\" {}\n}");
    job.in_task(&checked(check)).hcl()
}

fn passing(consul: &Consul) -> Vec<Value> {
    let listed = consul.call("GET", "health/service/web?passing", "").unwrap_or_default();
    listed.as_array().cloned().unwrap_or_default()
}

#[test]
fn a_service_is_registered_with_its_checks_and_goes_with_its_task() {
    let Some((consul, agent)) = start() else { return };
    let script = "type = \"script\"\ncommand = \"/bin/cat\"\nargs = [\"/local/index.html\"]";
    for check in ["type = \"http\"\npath = \"/\"", script] {
        let alloc = serve(&agent, &web(check));
        let listed = wait_until(|| passing(&consul), |all| all.len() == 1).remove(0);
        assert_eq!(listed["Service"]["Tags"], json!(["v-job"]));
        assert_eq!(format!("127.0.0.1:{}", listed["Service"]["Port"]), published(&agent, &alloc));
        exec(&agent, &alloc, "rm /local/index.html").ok();
        wait_until(|| passing(&consul), Vec::is_empty);
        agent.stop("job");
        assert_eq!(consul.services(), json!({}));
    }
    agent.assert_drains_clean();
}

#[test]
fn a_consul_that_is_down_holds_no_task_up_and_is_told_when_it_returns() {
    let Some((mut consul, agent)) = start() else { return };
    consul.peer.kill(&agent.machine);
    let alloc = serve(&agent, &web("type = \"tcp\""));
    wait_for_event(&agent, &alloc, &["not in Consul yet"]);
    for _ in 0..2 {
        consul.resume(&agent.machine);
        wait_until(|| passing(&consul), |all| all.len() == 1);
        consul.peer.kill(&agent.machine);
    }
    agent.cli(&["job", "stop", "--detach", "job"]).ok();
    agent.wait_for("job", |it| it.task("main")["State"] == "dead");
    assert!(agent.cli(&["debt", "list"]).ok().contains("services"));
    consul.resume(&agent.machine);
    wait_until(|| agent.json(&["debt", "list"]), |debts| *debts == json!([]));
}

#[test]
fn a_template_follows_keys_and_other_nodes_services_and_outlasts_an_outage() {
    let Some((mut consul, agent)) = start() else { return };
    let text = "{{ key \"app/colour\" }} {{ keyOrDefault \"app/none\" \"-\" }} \
        {{ range tree \"app\" }}{{ .Key }},{{ end }} {{ range service \"db\" }}{{ .Address }}{{ end }}";
    agent.submit(
        &Job::service("job", IDLE).in_task(&template(text, "change_mode = \"noop\"")).hcl(),
    );
    let alloc = agent.wait_for("job", |it| it.0.to_string().contains("app/colour"));
    assert_eq!(alloc.status(), "pending");

    consul.call("PUT", "kv/app/colour", "red").unwrap();
    wait_for_file(&agent, &alloc, "red - colour, ");
    let alloc = agent.wait_for_alloc("job", "running");
    consul.call("PUT", "kv/app/deep/size", "9").unwrap();
    let db = json!({ "Name": "db", "Address": "192.0.2.9", "Port": 5432 }).to_string();
    consul.call("PUT", "agent/service/register", &db).unwrap();
    let last = "red - colour,deep/size, 192.0.2.9";
    wait_for_file(&agent, &alloc, last);

    consul.peer.kill(&agent.machine);
    assert_eq!(wait_for_event(&agent, &alloc, &["keeps its last file"]).pid(), alloc.pid());
    wait_for_file(&agent, &alloc, last);
    consul.resume(&agent.machine);
    consul.call("PUT", "kv/app/colour", "blue").unwrap();
    wait_for_file(&agent, &alloc, "blue - colour, ");
}

#[test]
fn a_check_reaches_no_more_through_consul_or_its_grant_than_the_job_may() {
    let Some((consul, agent)) = start() else { return };
    let private = crate::harness::server(|_| Message::response(200));
    for (port, why) in
        [("8500", "Consul's port"), (private.address.split(':').nth(1).unwrap(), "may not call")]
    {
        let check = checked("type = \"http\"\nmethod = \"PUT\"\npath = \"/v1/kv/planted\"");
        let service =
            check.replace("port = \"http\"", &format!("address = \"localhost\"\nport = {port}"));
        let job = Job::service("job", IDLE).in_group("network { mode = \"none\" }");
        serve(&agent, &job.in_task(&service).hcl());
        let checks = || consul.call("GET", "agent/checks", "").unwrap().to_string();
        wait_until(checks, |checks| checks.contains(why));
        agent.stop("job");
    }
    assert!(consul.call("GET", "kv/planted", "").is_err() && private.requests("").is_empty());
}
