//! The controller's calls on snapshots. A snapshot is a full copy, and outlives its volume.

use piton_csi::*;

use crate::Plugin;
use crate::error::{Error, Result};
use crate::id::{Id, Kind};
use crate::request::{Ownership, required};
use crate::store::{Purpose, Record};

impl Plugin {
    pub fn create_snapshot(
        &self,
        request: CreateSnapshotRequest,
    ) -> Result<CreateSnapshotResponse> {
        let CreateSnapshotRequest { name, source_volume_id, parameters, .. } = request;
        required("name", &name)?;
        if let Some(key) = parameters.keys().next() {
            return Err(Error::Invalid(format!(
                "parameter {key:?} is not supported; snapshots have none"
            )));
        }
        let source = Id::of(Kind::Volume, &source_volume_id)?;
        let of_name = Id::for_name(Kind::Snapshot, &name);
        let _lock = self.store.lock(&of_name, Purpose::Call)?;
        let (id, record) = match self.store.find_named(&of_name, &name)? {
            Some((id, record)) if self.is_snapshot_of(&record, &source)? => (id, record),
            Some(_) => {
                return Err(Error::Conflict(format!(
                    "a snapshot named {name:?} exists of another volume; choose another name"
                )));
            }
            None => {
                // A file that names a deleted snapshot must not find a later one of that name.
                let id = of_name.fresh();
                let _new = self.store.lock(&id, Purpose::Call)?;
                let (_lock, volume) = self.store.take(&source, Purpose::CopyData)?;
                let mut record =
                    Record::new(name, volume.capacity_bytes, Some(&source), Ownership::default());
                record.of_disk = volume.disk_bytes.is_some();
                self.add(&id, &record, Some(&source))?;
                (id, record)
            }
        };
        Ok(CreateSnapshotResponse { snapshot: Some(describe(&id, record)) })
    }

    /// A volume that was deleted and created again has the same id, and none of the old snapshots.
    fn is_snapshot_of(&self, snapshot: &Record, volume: &Id) -> Result<bool> {
        let is_newer = self.store.find(volume)?.is_some_and(|it| it.created > snapshot.created);
        Ok(snapshot.source.as_deref() == Some(volume.as_str()) && !is_newer)
    }

    pub fn delete_snapshot(
        &self,
        request: DeleteSnapshotRequest,
    ) -> Result<DeleteSnapshotResponse> {
        if let Some(id) = Id::if_valid(Kind::Snapshot, &request.snapshot_id)? {
            let _lock = self.store.lock(&id, Purpose::Call)?;
            self.store.remove(&id)?;
        }
        Ok(DeleteSnapshotResponse {})
    }

    pub fn list_snapshots(&self, request: ListSnapshotsRequest) -> Result<ListSnapshotsResponse> {
        let passes = |filter: &str, value: &str| filter.is_empty() || filter == value;
        let entry = |id: &Id, record| {
            let snapshot = describe(id, record);
            let wanted = passes(&request.snapshot_id, &snapshot.snapshot_id)
                && passes(&request.source_volume_id, &snapshot.source_volume_id);
            Ok(wanted.then_some(list_snapshots_response::Entry { snapshot: Some(snapshot) }))
        };
        let (entries, next_token) =
            self.store.page(Kind::Snapshot, &request.starting_token, request.max_entries, entry)?;
        Ok(ListSnapshotsResponse { entries, next_token })
    }
}

fn describe(id: &Id, record: Record) -> Snapshot {
    Snapshot {
        snapshot_id: id.to_string(),
        source_volume_id: record.source.unwrap_or_default(),
        size_bytes: record.capacity_bytes,
        creation_time: Some(record.created.into()),
        ready_to_use: true,
        group_snapshot_id: String::new(),
    }
}
