//! What this machine is, as constraints and `${attr.…}` see it.

use std::path::Path;

use strum::VariantNames;
use wildmatch::WildMatch;

use crate::config::{ClusterConfig, Config};
use crate::id::NodeId;
use crate::interpolate::{Room, interpolate, variable};
use crate::job::{DriverKind, Task, Vars};

/// What Nomad counts a core as when the machine does not say.
const ASSUMED_CORE_MHZ: u64 = 1000;

/// The `attr.*`, `node.*` and `meta.*` values of one agent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeFacts {
    facts: Vars,
    any_datacenter: bool,
    pub core_mhz: u64,
}

impl NodeFacts {
    /// Reads `uname`, `/proc` and `/etc/os-release`. A fact that cannot be read is left unset.
    pub fn detect(config: &Config, id: &NodeId, data_dir: &Path) -> Self {
        let disk = rustix::fs::statvfs(data_dir).ok();
        let (node, policy) = (&config.node, &config.tasks);
        let uname = rustix::system::uname();
        let hostname = uname.nodename().to_string_lossy();
        let read = |path| std::fs::read_to_string(path).unwrap_or_default();
        let (os, cpus) = (read("/etc/os-release"), read("/proc/cpuinfo"));
        let memory_kib = fields(&read("/proc/meminfo"), "MemTotal", ':')
            .find_map(|value| value.trim_end_matches(" kB").parse::<u64>().ok());
        let cores = fields(&cpus, "processor", ':').count();

        let top_khz = read("/sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq");
        let core_mhz = top_khz.trim().parse::<u64>().ok().map(|khz| khz / 1000).or_else(|| {
            fields(&cpus, "cpu MHz", ':').find_map(|mhz| mhz.split('.').next()?.parse().ok())
        });
        let core_mhz = core_mhz.filter(|mhz| *mhz > 0).unwrap_or(ASSUMED_CORE_MHZ);

        let compute = (cores > 0).then(|| (core_mhz * cores as u64).to_string());

        let mut facts = Vars::new();
        let mut set = |name: &str, value: &str| facts.insert(name.into(), value.into());
        set("node.unique.id", id);
        set("node.unique.name", node.name.as_deref().unwrap_or(&hostname));
        set("node.datacenter", node.datacenter.as_deref().unwrap_or("dc1"));
        set("node.region", &node.region);
        set("node.class", &node.class);
        set("node.pool", &node.pool);
        set("attr.kernel.name", "linux");
        set("attr.kernel.version", &uname.release().to_string_lossy());
        set("attr.kernel.arch", &uname.machine().to_string_lossy());
        set("attr.cpu.arch", go_arch());
        set("attr.cpu.frequency", &core_mhz.to_string());
        set("attr.unique.hostname", &hostname);
        set("attr.unique.network.ip-address", &node.advertised().to_string());
        set("attr.piton.version", env!("CARGO_PKG_VERSION"));
        set("attr.driver.docker.privileged.enabled", &policy.allow_privileged.to_string());
        set("attr.driver.docker.volumes.enabled", &policy.allow_host_binds.to_string());
        for (name, value) in [
            ("attr.os.name", fields(&os, "ID", '=').next().map(String::from)),
            ("attr.os.version", fields(&os, "VERSION_ID", '=').next().map(String::from)),
            ("attr.cpu.modelname", fields(&cpus, "model name", ':').next().map(String::from)),
            ("attr.cpu.numcores", (cores > 0).then(|| cores.to_string())),
            ("attr.cpu.totalcompute", compute.clone()),
            ("attr.cpu.usablecompute", compute),
            (
                "attr.unique.storage.bytesfree",
                disk.as_ref().map(|it| it.f_bavail.saturating_mul(it.f_frsize).to_string()),
            ),
            (
                "attr.unique.storage.bytestotal",
                disk.as_ref().map(|it| it.f_blocks.saturating_mul(it.f_frsize).to_string()),
            ),
            ("attr.memory.totalbytes", memory_kib.map(|kib| kib.saturating_mul(1024).to_string())),
        ] {
            if let Some(value) = value {
                set(name, &value);
            }
        }
        for driver in
            DriverKind::VARIANTS.iter().filter(|it| **it != "raw_exec" || policy.allow_raw_exec)
        {
            set(&format!("attr.driver.{driver}"), "1");
        }
        if let Some(cluster) = &config.cluster {
            set("attr.nomad.version", ClusterConfig::NOMAD_VERSION);
            cluster
                .attributes
                .iter()
                .for_each(|(name, value)| _ = set(&format!("attr.{name}"), value));
        }
        for (key, value) in &node.meta {
            set(&format!("meta.{key}"), value);
        }
        Self { facts, any_datacenter: node.datacenter.is_none(), core_mhz }
    }

    /// A fact by its full name, such as `attr.kernel.name`, `node.unique.name` or `meta.rack`.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.facts.get(name).map(String::as_str)
    }

    /// Those whose names start with `prefix`, by the rest of their names.
    pub fn under(&self, prefix: &str) -> Vars {
        let facts = self.facts.iter();
        facts
            .filter_map(|(name, it)| Some((name.strip_prefix(prefix)?.into(), it.clone())))
            .collect()
    }

    /// Expands runtime `${…}` references from a task's variables and these facts.
    pub fn expand(&self, text: &str, vars: &Vars, room: &mut Room) -> Result<String, String> {
        interpolate(text, |name| variable(vars, name).or(self.get(name)), room)
    }

    /// A task's share of the processors, whether it asks in MHz or in cores.
    pub fn cpu_mhz(&self, task: &Task) -> u64 {
        match task.resources.cores {
            Some(cores) => u64::from(cores) * self.core_mhz,
            None => task.resources.cpu_mhz.into(),
        }
    }

    pub fn allows_privileged(&self) -> bool {
        self.get("attr.driver.docker.privileged.enabled") == Some("true")
    }

    pub fn datacenter(&self) -> &str {
        self.get("node.datacenter").unwrap_or_default()
    }

    /// Whether a job with these `datacenters` may run here.
    pub fn is_in(&self, datacenters: &[String]) -> bool {
        let is_here = |pattern: &String| WildMatch::new(pattern).matches(self.datacenter());
        self.any_datacenter || datacenters.iter().any(is_here)
    }

    /// Where the ports of allocations are reached.
    pub fn address(&self) -> &str {
        self.get("attr.unique.network.ip-address").unwrap_or_default()
    }

    pub fn region(&self) -> &str {
        self.get("node.region").unwrap_or_default()
    }
}

/// The values on the lines of the form `key: value` or `key="value"`.
fn fields<'a>(text: &'a str, key: &'a str, separator: char) -> impl Iterator<Item = &'a str> {
    (text.lines().filter_map(move |line| line.split_once(separator)))
        .filter(move |(name, _)| name.trim() == key)
        .map(|(_, value)| value.trim().trim_matches('"'))
}

/// Job files name architectures as Go does.
fn go_arch() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "x86" => "386",
        other => other,
    }
}
