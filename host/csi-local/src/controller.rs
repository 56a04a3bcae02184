//! The controller's calls on volumes.

use std::io::ErrorKind::StorageFull;
use std::path::PathBuf;
use std::{fs, io};

use piton_csi::volume_content_source::{SnapshotSource, Type as Source, VolumeSource};
use piton_csi::*;
use piton_os::{Context, if_found};
use serde::{Deserialize, Serialize};

use crate::Plugin;
use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::id::{Id, Kind};
use crate::node::usage;
use crate::request::{Access, Ownership, missing, required, size_within};
use crate::store::{Durability, Purpose, Record, read_json, sync, write_json};

/// Outlasts a reboot, like a disk that stays plugged in. It is a file of its own so that
/// detaching works on a full disk.
#[derive(Serialize, Deserialize)]
pub struct Attachment {
    node_id: String,
    pub read_only: bool,
}

impl Plugin {
    pub fn create_volume(&self, request: CreateVolumeRequest) -> Result<CreateVolumeResponse> {
        required("name", &request.name)?;
        if request.volume_capabilities.is_empty() {
            return Err(missing("volume_capabilities"));
        }
        Access::check_all(&request.volume_capabilities)?;
        if request.accessibility_requirements.is_some_and(|wish| !wish.requisite.is_empty()) {
            return Err(Error::Invalid("topology is not supported by this plugin".into()));
        }
        let ownership = Ownership::parse(&request.parameters)?;
        let range = request.capacity_range;
        let size_bytes = size_within(range, 0)?;
        let source = match request.volume_content_source.and_then(|source| source.r#type) {
            Some(Source::Snapshot(source)) => Some(Id::of(Kind::Snapshot, &source.snapshot_id)?),
            Some(Source::Volume(source)) => Some(Id::of(Kind::Volume, &source.volume_id)?),
            None => None,
        };

        let id = Id::for_name(Kind::Volume, &request.name);
        let _lock = self.store.lock(&id, Purpose::Call)?;
        let mut record = Record::new(request.name, size_bytes, source.as_ref(), ownership);
        if let Some(mut existing) = self.store.find(&id)? {
            let original = source.as_ref().map(|id| self.store.find(id)).transpose()?.flatten();
            check_same(&existing, &record, original.as_ref(), range)?;
            if existing.disk_bytes.is_some() {
                self.raise_capacity(&id, &mut existing, range)?;
            }
            return Ok(CreateVolumeResponse { volume: Some(describe(&id, &existing)) });
        }
        let original = source.as_ref().map(|id| self.store.take(id, Purpose::CopyData));
        let original = original.transpose()?;
        let floor_bytes = original.as_ref().map_or(0, |(_lock, it)| it.capacity_bytes);
        record.capacity_bytes = self.capacity_for(range, floor_bytes)?;
        let is_limited = |it: &Record| it.of_disk || it.disk_bytes.is_some();
        if has_limit(range) || original.as_ref().is_some_and(|(_lock, it)| is_limited(it)) {
            Disk::check_possible(record.capacity_bytes)?;
            Access::check_fs_types(&request.volume_capabilities)?;
            record = record.on_disk();
        }
        self.add(&id, &record, source.as_ref()).map_err(|error| match error {
            Error::Io(cause) if cause.kind() == StorageFull && record.disk_bytes.is_some() => {
                let fix = "raise capacity_max, or free space on the plugin's disk";
                Error::Io(io::Error::new(StorageFull, format!("{cause}; {fix}")))
            }
            error => error,
        })?;
        Ok(CreateVolumeResponse { volume: Some(describe(&id, &record)) })
    }

    /// A volume with a maximum gets all of it, since what it does not use takes no space.
    fn capacity_for(&self, range: Option<CapacityRange>, floor_bytes: i64) -> Result<i64> {
        let needed = size_within(range, floor_bytes)?;
        let [VolumeUsage { total, .. }, _inodes] = usage(&self.store.dir_of(Kind::Volume))?;
        // Some file systems report no size.
        let total = if total == 0 { i64::MAX } else { total };
        if needed > total.max(floor_bytes) {
            return Err(Error::Capacity(format!(
                "the volume needs {needed} bytes, and its whole disk has {total}; lower capacity_min"
            )));
        }
        Ok(range.unwrap_or_default().limit_bytes.min(total).max(needed))
    }

    /// A file system follows at its next mount or node expansion.
    fn raise_capacity(
        &self,
        id: &Id,
        record: &mut Record,
        range: Option<CapacityRange>,
    ) -> Result<()> {
        let capacity_bytes = self.capacity_for(range, record.capacity_bytes)?;
        if capacity_bytes > record.capacity_bytes {
            record.capacity_bytes = capacity_bytes;
            self.store.update(id, record)?;
        }
        Ok(())
    }

    pub fn delete_volume(&self, request: DeleteVolumeRequest) -> Result<DeleteVolumeResponse> {
        if let Some(id) = Id::if_valid(Kind::Volume, &request.volume_id)? {
            let _lock = self.store.lock(&id, Purpose::Call)?;
            self.check_unmounted(&id)?;
            if let Some(Attachment { node_id, .. }) = self.attachment(&id)? {
                return Err(Error::Precondition(format!(
                    "{id} is attached to node {node_id:?}; detach it first"
                )));
            }
            self.store.remove(&id)?;
        }
        Ok(DeleteVolumeResponse {})
    }

    pub fn controller_publish_volume(
        &self,
        request: ControllerPublishVolumeRequest,
    ) -> Result<ControllerPublishVolumeResponse> {
        required("node_id", &request.node_id)?;
        Access::of(request.volume_capability.as_ref())?;
        let id = Id::of(Kind::Volume, &request.volume_id)?;
        let _lock = self.store.take(&id, Purpose::Call)?;
        if request.node_id != self.node_id {
            return Err(Error::NotFound(format!(
                "there is no node {:?}; these volumes are only on {:?}",
                request.node_id, self.node_id
            )));
        }
        match self.attachment(&id)?.filter(|attachment| attachment.node_id == self.node_id) {
            Some(attachment) if attachment.read_only == request.readonly => {}
            Some(_) => {
                return Err(Error::Conflict(format!(
                    "{id} is attached with another value of readonly; detach it first"
                )));
            }
            None => {
                let attachment =
                    Attachment { node_id: request.node_id, read_only: request.readonly };
                write_json(&self.attachment_file(&id), &attachment, Durability::PowerLoss)?;
            }
        }
        Ok(ControllerPublishVolumeResponse::default())
    }

    pub fn controller_unpublish_volume(
        &self,
        request: ControllerUnpublishVolumeRequest,
    ) -> Result<ControllerUnpublishVolumeResponse> {
        if let Some(id) = Id::if_valid(Kind::Volume, &request.volume_id)? {
            let _lock = self.store.lock(&id, Purpose::Call)?;
            if let Some(attachment) = self.attachment(&id)?
                && (request.node_id.is_empty() || request.node_id == attachment.node_id)
            {
                self.check_unmounted(&id)?;
                let file = self.attachment_file(&id);
                if_found(fs::remove_file(&file)).context(format_args!("remove {file:?}"))?;
                sync(&self.store.dir(&id))?;
            }
        }
        Ok(ControllerUnpublishVolumeResponse {})
    }

    pub fn validate_volume_capabilities(
        &self,
        request: ValidateVolumeCapabilitiesRequest,
    ) -> Result<ValidateVolumeCapabilitiesResponse> {
        if request.volume_capabilities.is_empty() {
            return Err(missing("volume_capabilities"));
        }
        self.store.get(&Id::of(Kind::Volume, &request.volume_id)?)?;
        let verdict = Access::check_all(&request.volume_capabilities)
            .and_then(|()| Ownership::parse(&request.parameters));
        let confirmed = validate_volume_capabilities_response::Confirmed {
            volume_context: request.volume_context,
            volume_capabilities: request.volume_capabilities,
            parameters: request.parameters,
            ..Default::default()
        };
        Ok(ValidateVolumeCapabilitiesResponse {
            confirmed: verdict.is_ok().then_some(confirmed),
            message: verdict.err().map(|refusal| refusal.to_string()).unwrap_or_default(),
        })
    }

    pub fn list_volumes(&self, request: ListVolumesRequest) -> Result<ListVolumesResponse> {
        let entry = |id: &Id, record| {
            let status = list_volumes_response::VolumeStatus {
                published_node_ids: Vec::from_iter(self.attachment(id)?.map(|found| found.node_id)),
                volume_condition: None,
            };
            let volume = describe(id, &record);
            Ok(Some(list_volumes_response::Entry { volume: Some(volume), status: Some(status) }))
        };
        let (entries, next_token) =
            self.store.page(Kind::Volume, &request.starting_token, request.max_entries, entry)?;
        Ok(ListVolumesResponse { entries, next_token })
    }

    pub fn get_capacity(&self, request: GetCapacityRequest) -> Result<GetCapacityResponse> {
        let [bytes, _inodes] = usage(&self.store.dir_of(Kind::Volume))?;
        let servable = Access::check_all(&request.volume_capabilities).is_ok();
        let available_capacity = if servable { bytes.available } else { 0 };
        Ok(GetCapacityResponse { available_capacity, ..Default::default() })
    }

    pub fn controller_expand_volume(
        &self,
        request: ControllerExpandVolumeRequest,
    ) -> Result<ControllerExpandVolumeResponse> {
        let range = request.capacity_range.ok_or_else(|| missing("capacity_range"))?;
        let id = Id::of(Kind::Volume, &request.volume_id)?;
        let (_lock, mut record) = self.store.take(&id, Purpose::Call)?;
        if has_limit(Some(range)) && record.disk_bytes.is_none() {
            return Err(Error::Capacity(format!(
                "{id} is a directory, which cannot be given a maximum; remove capacity_max, or \
                 create a volume with it and with this clone_id"
            )));
        }
        self.raise_capacity(&id, &mut record, Some(range))?;
        let capacity_bytes = record.capacity_bytes;
        Ok(ControllerExpandVolumeResponse { capacity_bytes, node_expansion_required: true })
    }

    pub fn attachment(&self, id: &Id) -> Result<Option<Attachment>> {
        Ok(read_json(&self.attachment_file(id))?)
    }

    fn attachment_file(&self, id: &Id) -> PathBuf {
        self.store.dir(id).join("attachment.json")
    }
}

fn has_limit(range: Option<CapacityRange>) -> bool {
    range.is_some_and(|range| range.limit_bytes > 0)
}

/// Whether the volume that has a request's name also answers the rest of it.
fn check_same(
    existing: &Record,
    wanted: &Record,
    original: Option<&Record>,
    range: Option<CapacityRange>,
) -> Result<()> {
    let size_bytes = existing.capacity_bytes;
    let difference = if existing.name != wanted.name {
        "the same id"
    } else if existing.source != wanted.source {
        &existing.source.as_ref().map_or("no source".into(), |id| format!("the source {id}"))
    } else if original.is_some_and(|it| it.created > existing.created) {
        "the data of an earlier source of that id"
    } else if existing.ownership != wanted.ownership {
        "other parameters"
    } else if existing.unlimited && has_limit(range) {
        "no maximum"
    } else if size_within(range, size_bytes).ok() != Some(size_bytes) {
        &format!("a capacity of {size_bytes} bytes")
    } else {
        return Ok(());
    };
    Err(Error::Conflict(format!(
        "a volume named {:?} exists with {difference}; ask for that, or choose another name",
        existing.name
    )))
}

fn describe(id: &Id, record: &Record) -> Volume {
    let source = record.source.clone().map(|source| match Id::parse(Kind::Snapshot, &source) {
        Some(_) => Source::Snapshot(SnapshotSource { snapshot_id: source }),
        None => Source::Volume(VolumeSource { volume_id: source }),
    });
    Volume {
        volume_id: id.to_string(),
        capacity_bytes: record.capacity_bytes,
        content_source: source.map(|source| VolumeContentSource { r#type: Some(source) }),
        ..Default::default()
    }
}
