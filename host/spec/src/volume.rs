//! A volume file.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::id::{ExternalId, Namespace, PluginId, VolumeId, VolumeKey};
use crate::interpolate::Vars;
use crate::keywords;
use crate::secret::{Secret, Secrets};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct VolumeSpec {
    pub id: VolumeId,
    pub namespace: Namespace,
    /// The name given to `CreateVolume`, when the file sets one.
    pub name: Option<String>,
    pub plugin_id: PluginId,
    /// Names existing storage, for `volume register`.
    pub external_id: Option<ExternalId>,
    pub capabilities: Vec<Capability>,
    /// Zero leaves the bound open.
    pub capacity_min_bytes: u64,
    pub capacity_max_bytes: u64,
    pub content: Option<Content>,
    pub mount_options: MountOptions,
    pub secrets: Secrets,
    pub parameters: Vars,
    pub context: Vars,
    pub required_topologies: Vec<Topology>,
    pub preferred_topologies: Vec<Topology>,
}

impl VolumeSpec {
    pub fn key(&self) -> VolumeKey {
        VolumeKey { namespace: self.namespace.clone(), id: self.id.clone() }
    }
}

/// What a new volume is filled from. Both hold the vendor's id.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Content {
    Snapshot(String),
    Clone(ExternalId),
}

/// Segments such as `zone = "a"`, all of which a node must match.
pub type Topology = BTreeMap<String, String>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capability {
    pub access_mode: AccessMode,
    pub attachment_mode: AttachmentMode,
}

keywords! {
    /// Who may use a volume at once.
    AccessMode {
        SingleNodeReaderOnly = "single-node-reader-only",
        SingleNodeWriter = "single-node-writer",
        MultiNodeReaderOnly = "multi-node-reader-only",
        MultiNodeSingleWriter = "multi-node-single-writer",
        MultiNodeMultiWriter = "multi-node-multi-writer",
    }
}

impl AccessMode {
    pub fn is_reader_only(self) -> bool {
        matches!(self, Self::SingleNodeReaderOnly | Self::MultiNodeReaderOnly)
    }

    /// Whether two allocations can claim a volume so, given whether each writes.
    pub fn is_shared(self, both_write: bool) -> bool {
        !(self.is_exclusive() || self == Self::MultiNodeSingleWriter && both_write)
    }

    /// Whether the volume admits only one allocation.
    pub fn is_exclusive(self) -> bool {
        matches!(self, Self::SingleNodeReaderOnly | Self::SingleNodeWriter)
    }
}

keywords! {
    /// Whether a task sees a directory or a device.
    AttachmentMode { FileSystem = "file-system", BlockDevice = "block-device" }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct MountOptions {
    pub fs_type: Option<String>,
    /// Flags can hold passwords, so they are treated as secrets.
    pub mount_flags: Vec<Secret>,
}

impl MountOptions {
    /// These options, with each unset field taken from `base`.
    pub fn over(&self, base: &Self) -> Self {
        let flags = if self.mount_flags.is_empty() { base } else { self };
        Self {
            fs_type: self.fs_type.clone().or_else(|| base.fs_type.clone()),
            mount_flags: flags.mount_flags.clone(),
        }
    }
}
