//! The resources through which the `network` and `services` hooks tell others where things are.

use std::collections::BTreeMap;

use piton_hook::Result;
use piton_hook::hook_resources::{self, Scope};
use serde::{Deserialize, Serialize};

/// The allocation's key `network/address` for its group's network, or `network/address/<task>`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Address {
    /// In the namespace. There is none in the mode `none`.
    pub address: Option<String>,
    /// Its first IPv6 address.
    pub address_ipv6: Option<String>,
    /// Where the host is reached from there.
    pub gateway: Option<String>,
}

impl Address {
    /// The name of its key, after the hook's.
    pub fn name(task: Option<&str>) -> String {
        task.map_or("address".into(), |task| format!("address/{task}"))
    }

    /// That of the network that a task is in, or with none the group's. The host's has none.
    pub fn of(task: Option<&str>) -> Result<Self> {
        let map = hook_resources::read_at(Scope::Allocation)?;
        let of = |task| map.get_json::<Self>(&format!("network/{}", Self::name(task)));
        Ok(of(task)?.or(of(None)?).unwrap_or_default())
    }
}

/// The node's key `services/service/<name>/<id>`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Registration {
    /// What it is looked up by.
    pub name: String,
    /// Unique on this node.
    pub id: String,
    /// Its job's.
    pub namespace: String,
    /// Its job's id.
    pub job: String,
    /// Its allocation's id.
    pub allocation: String,
    /// `consul` or `nomad`.
    pub provider: String,
    /// Where it is reached.
    pub address: String,
    /// Zero if it has none.
    pub port: u16,
    /// As the job gives them.
    pub tags: Vec<String>,
    /// As the job gives it.
    pub meta: BTreeMap<String, String>,
    /// Its node's id, if it is on another node of a cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// That node's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub datacenter: Option<String>,
    /// In the job's order.
    pub checks: Vec<CheckResult>,
}

/// How one check of a service stands.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct CheckResult {
    /// The check's name.
    pub name: String,
    /// What it says.
    pub status: Status,
    /// Why it does not pass.
    pub output: String,
}

/// From the best to the worst.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// It works.
    Passing,
    /// It works badly.
    Warning,
    /// It does not work, or has not been seen to.
    #[default]
    Critical,
}

impl Registration {
    /// That of its worst check.
    pub fn status(&self) -> Status {
        self.checks.iter().map(|check| check.status).max().unwrap_or(Status::Passing)
    }
}

/// What the `services` and `vault` hooks answer the `template` hook.
#[derive(Serialize, Deserialize)]
pub struct Reading {
    /// The server's JSON, or null if it has nothing there.
    pub body: serde_json::Value,
    /// When to ask again.
    pub refresh_ms: u64,
}
