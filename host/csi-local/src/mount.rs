//! A volume's mounts.

use std::io;
use std::path::Path;

use piton_os::{Context, is_mount_point, set_mount_attributes};
use rustix::fs::CWD;
use rustix::mount::{self, MountAttrFlags as Attr, MoveMountFlags, UnmountFlags};

use crate::data::Data;
use crate::error::{Error, Result};
use crate::flags::Flags;

/// What is mounted on a path.
#[derive(Debug, PartialEq)]
pub enum Mounted {
    Nothing,
    Volume,
    Other,
}

/// Asks the kernel about this one path, so the cost does not grow with the mount table.
pub fn mounted_on(path: &Path, data: &Data) -> io::Result<Mounted> {
    if !is_mount_point(path)? {
        return Ok(Mounted::Nothing);
    }
    Ok(if data.is_on(path)? { Mounted::Volume } else { Mounted::Other })
}

/// The mount is finished before it is attached, so a read-only one is never writable: not after a
/// crash, and not in the namespaces that it propagates to.
pub fn bind(data: &Data, target: &Path, flags: Flags) -> io::Result<()> {
    let bind = || {
        let tree = data.new_mount()?;
        let all = Attr::from_bits_retain(flags.0);
        let restrictions = all - Attr::MOUNT_ATTR_NOATIME - Attr::MOUNT_ATTR_NODIRATIME;
        // As a peer of its source, every volume would be visited by every later mount.
        let private = mount::MountPropagationFlags::PRIVATE;
        let restrict = |flags| set_mount_attributes(&tree, flags, private, false);
        // A user namespace locks how access times are kept. Those flags only save work.
        restrict(all).or_else(|_| restrict(restrictions))?;
        let from_descriptor = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
        io::Result::Ok(mount::move_mount(&tree, "", CWD, target, from_descriptor)?)
    };
    bind()
        .map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => {
                io::Error::other(format!("{error}; the plugin needs CAP_SYS_ADMIN"))
            }
            _ => error,
        })
        .context(format_args!("mount the volume on {target:?}"))
}

/// Fails while the mount is in use, since a lazy unmount would let a writer go on unseen.
pub fn unbind(data: &Data, path: &Path) -> Result<()> {
    while is_bound(data, path)? {
        mount::unmount(path, UnmountFlags::NOFOLLOW).context(format_args!("unmount {path:?}"))?;
    }
    Ok(())
}

/// Whether the volume is on `path`. Anything else that is mounted there is an error.
pub fn is_bound(data: &Data, path: &Path) -> Result<bool> {
    match mounted_on(path, data)? {
        Mounted::Other => Err(Error::Precondition(format!(
            "something other than this volume is mounted on {path:?}; unmount that first"
        ))),
        mounted => Ok(mounted == Mounted::Volume),
    }
}
