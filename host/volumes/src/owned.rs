//! The volumes and snapshots that hooks make. Each is recorded with its hook, which alone of all
//! hooks can delete it.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use piton_spec::id::{HookName, PluginId, VolumeKey};
use piton_spec::volume::VolumeSpec;
use sha2::{Digest, Sha256};

use crate::catalog::missing;
use crate::plugin::Role;
use crate::record::{Phase, Volume};
use crate::snapshot_names::{Cut, NamedSnapshot, SnapshotOwner};
use crate::snapshots::SnapshotRequest;
use crate::{Caller, Catalog, Result, VolumeError};

/// Of one hook for one volume.
const MAX_SNAPSHOTS: usize = 256;
/// Leaves room for a digest and a namespace within the 128 bytes that CSI gives a name.
const MAX_READABLE_BYTES: usize = 80;

/// The catalog as one hook may change it. Its methods must not be dropped half way.
pub struct HookStorage {
    pub catalog: Arc<Catalog>,
    pub hook: HookName,
    pub caller: Caller,
}

pub struct OwnSnapshot {
    pub name: String,
    /// Set once it is ready to use.
    pub id: Option<String>,
}

impl HookStorage {
    /// `is_wanted` is asked under the volume's lock, so that no creation can follow a deletion that
    /// found nothing.
    pub async fn create_volume(
        &self,
        spec: VolumeSpec,
        is_wanted: impl FnOnce() -> bool,
    ) -> Result<()> {
        let (key, catalog) = (spec.key(), &self.catalog);
        let locked = catalog.lock(&key).await;
        if !is_wanted() {
            return Err(VolumeError::Refused("the allocation has ended".into()));
        }
        if let Ok(volume) = locked.volume() {
            self.check_own(&volume)?;
            match volume.phase {
                Phase::Ready => return Ok(()),
                Phase::Creating => {}
                Phase::Deleting => {
                    return Err(VolumeError::Busy(
                        format!("volume {} is being deleted", key.id),
                        None,
                    ));
                }
            }
        }
        self.require_controller(&spec.plugin_id)?;
        let spec = VolumeSpec { name: Some(self.name_at_plugin(&key, "", None)), ..spec };
        catalog.create_locked(&locked, spec, Some(self.hook.clone()), &self.caller).await
    }

    pub async fn delete_volume(&self, key: &VolumeKey) -> Result<()> {
        let locked = self.catalog.lock(key).await;
        let freed = self.catalog.next_change();
        let Ok(volume) = locked.volume() else { return Ok(()) };
        self.check_own(&volume)?;
        if let Some(claim) = volume.claims.first() {
            let why =
                format!("allocation {} has yet to release volume {}", claim.alloc.short(), key.id);
            return Err(VolumeError::Busy(why, Some(freed)));
        }
        self.require_controller(&volume.spec.plugin_id)?;
        self.catalog.delete_locked(&locked, &self.caller).await
    }

    /// Returns the snapshot's id.
    pub async fn create_snapshot(&self, key: &VolumeKey, name: &str) -> Result<String> {
        let (catalog, names) = (&self.catalog, &self.catalog.snapshot_names);
        let created = catalog.next_change();
        let volume = catalog.get(key).filter(|volume| volume.phase != Phase::Creating);
        let volume =
            volume.ok_or_else(|| VolumeError::Busy(missing(key).to_string(), Some(created)))?;
        let (plugin, given) =
            (volume.spec.plugin_id.clone(), self.name_at_plugin(key, name, Some(volume.created)));
        let earlier = names.named(&plugin, &given);
        let mut record = match earlier.clone() {
            Some(NamedSnapshot { owner: None, .. }) => {
                return Err(VolumeError::Refused(format!(
                    "the operator has a snapshot named {given:?}"
                )));
            }
            Some(NamedSnapshot { cut: Some(cut), finished: true, .. }) => return Ok(cut.id),
            Some(unfinished) => unfinished,
            None if self.records(key).len() >= MAX_SNAPSHOTS => {
                return Err(VolumeError::Refused(format!(
                    "a hook keeps at most {MAX_SNAPSHOTS} snapshots of a volume; delete some"
                )));
            }
            None => {
                let owner = Some(SnapshotOwner {
                    hook: self.hook.clone(),
                    volume: key.clone(),
                    volume_created: volume.created,
                    name: name.into(),
                    asked: SystemTime::now(),
                });
                NamedSnapshot {
                    plugin,
                    name: given,
                    cut: None,
                    finished: false,
                    owner,
                    source: Some(volume.spec.clone()),
                }
            }
        };
        self.require_controller(&record.plugin)?;
        if earlier.is_none() {
            names.save(record.clone()).await?;
        }
        let cut = catalog.cut_until_ready(&request(key, &record), &self.caller).await;
        let snapshot = cut.inspect_err(|error| {
            if earlier.is_none() && !error.leaves_doubt() {
                names.forget(&record.plugin, &record.name);
            }
        })?;
        record.cut = Some(Cut::of(&snapshot));
        record.finished = snapshot.ready_to_use;
        names.save(record).await?;
        if !snapshot.ready_to_use {
            let why = format!("snapshot {} is not ready yet", snapshot.snapshot_id);
            return Err(VolumeError::Busy(why, None));
        }
        Ok(snapshot.snapshot_id)
    }

    /// Oldest first.
    pub fn snapshots(&self, key: &VolumeKey) -> Vec<OwnSnapshot> {
        let own = |(owner, record): (SnapshotOwner, NamedSnapshot)| OwnSnapshot {
            name: owner.name,
            id: record.cut.filter(|_| record.finished).map(|cut| cut.id),
        };
        self.records(key).into_iter().map(own).collect()
    }

    pub async fn delete_snapshot(&self, key: &VolumeKey, name: &str) -> Result<()> {
        let Some((_, record)) = self.records(key).into_iter().find(|(it, _)| it.name == name)
        else {
            return Err(VolumeError::Refused(format!(
                "it has made no snapshot {name:?} of volume {}, and may delete no other",
                key.id
            )));
        };
        self.require_controller(&record.plugin)?;
        let (catalog, caller) = (&self.catalog, &self.caller);
        let id = match &record.cut {
            Some(cut) => cut.id.clone(),
            // Only the plugin's answer tells whether there is a snapshot, and what its id is.
            None => catalog.cut(&request(key, &record), caller).await?.snapshot_id,
        };
        let secrets = catalog.get(key).map(|it| it.spec.secrets.clone()).unwrap_or_default();
        catalog.destroy_snapshot(&record.plugin, id, secrets, caller).await?;
        catalog.snapshot_names.forget(&record.plugin, &record.name);
        Ok(())
    }

    /// Once another volume has the id, those of the earlier one are out of the hook's reach.
    fn records(&self, key: &VolumeKey) -> Vec<(SnapshotOwner, NamedSnapshot)> {
        let created = self.catalog.get(key).map(|volume| volume.created);
        let is_own = |owner: &SnapshotOwner| {
            owner.hook == self.hook
                && owner.volume == *key
                && created.is_none_or(|it| it == owner.volume_created)
        };
        let mut records = self.catalog.snapshot_names.owned(is_own);
        records.sort_by_key(|(owner, _)| owner.asked);
        records
    }

    fn check_own(&self, volume: &Volume) -> Result<()> {
        if volume.owner.as_ref() == Some(&self.hook) {
            return Ok(());
        }
        Err(VolumeError::Refused(format!(
            "volume {} exists, and this hook did not make it",
            volume.spec.id
        )))
    }

    /// A hook's call does not wait for a plugin, but the plugin is asked for.
    fn require_controller(&self, plugin: &PluginId) -> Result<()> {
        let serving = self.catalog.plugins.serving(plugin, Role::Controller);
        serving.map(drop).inspect_err(|_| self.catalog.want_plugin(plugin))
    }

    /// A plugin answers a repeated name with what it has, so no other hook, volume, node or operator
    /// may come upon this one.
    fn name_at_plugin(&self, key: &VolumeKey, name: &str, created: Option<SystemTime>) -> String {
        let readable = [&self.hook, &*key.id, name]
            .join("-")
            .replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let readable =
            readable[..readable.floor_char_boundary(MAX_READABLE_BYTES)].trim_end_matches('-');
        let created = created
            .and_then(|it| it.duration_since(UNIX_EPOCH).ok())
            .unwrap_or_default()
            .as_nanos();
        let digest =
            Sha256::digest(format!("{}/{}/{key}/{created}/{name}", self.catalog.node, self.hook));
        format!("{readable}-{}", hex::encode(&digest[..6]))
    }
}

fn request(key: &VolumeKey, record: &NamedSnapshot) -> SnapshotRequest {
    let (parameters, secrets) = Default::default();
    SnapshotRequest { volume: key.clone(), name: record.name.clone(), parameters, secrets }
}
