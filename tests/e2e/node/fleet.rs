//! Servers on a bridge, and nodes that each have a network and mounts of their own.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use serde_json::Value;

use crate::harness::{Ran, binary, has_program, in_checkout, wait_until};
use crate::nomad::cluster::{Alloc, Cluster, get};

const SERVERS: &str = "10.9.0.1";

pub struct Fleet {
    cluster: Cluster,
    /// The program that the servers run.
    pub server: String,
    /// For each node, a command that runs another on it.
    entrances: BTreeMap<String, String>,
}

impl Deref for Fleet {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl DerefMut for Fleet {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.cluster
    }
}

impl Fleet {
    pub fn empty() -> Option<Self> {
        let cluster = Cluster::empty().filter(|_| has_program("nft"))?;
        cluster.machine.sh(&format!("ip link add fleet type bridge; ip address add {SERVERS}/24 dev fleet; ip link set fleet up"));
        Some(Self { cluster, server: "nomad".into(), entrances: BTreeMap::new() })
    }

    pub fn with_server() -> Option<Self> {
        let mut fleet = Self::empty()?;
        fleet.add_server(0, "server { bootstrap_expect = 1 }");
        fleet.wait_for_leader();
        Some(fleet)
    }

    /// It is called `server-NUMBER`, and its ports are ten times that above the usual ones.
    pub fn add_server(&mut self, number: u16, config: &str) {
        let [http, rpc, serf] = [4646, 4647, 4648].map(|port| port + 10 * number);
        let own = format!(
            "bind_addr = \"0.0.0.0\"\nserver {{ enabled = true }}\nports {{\nhttp = {http}\nrpc = {rpc}\nserf = {serf}\n}}
            advertise {{\nhttp = \"{SERVERS}\"\nrpc = \"{SERVERS}\"\nserf = \"{SERVERS}\"\n}}"
        );
        let name = format!("server-{number}");
        self.machine.write(&format!("{name}/1.hcl"), own);
        self.machine.write(&format!("{name}/2.hcl"), config);
        let (shared, data) =
            (in_checkout("tests/e2e/nomad/agent.hcl"), self.machine.path(&format!("{name}/data")));
        let script = format!(
            "exec {} agent -config {shared:?} -config {name} -node {name} -data-dir {data:?}",
            self.server
        );
        self.launch(&name, &script);
    }

    fn add_machine(&mut self, name: &str) {
        let (number, dir) = (self.entrances.len() + 2, self.machine.path(""));
        let pid = self.machine.sh(&format!(
            "mkfifo {name}.up; unshare --mount --net sh -c 'echo $$ >{name}.up; exec sleep 100000' >/dev/null 2>&1 &
            cat {name}.up"
        ));
        let enter = format!("nsenter --target {} --mount --net env -C {dir:?}", pid.trim());
        self.machine.sh(&format!(
            "ip link add to-{name} master fleet up type veth peer name eth0 netns {}
            {enter} sh -ec 'mount --make-rshared /; ip link set lo up; ip address add 10.9.0.{number}/24 dev eth0; ip link set eth0 up'",
            pid.trim()
        ));
        self.entrances.insert(name.into(), enter);
    }

    /// `cluster` holds more lines for that block, and `rest` other blocks.
    pub fn start_node(&mut self, name: &str, cluster: &str, rest: &str) {
        self.add_machine(name);
        let config = format!(
            "cluster {{\nservers = [{SERVERS:?}]\n{cluster}\n}}\nnode {{ name = {name:?} }}\n{rest}"
        );
        self.machine.write(&format!("{name}/agent.hcl"), config);
        self.resume_node(name);
    }

    pub fn add_node(&mut self, name: &str, cluster: &str, rest: &str) {
        self.start_node(name, cluster, rest);
        self.wait_for_node(name, "ready");
    }

    pub fn resume_node(&mut self, name: &str) {
        let script = format!(
            "exec {} {:?} agent --config {name}/agent.hcl --data-dir {name}/data",
            self.entrances[name],
            binary()
        );
        self.launch(name, &script);
    }

    /// A node that runs Nomad's own client and drivers.
    pub fn add_nomad_client(&mut self, name: &str) {
        self.add_machine(name);
        let config = format!(
            r#"data_dir = {:?}
            client {{
              servers = ["{SERVERS}"]
              options = {{ "driver.allowlist" = "exec,raw_exec" }}
              chroot_env {{ "/bin/busybox" = "/bin/busybox" }}
            }}
            plugin "raw_exec" {{
              config {{ enabled = true }}
            }}"#,
            self.machine.path(&format!("{name}/data"))
        );
        self.machine.write(&format!("{name}/nomad.hcl"), config);
        let shared = in_checkout("tests/e2e/nomad");
        let configs = format!(
            "-config {shared:?}/agent.hcl -config {shared:?}/client.hcl -config {name}/nomad.hcl"
        );
        let script = format!(
            "exec {} nomad agent {configs} -node {name} -servers {SERVERS}",
            self.entrances[name]
        );
        self.launch(name, &script);
        self.wait_for_node(name, "ready");
    }

    #[track_caller]
    pub fn wait_for_node(&self, name: &str, status: &str) -> String {
        let find = |nodes: Value| nodes.as_array()?.iter().find(|it| it["Name"] == name).cloned();
        let node = wait_until(
            || get("nodes").ok().and_then(find).unwrap_or_default(),
            |it| it["Status"] == status,
        );
        node["ID"].as_str().unwrap().into()
    }

    #[track_caller]
    pub fn on(&self, node: &str, script: &str) -> String {
        Ran::of(self.command("sh").args([
            "-ec",
            &format!("exec {} sh -ec \"$0\"", self.entrances[node]),
            script,
        ]))
        .ok()
    }

    pub fn cut_off(&self, node: &str) {
        let chain = |hook| {
            format!(
                "chain {hook} {{ type filter hook {hook} priority 0; ip daddr 10.9.0.0/24 drop; }};"
            )
        };
        self.on(node, &format!("nft 'table ip cut {{ {} {} }}'", chain("input"), chain("output")));
    }

    pub fn reconnect(&self, node: &str) {
        self.on(node, "nft delete table ip cut");
    }

    /// Piton's own command, on a node.
    pub fn piton(&self, node: &str, args: &[&str]) -> Ran {
        let socket = self.machine.path(&format!("{node}/data/piton.sock"));
        Ran::of(self.machine.piton(args).env("PITON_ADDR", format!("unix://{}", socket.display())))
    }

    #[track_caller]
    pub fn wait_until_running_on(&self, job: &str, node: &str) -> Alloc {
        self.wait_for(job, |it| {
            it.is_running() && it.node() == node && it.0["DesiredStatus"] == "run"
        })
    }

    /// What a command of Nomad's prints, once that holds this text.
    #[track_caller]
    pub fn wait_for_words(&self, args: &[&str], text: &str) -> String {
        wait_until(|| self.nomad(args), |ran| ran.stdout.contains(text)).stdout
    }
}

/// A `task` block that runs a shell script in isolation. `rest` holds its other lines.
pub fn task(name: &str, script: &str, rest: &str) -> String {
    let config =
        format!("config {{\ncommand = \"/bin/busybox\"\nargs = [\"sh\", \"-c\", {script:?}]\n}}");
    format!("task {name:?} {{\ndriver = \"exec\"\n{config}\n{rest}\n}}\n")
}

pub fn only_on(node: &str) -> String {
    format!("constraint {{\nattribute = \"${{node.unique.name}}\"\nvalue = {node:?}\n}}\n")
}

pub const RAW_EXEC: &str = "tasks { allow_raw_exec = true }";
pub const IDLE: &str = "exec /bin/busybox sleep 1000";
