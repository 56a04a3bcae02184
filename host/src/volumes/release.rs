//! The steps that take a volume from an allocation: unpublish, unstage, detach and free.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::mount::UnmountFlags;
use tonic::Code;

use super::gates::Rank;
use super::lock::Locked;
use super::plugin::Role;
use super::record::Presence::{Absent, Uncertain};
use super::record::{Claim, ClaimStep};
use super::requests::volume_id;
use super::rules::Step;
use super::{Caller, Catalog, Result, VolumeError, leftovers};
use crate::data_dir::CsiDir;
use crate::os::Context;
use crate::proto::csi;
use crate::spec::id::{AllocId, VolumeKey};
use crate::sync::blocking;

impl Locked {
    /// Saves a claim's step. It never goes back.
    pub fn advance(&self, alloc: &AllocId, step: ClaimStep) -> Result<()> {
        self.permit(alloc, Step::Advance(step))?;
        self.note(|volume| volume.change_claim(alloc, |claim| claim.advance(step)))
    }

    pub async fn unpublish(&self, alloc: &AllocId, caller: &Caller) -> Result<()> {
        let (volume, claim, _) = self.permit(alloc, Step::Unpublish)?;
        if claim.publication == Absent {
            return Ok(());
        }
        let link = self.link(&volume, Role::Node, caller).await?;
        let request = csi::NodeUnpublishVolumeRequest {
            volume_id: volume_id(&volume),
            target_path: link.path(Path::new(&claim.publish_dir).join(CsiDir::TARGET)),
        };
        self.save(|volume| {
            volume.change_claim(alloc, |claim| {
                claim.publication = Uncertain;
                claim.advance(ClaimStep::Unpublishing);
            });
        })
        .await?;
        let reply = link.client.call(request).await.map(drop);
        confirm_unmounted(reply, self.host_path(&volume, &claim.publish_dir)).await?;
        self.note(|volume| volume.change_claim(alloc, |claim| claim.publication = Absent))
    }

    pub async fn unstage(&self, alloc: &AllocId, caller: &Caller) -> Result<()> {
        let (volume, claim, on_node) = self.permit(alloc, Step::Unstage)?;
        if on_node.staging == Absent {
            return Ok(());
        }
        let link = self.link(&volume, Role::Node, caller).await?;
        let request = csi::NodeUnstageVolumeRequest {
            volume_id: volume_id(&volume),
            staging_target_path: link.path(&on_node.staging_dir),
        };
        self.save(|volume| volume.change_node(&claim.node, |it| it.staging = Uncertain)).await?;
        let reply = link.client.call(request).await.map(drop);
        confirm_unmounted(reply, self.host_path(&volume, &on_node.staging_dir)).await?;
        self.note(|volume| volume.change_node(&claim.node, |it| it.staging = Absent))
    }

    pub async fn detach(&self, alloc: &AllocId, caller: &Caller) -> Result<()> {
        let (volume, claim, on_node) = self.permit(alloc, Step::Detach)?;
        if on_node.attachment == Absent {
            return Ok(());
        }
        let mut link = self.link(&volume, Role::Controller, caller).await?;
        let request = csi::ControllerUnpublishVolumeRequest {
            volume_id: volume_id(&volume),
            // Never empty, which would detach every node: registration refuses an empty node id.
            node_id: on_node.vendor_node_id,
            secrets: link.secrets::<csi::ControllerUnpublishVolumeRequest>(&volume).await?,
        };
        self.save(|volume| volume.change_node(&claim.node, |it| it.attachment = Uncertain)).await?;
        let gates = self.catalog.plugins.gates(&link.plugin);
        let rank = if claim.last_error.is_some() { Rank::DetachAgain } else { Rank::Detach };
        let _turn = gates.turn(rank).await;
        match link.client.call(request).await {
            // The volume or the node is gone, and nothing is attached to what does not exist.
            Err(error) if error.code() == Some(Code::NotFound) => {}
            reply => _ = reply?,
        }
        self.note(|volume| {
            volume.change_node(&claim.node, |it| {
                (it.attachment, it.publish_context) = (Absent, [].into());
            });
        })
    }

    pub async fn free(&self, alloc: &AllocId) -> Result<()> {
        self.permit(alloc, Step::Free)?;
        self.save(|volume| volume.remove_claim(alloc)).await?;
        self.catalog.changed.send_replace(());
        Ok(())
    }

    /// Keeps the latest failure with the claim, for `volume status`.
    pub fn set_last_error(&self, alloc: &AllocId, error: Option<String>) {
        // Only a plugin that stays for this release needs telling. A setup would wake itself.
        let releasing =
            |claim: &Claim| claim.step != ClaimStep::Taken && claim.last_error.is_none();
        let first_failure =
            error.is_some() && self.volume().is_ok_and(|it| it.claim(alloc).is_some_and(releasing));
        _ = self.note(|volume| volume.change_claim(alloc, |claim| claim.last_error = error));
        if first_failure {
            self.catalog.changed.send_replace(());
        }
    }

    /// Tries each step once, and records it as done whatever the plugin says. Returns the failures.
    async fn abandon(&self, alloc: &AllocId, caller: &Caller) -> Result<Vec<String>> {
        let (volume, claim, on_node) = self.permit(alloc, Step::Unpublish)?;
        let mut failures = Vec::new();
        if let Err(error) = self.unpublish(alloc, caller).await {
            failures.push(format!("unpublish: {error}"));
            unmount_all(self.host_path(&volume, &claim.publish_dir)).await?;
            self.note(|volume| volume.change_claim(alloc, |claim| claim.publication = Absent))?;
        }
        if volume.other_users(&claim.node, alloc) == 0 {
            if let Err(error) = self.unstage(alloc, caller).await {
                failures.push(format!("unstage: {error}"));
                unmount_all(self.host_path(&volume, &on_node.staging_dir)).await?;
                self.note(|volume| volume.change_node(&claim.node, |it| it.staging = Absent))?;
            }
            if let Err(error) = self.detach(alloc, caller).await {
                failures.push(format!("detach: {error}"));
                self.note(|volume| volume.change_node(&claim.node, |it| it.attachment = Absent))?;
            }
        }
        self.free(alloc).await?;
        Ok(failures)
    }
}

impl Catalog {
    /// The operator's override for a release that cannot finish. The allocation's processes must
    /// have exited. Returns what the plugin did not confirm.
    pub async fn force_release(
        self: &Arc<Self>,
        key: &VolumeKey,
        alloc: &AllocId,
        caller: &Caller,
    ) -> Result<Vec<String>> {
        let locked = self.lock(key).await;
        match locked.volume()?.claim(alloc) {
            Some(_) => locked.abandon(alloc, caller).await,
            None => Ok(Vec::new()),
        }
    }
}

/// The mount table has the last word. Plugins answer OK for a mount that they forgot, and
/// NOT_FOUND for one that they removed when an earlier reply was lost.
async fn confirm_unmounted(reply: Result<()>, dir: PathBuf) -> Result<()> {
    let not_found = match reply {
        Ok(()) => None,
        Err(error) if error.code() == Some(Code::NotFound) => Some(error),
        Err(error) => return Err(error),
    };
    let Some(mount) = blocking(move || leftovers::clear(&dir)).await?.pop() else { return Ok(()) };
    let said = not_found.map_or("the plugin reported success".into(), |error| error.to_string());
    let message = format!("{said}, but {} is still mounted", mount.display());
    Err(VolumeError::Plugin { code: Code::Internal, message })
}

async fn unmount_all(dir: PathBuf) -> Result<()> {
    blocking(move || {
        // Each round may uncover a mount that lay under another.
        while let Some(mount) = leftovers::clear(&dir)?.pop() {
            rustix::mount::unmount(&mount, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW)
                .context(format_args!("unmount {}", mount.display()))?;
        }
        Ok(())
    })
    .await
}
