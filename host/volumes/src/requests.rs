//! The parts that several CSI requests share.

use piton_csi as csi;
use piton_csi::volume_capability::access_mode::Mode;
use piton_csi::volume_capability::{self, AccessType};
use piton_spec::volume::{AccessMode, AttachmentMode, Topology, VolumeSpec};

use crate::link::Link;
use crate::plugin::{ControllerCan, NodeCan, Role};
use crate::record::{Usage, Volume};

/// The vendor's id. Only volumes that have one are claimed, deleted or expanded.
pub fn volume_id(volume: &Volume) -> String {
    volume.external_id.as_deref().unwrap_or_default().to_owned()
}

pub fn capability(usage: &Usage, link: &Link) -> csi::VolumeCapability {
    let knows_exact_modes = match link.role {
        Role::Node => link.instance.node_can(NodeCan::SingleNodeMultiWriter),
        Role::Controller => link.instance.controller_can(ControllerCan::SingleNodeMultiWriter),
    };
    let mode = match usage.capability.access_mode {
        AccessMode::SingleNodeReaderOnly => Mode::SingleNodeReaderOnly,
        AccessMode::SingleNodeWriter if knows_exact_modes => Mode::SingleNodeSingleWriter,
        AccessMode::SingleNodeWriter => Mode::SingleNodeWriter,
        AccessMode::MultiNodeReaderOnly => Mode::MultiNodeReaderOnly,
        AccessMode::MultiNodeSingleWriter => Mode::MultiNodeSingleWriter,
        AccessMode::MultiNodeMultiWriter => Mode::MultiNodeMultiWriter,
    };
    let options = &usage.mount_options;
    let access_type = match usage.capability.attachment_mode {
        AttachmentMode::BlockDevice => AccessType::Block(volume_capability::BlockVolume {}),
        AttachmentMode::FileSystem => AccessType::Mount(volume_capability::MountVolume {
            fs_type: options.fs_type.clone().unwrap_or_default(),
            mount_flags: options.mount_flags.iter().map(|flag| flag.expose().into()).collect(),
            volume_mount_group: String::new(),
        }),
    };
    csi::VolumeCapability {
        access_type: Some(access_type),
        access_mode: Some(volume_capability::AccessMode { mode: mode.into() }),
    }
}

/// How the volume is being used, if it is.
pub fn current_capability(volume: &Volume, link: &Link) -> Option<csi::VolumeCapability> {
    volume.usage.as_ref().map(|usage| capability(usage, link))
}

/// Every way in which the volume's file says it may be used.
pub fn capabilities(spec: &VolumeSpec, link: &Link) -> Vec<csi::VolumeCapability> {
    let usage = |capability| Usage { capability, mount_options: spec.mount_options.clone() };
    spec.capabilities.iter().map(|it| capability(&usage(*it), link)).collect()
}

pub fn capacity_range(min_bytes: u64, max_bytes: u64) -> Option<csi::CapacityRange> {
    let signed = |bytes| i64::try_from(bytes).unwrap_or(i64::MAX);
    (min_bytes != 0 || max_bytes != 0).then(|| csi::CapacityRange {
        required_bytes: signed(min_bytes),
        limit_bytes: signed(max_bytes),
    })
}

pub fn topologies(topologies: &[Topology]) -> Vec<csi::Topology> {
    topologies.iter().map(|segments| csi::Topology { segments: segments.clone() }).collect()
}
