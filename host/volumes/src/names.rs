//! The names under which plugins are asked to create storage.
//!
//! A plugin answers a repeated name with the same storage, and knows no namespaces. So each name
//! belongs to one namespace for as long as its storage may exist, also after `volume deregister`.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use piton_spec::id::{Namespace, PluginId};
use piton_spec::volume::VolumeSpec;
use piton_state::store::{Batch, Record, Store};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct StorageName {
    plugin: PluginId,
    namespace: Namespace,
    /// The volume file's `name`, or else its `id`.
    name: String,
    /// What the plugin was given.
    given: String,
}

impl Record for StorageName {
    const TABLE: &'static str = "storage-names";

    fn key(&self) -> String {
        format!("{}/{}/{}", self.plugin, self.namespace, self.name)
    }
}

impl StorageName {
    /// The name that a volume gets unless another has it.
    fn preferred(spec: &VolumeSpec) -> Self {
        let name = spec.name.as_deref().unwrap_or(&spec.id).to_owned();
        let given = if spec.namespace == Namespace::default() {
            name.clone()
        } else {
            format!("{}-{name}", spec.namespace)
        };
        Self { plugin: spec.plugin_id.clone(), namespace: spec.namespace.clone(), name, given }
    }
}

/// Whether creating both volumes would give them one storage.
pub fn have_one_name(one: &VolumeSpec, other: &VolumeSpec) -> bool {
    StorageName::preferred(one).key() == StorageName::preferred(other).key()
}

pub struct StorageNames {
    store: Store,
    by_key: Mutex<BTreeMap<String, StorageName>>,
}

impl StorageNames {
    pub fn new(store: Store, names: Vec<StorageName>) -> Self {
        Self { store, by_key: Mutex::new(names.into_iter().map(|it| (it.key(), it)).collect()) }
    }

    /// The volume's name at its plugin. A new one reaches the disk with the next commit, so the
    /// caller saves the volume before it calls the plugin.
    pub fn reserve(&self, spec: &VolumeSpec) -> String {
        let mut wanted = StorageName::preferred(spec);
        let mut names = self.by_key.lock();
        if let Some(earlier) = names.get(&wanted.key()) {
            return earlier.given.clone();
        }
        while names.values().any(|it| it.plugin == wanted.plugin && it.given == wanted.given) {
            wanted.given += &format!("-{:08x}", fastrand::u32(..));
        }
        self.store.commit_later(Batch::of(&wanted));
        names.entry(wanted.key()).or_insert(wanted).given.clone()
    }

    pub fn has(&self, spec: &VolumeSpec) -> bool {
        self.by_key.lock().contains_key(&StorageName::preferred(spec).key())
    }

    /// Frees the name of storage that has been destroyed.
    pub fn release(&self, spec: &VolumeSpec) {
        let key = StorageName::preferred(spec).key();
        let mut names = self.by_key.lock();
        if names.remove(&key).is_some() {
            self.store.commit_later(Batch::default().delete::<StorageName>(key));
        }
    }
}
