//! Where a volume's or a snapshot's files are.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use piton_os::Context;
use rustix::fs::CWD;
use rustix::mount::{self, OpenTreeFlags};

use crate::disk::Disk;
use crate::loop_device::LoopDevice;

const DIRECTORY: &str = "data";
const DISK: &str = "disk.ext4";

pub enum Data {
    /// It shares the file system that holds the plugin's root.
    Directory(PathBuf),
    Disk(Disk),
}

impl Data {
    /// Whichever kind the directory of an id holds.
    pub fn within(dir: &Path) -> Self {
        match dir.join(DISK) {
            disk if disk.exists() => Self::Disk(Disk(disk)),
            _ => Self::Directory(dir.join(DIRECTORY)),
        }
    }

    /// Makes an empty one, as a disk if it has a limit. Returns its top directory.
    pub fn create(dir: &Path, limit_bytes: Option<i64>) -> io::Result<File> {
        let made = match limit_bytes {
            Some(bytes) => Disk(dir.join(DISK)).create(bytes),
            None => fs::create_dir(dir.join(DIRECTORY)),
        };
        made.context(format_args!("create a volume in {dir:?}"))?;
        Self::within(dir).open()
    }

    /// Its top directory.
    pub fn open(&self) -> io::Result<File> {
        match self {
            Self::Directory(path) => File::open(path).context(format_args!("open {path:?}")),
            Self::Disk(disk) => disk.open(),
        }
    }

    /// A mount of it that is not attached anywhere.
    pub fn new_mount(&self) -> io::Result<OwnedFd> {
        let clone = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        match self {
            Self::Directory(path) => Ok(mount::open_tree(CWD, path, clone)?),
            Self::Disk(disk) => disk.new_mount(),
        }
    }

    /// Whether this is what is mounted on a mount point.
    pub fn is_on(&self, mount_point: &Path) -> io::Result<bool> {
        let inspect =
            |path: &Path| path.symlink_metadata().context(format_args!("inspect {path:?}"));
        let mounted = inspect(mount_point)?;
        match self {
            Self::Directory(path) => {
                inspect(path).map(|own| (own.dev(), own.ino()) == (mounted.dev(), mounted.ino()))
            }
            Self::Disk(Disk(path)) => LoopDevice::is_of(mounted.dev(), path),
        }
    }
}
