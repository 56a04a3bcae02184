//! Finds and makes mount points.
//!
//! By then init's root is the task's, so `..` and symlinks stay inside it. The only way out would
//! be one of /proc's links to open files, and those are never followed.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::{fs, io};

use piton_os::if_found;
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fstat};
use rustix::io::Errno;

/// Bounds the missing directories and dangling symlinks on the way to one mount point.
const MAX_STEPS: u32 = 128;

/// Follows symlinks, but not /proc's links to open files.
pub fn open(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    Ok(rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_MAGICLINKS)?)
}

/// Opens `path`, after making it and its parents if need be.
pub fn create(path: &Path, directory: bool) -> io::Result<OwnedFd> {
    let place = create_within(&Path::new("/").join(path), directory, MAX_STEPS)?;
    match (directory, is_dir(&place)?) {
        (true, false) => Err(Errno::NOTDIR.into()),
        (false, true) => Err(Errno::ISDIR.into()),
        _ => Ok(place),
    }
}

fn create_within(path: &Path, directory: bool, steps: u32) -> io::Result<OwnedFd> {
    if let Some(found) = if_found(open(path))? {
        return Ok(found);
    }
    let (parent, steps) = path.parent().zip(steps.checked_sub(1)).ok_or(Errno::LOOP)?;
    let dir = create_within(parent, true, steps)?;
    let Some(name) = path.file_name() else { return open(path) };
    if let Ok(target) = fs::read_link(path) {
        return create_within(&parent.join(target), directory, steps);
    }
    let made = if directory {
        rustix::fs::mkdirat(dir, name, Mode::from_raw_mode(0o755))
    } else {
        rustix::fs::mknodat(dir, name, FileType::RegularFile, Mode::from_raw_mode(0o644), 0)
    };
    match made {
        Ok(()) | Err(Errno::EXIST) => open(path),
        Err(error) => Err(error.into()),
    }
}

pub fn file_type(fd: impl AsFd) -> io::Result<FileType> {
    Ok(FileType::from_raw_mode(fstat(fd)?.st_mode))
}

pub fn is_dir(fd: impl AsFd) -> io::Result<bool> {
    Ok(file_type(fd)? == FileType::Directory)
}
