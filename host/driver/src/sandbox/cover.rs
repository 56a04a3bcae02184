//! Covers paths in a task's root: to hide them, or to add to a directory that is read-only.

use std::ffi::OsStr;
use std::os::unix::fs::{MetadataExt, chown, symlink};
use std::path::Path;
use std::{fs, io};

use piton_os::if_found;
use rustix::io::Errno;
use rustix::mount::MountAttrFlags;

use super::mount_point::{create, is_dir, open};
use super::tree::{DATA_ONLY, NO_DEVICES, READ_ONLY, Tree};

/// Makes `path` below a read-only directory. The nearest directory that exists is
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
