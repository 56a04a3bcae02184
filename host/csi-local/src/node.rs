//! The node's calls.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use piton_csi::*;
use piton_os::Context;
use serde::{Deserialize, Serialize};

use crate::Plugin;
use crate::data::Data;
use crate::error::{Error, Result};
use crate::freeze::Signature;
use crate::id::{Id, Kind};
use crate::mount::{Mounted, bind, is_bound, mounted_on, unbind};
use crate::request::{Access, absolute_path, required, size_within};
use crate::store::{Durability, Purpose, Record, read_json, write_json};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Role {
    Staging,
    Target,
}

/// Where a volume may be mounted. An entry is saved before its mount is made, and counts only
/// while the kernel confirms it. So unmounting writes nothing, and a reboot needs no repair.
type Mounts = BTreeMap<PathBuf, (Role, Access)>;

impl Plugin {
    pub fn node_stage_volume(
        &self,
        request: NodeStageVolumeRequest,
    ) -> Result<NodeStageVolumeResponse> {
        let path = absolute_path("staging_target_path", &request.staging_target_path)?;
        let access = Access::of(request.volume_capability.as_ref())?;
        let id = Id::of(Kind::Volume, &request.volume_id)?;
        let (_lock, record) = self.store.take(&id, Purpose::Call)?;
        let mounts = self.mounts(&id)?;
        if let Some(other) = paths(&mounts, Role::Staging).find(|other| *other != path) {
            return Err(Error::Precondition(format!(
                "{id} is staged at {other:?}; use that path, or unstage it first"
            )));
        }
        if !path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            return Err(Error::Precondition(format!(
                "create the staging directory {path:?} first"
            )));
        }
        // A volume that cannot grow still serves, and the expansion that follows tells the caller.
        if let Err(error) = self.grow(&id, record) {
            eprintln!("{}: {error}", super::HELPER_NAME);
        }
        self.mount(&id, mounts, path, Role::Staging, access)?;
        Ok(NodeStageVolumeResponse {})
    }

    pub fn node_unstage_volume(
        &self,
        request: NodeUnstageVolumeRequest,
    ) -> Result<NodeUnstageVolumeResponse> {
        let path = absolute_path("staging_target_path", &request.staging_target_path)?;
        let id = Id::of(Kind::Volume, &request.volume_id)?;
        let _lock = self.store.take(&id, Purpose::Call)?;
        let mounts = self.mounts(&id)?;
        if let Some(target) = paths(&mounts, Role::Target).next()
            && mounts.contains_key(path)
        {
            return Err(Error::Precondition(format!(
                "{id} is published at {target:?}; unpublish it first"
            )));
        }
        unbind(&self.store.data(&id), path)?;
        Ok(NodeUnstageVolumeResponse {})
    }

    pub fn node_publish_volume(
        &self,
        request: NodePublishVolumeRequest,
    ) -> Result<NodePublishVolumeResponse> {
        let path = absolute_path("target_path", &request.target_path)?;
        let mut access = Access::of(request.volume_capability.as_ref())?;
        access.flags = access.flags.read_only_if(request.readonly);
        let id = Id::of(Kind::Volume, &request.volume_id)?;
        let _lock = self.store.take(&id, Purpose::Call)?;
        let mounts = self.mounts(&id)?;
        let staging = Path::new(&request.staging_target_path);
        if paths(&mounts, Role::Staging).all(|staged| staged != staging) {
            return Err(Error::Precondition(format!(
                "{id} is not staged at {staging:?}; stage it first"
            )));
        }
        let excluded_by = mounts.iter().find(|(other, (role, theirs))| {
            *role == Role::Target && *other != path && !(access.shared && theirs.shared)
        });
        if let Some((other, _)) = excluded_by {
            return Err(Error::Precondition(format!(
                "{id} is published at {other:?}, and the access mode allows no second target"
            )));
        }
        self.mount(&id, mounts, path, Role::Target, access)?;
        Ok(NodePublishVolumeResponse {})
    }

    pub fn node_unpublish_volume(
        &self,
        request: NodeUnpublishVolumeRequest,
    ) -> Result<NodeUnpublishVolumeResponse> {
        let path = absolute_path("target_path", &request.target_path)?;
        let id = Id::of(Kind::Volume, &request.volume_id)?;
        let _lock = self.store.take(&id, Purpose::Call)?;
        // The caller records the release next, and a power cut after that must lose nothing.
        if self.mounts(&id)?.get(path).is_some_and(|(_, access)| !access.flags.is_read_only()) {
            let top = fs::File::open(path).context(format_args!("open {path:?}"))?;
            // The kernel says this only once, and has dropped the data by then.
            rustix::fs::syncfs(top).map_err(|error| {
                Error::DataLoss(format!(
                    "not all that was written to {id} reached the disk ({error}); check that the \
                     plugin's disk is sound and has space, and write it again"
                ))
            })?;
        }
        unbind(&self.store.data(&id), path)?;
        // Whatever is there but an empty directory was not made by the plugin, and stays.
        use ErrorKind::{DirectoryNotEmpty, NotADirectory, NotFound};
        match fs::remove_dir(path) {
            Err(error) if matches!(error.kind(), NotFound | DirectoryNotEmpty | NotADirectory) => {}
            result => result.context(format_args!("remove {path:?}"))?,
        }
        Ok(NodeUnpublishVolumeResponse {})
    }

    pub fn node_get_volume_stats(
        &self,
        request: NodeGetVolumeStatsRequest,
    ) -> Result<NodeGetVolumeStatsResponse> {
        self.mounted_at(&request.volume_id, &request.volume_path)?;
        let usage = usage(request.volume_path.as_ref())?.into();
        Ok(NodeGetVolumeStatsResponse { usage, volume_condition: None })
    }

    pub fn node_expand_volume(
        &self,
        request: NodeExpandVolumeRequest,
    ) -> Result<NodeExpandVolumeResponse> {
        let id = self.mounted_at(&request.volume_id, &request.volume_path)?;
        let (_lock, record) = self.store.take(&id, Purpose::Call)?;
        let capacity_bytes = record.capacity_bytes;
        if size_within(request.capacity_range, capacity_bytes)? > capacity_bytes {
            return Err(Error::Capacity(format!(
                "the volume has {capacity_bytes} bytes; expand it on the controller first"
            )));
        }
        if !self.grow(&id, record)? {
            return Err(Error::NotYet(format!(
                "without CAP_SYS_RESOURCE the plugin cannot grow {id} while it is in use; it grows \
                 when its jobs have stopped and start again"
            )));
        }
        Ok(NodeExpandVolumeResponse { capacity_bytes })
    }

    /// Brings a disk to the capacity that the controller recorded, and says whether it has that now.
    fn grow(&self, id: &Id, mut record: Record) -> Result<bool> {
        let capacity_bytes = record.capacity_bytes;
        let Data::Disk(disk) = self.store.data(id) else { return Ok(true) };
        if record.disk_bytes >= Some(capacity_bytes) {
            return Ok(true);
        }
        let grown = disk.grow_to(capacity_bytes).context(format_args!("grow {id}"))?;
        if grown {
            record.disk_bytes = Some(capacity_bytes);
            self.store.update(id, &record)?;
        }
        Ok(grown)
    }

    /// What its writers are found by. `None` if it is not mounted.
    pub fn signature(&self, id: &Id) -> Result<Option<Signature>> {
        let mounts = self.mounts(id)?;
        let targets: Vec<_> = paths(&mounts, Role::Target).map(PathBuf::as_path).collect();
        Ok(Signature::of(paths(&mounts, Role::Staging).next().map(PathBuf::as_path), &targets)?)
    }

    pub fn check_unmounted(&self, id: &Id) -> Result<()> {
        self.mounts(id)?.keys().next().map_or(Ok(()), |path| {
            Err(Error::Precondition(format!("{id} is in use at {path:?}; release it first")))
        })
    }

    fn mounted_at(&self, volume_id: &str, path: &str) -> Result<Id> {
        required("volume_path", path)?;
        let id = Id::of(Kind::Volume, volume_id)?;
        self.store.get(&id)?;
        if mounted_on(Path::new(path), &self.store.data(&id))? != Mounted::Volume {
            return Err(Error::NotFound(format!("{id} is not mounted on {path:?}")));
        }
        Ok(id)
    }

    fn mount(
        &self,
        id: &Id,
        mut mounts: Mounts,
        path: &Path,
        role: Role,
        mut access: Access,
    ) -> Result<()> {
        let attachment = self.attachment(id)?.ok_or_else(|| {
            Error::Precondition(format!("{id} is not attached to this node; attach it first"))
        })?;
        access.flags = access.flags.read_only_if(attachment.read_only);
        let data = self.store.data(id);
        let earlier = mounts.insert(path.to_owned(), (role, access));
        if is_bound(&data, path)? {
            return if earlier == Some((role, access)) {
                Ok(())
            } else {
                Err(Error::Conflict(format!(
                    "{id} is mounted on {path:?} with other settings; release it first"
                )))
            };
        }
        write_json(&self.mounts_file(id), &mounts, Durability::Crash)?;
        match fs::create_dir(path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            result => result.context(format_args!("create {path:?}"))?,
        }
        Ok(bind(&data, path, access.flags)?)
    }

    /// The saved mounts that exist now.
    fn mounts(&self, id: &Id) -> Result<Mounts> {
        let saved: Mounts = match read_json(&self.mounts_file(id)) {
            // Only a power loss tears this file, and that took the mounts with it.
            Err(error) if error.kind() == ErrorKind::InvalidData => Mounts::new(),
            saved => saved?.unwrap_or_default(),
        };
        let (data, mut live) = (self.store.data(id), Mounts::new());
        for (path, entry) in saved {
            if mounted_on(&path, &data)? == Mounted::Volume {
                live.insert(path, entry);
            }
        }
        Ok(live)
    }

    fn mounts_file(&self, id: &Id) -> PathBuf {
        self.store.dir(id).join("mounts.json")
    }
}

/// The bytes and inodes of the file system that holds a directory.
pub fn usage(dir: &Path) -> Result<[VolumeUsage; 2]> {
    let stat = rustix::fs::statvfs(dir).context(format_args!("measure {dir:?}"))?;
    let usage = |unit: volume_usage::Unit, size: u64, total: u64, free: u64, available: u64| {
        let scale = |count: u64| i64::try_from(count.saturating_mul(size)).unwrap_or(i64::MAX);
        VolumeUsage {
            available: scale(available),
            total: scale(total),
            used: scale(total.saturating_sub(free)),
            unit: unit.into(),
        }
    };
    Ok([
        usage(volume_usage::Unit::Bytes, stat.f_frsize, stat.f_blocks, stat.f_bfree, stat.f_bavail),
        usage(volume_usage::Unit::Inodes, 1, stat.f_files, stat.f_ffree, stat.f_favail),
    ])
}

fn paths(mounts: &Mounts, wanted: Role) -> impl Iterator<Item = &PathBuf> {
    mounts.iter().filter(move |(_, (role, _))| *role == wanted).map(|(path, _)| path)
}
