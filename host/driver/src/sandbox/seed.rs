//! Makes a container's named volume, which starts with what its image has at the mount point.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, lchown, symlink};
use std::path::Path;

use piton_os::{fd_path, if_found, remove_tree};
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

/// Does nothing if `dir` exists. It appears whole or not at all.
pub fn create(dir: &Path, root: impl AsFd, of_image: Option<&Path>) -> io::Result<()> {
    let parent = File::open(dir.parent().unwrap_or(dir))?;
    parent.lock()?;
    if dir.exists() {
        return Ok(());
    }
    let draft = dir.with_extension("new");
    remove_tree(&draft)?;
    let (flags, within) =
        (OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, ResolveFlags::IN_ROOT);
    let source = of_image.map(|path| if_found(openat2(root, path, flags, Mode::empty(), within)));
    match source.transpose()?.flatten() {
        Some(source) => copy(&fd_path(&source).join("."), &draft)?,
        None => fs::create_dir(&draft)?,
    }
    rustix::fs::syncfs(&parent)?;
    fs::rename(&draft, dir)?;
    parent.sync_all()
}

/// Nothing writes to the source meanwhile. Devices, sockets and pipes are left out.
fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let original = from.symlink_metadata()?;
    if original.is_symlink() {
        symlink(fs::read_link(from)?, to)?;
    } else if original.is_file() {
        fs::copy(from, to)?;
    } else if original.is_dir() {
        fs::create_dir(to)?;
        for entry in fs::read_dir(from)? {
            let name = entry?.file_name();
            copy(&from.join(&name), &to.join(name))?;
        }
    } else {
        return Ok(());
    }
    lchown(to, Some(original.uid()), Some(original.gid()))?;
    if !original.is_symlink() {
        fs::set_permissions(to, original.permissions())?;
    }
    Ok(())
}
