//! The calls about volumes and plugins.

use piton_os::sync::blocking;
use piton_parser::{Parsed, SourceFile, parse_volume};
use piton_spec::id::AllocId;
use piton_spec::volume::VolumeSpec;

use crate::error::{Error, Result};
use crate::proto::api::{Plugin, Volume, VolumeResponse};
use crate::{Agent, prefix, status};

/// What messages call a volume file that came as text.
const UNNAMED: &str = "<volume>";

impl Agent {
    /// Has a plugin create the volume that a volume file describes. If the volume exists, this
    /// applies the file's changes, such as a larger capacity.
    pub async fn create_volume(&self, text: &str) -> Result<VolumeResponse> {
        self.create_from(SourceFile::new(UNNAMED, text)).await
    }

    /// Records storage that already exists, as a volume file describes it.
    pub async fn register_volume(&self, text: &str) -> Result<VolumeResponse> {
        self.register_from(SourceFile::new(UNNAMED, text)).await
    }

    /// Forgets a volume, and keeps its storage. Refused while it is in use.
    pub async fn deregister_volume(&self, id: &str) -> Result<()> {
        self.core("volume deregister")?.volumes.deregister(self.key(id)?).await.map_err(Error::of)
    }

    /// Destroys a volume and its data. Refused while it is in use.
    pub async fn delete_volume(&self, id: &str) -> Result<()> {
        self.core("volume delete")?.volumes.delete(self.key(id)?).await.map_err(Error::of)
    }

    /// The namespace's volumes, with their claims.
    pub fn volumes(&self) -> Vec<Volume> {
        let catalog = &self.node().catalog;
        let volumes = catalog.list().into_iter().filter(|it| self.covers(&it.spec.namespace));
        volumes.map(|volume| status::volumes::volume(catalog, &volume)).collect()
    }

    /// One volume, by its id or a unique prefix.
    pub fn volume(&self, id: &str) -> Result<Volume> {
        self.namespace()?;
        prefix::find("volume", id, self.volumes(), |volume| &volume.id)
    }

    /// Frees the claim of an allocation that has ended, or with `None` every claim, whatever the
    /// plugin answers. Returns the steps that it did not confirm.
    ///
    /// The storage may then stay attached, writes may be lost, and a second user could corrupt it.
    /// A release resumes by itself once its plugin works, so this is a last resort.
    pub async fn force_detach_volume(
        &self,
        id: &str,
        allocation: Option<&str>,
    ) -> Result<Vec<String>> {
        let only = self.claimant(id, allocation)?;
        self.core("volume detach")?.volumes.detach(self.key(id)?, only).await.map_err(Error::of)
    }

    pub(crate) fn claimant(&self, id: &str, allocation: Option<&str>) -> Result<Option<AllocId>> {
        let volume = self.core("volume detach")?.volumes.get(&self.key(id)?).map_err(Error::of)?;
        let holders = volume.claims.iter().map(|claim| claim.alloc.clone()).collect();
        allocation
            .map(|it| prefix::find("claim", prefix::whole_alloc_id(it)?, holders, |id| id))
            .transpose()
    }

    /// One CSI plugin, by its id or a unique prefix.
    pub fn plugin(&self, id: &str) -> Result<Plugin> {
        prefix::find("plugin", id, self.plugins(), |plugin| &plugin.id)
    }

    /// The CSI plugins.
    pub fn plugins(&self) -> Vec<Plugin> {
        let (catalog, allocs) = (&self.node().catalog, self.shared.placer.allocs());
        let describe = |plugin: &piton_volumes::Plugin| {
            let serving = allocs.iter().filter(|alloc| {
                let placement = alloc.placement();
                let mut served =
                    placement.group().tasks.iter().filter_map(|it| it.csi_plugin.as_ref());
                served.any(|it| it.id == *plugin.id)
            });
            let allocations = serving.map(|alloc| self.describe(alloc)).collect();
            Plugin { allocations, ..status::volumes::plugin(catalog, plugin) }
        };
        catalog.plugins.list().iter().map(|plugin| describe(plugin)).collect()
    }

    pub(super) async fn create_from(&self, file: SourceFile) -> Result<VolumeResponse> {
        let Parsed { value, warnings } = self.parse_volume(file).await?;
        Ok(self.respond(
            &*self.core("volume create")?.volumes.create(value).await.map_err(Error::of)?,
            warnings,
        ))
    }

    pub(super) async fn register_from(&self, file: SourceFile) -> Result<VolumeResponse> {
        let Parsed { value, warnings } = self.parse_volume(file).await?;
        Ok(self.respond(
            &*self.core("volume register")?.volumes.register(value).await.map_err(Error::of)?,
            warnings,
        ))
    }

    async fn parse_volume(&self, file: SourceFile) -> Result<Parsed<VolumeSpec>> {
        let namespace = self.namespace()?;
        blocking(move || parse_volume(&file, &namespace)).await.map_err(Error::of)
    }

    pub(super) fn respond(
        &self,
        volume: &piton_volumes::Volume,
        warnings: Vec<String>,
    ) -> VolumeResponse {
        let volume = Some(status::volumes::volume(&self.node().catalog, volume));
        VolumeResponse { volume, warnings }
    }
}
