//! The state file, with space in reserve, so that jobs can still be stopped and volumes released
//! when something else has filled the disk.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use redb::{BackendError, StorageBackend};
use rustix::fs::{FallocateFlags, fallocate, fstatvfs};

/// What is kept allocated past the file's end.
const RESERVE_BYTES: u64 = 2 << 20;
/// Shortening the file gives up its reserve for a moment, which is safe only with this much free.
const ROOM_TO_SHRINK_BYTES: u64 = 64 << 20;

#[derive(Debug)]
pub struct StateFile {
    file: File,
    /// As redb knows it. The file may be longer, as after a crash, and redb then takes that back.
    len: AtomicU64,
    is_reserved: AtomicBool,
}

impl StateFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(path)?;
        let this = Self { len: file.metadata()?.len().into(), file, is_reserved: false.into() };
        this.reserve();
        Ok(this)
    }

    /// Best effort: not every file system can, and a full one cannot.
    fn reserve(&self) {
        let wanted = self.len.load(Relaxed) + RESERVE_BYTES;
        let outcome = fallocate(&self.file, FallocateFlags::KEEP_SIZE, 0, wanted);
        self.is_reserved.store(outcome.is_ok(), Relaxed);
    }

    fn has_room(&self) -> bool {
        let free = |fs: rustix::fs::StatVfs| fs.f_bavail.saturating_mul(fs.f_frsize);
        fstatvfs(&self.file).map(free).is_ok_and(|bytes| bytes >= ROOM_TO_SHRINK_BYTES)
    }
}

impl StorageBackend for StateFile {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.len.load(Relaxed))
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        Ok(self.file.read_exact_at(out, offset)?)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        if len > self.file.metadata()?.len() || self.has_room() {
            self.file.set_len(len)?;
        }
        self.len.store(len, Relaxed);
        self.reserve();
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        if !self.is_reserved.load(Relaxed) {
            self.reserve();
        }
        Ok(self.file.sync_data()?)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        Ok(self.file.write_all_at(data, offset)?)
    }
}
