//! Mounts held by descriptor, which can be made in one namespace and attached in another.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use piton_os::{Context, set_mount_attributes};
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags,
    OpenTreeFlags,
};

use super::mount_point::{self, is_dir};

pub const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;
/// Root in a task may make device files. This is what keeps it from opening them.
pub const NO_DEVICES: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NODEV;
pub const NO_SETUID: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID;
pub const DATA_ONLY: MountAttrFlags =
    NO_DEVICES.union(NO_SETUID).union(MountAttrFlags::MOUNT_ATTR_NOEXEC);

pub struct Tree(OwnedFd);

impl Tree {
    /// A new file system. An option with an empty value is a flag.
    pub fn new(kind: &str, options: &[(&str, &str)], flags: MountAttrFlags) -> io::Result<Self> {
        let create = || {
            let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
            for (key, value) in [("source", kind)].iter().chain(options) {
                match *value {
                    "" => mount::fsconfig_set_flag(&context, *key)?,
                    value => mount::fsconfig_set_string(&context, *key, value)?,
                }
            }
            mount::fsconfig_create(&context)?;
            mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, flags)
        };
        create().map(Self).context(format_args!("mount {kind}"))
    }

    /// A copy of `source` and the mounts below it. Empty `propagation` keeps the source's.
    ///
    /// The kernel finds those by looking at everything that is mounted on the source's mount.
    pub fn copy(
        source: impl AsFd,
        flags: MountAttrFlags,
        propagation: MountPropagationFlags,
    ) -> io::Result<Self> {
        let how = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_EMPTY_PATH
            | OpenTreeFlags::AT_RECURSIVE;
        let tree = Self(mount::open_tree(source, "", how)?);
        set_mount_attributes(&tree, flags, propagation, true)?;
        Ok(tree)
    }

    /// A copy that later mounts neither reach nor leave.
    pub fn private_copy(source: impl AsRef<Path>, flags: MountAttrFlags) -> io::Result<Self> {
        let source = source.as_ref();
        mount_point::open(source)
            .and_then(|source| Self::copy(source, flags, MountPropagationFlags::PRIVATE))
            .context(format_args!("bind {source:?}"))
    }

    /// Affects the top mount only.
    pub fn make_read_only(&self) -> io::Result<()> {
        set_mount_attributes(self, READ_ONLY, MountPropagationFlags::empty(), false)
    }

    pub fn attach(&self, target: impl AsFd) -> io::Result<()> {
        let flags =
            MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        Ok(mount::move_mount(self, "", target, "", flags)?)
    }

    /// Attaches at a path of the task's, which is created if it is missing.
    pub fn attach_at(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let path = path.as_ref();
        mount_point::create(path, is_dir(self)?)
            .and_then(|target| self.attach(target))
            .context(format_args!("mount at {path:?} in the task"))
    }
}

impl AsFd for Tree {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
