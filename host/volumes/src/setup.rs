//! The steps that bring a claimed volume to an allocation on this node: stage and publish.

use std::path::Path;

use piton_csi as csi;
use piton_os as os;
use piton_os::sync::blocking;
use piton_spec::id::AllocId;
use piton_state::data_dir::CsiDir;

use crate::lock::Locked;
use crate::plugin::{ControllerCan, NodeCan, NodeInfo, Role};
use crate::record::Presence::{Present, Uncertain};
use crate::record::Volume;
use crate::requests::{current_capability, volume_id};
use crate::rules::{self, Needs, Step};
use crate::waits::Lack;
use crate::{Caller, Result, VolumeError, or_poll};

impl Locked {
    pub fn needs_attach(&self) -> Result<bool> {
        let (volume, plugins) = (self.volume()?, &self.catalog.plugins);
        let plugin = &volume.spec.plugin_id;
        if volume.is_delegated || volume.attachment(&self.catalog.node) == Present {
            return Ok(true);
        }
        // Until some instance has registered, it is not known whether there is a controller.
        plugins.serving(plugin, Role::Node)?;
        Ok(plugins.requires_controller(plugin)
            && plugins
                .serving(plugin, Role::Controller)?
                .controller_can(ControllerCan::PublishUnpublishVolume))
    }

    pub fn needs_stage(&self) -> Result<bool> {
        let node = self.catalog.plugins.serving(&self.volume()?.spec.plugin_id, Role::Node)?;
        Ok(node.node_can(NodeCan::StageUnstageVolume))
    }

    pub async fn stage(&self, alloc: &AllocId, caller: &Caller) -> Result<()> {
        let (volume, _, on_node) = self.permit(alloc, Step::Stage(self.needs()?))?;
        if on_node.staging == Present {
            return Ok(());
        }
        let mut link = self.link(&volume, Role::Node, caller).await?;
        let request = csi::NodeStageVolumeRequest {
            volume_id: volume_id(&volume),
            publish_context: on_node.publish_context,
            staging_target_path: link.path(&on_node.staging_dir),
            volume_capability: current_capability(&volume, &link),
            secrets: link.secrets::<csi::NodeStageVolumeRequest>(&volume).await?,
            volume_context: volume.context.clone(),
        };
        let node = &self.catalog.node;
        self.begin(alloc, |volume| volume.change_node(node, |it| it.staging = Uncertain)).await?;
        self.catalog.dir.create_in_mount_dir(&link.plugin, &on_node.staging_dir)?;
        link.client.call(request).await?;
        self.note(|volume| volume.change_node(node, |it| it.staging = Present))
    }

    pub async fn publish(&self, alloc: &AllocId, caller: &Caller) -> Result<()> {
        let needs = self.needs()?;
        let (volume, claim, on_node) = self.permit(alloc, Step::Publish(needs))?;
        if claim.publication == Present {
            return Ok(());
        }
        let mut link = self.link(&volume, Role::Node, caller).await?;
        let target = Path::new(&claim.publish_dir).join(CsiDir::TARGET);
        let staging = needs.stage.then(|| link.path(&on_node.staging_dir));
        let request = csi::NodePublishVolumeRequest {
            volume_id: volume_id(&volume),
            publish_context: on_node.publish_context,
            staging_target_path: staging.unwrap_or_default(),
            target_path: link.path(&target),
            volume_capability: current_capability(&volume, &link),
            readonly: claim.read_only,
            secrets: link.secrets::<csi::NodePublishVolumeRequest>(&volume).await?,
            volume_context: volume.context.clone(),
        };
        self.begin(alloc, |volume| volume.change_claim(alloc, |it| it.publication = Uncertain))
            .await?;
        let on_host = self.host_path(&volume, &target);
        if claim.mounted && !is_mount_point(&on_host).await? {
            // Some plugins count publications, and would never unstage after a second one.
            let (volume_id, target_path) = (volume_id(&volume), request.target_path.clone());
            _ = link.client.call(csi::NodeUnpublishVolumeRequest { volume_id, target_path }).await;
        }
        self.catalog.dir.create_in_mount_dir(&link.plugin, &claim.publish_dir)?;
        link.client.call(request).await?;
        let mounted = is_mount_point(&on_host).await?;
        if !mounted && !blocking(move || on_host.exists()).await {
            return Err(VolumeError::Refused(format!(
                "plugin {} reported volume {} as published, but the agent sees no target; check \
                 the task's stage_publish_base_dir",
                link.plugin, self.key.id
            )));
        }
        // The directory outlasts a reboot, and what a task wrote into it would miss the volume.
        if claim.mounted && !mounted {
            return Err(VolumeError::Refused(format!(
                "plugin {} reported volume {} as published again, but did not mount it; run the \
                 job again for a new target",
                link.plugin, self.key.id
            )));
        }
        self.note(|volume| {
            volume.change_claim(alloc, |it| (it.publication, it.mounted) = (Present, mounted));
        })
    }

    /// Records a setup call as uncertain. The first one on this node must fit its topology and its
    /// volume limit.
    pub(super) async fn begin(
        &self,
        alloc: &AllocId,
        change: impl FnOnce(&mut Volume),
    ) -> Result<()> {
        self.catalog.waits.lock().end(alloc);
        let (volume, node) = (self.volume()?, &self.catalog.node);
        if volume.occupies(node) {
            return self.save(change).await;
        }
        let (info, plugin) = (self.node_info(&volume)?, &volume.spec.plugin_id);
        if !rules::reaches(&info.topology, &volume.topologies) {
            return Err(VolumeError::Refused(format!(
                "volume {} is only accessible from the topologies {:?}, and this node has {:?}; \
                 run the job on a node that matches",
                self.key.id, volume.topologies, info.topology
            )));
        }
        if info.max_volumes == 0 {
            return self.save(change).await;
        }
        let gates = self.catalog.plugins.gates(plugin);
        let _counting = gates.volume_limit.lock().await;
        let freed = self.catalog.next_change();
        let volumes = self.catalog.list();
        let in_use = volumes.iter().filter(|it| it.spec.plugin_id == *plugin && it.occupies(node));
        if in_use.count() as u64 >= info.max_volumes {
            let limit = info.max_volumes;
            let why = format!("this node is at plugin {plugin}'s limit of {limit} volumes");
            let mut waits = self.catalog.waits.lock();
            waits.note(alloc, (self.key.clone(), Lack::Place { limit }), &volumes);
            if !waits.must_give_way(alloc, &volumes, node) {
                return Err(VolumeError::Busy(why, Some(or_poll(freed))));
            }
            waits.end(alloc);
            return Err(VolumeError::Refused(format!(
                "{why}, all held by allocations that wait for more; use fewer of its volumes at once"
            )));
        }
        self.save(change).await
    }

    pub(super) fn needs(&self) -> Result<Needs> {
        Ok(Needs { attach: self.needs_attach()?, stage: self.needs_stage()? })
    }

    pub(super) fn node_info(&self, volume: &Volume) -> Result<NodeInfo> {
        let instance = self.catalog.plugins.serving(&volume.spec.plugin_id, Role::Node)?;
        instance.node.ok_or_else(|| VolumeError::Refused("the plugin has no node service".into()))
    }
}

/// Looking at a network volume can hang.
async fn is_mount_point(target: &Path) -> std::io::Result<bool> {
    let target = target.to_owned();
    blocking(move || os::is_mount_point(&target)).await
}
