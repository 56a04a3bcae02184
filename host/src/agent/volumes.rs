//! The operator's commands about volumes and snapshots.

use std::sync::Arc;

use super::{Agent, AgentError, Result};
use crate::proto::csi::Snapshot;
use crate::report::{Event, EventKind};
use crate::runner::Stage;
use crate::spec::id::{AllocId, PluginId, VolumeKey};
use crate::spec::secret::Secrets;
use crate::spec::volume::VolumeSpec;
use crate::sync::uninterrupted;
use crate::volumes::{self, Caller, Catalog, SnapshotRequest, Volume};

impl Agent {
    /// Creates the storage. For a volume that exists, it applies the changes and any expansion.
    pub async fn create_volume(self: &Arc<Self>, spec: VolumeSpec) -> Result<Arc<Volume>> {
        self.node.store.check_space()?;
        let (key, plugin) = (spec.key(), spec.plugin_id.clone());
        self.with_plugin(plugin, async move |catalog, caller| catalog.create(spec, &caller).await)
            .await?;
        self.announce_volume(&key, "is ready");
        self.volume(&key)
    }

    pub async fn register_volume(self: &Arc<Self>, spec: VolumeSpec) -> Result<Arc<Volume>> {
        self.node.store.check_space()?;
        let (key, plugin) = (spec.key(), spec.plugin_id.clone());
        self.with_plugin(plugin, async move |catalog, caller| {
            catalog.register(spec, &caller).await
        })
        .await?;
        self.announce_volume(&key, "is registered");
        self.volume(&key)
    }

    pub async fn deregister_volume(&self, key: VolumeKey) -> Result<()> {
        let (catalog, volume) = (self.node.catalog.clone(), key.clone());
        uninterrupted(async move { catalog.deregister(&volume).await }).await?;
        self.announce_volume(&key, "is deregistered");
        Ok(())
    }

    pub async fn delete_volume(self: &Arc<Self>, key: VolumeKey) -> Result<()> {
        let (plugin, volume) = (self.volume(&key)?.spec.plugin_id.clone(), key.clone());
        self.with_plugin(plugin, async move |catalog, caller| {
            catalog.delete(&volume, &caller).await
        })
        .await?;
        self.announce_volume(&key, "is deleted");
        Ok(())
    }

    /// Frees one claim, or all, whatever the plugin says. Returns what it did not confirm.
    pub async fn detach_volume(
        self: &Arc<Self>,
        key: VolumeKey,
        only: Option<AllocId>,
    ) -> Result<Vec<String>> {
        let volume = self.volume(&key)?;
        let mut claims: Vec<_> = volume.claims.iter().map(|claim| claim.alloc.clone()).collect();
        claims.retain(|alloc| only.as_ref().is_none_or(|only| only == alloc));
        if claims.is_empty() {
            return Err(AgentError::NotFound(match only {
                Some(only) => {
                    format!("allocation {} has no claim on volume {}", only.short(), key.id)
                }
                None => format!("volume {} has no claim to free", key.id),
            }));
        }
        let allocs = self.allocs();
        if let Some(live) =
            allocs.iter().find(|it| claims.contains(it.id()) && it.state().stage < Stage::Ended)
        {
            return Err(AgentError::Refused(format!(
                "allocation {} may still be using volume {}; stop job {} first",
                live.id().short(),
                key.id,
                live.placement().job.header.id
            )));
        }
        let (catalog, caller, volume) =
            (self.node.catalog.clone(), self.node.hooks.operator(), key.clone());
        let unconfirmed = uninterrupted(async move {
            let mut unconfirmed = Vec::new();
            for alloc in claims {
                unconfirmed.extend(catalog.force_release(&volume, &alloc, &caller).await?);
            }
            Ok::<_, AgentError>(unconfirmed)
        });
        let unconfirmed = unconfirmed.await?;
        self.announce_volume(
            &key,
            &format!("was detached by force, with {} steps unconfirmed", unconfirmed.len()),
        );
        Ok(unconfirmed)
    }

    pub async fn create_snapshot(self: &Arc<Self>, request: SnapshotRequest) -> Result<Snapshot> {
        let plugin = self.volume(&request.volume)?.spec.plugin_id.clone();
        self.with_plugin(plugin, async move |catalog, caller| {
            catalog.create_snapshot(request, &caller).await
        })
        .await
    }

    pub async fn list_snapshots(
        self: &Arc<Self>,
        plugin: PluginId,
        secrets: Secrets,
    ) -> Result<Vec<Snapshot>> {
        self.with_plugin(plugin.clone(), async move |catalog, caller| {
            catalog.list_snapshots(&plugin, secrets, &caller).await
        })
        .await
    }

    pub async fn delete_snapshot(
        self: &Arc<Self>,
        plugin: PluginId,
        id: String,
        secrets: Secrets,
    ) -> Result<()> {
        self.with_plugin(plugin.clone(), async move |catalog, caller| {
            catalog.delete_snapshot(&plugin, id, secrets, &caller).await
        })
        .await
    }

    pub fn volume(&self, key: &VolumeKey) -> Result<Arc<Volume>> {
        Ok(self.node.catalog.get(key).ok_or_else(|| volumes::missing(key))?)
    }

    /// Runs work to its end, after starting the bundled plugin if it is the one needed.
    async fn with_plugin<T: Send + 'static, F: Future<Output = volumes::Result<T>> + Send>(
        self: &Arc<Self>,
        plugin: PluginId,
        work: impl FnOnce(Arc<Catalog>, Caller) -> F + Send + 'static,
    ) -> Result<T> {
        let this = self.clone();
        uninterrupted(async move {
            // A plugin that a drain has stopped will not come, however long the call waits.
            if this.node.catalog.plugins.get(&plugin).is_none_or(|it| it.instances.is_empty()) {
                this.refuse_if_draining()?;
            }
            this.ensure_plugin(&plugin).await?;
            Ok(work(this.node.catalog.clone(), this.node.hooks.operator()).await?)
        })
        .await
    }

    fn announce_volume(&self, key: &VolumeKey, what: &str) {
        self.node.bus.publish(Arc::new(Event::new(EventKind::Volume, format!("{key} {what}"))));
    }
}
