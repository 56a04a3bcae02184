//! A volume's lock, and the changes to its record that only the holder makes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use piton_spec::id::{AllocId, VolumeKey};
use piton_state::store::Batch;
use tokio::sync::{Notify, OwnedMutexGuard, OwnedSemaphorePermit};

use crate::catalog::{Catalog, missing};
use crate::cell::Cell;
use crate::gates::Lane;
use crate::link::Link;
use crate::plugin::Role;
use crate::record::{Claim, NodeUse, Volume};
use crate::rules::{self, Step};
use crate::{Caller, Result, VolumeError, or_poll};

impl Catalog {
    /// Takes a volume's lock for a hook. It never waits, since the hook's instance would too.
    pub fn try_lock(self: &Arc<Self>, key: &VolumeKey, lane: Lane) -> Result<Locked> {
        let created = self.next_change();
        let cell = self.volumes.load().get(key).cloned();
        let Some((volume, cell)) = cell.and_then(|cell| Some((cell.record.load_full()?, cell)))
        else {
            return Err(VolumeError::Busy(missing(key).to_string(), Some(created)));
        };
        let busy = |why: String, ended: &Arc<Notify>| {
            // The waiter that is woken may never get as far as this lock, and then wakes no other.
            VolumeError::Busy(why, Some(or_poll(Box::pin(ended.clone().notified_owned()))))
        };
        let plugin = &volume.spec.plugin_id;
        let gates = self.plugins.gates(plugin);
        let locks = gates.locks(lane);
        let permit = locks.free.clone().try_acquire_owned().map_err(|_| {
            busy(format!("plugin {plugin} is busy with other volumes"), &locks.ended)
        })?;
        let guard = cell.lock.clone().try_lock_owned().map_err(|_| {
            // The permit goes back unused, so another volume's waiter can have it.
            locks.ended.notify_one();
            busy(format!("another call about volume {} is in flight", key.id), &cell.lock_ended)
        })?;
        if cell.record.load().is_none() {
            return Err(VolumeError::Busy(missing(key).to_string(), Some(Box::pin(async {}))));
        }
        let held = Some((guard, Some(permit)));
        let plugin_lock_ended = Some(locks.ended.clone());
        Ok(Locked { catalog: self.clone(), key: key.clone(), cell, held, plugin_lock_ended })
    }

    /// Takes a volume's lock for the operator, whether or not the volume exists.
    pub(super) async fn lock(self: &Arc<Self>, key: &VolumeKey) -> Locked {
        loop {
            let Some(cell) = self.volumes.load().get(key).cloned() else {
                self.volumes.rcu(|cells| {
                    let mut cells = BTreeMap::clone(cells);
                    cells.entry(key.clone()).or_default();
                    cells
                });
                continue;
            };
            let held = Some((cell.lock.clone().lock_owned().await, None));
            let locked = Locked {
                catalog: self.clone(),
                key: key.clone(),
                cell,
                held,
                plugin_lock_ended: None,
            };
            // The holder before may have removed the cell along with the volume.
            if locked.is_listed() {
                return locked;
            }
        }
    }
}

/// A volume's lock. Its holder alone changes the record and calls the plugin about the volume.
///
/// A method that is dropped half way may leave memory behind the disk, or a call in flight with
/// the lock gone. So callers that can be cancelled go through [`piton_os::sync::uninterrupted`].
pub struct Locked {
    pub(super) catalog: Arc<Catalog>,
    pub(super) key: VolumeKey,
    cell: Arc<Cell>,
    held: Option<(OwnedMutexGuard<()>, Option<OwnedSemaphorePermit>)>,
    plugin_lock_ended: Option<Arc<Notify>>,
}

impl Locked {
    pub fn volume(&self) -> Result<Arc<Volume>> {
        self.cell.record.load_full().ok_or_else(|| missing(&self.key))
    }

    /// Changes a copy of the record, and shows it once it is on disk.
    pub(super) async fn save(&self, change: impl FnOnce(&mut Volume)) -> Result<()> {
        match self.changed_copy(change)? {
            Some(volume) => self.replace(Some(volume)).await,
            None => Ok(()),
        }
    }

    /// Changes the record without waiting for the disk. That suits the outcome of a call, since
    /// the disk already says "uncertain", which stays true. It also suits a new claim.
    pub(super) fn note(&self, change: impl FnOnce(&mut Volume)) -> Result<()> {
        if let Some(volume) = self.changed_copy(change)? {
            let volume = self.stamped(volume);
            self.catalog.store.commit_later(Batch::of(&volume));
            self.cell.record.store(Some(Arc::new(volume)));
        }
        Ok(())
    }

    /// Adds, replaces or removes the whole record, durably.
    pub(super) async fn replace(&self, volume: Option<Volume>) -> Result<()> {
        let volume = volume.map(|volume| self.stamped(volume));
        let batch = match &volume {
            Some(volume) => Batch::of(volume),
            None => Batch::default().delete::<Volume>(&self.key),
        };
        self.catalog.store.commit(batch).await?;
        self.cell.record.store(volume.map(Arc::new));
        Ok(())
    }

    /// The records that a step works on, if the rules allow the step.
    pub(super) fn permit(
        &self,
        alloc: &AllocId,
        step: Step,
    ) -> Result<(Arc<Volume>, Claim, NodeUse)> {
        let volume = self.volume()?;
        let claim = rules::permit(&volume, alloc, step).map_err(VolumeError::Refused)?.clone();
        let on_node = volume.nodes.get(&self.catalog.node).cloned().ok_or_else(|| {
            VolumeError::Refused(format!("volume {} is claimed on another node", self.key.id))
        })?;
        Ok((volume, claim, on_node))
    }

    pub(super) async fn link(&self, volume: &Volume, role: Role, caller: &Caller) -> Result<Link> {
        Ok(self.catalog.link(&volume.spec.plugin_id, role, caller).await?.about(volume))
    }

    /// A path within the plugin's mount directory, as the agent sees it.
    pub(super) fn host_path(&self, volume: &Volume, relative: impl AsRef<Path>) -> PathBuf {
        self.catalog.dir.mount_dir(&volume.spec.plugin_id).join(relative)
    }

    fn changed_copy(&self, change: impl FnOnce(&mut Volume)) -> Result<Option<Volume>> {
        let before = self.volume()?;
        let mut volume = Volume::clone(&before);
        change(&mut volume);
        Ok((volume != *before).then_some(volume))
    }

    /// Makes it the record's next version.
    fn stamped(&self, volume: Volume) -> Volume {
        let version = self.cell.record.load().as_ref().map_or(0, |before| before.version + 1);
        Volume { version, modified: SystemTime::now(), ..volume }
    }

    fn is_listed(&self) -> bool {
        self.catalog.volumes.load().get(&self.key).is_some_and(|it| Arc::ptr_eq(it, &self.cell))
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        if self.cell.record.load().is_none() && self.is_listed() {
            self.catalog.volumes.rcu(|cells| {
                let mut cells = BTreeMap::clone(cells);
                cells.remove(&self.key);
                cells
            });
        }
        self.held = None;
        // One waiter at a time: each wakes the next as its own lock ends.
        self.cell.lock_ended.notify_one();
        self.plugin_lock_ended.iter().for_each(|ended| ended.notify_one());
    }
}
