//! The agent's config file.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use crate::hook::HookSpec;
use crate::interfaces::HostNetwork;
use crate::job::Vars;
use crate::keywords;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Config {
    /// Where it was read from, so that tasks can be kept from reading it.
    pub file: Option<PathBuf>,
    pub data_dir: Option<PathBuf>,
    pub log_level: Option<LogLevel>,
    pub log_format: Option<LogFormat>,
    /// Where Prometheus metrics are served. Nothing listens unless it is set.
    pub metrics_address: Option<SocketAddr>,
    /// Set for a node of a Nomad cluster.
    pub cluster: Option<ClusterConfig>,
    pub node: NodeConfig,
    pub tasks: TaskPolicy,
    pub host_volumes: BTreeMap<String, HostVolume>,
    pub host_networks: BTreeMap<String, HostNetwork>,
    pub cni: CniConfig,
    pub csi: CsiConfig,
    pub gc: GcConfig,
    pub images: ImageConfig,
    pub hooks: Vec<HookSpec>,
}

keywords! {
    /// The least severe messages that the agent logs.
    LogLevel { Error = "error", Warn = "warn", Info = "info", Debug = "debug", Trace = "trace" }
}

keywords! {
    /// How the agent writes its log.
    LogFormat { Text = "text", Json = "json" }
}

/// The `node` block: what constraints and `${node.…}` see.
#[derive(Debug, Clone, PartialEq)]
pub struct NodeConfig {
    /// The host name, unless set.
    pub name: Option<String>,
    /// A node with none runs jobs for any datacenter, and reports `dc1`.
    pub datacenter: Option<String>,
    pub region: String,
    pub class: String,
    pub pool: String,
    pub meta: Vars,
    /// Where ports are published. With none, that is on every address, and they are named by loopback's.
    pub address: Option<IpAddr>,
    pub dynamic_ports: RangeInclusive<u16>,
}

impl NodeConfig {
    /// What `NOMAD_IP_*` and `NOMAD_ADDR_*` hold.
    pub fn advertised(&self) -> IpAddr {
        self.address.unwrap_or(Ipv4Addr::LOCALHOST.into())
    }
}

impl Default for NodeConfig {
    fn default() -> Self {
        Self {
            name: None,
            datacenter: None,
            region: "global".into(),
            class: String::new(),
            pool: "default".into(),
            meta: Vars::new(),
            address: None,
            dynamic_ports: 20000..=32000,
        }
    }
}

/// The `cluster` block.
#[derive(Debug, Clone, PartialEq)]
pub struct ClusterConfig {
    /// Each as `HOST:PORT`.
    pub servers: Vec<String>,
    pub tls: Option<ClusterTls>,
    pub introduction_token_file: Option<PathBuf>,
    pub fencing: bool,
    /// The servers' `min_heartbeat_ttl` plus their `heartbeat_grace`, which they do not report.
    pub down_after: Option<Duration>,
    /// Advertised beside those that the node finds by itself.
    pub attributes: Vars,
    pub reserved_cpu_mhz: u32,
    pub reserved_memory_mb: u32,
}

impl ClusterConfig {
    /// The client whose protocol a node speaks. Servers choose their calls by it.
    pub const NOMAD_VERSION: &str = "1.11.3";

    /// The files that hold the node's credentials.
    pub fn secret_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.tls.iter().map(|tls| &tls.key_file).chain(&self.introduction_token_file)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct ClusterTls {
    pub ca_file: PathBuf,
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

/// The `tasks` block: what jobs may ask for.
#[derive(Debug, Clone, PartialEq)]
pub struct TaskPolicy {
    pub allow_raw_exec: bool,
    /// Whatever loosens the sandbox: `privileged`, devices, more capabilities, no seccomp filter,
    /// and root under `exec`.
    pub allow_privileged: bool,
    /// Bind mounts and image archives from outside the allocation's directory.
    pub allow_host_binds: bool,
    pub max_kill_timeout: Option<Duration>,
    /// The agent's variables that `exec` and `raw_exec` tasks get.
    pub pass_env: Vec<String>,
}

impl Default for TaskPolicy {
    fn default() -> Self {
        Self {
            allow_raw_exec: true,
            allow_privileged: false,
            allow_host_binds: false,
            max_kill_timeout: None,
            pass_env: Vec::new(),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct HostVolume {
    pub path: PathBuf,
    pub read_only: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct CniConfig {
    /// The directories that hold the plugins.
    pub path: Vec<PathBuf>,
    /// Holds the networks that jobs may name as `cni/NAME`.
    pub config_dir: PathBuf,
}

impl Default for CniConfig {
    fn default() -> Self {
        Self {
            path: vec!["/opt/cni/bin".into(), "/usr/lib/cni".into()],
            config_dir: "/opt/cni/config".into(),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct CsiConfig {
    pub call_timeout: Duration,
    /// How many attach and detach calls one plugin gets at once.
    pub attach_concurrency: usize,
}

impl Default for CsiConfig {
    fn default() -> Self {
        Self { call_timeout: Duration::from_secs(120), attach_concurrency: 1 }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct GcConfig {
    pub interval: Duration,
    /// How long a finished allocation keeps its record, directory and logs.
    pub keep_for: Duration,
    /// Beyond this many finished allocations, the oldest go early.
    pub max_finished: usize,
    /// How many events are kept for readers that resume.
    pub max_events: usize,
}

impl Default for GcConfig {
    fn default() -> Self {
        Self {
            interval: Duration::from_secs(60),
            keep_for: Duration::from_secs(3600),
            max_finished: 200,
            max_events: 10_000,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct ImageConfig {
    /// Registries beyond loopback that are reached over plain HTTP.
    pub insecure_registries: Vec<String>,
    /// Docker's `config.json`, when it is not in its usual place.
    pub docker_config: Option<PathBuf>,
    /// The most that one layer may unpack to.
    pub max_layer_bytes: u64,
}

impl Default for ImageConfig {
    fn default() -> Self {
        Self { insecure_registries: Vec::new(), docker_config: None, max_layer_bytes: 16 << 30 }
    }
}
