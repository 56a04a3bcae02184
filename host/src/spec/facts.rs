//! What this machine is, as constraints and `${attr.…}` see it.

use std::cell::Cell;

use wildmatch::WildMatch;

use super::config::Config;
use super::constraint::Operator;
use super::error::quoted;
use super::id::NodeId;
use super::job::{Constraint, DriverKind, Group, Job, Vars};
use super::{Keyword, interpolate};

/// The `attr.*`, `node.*` and `meta.*` values of one agent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeFacts {
    facts: Vars,
    any_datacenter: bool,
}

impl NodeFacts {
    /// Reads `uname`, `/proc` and `/etc/os-release`. A fact that cannot be read is left unset.
    pub fn detect(config: &Config, id: &NodeId) -> Self {
        let (node, policy) = (&config.node, &config.tasks);
        let uname = rustix::system::uname();
        let hostname = uname.nodename().to_string_lossy();
        let read = |path| std::fs::read_to_string(path).unwrap_or_default();
        let (os, cpus) = (read("/etc/os-release"), read("/proc/cpuinfo"));
        let memory_kib = fields(&read("/proc/meminfo"), "MemTotal", ':')
            .find_map(|value| value.trim_end_matches(" kB").parse::<u64>().ok());
        let cores = fields(&cpus, "processor", ':').count();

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
        set("attr.unique.hostname", &hostname);
        set("attr.unique.network.ip-address", &node.address.to_string());
        set("attr.piton.version", env!("CARGO_PKG_VERSION"));
        set("attr.driver.docker.privileged.enabled", &policy.allow_privileged.to_string());
        set("attr.driver.docker.volumes.enabled", &policy.allow_host_binds.to_string());
        for (name, value) in [
            ("attr.os.name", fields(&os, "ID", '=').next().map(String::from)),
            ("attr.os.version", fields(&os, "VERSION_ID", '=').next().map(String::from)),
            ("attr.cpu.modelname", fields(&cpus, "model name", ':').next().map(String::from)),
            ("attr.cpu.numcores", (cores > 0).then(|| cores.to_string())),
            ("attr.memory.totalbytes", memory_kib.map(|kib| kib.saturating_mul(1024).to_string())),
        ] {
            if let Some(value) = value {
                set(name, &value);
            }
        }
        for driver in DriverKind::ALL.iter().filter(|d| d.is_isolated() || policy.allow_raw_exec) {
            set(&format!("attr.driver.{driver}"), "1");
        }
        for (key, value) in &node.meta {
            set(&format!("meta.{key}"), value);
        }
        Self { facts, any_datacenter: node.datacenter.is_none() }
    }

    /// A fact by its full name, such as `attr.kernel.name`, `node.unique.name` or `meta.rack`.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.facts.get(name).map(String::as_str)
    }

    /// Expands runtime `${…}` references from a task's variables and these facts.
    pub fn expand(&self, text: &str, vars: &super::job::Vars) -> String {
        let lookup =
            |name: &str| vars.get(name).map(String::as_str).or(self.get(name)).map(str::to_owned);
        super::interpolate(text, lookup)
    }

    pub fn datacenter(&self) -> &str {
        self.get("node.datacenter").unwrap_or_default()
    }

    pub fn region(&self) -> &str {
        self.get("node.region").unwrap_or_default()
    }

    /// Why this group cannot run here, if its job's datacenters or a constraint rule it out.
    pub fn unmet(&self, job: &Job, group: &Group) -> Option<String> {
        let here = self.datacenter();
        let listed = job.datacenters.iter().any(|pattern| WildMatch::new(pattern).matches(here));
        if !self.any_datacenter && !listed {
            let wanted = &job.datacenters;
            return Some(format!("the job is for datacenters {wanted:?}, and this is {here:?}"));
        }
        // Under a job's `distinct_hosts`, the one node goes to the group that is written first.
        let own = u64::from(group.count);
        let earlier = job.groups.iter().take_while(|other| other.name != group.name);
        let with_earlier = own + earlier.map(|other| u64::from(other.count)).sum::<u64>();
        let of_tasks = group.tasks.iter().flat_map(|task| &task.constraints);
        (job.constraints.iter().map(|constraint| (constraint, with_earlier)))
            .chain(group.constraints.iter().chain(of_tasks).map(|constraint| (constraint, own)))
            .find_map(|(constraint, allocations)| self.violation(constraint, allocations))
    }

    fn violation(&self, constraint: &Constraint, allocations: u64) -> Option<String> {
        let Constraint { attribute, operator: word, value } = constraint;
        let (left, right) = (self.resolve(attribute), self.resolve(value));
        let operator = Operator::from_word(word);
        if operator.is_some_and(|o| o.holds(left.as_deref(), right.as_deref(), allocations)) {
            return None;
        }
        let reason = match (operator, left) {
            (Some(Operator::DistinctHosts), _) | (Some(Operator::DistinctProperty), Some(_)) => {
                format!("{allocations} allocations would share this one node")
            }
            (_, Some(found)) => format!("this node has {}", quoted(&found)),
            (_, None) => "this node does not have that attribute".into(),
        };
        let written = quoted(format!("{attribute} {word} {value}").trim());
        Some(format!("the constraint {written} is not met: {reason}"))
    }

    /// `None` if the text refers to a fact that this node lacks.
    fn resolve(&self, text: &str) -> Option<String> {
        let missing = Cell::new(false);
        let resolved = interpolate(text, |name| {
            let fact = self.get(name);
            missing.set(missing.get() || fact.is_none());
            fact.map(String::from)
        });
        (!missing.get()).then_some(resolved)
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
