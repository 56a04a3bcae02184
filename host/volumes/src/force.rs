//! The operator's override for a release that cannot finish.

use std::path::PathBuf;
use std::sync::Arc;

use piton_os::Context;
use piton_os::sync::blocking;
use piton_spec::id::{AllocId, VolumeKey};
use rustix::mount::UnmountFlags;

use crate::lock::Locked;
use crate::owner::{ClaimOwner, LocalClaims};
use crate::record::Presence::Absent;
use crate::rules::Step;
use crate::{Caller, Catalog, Result, leftovers};

impl Catalog {
    /// The allocation's processes must have exited. Returns what the plugin did not confirm.
    pub async fn force_release(
        self: &Arc<Self>,
        key: &VolumeKey,
        alloc: &AllocId,
        caller: &Caller,
    ) -> Result<Vec<String>> {
        let locked = self.lock(key).await;
        match locked.volume()?.claim(alloc) {
            Some(_) => abandon(&locked, alloc, caller).await,
            None => Ok(Vec::new()),
        }
    }
}

/// Tries each step once, and records it as done whatever the plugin says. Returns the failures.
async fn abandon(locked: &Locked, alloc: &AllocId, caller: &Caller) -> Result<Vec<String>> {
    let (volume, claim, on_node) = locked.permit(alloc, Step::Unpublish)?;
    let mut failures = Vec::new();
    if let Err(error) = locked.unpublish(alloc, caller).await {
        failures.push(format!("unpublish: {error}"));
        unmount_all(locked.host_path(&volume, &claim.publish_dir)).await?;
        locked.note(|volume| volume.change_claim(alloc, |claim| claim.publication = Absent))?;
    }
    if volume.other_users(&claim.node, alloc) == 0 {
        if let Err(error) = locked.unstage(alloc, caller).await {
            failures.push(format!("unstage: {error}"));
            unmount_all(locked.host_path(&volume, &on_node.staging_dir)).await?;
            locked.note(|volume| volume.change_node(&claim.node, |it| it.staging = Absent))?;
        }
        if let Err(error) = LocalClaims.detach(locked, alloc, caller).await {
            failures.push(format!("detach: {error}"));
            locked.note(|volume| volume.change_node(&claim.node, |it| it.attachment = Absent))?;
        }
    }
    LocalClaims.free(locked, alloc).await?;
    Ok(failures)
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
