//! Deletes a directory tree without ever touching a volume that is mounted inside it.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, Dir, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::{Context, fd_path, if_found};

const DIRECTORY: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// A directory on the way down. It holds no descriptor, so depth is not limited.
struct Level {
    name: CString,
    parent: (u64, u64),
    subdirectories: Vec<CString>,
}

/// Removes `path` and all below it. Follows no symlink, and fails at the first mount point.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    let mut levels = Vec::new();
    match remove(path, &mut levels) {
        Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::XDEV | Errno::BUSY)) => {
            let mut place = path.to_owned();
            place.extend(levels.iter().skip(1).map(|level| &*level.name).map(as_path));
            let advice = format!("something is mounted at or in {place:?}; unmount it first");
            Err(io::Error::new(io::ErrorKind::ResourceBusy, advice))
        }
        result => result,
    }
    .context(format_args!("remove {path:?}"))
}

fn as_path(name: &CStr) -> &Path {
    Path::new(std::ffi::OsStr::from_bytes(name.to_bytes()))
}

fn remove(path: &Path, levels: &mut Vec<Level>) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let name = CString::new(name.as_bytes())?;
    let Some(mut dir) = if_found(fs::open(parent, DIRECTORY, Mode::empty()))? else {
        return Ok(());
    };
    if unlink_file(&dir, &name)? {
        return Ok(());
    }
    descend(&mut dir, name, levels)?;
    while let Some(level) = levels.last_mut() {
        if let Some(name) = level.subdirectories.pop() {
            descend(&mut dir, name, levels)?;
            continue;
        }
        dir = fs::openat(&dir, c"..", DIRECTORY, Mode::empty())?;
        if identity(&dir)? != level.parent {
            return Err(io::Error::other("a directory in it was moved meanwhile"));
        }
        if_found(fs::unlinkat(&dir, &level.name, AtFlags::REMOVEDIR))?;
        levels.pop();
    }
    Ok(())
}

/// Enters a subdirectory and removes everything in it but directories.
fn descend(dir: &mut OwnedFd, name: CString, levels: &mut Vec<Level>) -> io::Result<()> {
    let resolve = ResolveFlags::NO_XDEV | ResolveFlags::NO_SYMLINKS;
    let Some(child) = if_found(fs::openat2(&*dir, &name, DIRECTORY, Mode::empty(), resolve))?
    else {
        return Ok(());
    };
    levels.push(Level { name, parent: identity(&*dir)?, subdirectories: Vec::new() });
    *dir = child;
    if !Mode::from_raw_mode(fs::fstat(&*dir)?.st_mode).contains(Mode::RWXU) {
        // If this is refused, the next step says so or succeeds without it.
        let _ = fs::chmod(fd_path(&*dir), Mode::RWXU);
    }
    let listing = fs::openat(&*dir, c".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    for entry in Dir::new(listing)? {
        let name = entry?.file_name().to_owned();
        if !matches!(name.to_bytes(), b"." | b"..")
            && !unlink_file(dir, &name)?
            && let Some(level) = levels.last_mut()
        {
            level.subdirectories.push(name);
        }
    }
    Ok(())
}

/// False if `name` is a directory.
fn unlink_file(dir: &OwnedFd, name: &CStr) -> io::Result<bool> {
    match fs::unlinkat(dir, name, AtFlags::empty()) {
        Ok(()) | Err(Errno::NOENT) => Ok(true),
        Err(Errno::ISDIR) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

fn identity(dir: impl AsFd) -> io::Result<(u64, u64)> {
    let stat = fs::fstat(dir)?;
    Ok((stat.st_dev, stat.st_ino))
}

#[cfg(test)]
mod tests {
    use piton_testing::namespace::in_private_mounts;

    use super::*;

    #[test]
    fn deep_and_unreadable_trees_go_and_symlink_targets_stay() {
        let temp = tempfile::tempdir().unwrap();
        let (tree, kept) = (temp.path().join("tree"), temp.path().join("kept"));
        std::fs::create_dir_all(tree.join("closed/inner")).unwrap();
        std::fs::create_dir_all(kept.join("data")).unwrap();
        std::os::unix::fs::symlink(&kept, tree.join("link")).unwrap();
        fs::chmod(tree.join("closed"), Mode::empty()).unwrap();
        let mut dir = fs::open(&tree, DIRECTORY, Mode::empty()).unwrap();
        for _ in 0..5000 {
            fs::mkdirat(&dir, "d", Mode::RWXU).unwrap();
            dir = fs::openat(&dir, "d", DIRECTORY, Mode::empty()).unwrap();
        }
        drop(dir);
        remove_tree(&tree).unwrap();
        remove_tree(&tree).unwrap();
        remove_tree(&tree.join("missing/too")).unwrap();
        assert!(!tree.exists() && kept.join("data").exists());
    }

    #[test]
    fn a_mount_point_stops_the_removal_and_keeps_its_data() {
        in_private_mounts(|| {
            let temp = tempfile::tempdir().unwrap();
            let (volume, target) = (temp.path().join("volume"), temp.path().join("tree/a/target"));
            std::fs::create_dir_all(volume.join("data")).unwrap();
            std::fs::create_dir_all(&target).unwrap();
            rustix::mount::mount_bind(&volume, &target).unwrap();
            for path in [temp.path().join("tree"), target] {
                assert_eq!(remove_tree(&path).unwrap_err().kind(), io::ErrorKind::ResourceBusy);
                assert!(volume.join("data").exists());
            }
        });
    }
}
