//! The steps that take a volume from an allocation on this node: unpublish and unstage.

use std::path::{Path, PathBuf};

use piton_csi as csi;
use piton_os::sync::blocking;
use piton_spec::id::AllocId;
use piton_state::data_dir::CsiDir;
use tonic::Code;

use crate::lock::Locked;
use crate::plugin::Role;
use crate::record::Presence::{Absent, Uncertain};
use crate::record::{Claim, ClaimStep};
use crate::requests::volume_id;
use crate::rules::Step;
use crate::{Caller, Result, VolumeError, leftovers};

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

    /// Keeps the latest failure with the claim, for `volume status`.
    pub fn set_last_error(&self, alloc: &AllocId, error: Option<String>) {
        // Only a plugin that stays for this release needs telling. A setup would wake itself.
        let releasing =
            |claim: &Claim| claim.step != ClaimStep::Taken && claim.last_error.is_none();
        let first_failure =
            error.is_some() && self.volume().is_ok_and(|it| it.claim(alloc).is_some_and(releasing));
        _ = self.note(|volume| volume.change_claim(alloc, |claim| claim.last_error = error));
        if first_failure {
            self.catalog.changed.notify_waiters();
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
