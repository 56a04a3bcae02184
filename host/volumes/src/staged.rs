//! A volume between its staging and its publications, as hooks get to see it.

use std::path::PathBuf;

use piton_spec::id::{AllocId, PluginId, VolumeKey};
use piton_spec::job::Vars;

use crate::lock::Locked;
use crate::record::Presence;
use crate::rules::Step;

pub struct StagedVolume {
    pub key: VolumeKey,
    pub plugin: PluginId,
    pub parameters: Vars,
    pub label: String,
    pub read_only: bool,
    /// The staging directory, as the agent sees it.
    pub path: PathBuf,
    /// The device that the plugin named as it attached the volume.
    pub attached_device: Option<PathBuf>,
}

impl StagedVolume {
    /// The block device that holds this volume and nothing else. It blocks.
    pub fn device(&self) -> Option<PathBuf> {
        let mounted = || {
            let mounts = piton_os::mount_table().ok()?;
            let mount = mounts.into_iter().rfind(|mount| mount.point == self.path)?;
            // A bind of a directory would give the disk that holds much else besides.
            let number = (mount.root.as_os_str() == "/").then_some(mount.device)?;
            let node = std::fs::read_link(format!("/sys/dev/block/{number}")).ok()?;
            Some(PathBuf::from("/dev").join(node.file_name()?))
        };
        mounted().or_else(|| self.attached_device.clone())
    }
}

impl Locked {
    /// The volume, if it is staged and this allocation's publication would be its first.
    pub fn before_first_publication(&self, alloc: &AllocId) -> Option<StagedVolume> {
        let volume = self.volume().ok()?;
        if volume.claims.iter().any(|claim| claim.publication == Presence::Present) {
            return None;
        }
        self.staged(alloc, Step::Publish(self.needs().ok()?))
    }

    /// The volume, if it may be staged and this allocation may unstage it.
    pub fn before_unstaging(&self, alloc: &AllocId) -> Option<StagedVolume> {
        self.staged(alloc, Step::Unstage)
    }

    fn staged(&self, alloc: &AllocId, next: Step) -> Option<StagedVolume> {
        self.permit(alloc, next).ok().and_then(|_| self.as_staged(alloc))
    }

    /// The volume, if it may be staged and this allocation has a claim on it.
    pub fn as_staged(&self, alloc: &AllocId) -> Option<StagedVolume> {
        let volume = self.volume().ok()?;
        let (claim, on_node) = (volume.claim(alloc)?, volume.nodes.get(&self.catalog.node)?);
        let attached =
            on_node.publish_context.get("devicePath").filter(|it| it.starts_with("/dev/"));
        (on_node.staging != Presence::Absent).then(|| StagedVolume {
            key: self.key.clone(),
            plugin: volume.spec.plugin_id.clone(),
            parameters: volume.spec.parameters.clone(),
            label: claim.label.clone(),
            read_only: claim.read_only,
            path: self.host_path(&volume, &on_node.staging_dir),
            attached_device: attached.map(Into::into),
        })
    }
}
