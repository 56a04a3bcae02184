//! The names of the snapshots that were asked for here. CSI takes a name, and never gives it back.

use std::collections::BTreeMap;
use std::time::SystemTime;

use parking_lot::Mutex;
use piton_csi as csi;
use piton_spec::id::{HookName, PluginId, VolumeKey};
use piton_spec::volume::VolumeSpec;
use piton_state::store::{Batch, Record, Store, StoreError};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct NamedSnapshot {
    pub plugin: PluginId,
    pub name: String,
    /// `None` from before the call until the plugin has answered.
    pub cut: Option<Cut>,
    /// Whether the request that made it has succeeded. Until then, repeating the name resumes it.
    pub finished: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<SnapshotOwner>,
    /// The volume as it was, so that the snapshot can be restored once that is gone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<VolumeSpec>,
}

/// The hook that asked for a snapshot, and may delete it.
#[derive(Clone, Serialize, Deserialize)]
pub struct SnapshotOwner {
    pub hook: HookName,
    pub volume: VolumeKey,
    /// Tells the volume from a later one of its id.
    pub volume_created: SystemTime,
    /// The hook's own name for it.
    pub name: String,
    pub asked: SystemTime,
}

/// Tells a snapshot from a later one of its name, which some plugins give the same id.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Cut {
    pub id: String,
    /// Seconds and nanoseconds, by the plugin's clock.
    at: Option<(i64, i32)>,
}

impl Cut {
    pub fn of(snapshot: &csi::Snapshot) -> Self {
        let at = snapshot.creation_time.map(|time| (time.seconds, time.nanos));
        Self { id: snapshot.snapshot_id.clone(), at }
    }
}

impl Record for NamedSnapshot {
    const TABLE: &'static str = "snapshots";

    fn key(&self) -> String {
        key(&self.plugin, &self.name)
    }
}

fn key(plugin: &PluginId, name: &str) -> String {
    format!("{plugin}/{name}")
}

pub struct SnapshotNames {
    store: Store,
    by_key: Mutex<BTreeMap<String, NamedSnapshot>>,
}

impl SnapshotNames {
    pub fn new(store: Store, snapshots: Vec<NamedSnapshot>) -> Self {
        Self { store, by_key: Mutex::new(snapshots.into_iter().map(|it| (it.key(), it)).collect()) }
    }

    pub fn named(&self, plugin: &PluginId, name: &str) -> Option<NamedSnapshot> {
        self.by_key.lock().get(&key(plugin, name)).cloned()
    }

    pub fn with_id(&self, plugin: &PluginId, id: &str) -> Option<NamedSnapshot> {
        let has_id = |it: &&NamedSnapshot| it.cut.as_ref().is_some_and(|cut| cut.id == id);
        self.by_key.lock().values().filter(|it| it.plugin == *plugin).find(has_id).cloned()
    }

    /// Those of any plugin that have this name or id.
    pub fn called(&self, given: &str) -> Vec<NamedSnapshot> {
        let is_it = |it: &&NamedSnapshot| {
            it.cut.as_ref().is_some_and(|cut| cut.id == given || it.name == given)
        };
        self.by_key.lock().values().filter(is_it).cloned().collect()
    }

    pub fn owned(
        &self,
        is_wanted: impl Fn(&SnapshotOwner) -> bool,
    ) -> Vec<(SnapshotOwner, NamedSnapshot)> {
        let wanted = |it: &NamedSnapshot| {
            Some((it.owner.as_ref().filter(|owner| is_wanted(owner))?.clone(), it.clone()))
        };
        self.by_key.lock().values().filter_map(wanted).collect()
    }

    pub async fn save(&self, snapshot: NamedSnapshot) -> Result<(), StoreError> {
        self.store.commit(Batch::of(&snapshot)).await?;
        self.by_key.lock().insert(snapshot.key(), snapshot);
        Ok(())
    }

    /// It is not waited for, so that a snapshot can be deleted on a full disk.
    pub fn forget(&self, plugin: &PluginId, name: &str) {
        let key = key(plugin, name);
        self.by_key.lock().remove(&key);
        self.store.commit_later(Batch::default().delete::<NamedSnapshot>(key));
    }
}
