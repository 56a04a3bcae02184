//! Finds and makes mount points.
//!
//! By then init's root is the task's, so `..` and symlinks stay inside it. The only way out would
//! be one of /proc's links to open files, and those are never followed.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, chown, symlink};
use std::path::Path;
use std::{fs, io};

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::MountAttrFlags;

use super::tree::{DATA_ONLY, NO_DEVICES, READ_ONLY, Tree, is_dir};
use crate::os::if_found;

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

/// Makes `path` below a read-only directory of the host's. The nearest directory that exists is
/// replaced by a stand-in, which is returned while it is still writable.
pub fn create_in_stand_in(path: &Path, directory: bool) -> io::Result<Tree> {
    let stand_in = stand_in(path.ancestors().find(|dir| dir.is_dir()).ok_or(Errno::NOENT)?, None)?;
    create(path, directory)?;
    Ok(stand_in)
}

/// Takes `path` out of its directory. Unlike a mask, that holds when the host replaces the file.
pub fn leave_out(path: &Path) -> io::Result<()> {
    match path.parent().filter(|dir| dir.is_dir()) {
        Some(dir) => stand_in(dir, path.file_name())?.make_read_only(),
        None => Ok(()),
    }
}

/// Covers a directory with a new one that has the same entries, except for one.
fn stand_in(dir: &Path, except: Option<&OsStr>) -> io::Result<Tree> {
    let dir = dir.canonicalize()?;
    let original = fs::metadata(&dir)?;
    let mode = format!("{:o}", original.mode() & 0o755);
    let (mut links, mut trees) = (Vec::new(), Vec::new());
    for entry in fs::read_dir(&dir)? {
        let path = entry?.path();
        if path.file_name() == except {
            continue;
        }
        match fs::read_link(&path) {
            Ok(target) => links.push((target, path)),
            Err(_) => trees.push((Tree::private_copy(&path, MountAttrFlags::empty())?, path)),
        }
    }
    let stand_in = Tree::new("tmpfs", &[("mode", &mode)], NO_DEVICES)?;
    stand_in.attach_at(&dir)?;
    // Without root, another owner does not exist, and the task is the only user anyway.
    let _ = chown(&dir, Some(original.uid()), Some(original.gid()));
    links.iter().try_for_each(|(target, path)| symlink(target, path))?;
    trees.iter().try_for_each(|(tree, path)| tree.attach_at(path))?;
    Ok(stand_in)
}

/// Hides whatever is at `path`, if anything is.
pub fn mask(path: &Path) -> io::Result<()> {
    let Some(target) = if_found(open(path))? else { return Ok(()) };
    let cover = if is_dir(&target)? {
        Tree::new("tmpfs", &[("mode", "555")], DATA_ONLY | READ_ONLY)?
    } else {
        Tree::private_copy("/dev/null", READ_ONLY)?
    };
    cover.attach(target)
}
