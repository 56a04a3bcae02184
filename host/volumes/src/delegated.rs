//! Claims and attachments that a cluster's servers decide. The node keeps a note of each volume
//! that it uses, for its own steps.

use std::collections::BTreeMap;
use std::sync::Arc;

use piton_spec::id::{AllocId, ExternalId, PluginId, VolumeKey};
use piton_spec::job::Vars;
use piton_spec::secret::Secrets;
use piton_spec::volume::{Capability, MountOptions, VolumeSpec};
use tokio_util::sync::CancellationToken;

use crate::cell::Cell;
use crate::gates::Lane;
use crate::lock::Locked;
use crate::owner::ClaimOwner;
use crate::record::Presence::{Absent, Present};
use crate::record::{ClaimRequest, Phase, Usage, Volume};
use crate::rules::{self, Denied, Step};
use crate::{Caller, Catalog, Result, VolumeError, or_poll};

/// What a note names until the servers have said more.
const UNKNOWN_PLUGIN: &str = "(unknown)";

/// Those who own the claims. Both calls can be repeated.
#[async_trait::async_trait]
pub trait Authority: Send + Sync {
    /// Claims the volume, and attaches it to this node.
    async fn claim(
        &self,
        key: &VolumeKey,
        alloc: &AllocId,
        capability: Capability,
        read_only: bool,
    ) -> Result<Granted, NotGranted>;

    /// Frees a claim. It detaches the volume too, unless an allocation that is meant to run has it.
    async fn release(&self, key: &VolumeKey, alloc: &AllocId) -> Result<(), String>;
}

pub struct Granted {
    pub plugin_id: PluginId,
    pub external_id: ExternalId,
    pub capacity_bytes: u64,
    pub context: Vars,
    pub publish_context: Vars,
    pub secrets: Secrets,
    pub mount_options: MountOptions,
}

pub enum NotGranted {
    /// Nothing was recorded.
    Refused(String),
    /// The claim may stand.
    Uncertain(String),
}

pub struct DelegatedClaims<A>(pub A);

#[async_trait::async_trait]
impl<A: Authority> ClaimOwner for DelegatedClaims<A> {
    fn try_lock(&self, catalog: &Arc<Catalog>, key: &VolumeKey, lane: Lane) -> Result<Locked> {
        if !catalog.volumes.load().contains_key(key) {
            let cell = Arc::new(Cell::of(blank_note(key)?));
            catalog.volumes.rcu(|cells| {
                let mut cells = BTreeMap::clone(cells);
                cells.entry(key.clone()).or_insert_with(|| cell.clone());
                cells
            });
        }
        catalog.try_lock(key, lane)
    }

    async fn claim(&self, locked: &Locked, request: ClaimRequest) -> Result<()> {
        let (freed, volume, node) =
            (locked.catalog.next_change(), locked.volume()?, &locked.catalog.node);
        let (alloc, asked, read_only) =
            (request.alloc.clone(), request.usage.clone(), request.read_only);
        let over = |base| Usage { mount_options: asked.mount_options.over(base), ..asked.clone() };
        let is_new = volume.claim(&alloc).is_none();
        if is_new {
            let usage = over(&volume.spec.mount_options);
            if let Err(Denied::NotYet(why) | Denied::Never(why)) =
                rules::has_room(&volume, &usage, read_only)
            {
                return Err(VolumeError::Busy(why, Some(or_poll(freed))));
            }
            locked.save(|volume| volume.add_claim(node, ClaimRequest { usage, ..request })).await?;
        }
        let granted = match self.0.claim(&locked.key, &alloc, asked.capability, read_only).await {
            Ok(granted) => granted,
            Err(NotGranted::Refused(why)) if is_new => {
                locked.note(|volume| volume.remove_claim(&alloc))?;
                return Err(VolumeError::Busy(why, Some(or_poll(freed))));
            }
            Err(NotGranted::Refused(why) | NotGranted::Uncertain(why)) => {
                return Err(VolumeError::Busy(why, None));
            }
        };
        let usage = over(&granted.mount_options);
        locked.note(|volume| {
            if volume.staging(node) == Absent && !volume.is_published_on(node) {
                volume.usage = Some(usage);
            }
            volume.change_claim(&alloc, |claim| claim.is_unconfirmed = false);
            note_grant(volume, locked, granted);
        })
    }

    /// A claim attaches, so this is left to do only after a reboot.
    async fn attach(
        &self,
        locked: &Locked,
        alloc: &AllocId,
        _: &Caller,
        _: &CancellationToken,
    ) -> Result<()> {
        let (volume, claim, on_node) = locked.permit(alloc, Step::Attach(locked.needs()?))?;
        let Some(usage) = volume.usage.as_ref().filter(|_| on_node.attachment != Present) else {
            return Ok(());
        };
        match self.0.claim(&locked.key, alloc, usage.capability, claim.read_only).await {
            Ok(granted) => locked.note(|volume| note_grant(volume, locked, granted)),
            Err(NotGranted::Refused(why) | NotGranted::Uncertain(why)) => {
                Err(VolumeError::Busy(why, None))
            }
        }
    }

    /// It only consents. The servers detach when the claim is freed.
    async fn detach(&self, locked: &Locked, alloc: &AllocId, _: &Caller) -> Result<()> {
        let (_, claim, _) = locked.permit(alloc, Step::Detach)?;
        locked
            .save(|volume| {
                volume.change_node(&claim.node, |it| {
                    (it.attachment, it.publish_context) = (Absent, [].into())
                })
            })
            .await
    }

    async fn free(&self, locked: &Locked, alloc: &AllocId) -> Result<()> {
        let (volume, claim, on_node) = locked.permit(alloc, Step::Free)?;
        let others: Vec<_> =
            volume.claims.iter().filter(|it| it.alloc != *alloc && !it.is_unconfirmed).collect();
        let mut departed = on_node.departed;
        departed.push(alloc.clone());
        // Servers would detach it under users that have been told to stop, so the last one reports all.
        if others.is_empty() || others.iter().any(|other| !locked.catalog.is_leaving(&other.alloc))
        {
            // Otherwise a crash could make the node believe in a mount that it has given up.
            locked.catalog.store.commit(Default::default()).await?;
            for alloc in std::mem::take(&mut departed) {
                self.0
                    .release(&locked.key, &alloc)
                    .await
                    .map_err(|why| VolumeError::Busy(why, None))?;
            }
        }
        let change = |volume: &mut Volume| {
            volume.change_node(&claim.node, |it| it.departed = departed);
            volume.remove_claim(alloc);
            if volume.claims.is_empty() {
                volume.spec.secrets.clear();
            }
        };
        locked.save(change).await?;
        locked.catalog.changed.notify_waiters();
        Ok(())
    }
}

impl Catalog {
    /// Forgets the notes of volumes that nothing on this node claims.
    pub async fn forget_unclaimed(self: &Arc<Self>) -> Result<()> {
        for volume in self.list().iter().filter(|it| it.is_delegated && it.claims.is_empty()) {
            let locked = self.lock(&volume.spec.key()).await;
            if locked.volume().is_ok_and(|it| it.claims.is_empty()) {
                locked.replace(None).await?;
            }
        }
        Ok(())
    }

    /// Grows the file system of a volume whose storage has grown, if it is mounted here.
    pub async fn expand_on_node(
        self: &Arc<Self>,
        key: &VolumeKey,
        bytes: u64,
        caller: &Caller,
    ) -> Result<()> {
        let locked = self.lock(key).await;
        if locked.volume().is_err() {
            return Ok(());
        }
        locked.save(|it| (it.capacity_bytes, it.owes_node_expansion) = (bytes, true)).await?;
        locked.expand_in_place(caller).await
    }
}

fn note_grant(volume: &mut Volume, locked: &Locked, granted: Granted) {
    let Granted {
        plugin_id,
        external_id,
        capacity_bytes,
        context,
        publish_context,
        secrets,
        mount_options,
    } = granted;
    let node = &locked.catalog.node;
    // A mount is undone by the names that it was made with.
    if volume.staging(node) == Absent && !volume.is_published_on(node) {
        (volume.spec.plugin_id, volume.external_id) = (plugin_id, Some(external_id));
        volume.spec.mount_options = mount_options;
    }
    (volume.capacity_bytes, volume.context, volume.spec.secrets) =
        (capacity_bytes, context, secrets);
    volume.change_node(node, |it| (it.attachment, it.publish_context) = (Present, publish_context));
}

fn blank_note(key: &VolumeKey) -> Result<Volume> {
    let (name, external_id, capabilities, content, mount_options, secrets, parameters, context) =
        Default::default();
    let spec = VolumeSpec {
        id: key.id.clone(),
        namespace: key.namespace.clone(),
        plugin_id: PluginId::new(UNKNOWN_PLUGIN)
            .map_err(|error| VolumeError::Refused(error.to_string()))?,
        capacity_min_bytes: 0,
        capacity_max_bytes: 0,
        required_topologies: Vec::new(),
        preferred_topologies: Vec::new(),
        name,
        external_id,
        capabilities,
        content,
        mount_options,
        secrets,
        parameters,
        context,
    };
    Ok(Volume { is_delegated: true, ..Volume::new(spec, Phase::Ready) })
}
