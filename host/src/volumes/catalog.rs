//! The volumes, read as immutable snapshots and changed only under a volume's lock.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use arc_swap::{ArcSwap, ArcSwapOption};
use tokio::sync::{Notify, OwnedMutexGuard, OwnedSemaphorePermit, watch};
use tokio_util::sync::CancellationToken;

use super::paths::{self, Paths};
use super::plugin::{InstanceKey, Plugin};
use super::plugins::{Plugins, next_change};
use super::record::{Presence, Volume};
use super::waits::Waits;
use super::{Result, VolumeError, Wake};
use crate::os;
use crate::spec::config::CsiConfig;
use crate::spec::id::{AllocId, NodeId, PluginId, VolumeKey};
use crate::store::{Batch, Store};
use crate::sync::Unpoisoned;

pub struct Catalog {
    pub node: NodeId,
    pub plugins: Plugins,
    pub(super) store: Store,
    pub(super) paths: Paths,
    pub(super) config: CsiConfig,
    /// Each volume has a cell of its own, so a change to one copies nothing of the others.
    volumes: ArcSwap<BTreeMap<VolumeKey, Arc<Cell>>>,
    /// Held from checking that no other volume names the same storage until this one does.
    pub(super) naming: tokio::sync::Mutex<()>,
    /// Told when a volume appears, or a claim is freed or fails.
    pub(super) changed: watch::Sender<()>,
    /// Allocations that have been told to stop, and have yet to release their claims.
    pub(super) leaving: Mutex<BTreeSet<AllocId>>,
    pub(super) waits: Mutex<Waits>,
    /// Abandons the CSI calls in flight.
    pub(super) closed: CancellationToken,
}

#[derive(Default)]
struct Cell {
    record: ArcSwapOption<Volume>,
    lock: Arc<tokio::sync::Mutex<()>>,
    lock_ended: Arc<Notify>,
}

impl Catalog {
    /// `dir` holds the plugins' sockets and mounts.
    pub fn new(
        store: Store,
        node: NodeId,
        dir: PathBuf,
        config: CsiConfig,
        (volumes, plugins): (Vec<Volume>, Vec<Plugin>),
    ) -> Arc<Self> {
        let cells = volumes.into_iter().map(|volume| {
            let key = volume.spec.key();
            (key, Arc::new(Cell { record: ArcSwapOption::from_pointee(volume), ..Cell::default() }))
        });
        Arc::new(Self {
            node,
            plugins: Plugins::new(store.clone(), plugins, config.attach_concurrency),
            store,
            paths: Paths { root: dir },
            config,
            volumes: ArcSwap::from_pointee(cells.collect()),
            naming: tokio::sync::Mutex::default(),
            changed: watch::Sender::new(()),
            leaving: Mutex::default(),
            waits: Mutex::default(),
            closed: CancellationToken::new(),
        })
    }

    pub fn get(&self, key: &VolumeKey) -> Option<Arc<Volume>> {
        self.volumes.load().get(key)?.record.load_full()
    }

    pub fn list(&self) -> Vec<Arc<Volume>> {
        self.volumes.load().values().filter_map(|cell| cell.record.load_full()).collect()
    }

    /// Resolves when a volume next appears, or a claim is freed or fails.
    pub fn next_change(&self) -> Wake {
        next_change(&self.changed)
    }

    /// Takes a volume's lock for a hook. It never waits, since the hook's instance would too.
    pub fn try_lock(self: &Arc<Self>, key: &VolumeKey) -> Result<Locked> {
        let created = self.next_change();
        let cell = self.volumes.load().get(key).cloned();
        let Some((volume, cell)) = cell.and_then(|cell| Some((cell.record.load_full()?, cell)))
        else {
            return Err(VolumeError::Busy(missing(key).to_string(), Some(created)));
        };
        let busy = |why: String, ended: &Arc<Notify>| {
            VolumeError::Busy(why, Some(Box::pin(ended.clone().notified_owned())))
        };
        let plugin = &volume.spec.plugin_id;
        let gates = self.plugins.gates(plugin);
        let permit = gates.locks.clone().try_acquire_owned().map_err(|_| {
            busy(format!("plugin {plugin} is busy with other volumes"), &gates.lock_ended)
        })?;
        let guard = cell.lock.clone().try_lock_owned().map_err(|_| {
            // The permit goes back unused, so another volume's waiter can have it.
            gates.lock_ended.notify_one();
            busy(format!("another call about volume {} is in flight", key.id), &cell.lock_ended)
        })?;
        let held = Some((guard, Some(permit)));
        let plugin_lock_ended = Some(gates.lock_ended.clone());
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

    /// Where a volume is published for an allocation, and whether only for reading.
    pub fn publication(&self, key: &VolumeKey, alloc: &AllocId) -> Result<(PathBuf, bool)> {
        let volume = self.get(key).ok_or_else(|| missing(key))?;
        let refused = |why: &str| VolumeError::Refused(format!("volume {} {why}", key.id));
        let claim = volume.claim(alloc).filter(|claim| claim.publication == Presence::Present);
        let claim = claim.ok_or_else(|| refused("is not published for this allocation"))?;
        let dir = self.paths.mount_dir(&volume.spec.plugin_id).join(&claim.publish_dir);
        let target = dir.join(paths::TARGET);
        // What a task wrote there would land on the agent's own disk, and be lost.
        if claim.mounted && !os::is_mount_point(&target)? {
            return Err(refused("was unmounted behind the agent's back"));
        }
        Ok((target, claim.read_only))
    }

    /// Says whether an allocation is on its way to releasing its claims. Their plugins stay for it.
    pub fn set_leaving(&self, alloc: &AllocId, leaving: bool) {
        if leaving {
            self.leaving.locked().insert(alloc.clone());
            self.waits.locked().end(alloc);
        } else {
            self.leaving.locked().remove(alloc);
        }
    }

    /// Removes what is left of an instance whose task will not run again.
    pub fn forget_instance(&self, key: &InstanceKey) -> io::Result<()> {
        self.plugins.remove_instances(|instance| instance == key);
        os::remove_tree(&self.paths.socket_dir(key))
    }

    /// Forgets unused plugins with their mount directories, and counts them.
    pub fn collect_plugins(&self) -> usize {
        let used: BTreeSet<PluginId> =
            self.list().iter().map(|volume| volume.spec.plugin_id.clone()).collect();
        self.plugins.collect(|id| {
            let has_volumes = used.contains(id);
            if !has_volumes {
                _ = std::fs::remove_dir(self.paths.mount_dir(id));
            }
            has_volumes
        })
    }

    /// Lets the mounts of a plugin in its own mount namespace reach the agent's.
    pub fn share_mounts(&self) -> io::Result<()> {
        paths::create_dir(&self.paths.mounts(), 0o711)?;
        os::make_shared(&self.paths.mounts())
    }

    /// Undoes [`Catalog::share_mounts`], unless a plugin or a mount may still rely on it.
    pub fn unshare_mounts(&self) {
        // Each plugin's task has a socket directory from before it starts until it is released.
        if std::fs::read_dir(self.paths.sockets()).into_iter().flatten().next().is_none() {
            _ = os::undo_make_shared(&self.paths.mounts());
        }
    }

    /// Abandons the calls in flight.
    pub fn close(&self) {
        self.closed.cancel();
    }
}

pub fn missing(key: &VolumeKey) -> VolumeError {
    VolumeError::NotFound(format!(
        "there is no volume {} in namespace {}; add it with `piton volume create` or `register`",
        key.id, key.namespace
    ))
}

/// A volume's lock. Its holder alone changes the record and calls the plugin about the volume.
///
/// A method that is dropped half way may leave memory behind the disk, or a call in flight with
/// the lock gone. So callers that can be cancelled go through [`crate::sync::uninterrupted`].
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
    /// the disk already says "uncertain", which stays true.
    pub(super) fn note(&self, change: impl FnOnce(&mut Volume)) -> Result<()> {
        if let Some(volume) = self.changed_copy(change)? {
            self.catalog.store.commit_later(Batch::of(&volume));
            self.cell.record.store(Some(Arc::new(volume)));
        }
        Ok(())
    }

    /// Adds, replaces or removes the whole record, durably.
    pub(super) async fn replace(&self, volume: Option<Volume>) -> Result<()> {
        let batch = match &volume {
            Some(volume) => Batch::of(volume),
            None => Batch::default().delete::<Volume>(&self.key),
        };
        self.catalog.store.commit(batch).await?;
        self.cell.record.store(volume.map(Arc::new));
        Ok(())
    }

    fn changed_copy(&self, change: impl FnOnce(&mut Volume)) -> Result<Option<Volume>> {
        let before = self.volume()?;
        let mut volume = Volume::clone(&before);
        change(&mut volume);
        let (version, modified) = (before.version + 1, SystemTime::now());
        Ok((volume != *before).then_some(Volume { version, modified, ..volume }))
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
