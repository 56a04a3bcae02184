//! Copies a volume's tree exactly, as it is at one moment.
//!
//! Both trees are reached only through descriptors, so no symlink leads anywhere and no path is too
//! long. The caller freezes the writers that it can see. If another changes the source meanwhile,
//! the kernel's change times show it, and the copy fails.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use piton_os::{fd_path, if_found};
use rustix::fs::{
    self as sys, AtFlags, CWD, FileType, Gid, Mode, OFlags, ResolveFlags, SeekFrom, Uid,
};
use rustix::io::Errno;
use rustix::time::{ClockId, Timespec, clock_gettime};

/// Each level holds two descriptors and a stack frame.
const MAX_DEPTH: usize = 256;
/// The kernel's limit, both for one attribute's value and for the list of names.
const MAX_XATTR_BYTES: usize = 65536;
/// How much of the end of a path an error shows, so that the cause is not cut off in transit.
const SHOWN_PATH_BYTES: usize = 200;

/// The kind of error that a change during the copy gives.
pub const CHANGED: io::ErrorKind = io::ErrorKind::Interrupted;

/// Fills the empty directory `to`, and gives it the attributes of `from`. Nothing is synced.
pub fn copy_tree(from: &File, to: &File) -> io::Result<()> {
    let mut copier =
        Copier { top: to, began: moment(), first_links: HashMap::new(), place: PathBuf::new() };
    let copied = copier.fill(from, to, 0).and_then(|()| copier.finish(from, &from.metadata()?, to));
    copied.map_err(|error| {
        let place = copier.place.to_string_lossy();
        let shown =
            &place[place.ceil_char_boundary(place.len().saturating_sub(SHOWN_PATH_BYTES))..];
        let start = if shown.len() < place.len() { "…" } else { "/" };
        io::Error::new(error.kind(), format!("cannot copy {:?}: {error}", [start, shown].concat()))
    })
}

/// A time that every earlier change has, at most, and that every later one exceeds.
fn moment() -> Timespec {
    let now = clock_gettime(ClockId::Realtime);
    // Files are stamped by a clock that lags by up to a tick. The bound is for one that is set back.
    for _ in 0..100 {
        if clock_gettime(ClockId::RealtimeCoarse) > now {
            break;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    now
}

struct Copier<'a> {
    top: &'a File,
    began: Timespec,
    /// Where each file with several names went.
    first_links: HashMap<(u64, u64), PathBuf>,
    /// The entry being made, from the top. After an error, it is where that happened.
    place: PathBuf,
}

impl Copier<'_> {
    fn fill(&mut self, from: &File, to: &File, depth: usize) -> io::Result<()> {
        if depth > MAX_DEPTH {
            return Err(io::Error::other(format!("it is over {MAX_DEPTH} directories deep")));
        }
        let names = fs::read_dir(fd_path(from))?.map(|entry| Ok(entry?.file_name()));
        for name in names.collect::<io::Result<Vec<_>>>()? {
            self.place.push(&name);
            let source = if_found(open_entry(from, &name))?.ok_or_else(changed)?;
            self.copy(&source, to, &name, depth)?;
            self.place.pop();
        }
        Ok(())
    }

    fn copy(&mut self, source: &File, dir: &File, name: &OsStr, depth: usize) -> io::Result<()> {
        let metadata = source.metadata()?;
        if !metadata.is_dir() && metadata.nlink() > 1 {
            let identity = (metadata.dev(), metadata.ino());
            if let Some(first) = self.first_links.get(&identity) {
                return self.link(first, dir, name);
            }
            self.first_links.insert(identity, self.place.clone());
        }
        let kind = FileType::from_raw_mode(metadata.mode());
        match kind {
            FileType::Directory => sys::mkdirat(dir, name, Mode::RWXU)?,
            FileType::Symlink => {
                sys::symlinkat(sys::readlinkat(source, "", Vec::new())?, dir, name)?
            }
            _ => sys::mknodat(dir, name, kind, Mode::RUSR | Mode::WUSR, metadata.rdev())?,
        }
        let copy = open_entry(dir, name)?;
        match kind {
            FileType::Directory => self.fill(source, &copy, depth + 1)?,
            FileType::RegularFile => {
                let writable = File::options().write(true).open(fd_path(&copy))?;
                copy_content(&File::open(fd_path(source))?, &writable)?;
            }
            _ => {}
        }
        self.finish(source, &metadata, &copy)
    }

    fn link(&self, first: &Path, dir: &File, name: &OsStr) -> io::Result<()> {
        let mut parent = self.top.try_clone()?;
        for part in first.parent().unwrap_or(first) {
            parent = open_entry(&parent, part)?;
        }
        Ok(sys::linkat(parent, first.file_name().unwrap_or_default(), dir, name, AtFlags::empty())?)
    }

    /// Copies the attributes, and then makes sure that the source has been the same throughout.
    fn finish(&self, source: &File, metadata: &Metadata, copy: &File) -> io::Result<()> {
        copy_attributes(source, metadata, copy)?;
        let now = source.metadata()?;
        let changed_at = Timespec { tv_sec: now.ctime(), tv_nsec: now.ctime_nsec() };
        // A time in the future is from before the clock was set back.
        if changed_at > self.began && changed_at <= clock_gettime(ClockId::Realtime) {
            return Err(changed());
        }
        Ok(())
    }
}

fn changed() -> io::Error {
    io::Error::new(CHANGED, "it changed during the copy")
}

/// A handle to the entry itself, whatever it is.
fn open_entry(dir: &File, name: &OsStr) -> io::Result<File> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    match sys::openat2(dir, name, flags, Mode::empty(), ResolveFlags::NO_XDEV) {
        Err(Errno::XDEV) => Err(io::Error::other("something is mounted there; unmount it first")),
        result => Ok(result?.into()),
    }
}

/// Shares blocks where the file system can, and otherwise keeps holes as holes.
pub fn copy_content(from: &File, mut to: &File) -> io::Result<()> {
    if sys::ioctl_ficlone(to, from).is_ok() {
        return Ok(());
    }
    // Stopping at this length ends the copy of a file that keeps growing.
    let length = from.metadata()?.len();
    let mut end = 0;
    while end < length {
        let extent = sys::seek(from, SeekFrom::Data(end))
            .and_then(|start| Ok((start, sys::seek(from, SeekFrom::Hole(start))?)));
        let start;
        (start, end) = match extent {
            Err(Errno::NXIO) => break,
            extent => extent?,
        };
        sys::seek(from, SeekFrom::Start(start))?;
        to.seek(io::SeekFrom::Start(start))?;
        io::copy(&mut from.take(end.min(length).saturating_sub(start)), &mut to)?;
    }
    to.set_len(length)
}

/// A descriptor's path in /proc stands for the entry itself, even if that is a symlink.
fn copy_attributes(source: &File, metadata: &Metadata, copy: &File) -> io::Result<()> {
    // The owner goes first, because changing it clears set-id bits and file capabilities.
    let (uid, gid) = (Uid::from_raw(metadata.uid()), Gid::from_raw(metadata.gid()));
    sys::chownat(copy, "", Some(uid), Some(gid), AtFlags::EMPTY_PATH)?;
    let to = fd_path(copy);
    copy_xattrs(&fd_path(source), &to)?;
    if !metadata.is_symlink() {
        fs::set_permissions(&to, Permissions::from_mode(metadata.mode()))?;
    }
    let times = sys::Timestamps {
        last_access: Timespec { tv_sec: metadata.atime(), tv_nsec: metadata.atime_nsec() },
        last_modification: Timespec { tv_sec: metadata.mtime(), tv_nsec: metadata.mtime_nsec() },
    };
    Ok(sys::utimensat(CWD, to, &times, AtFlags::empty())?)
}

/// Access control lists and file capabilities are among these.
fn copy_xattrs(from: &Path, to: &Path) -> io::Result<()> {
    let mut names = Vec::with_capacity(MAX_XATTR_BYTES);
    match sys::listxattr(from, rustix::buffer::spare_capacity(&mut names)) {
        Err(Errno::NOTSUP) => return Ok(()),
        result => result?,
    };
    for name in names.split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
        let mut value = Vec::with_capacity(MAX_XATTR_BYTES);
        let key = OsStr::from_bytes(name);
        let copied = sys::getxattr(from, key, rustix::buffer::spare_capacity(&mut value))
            .and_then(|_| sys::setxattr(to, key, &value, sys::XattrFlags::empty()));
        match copied {
            Err(Errno::NODATA) => return Err(changed()),
            // The security module labels new files itself.
            Err(Errno::PERM | Errno::ACCESS | Errno::NOTSUP) if name == b"security.selinux" => {}
            result => result?,
        }
    }
    Ok(())
}
