//! The plugins in the catalog, and which instance serves.

use std::collections::BTreeMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use piton_spec::id::PluginId;
use piton_state::store::{Batch, Store};
use tokio::sync::{Notify, Semaphore};

use crate::gates::Gates;
use crate::plugin::{Expected, Instance, InstanceKey, Plugin, Role};
use crate::{Result, VolumeError, Wake};

pub struct Plugins {
    store: Store,
    attach_concurrency: usize,
    records: ArcSwap<BTreeMap<PluginId, Arc<Plugin>>>,
    /// Keeps the store's order the same as that of `records`.
    writing: Mutex<()>,
    expected: ArcSwap<BTreeMap<PluginId, Expected>>,
    gates: Mutex<BTreeMap<PluginId, Arc<Gates>>>,
    changed: Arc<Notify>,
}

impl Plugins {
    pub(super) fn new(store: Store, saved: Vec<Plugin>, attach_concurrency: usize) -> Self {
        let records = saved.into_iter().map(|plugin| (plugin.id.clone(), Arc::new(plugin)));
        Self {
            store,
            attach_concurrency: attach_concurrency.clamp(1, Semaphore::MAX_PERMITS),
            records: ArcSwap::from_pointee(records.collect()),
            writing: Mutex::default(),
            expected: ArcSwap::default(),
            gates: Mutex::default(),
            changed: Arc::default(),
        }
    }

    pub fn get(&self, id: &str) -> Option<Arc<Plugin>> {
        self.records.load().get(id).cloned()
    }

    pub fn list(&self) -> Vec<Arc<Plugin>> {
        self.records.load().values().cloned().collect()
    }

    pub fn expected(&self, id: &str) -> Option<Expected> {
        self.expected.load().get(id).cloned()
    }

    /// Says which plugins the current jobs run. Each is listed from now on, registered or not.
    pub fn expect(&self, expected: BTreeMap<PluginId, Expected>) {
        let new: Vec<_> = expected.keys().filter(|id| self.get(id).is_none()).cloned().collect();
        let expected = Arc::new(expected);
        if self.expected.swap(expected.clone()) != expected {
            self.changed.notify_waiters();
        }
        new.iter().for_each(|id| self.change(id, |_| ()));
    }

    /// Whether the plugin's volumes must wait for a controller.
    pub fn requires_controller(&self, id: &str) -> bool {
        self.get(id).is_some_and(|plugin| plugin.has_controller)
            || self.expected(id).is_some_and(|expected| expected.controllers > 0)
    }

    /// The newest healthy instance in a role.
    pub(super) fn serving(&self, id: &PluginId, role: Role) -> Result<Instance> {
        let wake = self.next_change();
        let plugin = self.get(id);
        if let Some(instance) = plugin.as_ref().and_then(|plugin| plugin.serving(role).next()) {
            return Ok(instance.clone());
        }
        let instances = plugin.iter().flat_map(|plugin| &plugin.instances);
        let unhealthy = instances.filter(|it| it.plays(role)).find_map(|it| it.unhealthy.clone());
        let why = match (self.expected(id).map(|it| it.failure), unhealthy) {
            (Some(Some(why)), _) | (_, Some(why)) => why,
            (Some(None), None) => "it has not registered yet".into(),
            (None, None) => "no job runs it".into(),
        };
        Err(VolumeError::Busy(format!("the {role} of plugin {id} is not ready: {why}"), Some(wake)))
    }

    /// Resolves at the next registration or change of health.
    pub fn next_change(&self) -> Wake {
        Box::pin(self.changed.clone().notified_owned())
    }

    pub(super) fn gates(&self, id: &PluginId) -> Arc<Gates> {
        let new = || Gates::new(self.attach_concurrency);
        self.gates.lock().entry(id.clone()).or_insert_with(|| Arc::new(new())).clone()
    }

    /// Changes a copy of the record, which is made if it is missing. Losing the change in a crash
    /// only makes an instance register again.
    pub(super) fn change(&self, id: &PluginId, change: impl FnOnce(&mut Plugin)) {
        let _writing = self.writing.lock();
        let before = self.get(id);
        let mut plugin = before.as_deref().cloned().unwrap_or_else(|| Plugin::new(id.clone()));
        change(&mut plugin);
        if before.as_deref() == Some(&plugin) {
            return;
        }
        self.store.commit_later(Batch::of(&plugin));
        let mut records = BTreeMap::clone(&self.records.load());
        records.insert(id.clone(), Arc::new(plugin));
        self.records.store(Arc::new(records));
        self.changed.notify_waiters();
    }

    /// Removes the instances that `gone` picks, and no others.
    pub fn remove_instances(&self, gone: impl Fn(&InstanceKey) -> bool) {
        for plugin in self.list() {
            if plugin.instances.iter().any(|instance| gone(&instance.key)) {
                self.change(&plugin.id, |plugin| plugin.instances.retain(|it| !gone(&it.key)));
            }
        }
    }

    /// Forgets each plugin that no instance, job or volume refers to, and counts them.
    pub(super) fn collect(&self, has_volumes: impl Fn(&PluginId) -> bool) -> usize {
        let _writing = self.writing.lock();
        let mut records = BTreeMap::clone(&self.records.load());
        let unused = records.extract_if(.., |id, plugin| {
            plugin.instances.is_empty() && self.expected(id).is_none() && !has_volumes(id)
        });
        let forgotten = unused.fold(0, |count, (id, _)| {
            self.store.commit_later(Batch::default().delete::<Plugin>(&id));
            self.gates.lock().remove(&id);
            count + 1
        });
        self.records.store(Arc::new(records));
        forgotten
    }
}
