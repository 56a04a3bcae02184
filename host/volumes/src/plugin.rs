//! A plugin's record: its instances, and what each can do.

use std::collections::BTreeSet;
use std::path::PathBuf;

use piton_csi::{controller_service_capability, node_service_capability};
use piton_spec::id::{AllocId, PluginId, TaskName};
use piton_spec::job::PluginKind;
use piton_spec::keywords;
use piton_spec::volume::Topology;
use piton_state::store::Record;
use serde::{Deserialize, Serialize};

pub type ControllerCan = controller_service_capability::rpc::Type;
pub type NodeCan = node_service_capability::rpc::Type;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Plugin {
    pub id: PluginId,
    /// In the order they registered.
    pub instances: Vec<Instance>,
    /// Whether a controller ever registered. Volumes then wait for one, instead of going without.
    pub has_controller: bool,
}

impl Record for Plugin {
    const TABLE: &'static str = "plugins";

    fn key(&self) -> String {
        self.id.to_string()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct InstanceKey {
    pub alloc: AllocId,
    pub task: TaskName,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Instance {
    pub key: InstanceKey,
    pub kind: PluginKind,
    /// The plugin's mount directory, as this instance sees it.
    pub base_dir: PathBuf,
    pub identity: Identity,
    /// The numbers of its controller capabilities, so that those Piton does not know are kept.
    pub controller: Option<BTreeSet<i32>>,
    pub node: Option<NodeInfo>,
    /// Why it does not serve. Health is not stored: it has to be shown again after a restart.
    #[serde(skip, default = "not_probed")]
    pub unhealthy: Option<String>,
}

fn not_probed() -> Option<String> {
    Some("it has not answered since the agent started".into())
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub name: String,
    pub version: String,
    pub controller_service: bool,
    pub topologies: bool,
    pub expands_offline_only: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeInfo {
    /// The plugin's own name for this node.
    pub id: String,
    pub capabilities: BTreeSet<i32>,
    /// Zero for no limit.
    pub max_volumes: u64,
    pub topology: Topology,
}

keywords! {
    /// One of a plugin's two services.
    Role { Node = "node", Controller = "controller" }
}

/// How many instances the current jobs ask for.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Expected {
    pub nodes: u32,
    /// Monoliths are left out, since one may turn out to have no controller.
    pub controllers: u32,
    pub monoliths: u32,
    /// Why the allocations that were to run it have failed, if all have.
    pub failure: Option<String>,
}

impl Plugin {
    pub fn new(id: PluginId) -> Self {
        Self { id, instances: Vec::new(), has_controller: false }
    }

    /// The healthy instances in a role, newest first.
    pub fn serving(&self, role: Role) -> impl Iterator<Item = &Instance> {
        self.instances.iter().rev().filter(move |it| it.plays(role) && it.unhealthy.is_none())
    }
}

impl Instance {
    pub fn plays(&self, role: Role) -> bool {
        match role {
            Role::Node => self.node.is_some(),
            Role::Controller => self.controller.is_some(),
        }
    }

    pub fn is_bundled(&self) -> bool {
        self.identity.name == piton_csi::BUNDLED_PLUGIN_NAME
    }

    pub fn controller_can(&self, what: ControllerCan) -> bool {
        self.controller.as_ref().is_some_and(|can| can.contains(&what.into()))
    }

    pub fn node_can(&self, what: NodeCan) -> bool {
        self.node.as_ref().is_some_and(|node| node.capabilities.contains(&what.into()))
    }
}
