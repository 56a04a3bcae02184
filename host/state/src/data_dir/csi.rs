//! Where plugins' sockets, staging directories and targets live.
//!
//! Names are hashes. No id can then leave its directory, and paths stay within the 128 bytes that
//! every plugin accepts.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use piton_os::{self as os, Context};
use piton_spec::id::{AllocId, PluginId, TaskName, VolumeKey};
use sha2::{Digest, Sha256};

use super::{CLOSED, acl, create_dir};

pub(super) const SOCKETS: &str = "csi/sock";
/// A plugin that runs on the host as another user cannot pass the gate of [`SOCKETS`], behind which
/// it would reach every other plugin. Its directory is here, and a symlink there leads to it.
pub(super) const USERS_SOCKETS: &str = "csi/user";
pub(super) const MOUNTS: &str = "csi/mnt";

/// An isolated plugin may run as any user.
const ANY_USER: u32 = 0o777;
const MOUNT_POINT: u32 = 0o750;

/// How a plugin's task gets to its socket's directory.
#[derive(Clone, Copy, PartialEq)]
pub enum SocketUser {
    /// Through a mount, or as the agent's user.
    BehindTheGate,
    /// By the host's path, as another user.
    OnTheHost,
}

pub struct CsiDir {
    data_dir: Arc<Path>,
}

impl CsiDir {
    /// The socket's name within its directory.
    pub const SOCKET: &str = "csi.sock";
    /// The target's name within a claim's directory. The plugin creates it.
    pub const TARGET: &str = "mount";

    pub(super) fn new(data_dir: Arc<Path>) -> Self {
        Self { data_dir }
    }

    /// Where the agent connects to a plugin's task.
    pub fn socket(&self, alloc: &AllocId, task: &TaskName) -> PathBuf {
        self.socket_dir(SOCKETS, alloc, task).join(Self::SOCKET)
    }

    /// Returns the path by which the task reaches it.
    pub fn create_socket_dir(
        &self,
        alloc: &AllocId,
        task: &TaskName,
        user: SocketUser,
    ) -> io::Result<PathBuf> {
        let dir = self.socket_dir(SOCKETS, alloc, task);
        if user == SocketUser::BehindTheGate {
            return create_dir(&dir, ANY_USER).map(|()| dir);
        }
        let own = self.socket_dir(USERS_SOCKETS, alloc, task);
        create_dir(&own, CLOSED)?;
        if !dir.is_symlink() {
            os::remove_tree(&dir)?;
            std::os::unix::fs::symlink(&own, &dir).context(format_args!("create {dir:?}"))?;
        }
        Ok(own)
    }

    /// Lets the user of a plugin on the host make its socket.
    pub fn admit(&self, alloc: &AllocId, task: &TaskName, uid: u32) -> io::Result<()> {
        acl::admit(&self.create_socket_dir(alloc, task, SocketUser::OnTheHost)?, &[uid], acl::USE)
    }

    pub fn remove_socket_dir(&self, alloc: &AllocId, task: &TaskName) -> io::Result<()> {
        os::remove_tree(&self.socket_dir(USERS_SOCKETS, alloc, task))?;
        os::remove_tree(&self.socket_dir(SOCKETS, alloc, task))
    }

    pub fn has_socket_dirs(&self) -> bool {
        std::fs::read_dir(self.data_dir.join(SOCKETS)).into_iter().flatten().next().is_some()
    }

    fn socket_dir(&self, parent: &str, alloc: &AllocId, task: &TaskName) -> PathBuf {
        self.data_dir.join(parent).join(digest(&format!("{alloc}/{task}"), 6))
    }

    pub fn mounts(&self) -> PathBuf {
        self.data_dir.join(MOUNTS)
    }

    /// Shared by all of a plugin's instances, so that a new one finds the mounts of the old.
    pub fn mount_dir(&self, plugin: &PluginId) -> PathBuf {
        self.mounts().join(digest(plugin, 8))
    }

    pub fn create_mount_dir(&self, plugin: &PluginId) -> io::Result<PathBuf> {
        let dir = self.mount_dir(plugin);
        create_dir(&dir, CLOSED).map(|()| dir)
    }

    /// Creates a staging directory, or a target's parent.
    pub fn create_in_mount_dir(&self, plugin: &PluginId, name: &str) -> io::Result<()> {
        create_dir(&self.mount_dir(plugin).join(name), MOUNT_POINT)
    }

    pub fn staging_name(volume: &VolumeKey) -> String {
        format!("s-{}", digest(&volume.to_string(), 10))
    }

    pub fn publish_name(volume: &VolumeKey, alloc: &AllocId) -> String {
        format!("p-{}", digest(&format!("{volume}/{alloc}"), 10))
    }
}

fn digest(text: &str, bytes: usize) -> String {
    hex::encode(&Sha256::digest(text)[..bytes])
}
