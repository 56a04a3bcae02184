//! The volumes, read as immutable snapshots and changed only under a volume's lock.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use piton_os as os;
use piton_spec::config::CsiConfig;
use piton_spec::id::{AllocId, NodeId, PluginId, VolumeKey};
use piton_state::data_dir::CsiDir;
use piton_state::store::{Contents, Store, StoreError};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::cell::Cell;
use crate::client::Connector;
use crate::names::{StorageName, StorageNames};
use crate::plugin::{InstanceKey, Plugin};
use crate::plugins::Plugins;
use crate::record::{Presence, Volume};
use crate::snapshot_names::{NamedSnapshot, SnapshotNames};
use crate::waits::Waits;
use crate::{Result, VolumeError, Wake};

/// What the catalog has stored.
#[derive(Default)]
pub struct Records {
    pub volumes: Vec<Volume>,
    plugins: Vec<Plugin>,
    storage_names: Vec<StorageName>,
    snapshots: Vec<NamedSnapshot>,
}

impl Records {
    pub fn take(contents: &mut Contents) -> Result<Self, StoreError> {
        Ok(Self {
            volumes: contents.take()?,
            plugins: contents.take()?,
            storage_names: contents.take()?,
            snapshots: contents.take()?,
        })
    }
}

pub struct Catalog {
    pub node: NodeId,
    pub plugins: Plugins,
    pub(super) store: Store,
    pub(super) dir: CsiDir,
    pub(super) storage_names: StorageNames,
    pub(super) snapshot_names: SnapshotNames,
    pub(super) config: CsiConfig,
    pub(super) connector: Arc<dyn Connector>,
    /// Each volume has a cell of its own, so a change to one copies nothing of the others.
    pub(super) volumes: ArcSwap<BTreeMap<VolumeKey, Arc<Cell>>>,
    /// Held from checking that no other volume names the same storage until this one does.
    pub(super) naming: tokio::sync::Mutex<()>,
    /// Told when a volume appears, or a claim is freed or fails.
    pub(super) changed: Arc<Notify>,
    /// Allocations that have been told to stop, and have yet to release their claims.
    pub(super) leaving: Mutex<BTreeSet<AllocId>>,
    pub(super) waits: Mutex<Waits>,
    /// The plugins that hooks have found missing.
    wanted: Mutex<BTreeSet<PluginId>>,
    newly_wanted: Notify,
    /// Abandons the CSI calls in flight.
    pub(super) closed: CancellationToken,
}

impl Catalog {
    pub fn new(
        store: Store,
        node: NodeId,
        dir: CsiDir,
        config: CsiConfig,
        connector: Arc<dyn Connector>,
        Records { volumes, plugins, storage_names, snapshots }: Records,
    ) -> Arc<Self> {
        let cells = volumes.into_iter().map(|it| (it.spec.key(), Arc::new(Cell::of(it))));
        Arc::new(Self {
            node,
            plugins: Plugins::new(store.clone(), plugins, config.attach_concurrency),
            storage_names: StorageNames::new(store.clone(), storage_names),
            snapshot_names: SnapshotNames::new(store.clone(), snapshots),
            store,
            dir,
            config,
            connector,
            volumes: ArcSwap::from_pointee(cells.collect()),
            naming: tokio::sync::Mutex::default(),
            changed: Arc::default(),
            leaving: Mutex::default(),
            waits: Mutex::default(),
            wanted: Mutex::default(),
            newly_wanted: Notify::new(),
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
        Box::pin(self.changed.clone().notified_owned())
    }

    /// Where a volume is published for an allocation, and whether only for reading.
    pub fn publication(&self, key: &VolumeKey, alloc: &AllocId) -> Result<(PathBuf, bool)> {
        let volume = self.get(key).ok_or_else(|| missing(key))?;
        let refused = |why: &str| VolumeError::Refused(format!("volume {} {why}", key.id));
        let claim = volume.claim(alloc).filter(|claim| claim.publication == Presence::Present);
        let claim = claim.ok_or_else(|| refused("is not published for this allocation"))?;
        let dir = self.dir.mount_dir(&volume.spec.plugin_id).join(&claim.publish_dir);
        let target = dir.join(CsiDir::TARGET);
        // What a task wrote there would land on the agent's own disk, and be lost.
        if claim.mounted && !os::is_mount_point(&target)? {
            return Err(refused("was unmounted behind the agent's back"));
        }
        Ok((target, claim.read_only))
    }

    /// Says whether an allocation is on its way to releasing its claims. Their plugins stay for it.
    pub fn set_leaving(&self, alloc: &AllocId, leaving: bool) {
        if leaving {
            self.leaving.lock().insert(alloc.clone());
            self.waits.lock().end(alloc);
        } else {
            self.leaving.lock().remove(alloc);
        }
    }

    pub fn is_leaving(&self, alloc: &AllocId) -> bool {
        self.leaving.lock().contains(alloc)
    }

    pub(super) fn want_plugin(&self, plugin: &PluginId) {
        self.wanted.lock().insert(plugin.clone());
        self.newly_wanted.notify_one();
    }

    /// Waits until hooks need plugins that do not serve, for a placer that can start them.
    pub async fn wanted_plugins(&self) -> BTreeSet<PluginId> {
        self.newly_wanted.notified().await;
        std::mem::take(&mut self.wanted.lock())
    }

    /// Removes what is left of an instance whose task will not run again.
    pub fn forget_instance(&self, key: &InstanceKey) -> io::Result<()> {
        self.plugins.remove_instances(|instance| instance == key);
        self.dir.remove_socket_dir(&key.alloc, &key.task)
    }

    /// Forgets unused plugins with their mount directories, and counts them.
    pub fn collect_plugins(&self) -> usize {
        let used: BTreeSet<PluginId> =
            self.list().iter().map(|volume| volume.spec.plugin_id.clone()).collect();
        self.plugins.collect(|id| {
            let has_volumes = used.contains(id);
            if !has_volumes {
                _ = std::fs::remove_dir(self.dir.mount_dir(id));
            }
            has_volumes
        })
    }

    /// Lets the mounts of a plugin in its own mount namespace reach the agent's.
    pub fn share_mounts(&self) -> io::Result<()> {
        os::make_shared(&self.dir.mounts())
    }

    /// Undoes [`Catalog::share_mounts`], unless a plugin or a mount may still rely on it.
    pub fn unshare_mounts(&self) {
        // Each plugin's task has a socket directory from before it starts until it is released.
        if !self.dir.has_socket_dirs() {
            _ = os::undo_make_shared(&self.dir.mounts());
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
