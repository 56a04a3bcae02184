//! The steps that bring a volume to an allocation: claim, attach, stage and publish.

use std::path::Path;

use prost::Message;
use tokio_util::sync::CancellationToken;

use super::client::MAX_KEPT_REPLY_BYTES;
use super::gates::Rank;
use super::lock::Locked;
use super::plugin::{ControllerCan, NodeCan, NodeInfo, Role};
use super::record::Presence::{Absent, Present, Uncertain};
use super::record::{Claim, ClaimRequest, ClaimStep, NodeUse, Usage, Volume};
use super::requests::{current_capability, volume_id};
use super::rules::{self, Denied, Needs, Step};
use super::waits::Lack;
use super::{Caller, Result, VolumeError};
use crate::data_dir::CsiDir;
use crate::os;
use crate::proto::csi;
use crate::spec::id::AllocId;
use crate::sync::{Unpoisoned, blocking};

impl Locked {
    /// Makes the allocation a user of the volume, unless it is one.
    pub async fn claim(&self, request: ClaimRequest) -> Result<()> {
        let freed = self.catalog.next_change();
        let volume = self.volume()?;
        if volume.claim(&request.alloc).is_some() {
            return Ok(());
        }
        let mount_options = request.usage.mount_options.over(&volume.spec.mount_options);
        let usage = Usage { mount_options, ..request.usage };
        rules::admit(&volume, &usage, request.read_only).map_err(|denied| match denied {
            Denied::Never(why) => VolumeError::Refused(why),
            Denied::NotYet(why) => {
                let lack = Lack::Claim { usage: usage.clone(), read_only: request.read_only };
                let wait = (self.key.clone(), lack);
                self.catalog.waits.locked().note(&request.alloc, wait, &self.catalog.list());
                VolumeError::Busy(why, Some(freed))
            }
        })?;
        self.catalog.waits.locked().end(&request.alloc);
        let node = &self.catalog.node;
        self.save(|volume| {
            volume.usage = Some(usage);
            volume.nodes.entry(node.clone()).or_insert_with(|| NodeUse {
                attachment: Absent,
                vendor_node_id: String::new(),
                publish_context: [].into(),
                staging: Absent,
                staging_dir: CsiDir::staging_name(&self.key),
            });
            volume.claims.push(Claim {
                publish_dir: CsiDir::publish_name(&self.key, &request.alloc),
                alloc: request.alloc,
                job: request.job,
                node: node.clone(),
                label: request.label,
                read_only: request.read_only,
                step: ClaimStep::Taken,
                publication: Absent,
                mounted: false,
                last_error: None,
            });
        })
        .await
    }

    pub fn needs_attach(&self) -> Result<bool> {
        let (volume, plugins) = (self.volume()?, &self.catalog.plugins);
        let plugin = &volume.spec.plugin_id;
        if volume.attachment(&self.catalog.node) == Present {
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

    /// It gives up its place in the plugin's queue once it is `unwanted`.
    pub async fn attach(
        &self,
        alloc: &AllocId,
        caller: &Caller,
        unwanted: &CancellationToken,
    ) -> Result<()> {
        let (volume, claim, on_node) = self.permit(alloc, Step::Attach(self.needs()?))?;
        if on_node.attachment == Present {
            return Ok(());
        }
        // A repeat goes to the node that the first call named.
        let node_id = match on_node.attachment {
            Absent => self.node_info(&volume)?.id,
            _ => on_node.vendor_node_id,
        };
        let mut link = self.link(&volume, Role::Controller, caller).await?;
        let reader_only = volume.usage.iter().any(|it| it.capability.access_mode.is_reader_only());
        let request = csi::ControllerPublishVolumeRequest {
            volume_id: volume_id(&volume),
            node_id: node_id.clone(),
            volume_capability: current_capability(&volume, &link),
            readonly: reader_only && link.instance.controller_can(ControllerCan::PublishReadonly),
            secrets: link.secrets::<csi::ControllerPublishVolumeRequest>(&volume).await?,
            volume_context: volume.context.clone(),
        };
        let node = &self.catalog.node;
        self.begin(alloc, |volume| {
            volume
                .change_node(node, |it| (it.attachment, it.vendor_node_id) = (Uncertain, node_id));
        })
        .await?;
        let gates = self.catalog.plugins.gates(&link.plugin);
        let rank = if claim.last_error.is_some() { Rank::AttachAgain } else { Rank::Attach };
        let Some(_turn) = unwanted.run_until_cancelled(gates.turn(rank)).await else {
            self.note(|volume| volume.change_node(node, |it| it.attachment = on_node.attachment))?;
            return Err(VolumeError::Refused("the allocation has ended".into()));
        };
        match link.client.call(request).await {
            // It stays uncertain, so the release undoes it.
            Ok(reply) if reply.encoded_len() > MAX_KEPT_REPLY_BYTES => {
                Err(link.oversized("ControllerPublishVolume", reply.encoded_len()))
            }
            Ok(reply) => self.note(|volume| {
                volume.change_node(node, |it| {
                    (it.attachment, it.publish_context) = (Present, reply.publish_context);
                });
            }),
            Err(error) => {
                // A detach would likely be refused for the same reason, and hold the claim for ever.
                let exists = error.code() == Some(tonic::Code::AlreadyExists);
                if on_node.attachment == Absent && !error.leaves_doubt() && !exists {
                    self.note(|volume| volume.change_node(node, |it| it.attachment = Absent))?;
                }
                Err(error)
            }
        }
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
    async fn begin(&self, alloc: &AllocId, change: impl FnOnce(&mut Volume)) -> Result<()> {
        self.catalog.waits.locked().end(alloc);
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
            let mut waits = self.catalog.waits.locked();
            waits.note(alloc, (self.key.clone(), Lack::Place { limit }), &volumes);
            if !waits.must_give_way(alloc, &volumes, node) {
                return Err(VolumeError::Busy(why, Some(freed)));
            }
            waits.end(alloc);
            return Err(VolumeError::Refused(format!(
                "{why}, all held by allocations that wait for more; use fewer of its volumes at once"
            )));
        }
        self.save(change).await
    }

    fn needs(&self) -> Result<Needs> {
        Ok(Needs { attach: self.needs_attach()?, stage: self.needs_stage()? })
    }

    fn node_info(&self, volume: &Volume) -> Result<NodeInfo> {
        let instance = self.catalog.plugins.serving(&volume.spec.plugin_id, Role::Node)?;
        instance.node.ok_or_else(|| VolumeError::Refused("the plugin has no node service".into()))
    }
}

/// Looking at a network volume can hang.
async fn is_mount_point(target: &Path) -> std::io::Result<bool> {
    let target = target.to_owned();
    blocking(move || os::is_mount_point(&target)).await
}
