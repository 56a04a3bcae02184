//! The settings that only a task with an image has.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::interpolate::Vars;
use crate::keywords;
use crate::network::{ContainerNetwork, NetworkMode};
use crate::rlimit::Rlimit;
use crate::secret::Secret;
keywords! {
    /// Which way later mounts below a mount point travel.
    Propagation { Private = "private", HostToTask = "host-to-task", Bidirectional = "bidirectional" }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Container {
    pub image: String,
    pub entrypoint: Option<Vec<String>>,
    pub privileged: bool,
    pub readonly_rootfs: bool,
    pub force_pull: bool,
    pub pull_timeout: Option<Duration>,
    pub auth: Option<RegistryAuth>,
    /// Whether to pull without the agent's logins if they cannot be read.
    pub auth_soft_fail: bool,
    /// Whether its standard input stays open, instead of being empty.
    pub interactive: bool,
    pub tty: bool,
    /// Whether an init is PID 1, in place of the entrypoint.
    pub init: bool,
    /// Set by `cpu_hard_limit`: `cpu` is then also a cap, over periods of this length.
    pub cpu_cap_period: Option<Duration>,
    /// Docker's own form of `memory_max`. The larger of the two counts.
    pub memory_hard_limit_mb: Option<u64>,
    pub shm_bytes: Option<u64>,
    pub ulimits: BTreeMap<String, Rlimit>,
    pub sysctls: Vars,
    pub network: ContainerNetwork,
    /// From both `mount` blocks and `volumes` strings.
    pub binds: Vec<Bind>,
    pub tmpfs: Vec<Tmpfs>,
    pub named_volumes: Vec<NamedVolume>,
    pub devices: Vec<Device>,
}

impl Container {
    /// A sysctl that would change the host, given whether the task has these namespaces of its own.
    pub fn host_sysctl(&self, has_network: bool, has_ipc: bool) -> Option<&str> {
        const OF_IPC: [&str; 4] = ["kernel.msg", "kernel.sem", "kernel.shm", "fs.mqueue."];
        let is_own = |name: &str| {
            (has_network && name.starts_with("net."))
                || (has_ipc && OF_IPC.iter().any(|start| name.starts_with(start)))
                || name == "kernel.domainname"
        };
        self.sysctls.keys().map(String::as_str).find(|name| !is_own(name))
    }

    pub fn asks_for_hosts_network(&self) -> bool {
        self.network.mode == Some(NetworkMode::Host)
    }

    pub fn binds_hosts_root(&self) -> bool {
        self.binds.iter().any(|bind| bind.source == "/")
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RegistryAuth {
    pub username: String,
    pub password: Secret,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Bind {
    /// A host path, or a path relative to the task's directory.
    pub source: String,
    pub target: String,
    pub read_only: bool,
    pub propagation: Propagation,
    /// Whether a source that is missing becomes a new directory.
    #[serde(default)]
    pub creates_source: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tmpfs {
    pub target: String,
    /// Without one, only the task's memory limits it.
    pub size_bytes: Option<u64>,
    pub mode: u32,
    pub read_only: bool,
    pub allows_programs: bool,
}

/// A directory that the agent keeps by name, for the jobs of one namespace.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NamedVolume {
    /// Without one, it ends with the run.
    pub name: Option<String>,
    pub target: String,
    pub read_only: bool,
    /// Whether a new one starts with what the image has at `target`.
    pub copies_image: bool,
}

/// Docker's rule, which also keeps a name within one directory.
pub fn check_volume_name(name: &str) -> Result<(), String> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
    if name.starts_with(|c: char| c.is_ascii_alphanumeric()) && is_plain && name.len() <= 255 {
        return Ok(());
    }
    Err(format!("{} is not a volume's name", crate::wording::quoted(name)))
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Device {
    pub host_path: String,
    pub container_path: String,
}
