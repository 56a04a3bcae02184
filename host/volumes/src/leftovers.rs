//! Clears what is left of a staging directory or a target.

use std::io;
use std::path::{Path, PathBuf};

use piton_os::{self as os, Context};

/// How deep plugins nest their own mount points in a directory that they were given.
const MAX_NESTING: u32 = 4;

/// Removes what is left of a staging or a target directory, and lists the mounts that are still in
/// it. Only empty things are removed: anything else could be somebody's data.
pub fn clear(path: &Path) -> io::Result<Vec<PathBuf>> {
    let mut mounts = Vec::new();
    clear_below(path, MAX_NESTING, &mut mounts)
        .context(format_args!("clear {}", path.display()))?;
    Ok(mounts)
}

fn clear_below(path: &Path, depth: u32, mounts: &mut Vec<PathBuf>) -> io::Result<()> {
    if os::is_mount_point(path)? {
        mounts.push(path.to_owned());
        return Ok(());
    }
    let Some(file) = os::if_found(path.symlink_metadata())? else { return Ok(()) };
    if !file.is_dir() {
        let holds_data = file.is_file() && file.len() > 0;
        return if holds_data { Ok(()) } else { std::fs::remove_file(path) };
    }
    if depth > 0 {
        for entry in std::fs::read_dir(path)? {
            clear_below(&entry?.path(), depth - 1, mounts)?;
        }
    }
    match std::fs::remove_dir(path) {
        Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {
            if mounts.is_empty() {
                tracing::warn!(?path, "kept a directory in which a plugin left files");
            }
            Ok(())
        }
        removed => removed,
    }
}
