//! Who decides claims and attachments. Staging and publication are always the node's.

use std::sync::Arc;

use piton_csi as csi;
use piton_spec::id::{AllocId, VolumeKey};
use prost::Message;
use tokio_util::sync::CancellationToken;
use tonic::Code;

use crate::client::MAX_KEPT_REPLY_BYTES;
use crate::gates::{Lane, Rank};
use crate::lock::Locked;
use crate::plugin::{ControllerCan, Role};
use crate::record::Presence::{Absent, Present, Uncertain};
use crate::record::{ClaimRequest, Usage};
use crate::requests::{current_capability, volume_id};
use crate::rules::{self, Denied, Step};
use crate::waits::Lack;
use crate::{Caller, Catalog, Result, VolumeError};

/// Each method is one step of the `csi` hook, called under the volume's lock and repeated until it
/// succeeds. It records in the volume what the node's own steps go by.
#[async_trait::async_trait]
pub trait ClaimOwner: Send + Sync {
    /// Takes a volume's lock for a hook, as [`Catalog::try_lock`] does.
    fn try_lock(&self, catalog: &Arc<Catalog>, key: &VolumeKey, lane: Lane) -> Result<Locked> {
        catalog.try_lock(key, lane)
    }

    /// Makes the allocation a user of the volume, unless it is one.
    async fn claim(&self, locked: &Locked, request: ClaimRequest) -> Result<()>;

    /// It gives up its place in any queue once it is `unwanted`.
    async fn attach(
        &self,
        locked: &Locked,
        alloc: &AllocId,
        caller: &Caller,
        unwanted: &CancellationToken,
    ) -> Result<()>;

    async fn detach(&self, locked: &Locked, alloc: &AllocId, caller: &Caller) -> Result<()>;

    async fn free(&self, locked: &Locked, alloc: &AllocId) -> Result<()>;
}

/// The node's own catalog decides, and calls the plugin's controller itself.
pub struct LocalClaims;

#[async_trait::async_trait]
impl ClaimOwner for LocalClaims {
    async fn claim(&self, locked: &Locked, request: ClaimRequest) -> Result<()> {
        let freed = locked.catalog.next_change();
        let volume = locked.volume()?;
        if volume.claim(&request.alloc).is_some() {
            return Ok(());
        }
        let mount_options = request.usage.mount_options.over(&volume.spec.mount_options);
        let usage = Usage { mount_options, ..request.usage };
        rules::admit(&volume, &usage, request.read_only).map_err(|denied| match denied {
            Denied::Never(why) => VolumeError::Refused(why),
            Denied::NotYet(why) => {
                let lack = Lack::Claim { usage: usage.clone(), read_only: request.read_only };
                let wait = (locked.key.clone(), lack);
                locked.catalog.waits.lock().note(&request.alloc, wait, &locked.catalog.list());
                VolumeError::Busy(why, Some(freed))
            }
        })?;
        locked.catalog.waits.lock().end(&request.alloc);
        // It reaches the disk with the "uncertain" that comes before its first effect. A crash
        // before then loses a claim on which nothing rests.
        locked.note(|volume| {
            volume.add_claim(&locked.catalog.node, ClaimRequest { usage, ..request })
        })
    }

    async fn attach(
        &self,
        locked: &Locked,
        alloc: &AllocId,
        caller: &Caller,
        unwanted: &CancellationToken,
    ) -> Result<()> {
        let (volume, claim, on_node) = locked.permit(alloc, Step::Attach(locked.needs()?))?;
        if on_node.attachment == Present {
            return Ok(());
        }
        // A repeat goes to the node that the first call named.
        let node_id = match on_node.attachment {
            Absent => locked.node_info(&volume)?.id,
            _ => on_node.vendor_node_id,
        };
        let mut link = locked.link(&volume, Role::Controller, caller).await?;
        let reader_only = volume.usage.iter().any(|it| it.capability.access_mode.is_reader_only());
        let request = csi::ControllerPublishVolumeRequest {
            volume_id: volume_id(&volume),
            node_id: node_id.clone(),
            volume_capability: current_capability(&volume, &link),
            readonly: reader_only && link.instance.controller_can(ControllerCan::PublishReadonly),
            secrets: link.secrets::<csi::ControllerPublishVolumeRequest>(&volume).await?,
            volume_context: volume.context.clone(),
        };
        let node = &locked.catalog.node;
        locked
            .begin(alloc, |volume| {
                volume.change_node(node, |it| {
                    (it.attachment, it.vendor_node_id) = (Uncertain, node_id)
                });
            })
            .await?;
        let gates = locked.catalog.plugins.gates(&link.plugin);
        let rank = if claim.last_error.is_some() { Rank::AttachAgain } else { Rank::Attach };
        let Some(_turn) = unwanted.run_until_cancelled(gates.turn(rank)).await else {
            locked
                .note(|volume| volume.change_node(node, |it| it.attachment = on_node.attachment))?;
            return Err(VolumeError::Refused("the allocation has ended".into()));
        };
        match link.client.call(request).await {
            // It stays uncertain, so the release undoes it.
            Ok(reply) if reply.encoded_len() > MAX_KEPT_REPLY_BYTES => {
                Err(link.oversized("ControllerPublishVolume", reply.encoded_len()))
            }
            Ok(reply) => locked.note(|volume| {
                volume.change_node(node, |it| {
                    (it.attachment, it.publish_context) = (Present, reply.publish_context);
                });
            }),
            Err(error) => {
                // A detach would likely be refused for the same reason, and hold the claim for ever.
                let exists = error.code() == Some(tonic::Code::AlreadyExists);
                if on_node.attachment == Absent && !error.leaves_doubt() && !exists {
                    locked.note(|volume| volume.change_node(node, |it| it.attachment = Absent))?;
                }
                Err(error)
            }
        }
    }

    async fn detach(&self, locked: &Locked, alloc: &AllocId, caller: &Caller) -> Result<()> {
        let (volume, claim, on_node) = locked.permit(alloc, Step::Detach)?;
        if on_node.attachment == Absent {
            return Ok(());
        }
        let mut link = locked.link(&volume, Role::Controller, caller).await?;
        let request = csi::ControllerUnpublishVolumeRequest {
            volume_id: volume_id(&volume),
            // Never empty, which would detach every node: registration refuses an empty node id.
            node_id: on_node.vendor_node_id,
            secrets: link.secrets::<csi::ControllerUnpublishVolumeRequest>(&volume).await?,
        };
        locked
            .save(|volume| volume.change_node(&claim.node, |it| it.attachment = Uncertain))
            .await?;
        let gates = locked.catalog.plugins.gates(&link.plugin);
        let rank = if claim.last_error.is_some() { Rank::DetachAgain } else { Rank::Detach };
        let _turn = gates.turn(rank).await;
        match link.client.call(request).await {
            // The volume or the node is gone, and nothing is attached to what does not exist.
            Err(error) if error.code() == Some(Code::NotFound) => {}
            reply => _ = reply?,
        }
        locked.note(|volume| {
            volume.change_node(&claim.node, |it| {
                (it.attachment, it.publish_context) = (Absent, [].into());
            });
        })
    }

    async fn free(&self, locked: &Locked, alloc: &AllocId) -> Result<()> {
        locked.permit(alloc, Step::Free)?;
        locked.save(|volume| volume.remove_claim(alloc)).await?;
        locked.catalog.changed.notify_waiters();
        Ok(())
    }
}
