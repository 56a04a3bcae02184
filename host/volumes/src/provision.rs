//! How volumes enter and leave the catalog: create, register, delete and deregister.

use std::mem::discriminant;
use std::sync::Arc;

use piton_csi as csi;
use piton_csi::volume_content_source::{SnapshotSource, Type as Source, VolumeSource};
use piton_spec::id::{ExternalId, HookName, VolumeKey};
use piton_spec::volume::{AccessMode, AttachmentMode, Capability, Content, VolumeSpec};
use prost::Message;
use tonic::Code;

use crate::client::MAX_KEPT_REPLY_BYTES;
use crate::link::Link;
use crate::lock::Locked;
use crate::plugin::{ControllerCan, Role};
use crate::record::{Phase, Volume};
use crate::requests::{capabilities, capacity_range, topologies, volume_id};
use crate::{Caller, Catalog, Result, VolumeError, names, rules};

impl Catalog {
    /// Creates the storage, or updates and expands a volume that exists.
    pub async fn create(self: &Arc<Self>, spec: VolumeSpec, caller: &Caller) -> Result<()> {
        self.create_locked(&self.lock(&spec.key()).await, spec, None, caller).await
    }

    pub(super) async fn create_locked(
        &self,
        locked: &Locked,
        spec: VolumeSpec,
        owner: Option<HookName>,
        caller: &Caller,
    ) -> Result<()> {
        let earlier = locked.volume().ok();
        earlier.iter().filter(|it| it.owner != owner).try_for_each(|it| refuse_owned(it))?;
        if earlier.as_ref().is_some_and(|volume| volume.phase != Phase::Creating) {
            return locked.update(spec, caller).await;
        }
        if spec.external_id.is_some() {
            return Err(VolumeError::Refused(format!(
                "the file of volume {} has an external_id, which names storage that exists; add it \
                 with `piton volume register`, or remove external_id to create new storage",
                spec.id
            )));
        }
        if let Some(unfinished) = &earlier {
            rules::permit_update(unfinished, &spec).map_err(VolumeError::Refused)?;
        }
        let spec = keep_origin(spec, earlier.as_deref());
        let volume = Volume { owner, ..Volume::new(spec, Phase::Creating) };
        let is_new_name = !self.storage_names.has(&volume.spec);
        let (mut link, request) = self.creation(&volume, caller).await?;
        // Saved first, so that storage whose reply is lost can be found again by its name.
        locked.add(volume).await?;
        let created = locked.finish_creation(&link, request).await;
        if created.is_err() && locked.volume()?.phase == Phase::Deleting {
            // Under a name that was in use, the storage may be older than this call, and hold data.
            // If destroying it fails, it stays listed as `deleting`.
            let undone = if is_new_name {
                locked.destroy(&mut link).await
            } else {
                locked.replace(None).await
            };
            return undone.and(created);
        }
        // The store's error comes after the plugin has made the storage.
        let made =
            |error: &VolumeError| error.leaves_doubt() || matches!(error, VolumeError::Store(_));
        if created.as_ref().is_err_and(|error| !made(error)) && earlier.is_none() {
            locked.replace(None).await?;
        }
        created
    }

    /// Adds storage that exists already, or updates its volume.
    pub async fn register(self: &Arc<Self>, spec: VolumeSpec, caller: &Caller) -> Result<()> {
        let locked = self.lock(&spec.key()).await;
        if let Ok(volume) = locked.volume() {
            refuse_owned(&volume)?;
            return locked.update(spec, caller).await;
        }
        if spec.content.is_some() && spec.external_id.is_none() {
            return Err(VolumeError::Refused(format!(
                "the file of volume {} has a snapshot_id or clone_id, and registering copies \
                 nothing; use `piton volume create`, or name the copy in external_id",
                spec.id
            )));
        }
        let mut volume = Volume::new(spec, Phase::Ready);
        volume.external_id =
            volume.spec.external_id.clone().or(ExternalId::new(&*volume.spec.id).ok());
        volume.topologies = volume.spec.required_topologies.clone();
        volume.capacity_bytes = volume.spec.capacity_min_bytes;
        // First, or the call could meet one that the other volume has in flight.
        locked.refuse_twin(&volume)?;
        self.validate(&volume, caller).await?;
        let has_maximum = self.is_sized_by_new_maximum(0, &volume.spec, caller).await?;
        locked.add(volume.clone()).await?;
        if has_maximum && let Err(error) = locked.grow(&volume, caller).await {
            locked.replace(None).await?;
            return Err(error);
        }
        Ok(())
    }

    /// The bundled plugin sizes a volume by its `capacity_max`, so it must hear of a new one. Others
    /// size it by the minimum, which already keeps it within any maximum that may be set.
    async fn is_sized_by_new_maximum(
        &self,
        before_bytes: u64,
        now: &VolumeSpec,
        caller: &Caller,
    ) -> Result<bool> {
        let plugin = &now.plugin_id;
        if [0, before_bytes].contains(&now.capacity_max_bytes)
            || !self.plugins.requires_controller(plugin)
        {
            return Ok(false);
        }
        self.await_plugin(plugin, Role::Controller).await?;
        Ok(self.link(plugin, Role::Controller, caller).await?.instance.is_bundled())
    }

    /// Removes a volume from the catalog, and leaves its storage.
    pub async fn deregister(self: &Arc<Self>, key: &VolumeKey) -> Result<()> {
        let locked = self.lock_unused(key).await?;
        locked.replace(None).await
    }

    /// Destroys a volume's storage, and removes it from the catalog.
    pub async fn delete(self: &Arc<Self>, key: &VolumeKey, caller: &Caller) -> Result<()> {
        self.delete_locked(&self.lock_unused(key).await?, caller).await
    }

    /// The volume has no claim.
    pub(super) async fn delete_locked(&self, locked: &Locked, caller: &Caller) -> Result<()> {
        let volume = locked.volume()?;
        if volume.phase == Phase::Creating {
            // Only the plugin's answer tells whether there is storage, and what its id is.
            let (link, request) = self.creation(&volume, caller).await?;
            match locked.finish_creation(&link, request).await {
                Err(_) if locked.volume()?.phase == Phase::Deleting => {}
                Err(error) if cannot_be_made(&error, &link) => return locked.replace(None).await,
                created => created?,
            }
        }
        let can = ControllerCan::CreateDeleteVolume;
        let mut link = self.controller(&volume.spec.plugin_id, can, caller).await?.about(&volume);
        locked.destroy(&mut link).await
    }

    async fn lock_unused(self: &Arc<Self>, key: &VolumeKey) -> Result<Locked> {
        // Checked before the wait too, since a user's slow call may be holding the lock.
        self.get(key).map_or(Ok(()), |volume| refuse_in_use(&volume))?;
        let locked = self.lock(key).await;
        refuse_in_use(&*locked.volume()?)?;
        Ok(locked)
    }

    async fn creation(
        &self,
        volume: &Volume,
        caller: &Caller,
    ) -> Result<(Link, csi::CreateVolumeRequest)> {
        let spec = &volume.spec;
        let can = ControllerCan::CreateDeleteVolume;
        let mut link = self.controller(&spec.plugin_id, can, caller).await?.about(volume);
        let source = match spec.content.clone() {
            None => None,
            Some(Content::Snapshot(given)) => {
                let snapshot_id = self.snapshot_id(&spec.plugin_id, given);
                link.require(ControllerCan::CreateDeleteSnapshot)?;
                Some(Source::Snapshot(SnapshotSource { snapshot_id }))
            }
            Some(Content::Clone(from)) => {
                link.require(ControllerCan::CloneVolume)?;
                Some(Source::Volume(VolumeSource { volume_id: from.to_string() }))
            }
        };
        let (requisite, preferred) =
            (topologies(&spec.required_topologies), topologies(&spec.preferred_topologies));
        let placed = !requisite.is_empty() || !preferred.is_empty();
        if placed && !link.instance.identity.topologies {
            let why = format!("plugin {} has no topologies; remove topology_request", link.plugin);
            return Err(VolumeError::Refused(why));
        }
        let request = csi::CreateVolumeRequest {
            name: self.storage_names.reserve(spec),
            capacity_range: capacity_range(spec.capacity_min_bytes, spec.capacity_max_bytes),
            volume_capabilities: capabilities(spec, &link),
            parameters: spec.parameters.clone(),
            secrets: link.secrets::<csi::CreateVolumeRequest>(volume).await?,
            volume_content_source: source.map(|it| csi::VolumeContentSource { r#type: Some(it) }),
            accessibility_requirements: placed
                .then_some(csi::TopologyRequirement { requisite, preferred }),
            mutable_parameters: [].into(),
        };
        Ok((link, request))
    }

    /// Asks the controller, if there is one, whether the storage can be used as the file says.
    async fn validate(&self, volume: &Volume, caller: &Caller) -> Result<()> {
        let plugin = &volume.spec.plugin_id;
        if !self.plugins.requires_controller(plugin) {
            self.await_plugin(plugin, Role::Node).await?;
        }
        if !self.plugins.requires_controller(plugin) {
            return Ok(());
        }
        self.await_plugin(plugin, Role::Controller).await?;
        let mut link = self.link(plugin, Role::Controller, caller).await?.about(volume);
        let wanted = capabilities(&volume.spec, &link);
        let request = csi::ValidateVolumeCapabilitiesRequest {
            volume_id: volume_id(volume),
            volume_context: volume.context.clone(),
            volume_capabilities: wanted.clone(),
            parameters: volume.spec.parameters.clone(),
            secrets: link.secrets::<csi::ValidateVolumeCapabilitiesRequest>(volume).await?,
            mutable_parameters: [].into(),
        };
        let reply = match link.call_with_retries(request).await {
            Err(error) if error.code() == Some(Code::Unimplemented) => return Ok(()),
            reply => reply?,
        };
        let confirmed = reply.confirmed.unwrap_or_default().volume_capabilities;
        // Many confirm nothing, or leave out the access type, for volumes that work. So silence
        // counts against only what would be ruined if it did not: a file system with several writers.
        let is_confirmed = |wanted: &csi::VolumeCapability| {
            let kind = |it: &csi::VolumeCapability| it.access_type.as_ref().map(discriminant);
            let fits = |it| kind(it).is_none() || kind(it) == kind(wanted);
            confirmed.iter().any(|it| it.access_mode == wanted.access_mode && fits(it))
        };
        let is_accepted = |(asked, wanted): (&Capability, _)| {
            let has_several_writers = asked.access_mode == AccessMode::MultiNodeMultiWriter
                && asked.attachment_mode == AttachmentMode::FileSystem;
            is_confirmed(wanted) || (reply.message.is_empty() && !has_several_writers)
        };
        if volume.spec.capabilities.iter().zip(&wanted).all(is_accepted) {
            return Ok(());
        }
        Err(VolumeError::Refused(format!(
            "plugin {plugin} does not confirm the capabilities of volume {} ({}); change them",
            volume.spec.id,
            link.client.redact(&reply.message)
        )))
    }
}

impl Locked {
    /// Adds the record, unless it has a twin.
    async fn add(&self, volume: Volume) -> Result<()> {
        let _naming = self.catalog.naming.lock().await;
        self.refuse_twin(&volume)?;
        self.replace(Some(volume)).await?;
        self.catalog.changed.notify_waiters();
        Ok(())
    }

    /// Two volumes that named the same storage would each be staged, and each be deleted under the
    /// other's users.
    fn refuse_twin(&self, volume: &Volume) -> Result<()> {
        let is_twin = |other: &&Arc<Volume>| {
            let same_storage = || match &volume.external_id {
                Some(id) => other.external_id.as_ref() == Some(id),
                None => names::have_one_name(&other.spec, &volume.spec),
            };
            other.spec.plugin_id == volume.spec.plugin_id
                && same_storage()
                && other.spec.key() != self.key
        };
        if let Some(twin) = self.catalog.list().iter().find(is_twin) {
            return Err(VolumeError::Refused(format!(
                "volume {} already names that storage; use it, or change name or external_id",
                twin.spec.key()
            )));
        }
        Ok(())
    }

    async fn finish_creation(&self, link: &Link, request: csi::CreateVolumeRequest) -> Result<()> {
        let created = link.call_with_retries(request).await?.volume.unwrap_or_default();
        let bytes = created.encoded_len();
        let external_id = ExternalId::new(created.volume_id).map_err(|_| VolumeError::Plugin {
            code: Code::Internal,
            message: "CreateVolume gave no volume id".into(),
        })?;
        let mut volume = Volume::clone(&*self.volume()?);
        volume.phase = Phase::Ready;
        volume.external_id = Some(external_id);
        if bytes > MAX_KEPT_REPLY_BYTES {
            self.add(Volume { phase: Phase::Deleting, ..volume }).await?;
            return Err(link.oversized("CreateVolume", bytes));
        }
        volume.context.extend(created.volume_context);
        volume.capacity_bytes = created.capacity_bytes.try_into().unwrap_or(0);
        volume.topologies = created.accessible_topology.into_iter().map(|it| it.segments).collect();
        self.add(volume).await
    }

    async fn destroy(&self, link: &mut Link) -> Result<()> {
        let volume = self.volume()?;
        let request = csi::DeleteVolumeRequest {
            volume_id: volume_id(&volume),
            secrets: link.secrets::<csi::DeleteVolumeRequest>(&volume).await?,
        };
        self.save(|it| it.phase = Phase::Deleting).await?;
        match link.call_with_retries(request).await {
            Err(error) if error.code() != Some(Code::NotFound) => {
                if !error.leaves_doubt() {
                    self.save(|it| it.phase = volume.phase).await?;
                }
                Err(error)
            }
            _ => {
                // A registered volume may share its name with other storage, which still exists.
                if volume.created_here {
                    self.catalog.storage_names.release(&volume.spec);
                }
                self.replace(None).await
            }
        }
    }

    async fn update(&self, spec: VolumeSpec, caller: &Caller) -> Result<()> {
        let before = self.volume()?;
        if before.phase != Phase::Ready {
            let command = if before.phase == Phase::Creating { "create" } else { "delete" };
            return Err(VolumeError::Refused(format!(
                "volume {} is still {}; run `piton volume {command}` again to finish that",
                spec.id, before.phase
            )));
        }
        rules::permit_update(&before, &spec).map_err(VolumeError::Refused)?;
        let mut volume = Volume::clone(&before);
        // The plugin's context is kept, whether or not the file repeats it.
        volume.context.extend(spec.context.clone());
        volume.spec = keep_origin(spec, Some(&before));
        if volume.spec.capabilities.iter().any(|it| !before.spec.capabilities.contains(it)) {
            self.catalog.validate(&volume, caller).await?;
        }
        let wants_more = volume.spec.capacity_min_bytes
            > before.capacity_bytes.max(before.spec.capacity_min_bytes);
        let (catalog, maximum) = (&self.catalog, before.spec.capacity_max_bytes);
        if wants_more || catalog.is_sized_by_new_maximum(maximum, &volume.spec, caller).await? {
            self.grow(&volume, caller).await?;
        }
        self.save(|it| (it.spec, it.context) = (volume.spec, volume.context)).await?;
        self.expand_in_place(caller).await
    }
}

/// A plugin answers with the storage if it has made it, so these mean that it has not.
fn cannot_be_made(error: &VolumeError, link: &Link) -> bool {
    match error.code() {
        Some(Code::NotFound | Code::InvalidArgument | Code::AlreadyExists | Code::OutOfRange) => {
            true
        }
        // From others, it may only mean that they are being called too often.
        Some(Code::ResourceExhausted) => link.instance.is_bundled(),
        _ => false,
    }
}

/// A file that is submitted again may leave out where the volume came from.
fn keep_origin(spec: VolumeSpec, earlier: Option<&Volume>) -> VolumeSpec {
    let Some(Volume { spec: earlier, .. }) = earlier else { return spec };
    VolumeSpec { name: earlier.name.clone(), content: earlier.content.clone(), ..spec }
}

/// An operator who took a hook's volume for their own would lose it.
fn refuse_owned(volume: &Volume) -> Result<()> {
    let Some(hook) = &volume.owner else { return Ok(()) };
    Err(VolumeError::Refused(format!(
        "hook \"{hook}\" made volume {}, and may delete it; choose another id",
        volume.spec.id
    )))
}

fn refuse_in_use(volume: &Volume) -> Result<()> {
    let Some(claim) = volume.claims.first() else { return Ok(()) };
    Err(VolumeError::Refused(format!(
        "volume {} is in use by allocation {} of job {}; stop the job, and wait for the release",
        volume.spec.id,
        claim.alloc.short(),
        claim.job.id
    )))
}
