//! Real Nomad agents on a machine whose only network is its own loopback.

use std::collections::BTreeMap;
use std::fs::File;
use std::process::{Child, Command};

use piton_testing::http::Message;
use rustix::process::Signal;

use serde_json::Value;

use super::cgroups::Cgroups;
use crate::harness::{Machine, Ran, eventually, has_program, in_checkout, wait_until};

/// Where the server listens, in the test's network namespace.
const API: &str = "127.0.0.1:4646";

/// The client `NAME` keeps its files in `NAME/`, and logs to `NAME.log`.
pub struct Cluster {
    agents: BTreeMap<String, Child>,
    pub machine: Machine,
    pub cgroups: Cgroups,
}

impl Cluster {
    pub fn empty() -> Option<Self> {
        let machine = Machine::with_network().filter(|_| has_program("nomad"))?;
        machine.sh(&format!("mkdir plugins tmp; ln -s {:?} plugins", env!("CARGO_BIN_EXE_piton")));
        Some(Self { agents: BTreeMap::new(), cgroups: Cgroups::confine(&machine), machine })
    }

    pub fn with_server() -> Option<Self> {
        let mut cluster = Self::empty()?;
        cluster.launch_with_role("server", "server");
        cluster.wait_for_leader();
        Some(cluster)
    }

    pub fn wait_for_leader(&self) {
        eventually(|| get("status/leader").and_then(|_| get("nodes")));
    }

    /// `hooks` is the driver's config file, and `client` more lines for Nomad's `client` block.
    pub fn add_client(&mut self, name: &str, hooks: &str, client: &str) {
        let hooks = self.machine.write(&format!("{name}/hooks.hcl"), hooks);
        let (plugins, data) = (self.machine.path("plugins"), hooks.with_file_name("piton"));
        let port = 5000 + self.agents.len();
        let config = format!(
            r#"plugin_dir = {plugins:?}
            ports {{ http = {port} }}
            client {{
              {client}
            }}
            plugin "piton" {{
              args = ["nomad-driver"]
              config {{
                data_dir    = {data:?}
                config_file = {hooks:?}
                start_wait  = "1s"
              }}
            }}"#
        );
        self.machine.write(&format!("{name}/nomad.hcl"), config);
        self.resume(name);
    }

    pub fn resume(&mut self, client: &str) {
        self.launch_with_role(client, "client");
    }

    fn launch_with_role(&mut self, name: &str, role: &str) {
        let (configs, data) = (in_checkout("tests/e2e/nomad"), self.machine.path(name));
        let own = if role == "client" { format!("-config {name}/nomad.hcl") } else { "".into() };
        let shared = format!("-config {configs:?}/agent.hcl -config {configs:?}/{role}.hcl");
        self.launch(
            name,
            &format!("exec nomad agent {shared} {own} -node {name} -data-dir {data:?}/nomad"),
        );
    }

    /// Runs a script that ends by executing a Nomad agent.
    pub fn launch(&mut self, name: &str, script: &str) {
        let log = self.machine.path(&format!("{name}.log"));
        let log = File::options().create(true).append(true).open(log).unwrap();
        let mut shell = self.command("sh");
        shell.arg("-ec").arg(self.cgroups.enter() + script);
        let agent = shell.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        self.agents.insert(name.into(), agent);
    }

    /// Signals an agent, and waits until it has exited.
    pub fn end(&mut self, name: &str, signal: Signal) {
        let mut agent = self.agents.remove(name).unwrap();
        self.machine.signal(&agent, signal);
        agent.wait().unwrap();
    }

    pub fn signal(&self, name: &str, signal: Signal) {
        self.machine.signal(&self.agents[name], signal);
    }

    /// Without the variables that would point Nomad elsewhere.
    pub fn command(&self, program: &str) -> Command {
        let mut command = self.machine.command(program);
        let foreign = ["NOMAD_", "CONSUL_", "VAULT_"];
        for (name, _) in std::env::vars().filter(|it| foreign.iter().any(|p| it.0.starts_with(p))) {
            command.env_remove(name);
        }
        command.env("TMPDIR", self.machine.path("tmp"));
        command
    }

    pub fn nomad(&self, args: &[&str]) -> Ran {
        Ran::of(self.command("nomad").args(args))
    }

    /// Submits a job with these lines in its body.
    #[track_caller]
    pub fn submit(&self, job: &str, body: &str) {
        let file = format!("{job}.nomad.hcl");
        self.machine.write(&file, format!("job {job:?} {{\n{body}\n}}\n"));
        self.nomad(&["job", "run", "-detach", &file]).ok();
    }

    pub fn log(&self, name: &str) -> String {
        self.machine.read(format!("{name}.log"))
    }

    /// What the hook called `probe` has said about an allocation, from a client's log.
    pub fn said(&self, client: &str, alloc: &Alloc) -> Vec<String> {
        let (log, mark) = (self.log(client), format!("alloc=\"{}\"", &alloc.id()[..8]));
        let lines =
            log.lines().filter(|line| line.contains("Hook Message") && line.contains(&mark));
        let detail =
            |line: &str| Some(line.split_once("\"probe\" detail=\"")?.1.split('"').next()?.into());
        lines.filter_map(detail).collect()
    }

    /// The driver's entry for a node, once the node is ready and the entry says this.
    #[track_caller]
    pub fn wait_for_driver(&self, node: &str, description: &str) -> Value {
        eventually(|| {
            let nodes = get("nodes")?;
            let ready = |it: &&Value| it["Name"] == node && it["Status"] == "ready";
            let node = nodes.as_array().unwrap().iter().find(ready).ok_or("it is not ready")?;
            let driver = &node["Drivers"]["piton"];
            let says = driver["HealthDescription"].as_str().unwrap_or_default();
            says.contains(description).then(|| driver.clone()).ok_or(driver.to_string())
        })
    }

    /// The first allocation of a job for which something holds.
    #[track_caller]
    pub fn wait_for(&self, job: &str, holds: impl Fn(&Alloc) -> bool) -> Alloc {
        let allocs = || {
            let list = get(&format!("job/{job}/allocations")).unwrap_or_default();
            Vec::from_iter(list.as_array().into_iter().flatten().cloned().map(Alloc))
        };
        wait_until(allocs, |all| all.iter().any(&holds)).into_iter().find(holds).unwrap()
    }

    #[track_caller]
    pub fn wait_for_status(&self, job: &str, status: &str) -> Alloc {
        self.wait_for(job, |alloc| alloc.0["ClientStatus"] == status)
    }

    /// What `nomad alloc logs` prints for a task, once it holds this text.
    #[track_caller]
    pub fn wait_for_output(&self, alloc: &Alloc, task: &str, text: &str) -> String {
        wait_until(
            || self.nomad(&["alloc", "logs", alloc.id(), task]).stdout,
            |it| it.contains(text),
        )
    }

    /// The machine's processes whose command line holds this text.
    pub fn pids(&self, text: &str) -> Vec<u64> {
        let all = self.machine.processes().into_iter();
        all.filter(|(_, line)| line.contains(text)).map(|(pid, _)| pid).collect()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for name in Vec::from_iter(self.agents.keys().cloned()) {
            if std::thread::panicking() {
                eprintln!("--- {name}.log\n{}", self.log(&name));
            }
            let mut agent = self.agents.remove(&name).unwrap();
            if agent.try_wait().unwrap().is_none() {
                self.machine.signal(&agent, Signal::KILL);
                agent.wait().unwrap();
            }
        }
    }
}

/// Reads from Nomad's API, below `/v1/`.
pub fn get(path: &str) -> Result<Value, String> {
    let reply = Message::request("GET", &format!("/v1/{path}")).send(API);
    let body = reply.map_err(|error| error.to_string())?.body;
    serde_json::from_slice(&body).map_err(|_| String::from_utf8_lossy(&body).into())
}

/// A `task` block that runs a shell script. `rest` holds its other lines.
pub fn task(name: &str, script: &str, rest: &str) -> String {
    let config = format!("config {{\ncommand = \"sh\"\nargs = [\"-c\", {script:?}]\n}}");
    format!("task {name:?} {{\ndriver = \"piton\"\n{config}\n{rest}\n}}\n")
}

/// An allocation as Nomad's server lists it.
pub struct Alloc(pub Value);

impl Alloc {
    pub fn id(&self) -> &str {
        self.0["ID"].as_str().unwrap()
    }

    pub fn node(&self) -> &str {
        self.0["NodeName"].as_str().unwrap()
    }

    pub fn is_running(&self) -> bool {
        self.0["ClientStatus"] == "running"
    }

    pub fn restarts(&self, task: &str) -> u64 {
        self.0["TaskStates"][task]["Restarts"].as_u64().unwrap_or_default()
    }

    /// Of all its tasks, a line for each.
    pub fn events(&self) -> String {
        let tasks = self.0["TaskStates"].as_object().into_iter().flat_map(|it| it.values());
        let events = tasks.flat_map(|task| task["Events"].as_array().into_iter().flatten());
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        events
            .map(|it| format!("{}: {}\n", text(&it["Type"]), text(&it["DisplayMessage"])))
            .collect()
    }
}

impl std::fmt::Debug for Alloc {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} on {}: {}\n{}", self.id(), self.node(), self.0["ClientStatus"], self.events())
    }
}
