//! A time by which a task must be dead, which its supervisor keeps whatever becomes of the agent.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use piton_os::boot_id;
use rustix::fs::{Mode, OFlags};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Fence {
    pub lease: Lease,
    /// What the task writes to. Nothing of that may wait in memory once the lease has run out.
    pub volumes: Vec<PathBuf>,
}

impl Fence {
    pub(crate) fn flush(&self) {
        let open = |path| rustix::fs::open(path, OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty());
        for volume in self.volumes.iter().flat_map(open) {
            // One is for a device, and the other for a file system.
            _ = rustix::fs::fsync(&volume);
            _ = rustix::fs::syncfs(&volume);
        }
    }
}

/// A file that names a boot, and whose modification time is a time since that boot. So a renewal
/// is atomic, and works on a full disk.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Lease(pub PathBuf);

impl Lease {
    /// The time since the boot. It counts while the machine sleeps, and is never set back.
    pub fn now() -> Duration {
        clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
    }

    pub fn grant(&self, until: Duration) -> io::Result<()> {
        self.0.parent().map(std::fs::create_dir_all).transpose()?;
        // Renamed when whole: the time at which a file is made lies decades ahead on that clock.
        let draft = Self(self.0.with_extension("new"));
        std::fs::write(&draft.0, boot_id())?;
        draft.renew(until)?;
        std::fs::rename(&draft.0, &self.0)
    }

    pub fn renew(&self, until: Duration) -> io::Result<()> {
        File::open(&self.0)?.set_modified(UNIX_EPOCH + until)
    }

    /// `None` if it was not granted since the boot.
    pub fn time_left(&self) -> Option<Duration> {
        std::fs::read_to_string(&self.0).ok().filter(|boot| *boot == boot_id())?;
        let until = self.0.metadata().ok()?.modified().ok()?.duration_since(UNIX_EPOCH).ok()?;
        Some(until.saturating_sub(Self::now()))
    }

    pub(crate) fn has_run_out(&self) -> bool {
        self.time_left().is_none_or(|left| left.is_zero())
    }
}
