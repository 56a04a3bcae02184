//! Copies a volume's tree exactly, while tasks may be changing it.
//!
//! The source is reached only through descriptors, so swapping in a symlink leads nowhere. The
//! destination is the plugin's alone, so plain paths do there.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use rustix::fs::{self as sys, AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, SeekFrom};
use rustix::io::Errno;

use crate::os::{Context, fd_path, if_found};

/// Each level holds a descriptor and a stack frame.
const MAX_DEPTH: usize = 256;
/// The kernel's limit, both for one attribute's value and for the list of names.
const MAX_XATTR_BYTES: usize = 65536;

/// Creates `to`. When this returns, the copy is on disk.
pub fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    let source = File::open(from).context(format_args!("open {from:?}"))?;
    let mut copier = Copier { first_links: HashMap::new(), place: to.to_owned() };
    copier.copy(&source, 0).map_err(|error| {
        let place = from.join(copier.place.strip_prefix(to).unwrap_or(to));
        io::Error::new(error.kind(), format!("cannot copy {place:?}: {error}"))
    })?;
    File::open(to).and_then(|dir| Ok(sys::syncfs(dir)?)).context(format_args!("sync {to:?}"))
}

struct Copier {
    /// Where each file with several names went. Its birth time tells a reused inode number apart.
    first_links: HashMap<(u64, u64, Option<std::time::SystemTime>), PathBuf>,
    /// The entry being made. After an error, it is where that happened.
    place: PathBuf,
}

impl Copier {
    fn copy(&mut self, source: &File, depth: usize) -> io::Result<()> {
        let metadata = source.metadata()?;
        if !metadata.is_dir() && metadata.nlink() > 1 {
            let identity = (metadata.dev(), metadata.ino(), metadata.created().ok());
            if let Some(first) = self.first_links.get(&identity) {
                return fs::hard_link(first, &self.place);
            }
            self.first_links.insert(identity, self.place.clone());
        }
        match FileType::from_raw_mode(metadata.mode()) {
            FileType::Directory => self.copy_directory(source, depth)?,
            FileType::RegularFile => {
                copy_content(&File::open(fd_path(source))?, &File::create_new(&self.place)?)?;
            }
            FileType::Symlink => {
                sys::symlink(sys::readlinkat(source, "", Vec::new())?, &self.place)?;
            }
            special => sys::mknodat(CWD, &self.place, special, Mode::empty(), metadata.rdev())?,
        }
        copy_attributes(source, &metadata, &self.place)
    }

    fn copy_directory(&mut self, source: &File, depth: usize) -> io::Result<()> {
        if depth > MAX_DEPTH {
            return Err(io::Error::other(format!("it is over {MAX_DEPTH} directories deep")));
        }
        fs::create_dir(&self.place)?;
        let names = fs::read_dir(fd_path(source))?.map(|entry| Ok(entry?.file_name()));
        for name in names.collect::<io::Result<Vec<_>>>()? {
            self.place.push(&name);
            if let Some(child) = open_child(source, &name)? {
                self.copy(&child, depth + 1)?;
            }
            self.place.pop();
        }
        Ok(())
    }
}

/// A handle to the entry itself, whatever it is. `None` if it was deleted meanwhile.
fn open_child(dir: &File, name: &OsStr) -> io::Result<Option<File>> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    match sys::openat2(dir, name, flags, Mode::empty(), ResolveFlags::NO_XDEV) {
        Err(Errno::XDEV) => Err(io::Error::other("something is mounted there; unmount it first")),
        result => Ok(if_found(result)?.map(File::from)),
    }
}

/// Shares blocks where the file system can, and otherwise keeps holes as holes.
fn copy_content(from: &File, mut to: &File) -> io::Result<()> {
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

fn copy_attributes(source: &File, metadata: &Metadata, to: &Path) -> io::Result<()> {
    // The owner goes first, because changing it clears set-id bits and file capabilities.
    lchown(to, Some(metadata.uid()), Some(metadata.gid()))?;
    if !metadata.is_symlink() {
        copy_xattrs(&fd_path(source), to)?;
        fs::set_permissions(to, Permissions::from_mode(metadata.mode()))?;
    }
    let times = sys::Timestamps {
        last_access: sys::Timespec { tv_sec: metadata.atime(), tv_nsec: metadata.atime_nsec() },
        last_modification: sys::Timespec {
            tv_sec: metadata.mtime(),
            tv_nsec: metadata.mtime_nsec(),
        },
    };
    Ok(sys::utimensat(CWD, to, &times, AtFlags::SYMLINK_NOFOLLOW)?)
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
            .and_then(|_| sys::lsetxattr(to, key, &value, sys::XattrFlags::empty()));
        match copied {
            // It was removed meanwhile.
            Err(Errno::NODATA) => {}
            // The security module labels new files itself.
            Err(Errno::PERM | Errno::ACCESS | Errno::NOTSUP) if name == b"security.selinux" => {}
            result => result?,
        }
    }
    Ok(())
}
