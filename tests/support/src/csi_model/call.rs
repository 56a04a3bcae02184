//! What goes into the model and what comes out, as plain data.

use std::collections::BTreeMap;

pub type Map = BTreeMap<String, String>;

/// The plugin's node id, which the agent can only know by asking.
pub const NODE_ID: &str = "vendor-node";

/// The plugin's id for the volume that was created under `name`.
pub fn vendor_id(name: &str) -> String {
    format!("vendor-{name}")
}

/// The plugin's id for the snapshot that was created under `name`.
pub fn snapshot_id(name: &str) -> String {
    format!("snapshot-{name}")
}

/// A CSI method that the agent calls. `Attach` and `Detach` are ControllerPublishVolume and
/// its inverse.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Kind {
    PluginInfo,
    PluginCapabilities,
    #[default]
    Probe,
    ControllerCapabilities,
    Create,
    Delete,
    Attach,
    Detach,
    Validate,
    CreateSnapshot,
    DeleteSnapshot,
    ListSnapshots,
    ControllerExpand,
    NodeCapabilities,
    NodeInfo,
    Stage,
    Unstage,
    Publish,
    Unpublish,
    NodeExpand,
}

/// The services that an instance offers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Node,
    Controller,
    #[default]
    Monolith,
}

/// The process that took a call.
#[derive(Debug, Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Instance {
    pub job: String,
    pub alloc: String,
    pub role: Role,
    /// As the agent sees it.
    pub pid: u32,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Expansion {
    None,
    Online,
    Offline,
}

/// What Validate answers for capabilities that it accepts.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Confirmation {
    Whole,
    OnlyModes,
    Nothing,
}

/// What the plugin advertises, and how it behaves.
#[derive(Debug, Clone)]
pub struct Features {
    pub create: bool,
    pub attach: bool,
    pub stage: bool,
    pub publish_readonly: bool,
    pub single_node_multi_writer: bool,
    /// Keeps that capability from the controller.
    pub only_node_multi_writer: bool,
    pub confirmation: Confirmation,
    /// How much is added to the contexts that Create and Attach answer with.
    pub context_padding_bytes: usize,
    pub expansion: Expansion,
    /// Whether NodeExpandVolume exists, and is owed after the controller's expansion.
    pub node_expansion: bool,
    pub snapshots: bool,
    /// How many times CreateSnapshot answers "not ready yet".
    pub snapshot_polls: u32,
    pub clone: bool,
    pub block: bool,
    /// The most entries on a page, whatever the caller asks for. Zero sets no limit.
    pub page_size: usize,
    /// The node's segments. Empty turns topology off.
    pub topology: Map,
    /// Zero sets no limit.
    pub max_volumes: usize,
}

impl Default for Features {
    fn default() -> Self {
        Self {
            create: true,
            attach: true,
            stage: true,
            publish_readonly: false,
            single_node_multi_writer: false,
            only_node_multi_writer: false,
            confirmation: Confirmation::Whole,
            context_padding_bytes: 0,
            expansion: Expansion::Online,
            node_expansion: true,
            snapshots: true,
            snapshot_polls: 0,
            clone: true,
            block: true,
            page_size: 0,
            topology: Map::new(),
            max_volumes: 0,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Capability {
    /// The number of the CSI access mode.
    pub mode: i32,
    pub block: bool,
    pub fs_type: String,
    pub mount_flags: Vec<String>,
}

impl Capability {
    pub(super) fn allows_second_target(&self) -> bool {
        matches!(self.mode, 3 | 4 | 5 | 7)
    }

    pub(super) fn is_reader_only(&self) -> bool {
        matches!(self.mode, 2 | 3)
    }
}

/// Any request. Fields that its method lacks are empty.
#[derive(Debug, Clone, Default)]
pub struct Call {
    pub kind: Kind,
    pub instance: Instance,
    /// The HTTP/2 `:authority`.
    pub authority: String,
    /// For a creation, the id that the volume will have.
    pub volume_id: String,
    /// For a creation, the id that the snapshot will have; for a restore, the source.
    pub snapshot_id: String,
    /// What is cloned or snapshotted, or what a listing of snapshots is filtered by.
    pub source_volume_id: String,
    pub name: String,
    pub node_id: String,
    pub staging_path: String,
    /// Also the `volume_path` of an expansion.
    pub target_path: String,
    pub readonly: bool,
    pub capabilities: Vec<Capability>,
    pub secrets: Map,
    pub parameters: Map,
    pub volume_context: Map,
    pub publish_context: Map,
    pub required_bytes: i64,
    pub limit_bytes: i64,
    pub requisite: Vec<Map>,
    pub preferred: Vec<Map>,
    pub max_entries: usize,
    pub token: String,
}

impl Call {
    /// Whether this is about the volume that was created under `name`.
    pub fn is_for(&self, name: &str) -> bool {
        self.volume_id == vendor_id(name)
    }

    pub(super) fn is_block(&self) -> bool {
        self.capabilities.iter().any(|capability| capability.block)
    }
}

/// What the plugin saw at a call's paths when it arrived.
#[derive(Debug, Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct Found {
    pub staging_dir: bool,
    pub target_parent: bool,
    pub target: bool,
}

impl Found {
    /// What a correct caller prepares.
    pub const PREPARED: Self = Self { staging_dir: true, target_parent: true, target: false };
}

/// A change to the machine that a call stands for.
#[derive(Debug, Clone)]
pub enum Effect {
    /// Makes the data of a volume or snapshot: empty, or a copy of another's.
    Make {
        id: String,
        from: Option<String>,
    },
    Erase {
        id: String,
    },
    /// Creates `path` if need be.
    Mount {
        id: String,
        path: String,
        block: bool,
        readonly: bool,
    },
    Unmount {
        path: String,
        remove: bool,
    },
}
