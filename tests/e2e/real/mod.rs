//! What real job files need, with the real CNI plugins, Consul and Vault.

mod artifacts;
mod consul;
mod containers;
mod networks;
mod services;
pub mod stack;
mod sweep;
mod templates;
mod validation;
mod variables;
mod vault;

use std::sync::atomic::{AtomicU32, Ordering};

use piton_testing::http::Message;
use serde_json::Value;

use crate::harness::{Agent, Alloc, Job, Machine, Ran, eventually, wait_until};
use crate::images::{container_as_written, versioned};

const IDLE: &str = "echo up; exec sleep 1000";

/// Serves the task's `local` directory on its port `http`. A signal ends it, also as PID 1.
const SERVE: &str = "trap exit TERM INT; echo $NOMAD_JOB_ID > /local/index.html; \
    busybox httpd -f -p $NOMAD_PORT_http -h /local & echo up; wait";

fn networked(config: &str) -> Option<Agent> {
    Some(Agent::start_on(Machine::with_network()?, config))
}

/// The job, with its task as a busybox container.
fn boxed(agent: &Agent, job: &Job, config: &str) -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let name = format!("image-{}.tar", COUNT.fetch_add(1, Ordering::Relaxed));
    container_as_written(job, &versioned("1").write_oci_archive(&agent.machine.path(&name)), config)
}

fn submit(agent: &Agent, job: &str) -> Ran {
    agent.with_file(&["job", "run", "--detach"], job)
}

/// What a batch job prints.
#[track_caller]
fn output(agent: &Agent, job: &str) -> String {
    agent.logs(&agent.run_job(job, "complete"))
}

/// Runs a service until it has said `up`.
#[track_caller]
fn serve(agent: &Agent, job: &str) -> Alloc {
    let alloc = agent.run_job(job, "running");
    wait_until(|| agent.cli(&["alloc", "logs", alloc.id(), "main"]).stdout, |it| it.contains("up"));
    agent.alloc(alloc.id())
}

/// What a script prints inside the task `main`.
fn exec(agent: &Agent, alloc: &Alloc, script: &str) -> Ran {
    agent.cli(&["alloc", "exec", "--task", "main", alloc.id(), "/bin/sh", "-c", script])
}

/// Where the host reaches the port `http`.
#[track_caller]
fn published(agent: &Agent, alloc: &Alloc) -> String {
    format!("127.0.0.1:{}", exec(agent, alloc, "echo $NOMAD_HOST_PORT_http").ok().trim())
}

fn page(address: &str, path: &str) -> Result<String, String> {
    let reply = Message::request("GET", path).send(address).map_err(|error| error.to_string())?;
    let body = String::from_utf8_lossy(&reply.body).into_owned();
    if reply.is_success() { Ok(body) } else { Err(body) }
}

#[track_caller]
fn wait_for_page(address: &str) -> String {
    eventually(|| page(address, "/"))
}

fn template(text: &str, rest: &str) -> String {
    format!("template {{\ndata = {}\ndestination = \"local/out\"\n{rest}\n}}", Value::from(text))
}

/// Waits until [`template`]'s file holds this text.
#[track_caller]
fn wait_for_file(agent: &Agent, alloc: &Alloc, text: &str) {
    let path = format!("data/alloc/{}/main/local/out", alloc.id());
    wait_until(|| agent.machine.read(&path), |found| found == text);
}

#[track_caller]
fn wait_for_event(agent: &Agent, alloc: &Alloc, words: &[&str]) -> Alloc {
    wait_until(|| agent.alloc(alloc.id()), |it| it.has_event(words))
}

/// The instances of a service that the agent keeps.
fn instances(agent: &Agent, name: &str) -> Vec<Value> {
    let listed = agent.cli(&["service", "info", "--json", name]).stdout;
    serde_json::from_str(&listed).unwrap_or_default()
}

/// No debt, namespace, device, address or rule of an allocation is left.
#[track_caller]
fn assert_no_network_is_left(agent: &Agent) {
    wait_until(|| agent.json(&["debt", "list"]), |debts| debts == &Value::Array(Vec::new()));
    let left = "ip -o link show type veth; find /var/lib -name '172.*' -o -name '10.*'; \
        iptables-save | grep -E 'CNI-(DN-|[0-9a-f]{24})|/32' | grep -v 127.0.0.1/32 || true";
    assert_eq!(agent.machine.sh(left), "");
    assert_eq!(agent.machine.mounts().iter().find(|it| it.contains("/data/net/")), None);
}
