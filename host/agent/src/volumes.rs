//! The operator's commands about volumes and snapshots.

use std::sync::Arc;

use piton_csi::Snapshot;
use piton_lifecycle::{Error, Result};
use piton_os::sync::uninterrupted;
use piton_spec::id::{AllocId, PluginId, VolumeKey};
use piton_spec::secret::Secrets;
use piton_spec::volume::VolumeSpec;
use piton_state::report::{Event, EventKind};
use piton_volumes::{self as volumes, Caller, Catalog, SnapshotRequest, Volume};

use crate::local::LocalPlugin;
use crate::planner::Planner;

pub struct Volumes(pub(crate) Arc<Planner>);

impl Volumes {
    /// Creates the storage. For a volume that exists, it applies the changes and any expansion.
    pub async fn create(&self, spec: VolumeSpec) -> Result<Arc<Volume>> {
        self.0.node.store.check_space()?;
        let (key, plugin) = (spec.key(), spec.plugin_id.clone());
        self.with_plugin(plugin, async move |catalog, caller| catalog.create(spec, &caller).await)
            .await?;
        self.announce(&key, "is ready").await;
        self.get(&key)
    }

    pub async fn register(&self, spec: VolumeSpec) -> Result<Arc<Volume>> {
        self.0.node.store.check_space()?;
        let (key, plugin) = (spec.key(), spec.plugin_id.clone());
        self.with_plugin(plugin, async move |catalog, caller| {
            catalog.register(spec, &caller).await
        })
        .await?;
        self.announce(&key, "is registered").await;
        self.get(&key)
    }

    pub async fn deregister(&self, key: VolumeKey) -> Result<()> {
        let (catalog, volume) = (self.0.node.catalog.clone(), key.clone());
        uninterrupted(async move { catalog.deregister(&volume).await }).await?;
        self.announce(&key, "is deregistered").await;
        Ok(())
    }

    pub async fn delete(&self, key: VolumeKey) -> Result<()> {
        let (plugin, volume) = (self.get(&key)?.spec.plugin_id.clone(), key.clone());
        self.with_plugin(plugin, async move |catalog, caller| {
            catalog.delete(&volume, &caller).await
        })
        .await?;
        self.announce(&key, "is deleted").await;
        Ok(())
    }

    /// Frees one claim, or all, whatever the plugin says. Returns what it did not confirm.
    pub async fn detach(&self, key: VolumeKey, only: Option<AllocId>) -> Result<Vec<String>> {
        let volume = self.get(&key)?;
        let mut claims: Vec<_> = volume.claims.iter().map(|claim| claim.alloc.clone()).collect();
        claims.retain(|alloc| only.as_ref().is_none_or(|only| only == alloc));
        if claims.is_empty() {
            return Err(Error::NotFound(match only {
                Some(only) => {
                    format!("allocation {} has no claim on volume {}", only.short(), key.id)
                }
                None => format!("volume {} has no claim to free", key.id),
            }));
        }
        let allocs = self.0.table.allocs();
        if let Some(live) = allocs.iter().find(|it| claims.contains(it.id()) && !it.has_ended()) {
            return Err(Error::Refused(format!(
                "allocation {} may still be using volume {}; stop job {} first",
                live.id().short(),
                key.id,
                live.placement().job.header.id
            )));
        }
        let (catalog, caller, volume) =
            (self.0.node.catalog.clone(), self.0.node.dispatcher.operator(), key.clone());
        let unconfirmed = uninterrupted(async move {
            let mut unconfirmed = Vec::new();
            for alloc in claims {
                unconfirmed.extend(catalog.force_release(&volume, &alloc, &caller).await?);
            }
            Ok::<_, Error>(unconfirmed)
        });
        let unconfirmed = unconfirmed.await?;
        self.announce(
            &key,
            &format!("was detached by force, with {} steps unconfirmed", unconfirmed.len()),
        )
        .await;
        Ok(unconfirmed)
    }

    pub async fn create_snapshot(&self, request: SnapshotRequest) -> Result<Snapshot> {
        let plugin = self.get(&request.volume)?.spec.plugin_id.clone();
        self.with_plugin(plugin, async move |catalog, caller| {
            catalog.create_snapshot(request, &caller).await
        })
        .await
    }

    pub async fn list_snapshots(
        &self,
        plugin: PluginId,
        secrets: Secrets,
    ) -> Result<Vec<Snapshot>> {
        self.with_plugin(plugin.clone(), async move |catalog, caller| {
            catalog.list_snapshots(&plugin, secrets, &caller).await
        })
        .await
    }

    pub async fn delete_snapshot(
        &self,
        plugin: PluginId,
        id: String,
        secrets: Secrets,
    ) -> Result<()> {
        self.with_plugin(plugin.clone(), async move |catalog, caller| {
            catalog.delete_snapshot(&plugin, id, secrets, &caller).await
        })
        .await
    }

    pub fn get(&self, key: &VolumeKey) -> Result<Arc<Volume>> {
        Ok(self.0.node.catalog.get(key).ok_or_else(|| volumes::missing(key))?)
    }

    /// Runs work to its end, after starting the bundled plugin if it is the one needed.
    async fn with_plugin<T: Send + 'static, F: Future<Output = volumes::Result<T>> + Send>(
        &self,
        plugin: PluginId,
        work: impl FnOnce(Arc<Catalog>, Caller) -> F + Send + 'static,
    ) -> Result<T> {
        let planner = self.0.clone();
        uninterrupted(async move {
            // A plugin that a drain has stopped will not come, however long the call waits.
            if planner.node.catalog.plugins.get(&plugin).is_none_or(|it| it.instances.is_empty()) {
                planner.draining.refuse_if_on()?;
            }
            LocalPlugin(&planner).start_if_named(&plugin).await?;
            Ok(work(planner.node.catalog.clone(), planner.node.dispatcher.operator()).await?)
        })
        .await
    }

    /// The command has succeeded, even if its event cannot be stored yet.
    async fn announce(&self, key: &VolumeKey, what: &str) {
        let bus = &self.0.node.bus;
        bus.publish(Arc::new(Event::new(EventKind::Volume, format!("{key} {what}"))));
        _ = bus.save().await;
    }
}
