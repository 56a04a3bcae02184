//! Where sockets, staging directories and targets live.
//!
//! Names are hashes. No id can then leave its directory, and paths stay within the 128 bytes that
//! every plugin accepts.

use std::fs::{DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::plugin::InstanceKey;
use crate::os::{self, Context};
use crate::spec::id::{AllocId, PluginId, VolumeKey};

pub const SOCKET: &str = "csi.sock";

/// The target's name within a claim's directory. The plugin creates it.
pub const TARGET: &str = "mount";

pub struct Paths {
    pub root: PathBuf,
}

impl Paths {
    pub fn sockets(&self) -> PathBuf {
        self.root.join("sock")
    }

    pub fn socket_dir(&self, instance: &InstanceKey) -> PathBuf {
        self.sockets().join(digest(&format!("{}/{}", instance.alloc, instance.task), 6))
    }

    pub fn mounts(&self) -> PathBuf {
        self.root.join("mnt")
    }

    /// Shared by all of a plugin's instances, so that a new one finds the mounts of the old.
    pub fn mount_dir(&self, plugin: &PluginId) -> PathBuf {
        self.mounts().join(digest(plugin, 8))
    }
}

pub fn staging_dir(volume: &VolumeKey) -> String {
    format!("s-{}", digest(&volume.to_string(), 10))
}

pub fn publish_dir(volume: &VolumeKey, alloc: &AllocId) -> String {
    format!("p-{}", digest(&format!("{volume}/{alloc}"), 10))
}

fn digest(text: &str, bytes: usize) -> String {
    hex::encode(&Sha256::digest(text)[..bytes])
}

/// Creates a directory and its parents, unless it is there, as a dead mount may be.
pub fn create_dir(path: &Path, mode: u32) -> io::Result<()> {
    let create = || {
        DirBuilder::new().recursive(true).mode(0o711).create(path.parent().unwrap_or(path))?;
        match DirBuilder::new().mode(0o700).create(path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            created => {
                created.and_then(|()| std::fs::set_permissions(path, Permissions::from_mode(mode)))
            }
        }
    };
    create().context(format_args!("create {}", path.display()))
}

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
