//! The calls about snapshots.

use piton_spec::id::PluginId;
use piton_spec::job::Vars;
use piton_spec::secret::{Secret, Secrets};
use piton_volumes::SnapshotRequest;

use crate::error::{Error, Result};
use crate::proto::api::{Snapshot, VolumeResponse};
use crate::{Agent, status};

/// What a plugin is given with a call about snapshots.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct SnapshotOptions {
    parameters: Vars,
    secrets: Secrets,
}

impl SnapshotOptions {
    /// No parameter and no secret.
    pub fn new() -> Self {
        Self::default()
    }

    /// A setting of the plugin's own. Only [`Agent::create_snapshot`] sends these.
    pub fn parameter(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.parameters.insert(name.into(), value.into());
        self
    }

    /// A secret, which is laid over the volume's own.
    pub fn secret(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.secrets.insert(name.into(), Secret::new(value.into()));
        self
    }
}

impl Agent {
    /// Takes a snapshot of a volume. Repeating a `name` resumes a request that failed. Once one has
    /// succeeded, the name is refused.
    pub async fn create_snapshot(
        &self,
        volume: &str,
        name: &str,
        options: SnapshotOptions,
    ) -> Result<Snapshot> {
        let SnapshotOptions { parameters, secrets } = options;
        let request =
            SnapshotRequest { volume: self.key(volume)?, name: name.into(), parameters, secrets };
        let snapshot = self
            .core("volume snapshot create")?
            .volumes
            .create_snapshot(request)
            .await
            .map_err(Error::of)?;
        Ok(status::volumes::snapshot(snapshot, Some(name.into())))
    }

    /// The snapshots that a plugin has.
    pub async fn snapshots(&self, plugin: &str, options: SnapshotOptions) -> Result<Vec<Snapshot>> {
        let plugin = PluginId::new(plugin).map_err(Error::of)?;
        let all = self
            .core("volume snapshot list")?
            .volumes
            .list_snapshots(plugin.clone(), options.secrets)
            .await;
        let named = all.map_err(Error::of)?.into_iter().map(|snapshot| {
            let name = self.node().catalog.snapshot_name(&plugin, &snapshot.snapshot_id);
            status::volumes::snapshot(snapshot, name)
        });
        Ok(named.collect())
    }

    /// Creates the volume `id` from a snapshot, which is given by its name or its id. It gets the
    /// plugin and the settings of the volume `like`, or else of the one that was snapshotted.
    pub async fn restore_snapshot(
        &self,
        snapshot: &str,
        id: &str,
        like: Option<&str>,
    ) -> Result<VolumeResponse> {
        let like = like.map(|id| self.key(id)).transpose()?;
        let spec = self.node().catalog.restored_spec(snapshot.into(), self.key(id)?, like.as_ref());
        let spec = spec.map_err(piton_lifecycle::Error::from).map_err(Error::of)?;
        Ok(self.respond(
            &*self.core("volume create")?.volumes.create(spec).await.map_err(Error::of)?,
            Vec::new(),
        ))
    }

    /// Destroys a snapshot, which is given by its name or its id.
    pub async fn delete_snapshot(
        &self,
        plugin: &str,
        snapshot: &str,
        options: SnapshotOptions,
    ) -> Result<()> {
        let plugin = PluginId::new(plugin).map_err(Error::of)?;
        self.core("volume snapshot delete")?
            .volumes
            .delete_snapshot(plugin, snapshot.into(), options.secrets)
            .await
            .map_err(Error::of)
    }
}
