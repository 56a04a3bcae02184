//! Mounts: what is where, their attributes, and the shared mount that propagation needs.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};
use rustix::io::Errno;
use rustix::mount::{self, MountAttrFlags, MountPropagationFlags, UnmountFlags};

use crate::Context;

/// Whether something is mounted on `path` itself. A missing path is not a mount point.
pub fn is_mount_point(path: &Path) -> io::Result<bool> {
    // Asking for no fields and no sync keeps a hung network file system from being consulted.
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT | AtFlags::STATX_DONT_SYNC;
    match statx(CWD, path, flags, StatxFlags::empty()) {
        Ok(stat) if stat.stx_attributes_mask.contains(StatxAttributes::MOUNT_ROOT) => {
            Ok(stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
        }
        Ok(_) => Err(io::Error::other("this kernel does not report mount points; use Linux 5.12+")),
        Err(Errno::NOENT | Errno::NOTDIR) => Ok(false),
        // The server behind a FUSE or NFS mount is gone, but the mount is still there.
        Err(Errno::NOTCONN | Errno::CONNABORTED | Errno::STALE) => Ok(true),
        Err(error) => Err(error).context(format_args!("inspect {path:?}")),
    }
}

/// Only adds flags, unlike a remount, so those that a user namespace has locked stay.
/// Empty `propagation` keeps the mount's own.
pub fn set_mount_attributes(
    mount: impl AsFd,
    flags: MountAttrFlags,
    propagation: MountPropagationFlags,
    recursive: bool,
) -> io::Result<()> {
    let replaces_atime = flags.contains(MountAttrFlags::MOUNT_ATTR_NOATIME);
    let attributes = libc::mount_attr {
        attr_set: flags.bits().into(),
        attr_clr: if replaces_atime { MountAttrFlags::MOUNT_ATTR__ATIME.bits().into() } else { 0 },
        propagation: propagation.bits().into(),
        userns_fd: 0,
    };
    change_mount(mount, attributes, recursive)
}

/// Affects the top mount only.
pub fn clear_mount_attributes(mount: impl AsFd, flags: MountAttrFlags) -> io::Result<()> {
    let attr_clr = flags.bits().into();
    change_mount(
        mount,
        libc::mount_attr { attr_set: 0, attr_clr, propagation: 0, userns_fd: 0 },
        false,
    )
}

fn change_mount(mount: impl AsFd, attributes: libc::mount_attr, recursive: bool) -> io::Result<()> {
    let at = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let (fd, size) = (mount.as_fd().as_raw_fd(), size_of_val(&attributes));
    // SAFETY: the kernel only reads the path, and the structure up to the size given.
    let result = unsafe {
        libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), at, &raw const attributes, size)
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Lets mounts below `dir` travel to and from other mount namespaces.
pub fn make_shared(dir: &Path) -> io::Result<()> {
    let id = mount_id(dir)?;
    if mount_table()?.iter().any(|mount| mount.id == id && mount.shared) {
        return Ok(());
    }
    let dir = dir.canonicalize()?;
    if !is_mount_point(&dir)? {
        mount::mount_bind_recursive(&dir, &dir).context(format_args!("bind {dir:?} to itself"))?;
    }
    mount::mount_change(&dir, MountPropagationFlags::SHARED | MountPropagationFlags::REC)
        .context(format_args!("make {dir:?} a shared mount"))
}

/// Removes the bind that [`make_shared`] made, unless something is still mounted below it.
pub fn undo_make_shared(dir: &Path) -> io::Result<()> {
    let Some(dir) = super::if_found(dir.canonicalize())? else { return Ok(()) };
    let id = mount_id(&dir)?;
    let table = mount_table()?;
    let find = |id| table.iter().find(|mount| mount.id == id);
    let Some(own) = find(id).filter(|own| own.point == dir) else { return Ok(()) };
    let bound_to_itself = find(own.parent_id).is_some_and(|parent| {
        let inside = dir.strip_prefix(&parent.point);
        parent.id != id
            && !parent.shared
            && parent.device == own.device
            && inside.is_ok_and(|inside| parent.root.join(inside) == own.root)
    });
    if bound_to_itself && !table.iter().any(|mount| mount.parent_id == id) {
        // Open files, such as the agent's own state, would make a plain unmount fail.
        mount::unmount(&dir, UnmountFlags::DETACH).context(format_args!("unmount {dir:?}"))?;
    }
    Ok(())
}

/// Whether mounts made elsewhere can appear below `mount`. This reads the mount table.
pub fn propagates(mount: impl AsFd) -> io::Result<bool> {
    let id = statx(mount, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID)?.stx_mnt_id;
    Ok(mount_table()?.iter().any(|mount| mount.id == id && (mount.shared || mount.follower)))
}

fn mount_id(path: &Path) -> io::Result<u64> {
    let stat = statx(CWD, path, AtFlags::empty(), StatxFlags::MNT_ID);
    Ok(stat.context(format_args!("inspect {path:?}"))?.stx_mnt_id)
}

/// One line of the mount table.
#[derive(Debug)]
pub struct MountEntry {
    id: u64,
    parent_id: u64,
    /// The file system's device, as `MAJOR:MINOR`.
    pub device: String,
    pub read_only: bool,
    shared: bool,
    follower: bool,
    /// The directory of the file system that is mounted.
    pub root: PathBuf,
    pub point: PathBuf,
    pub file_system: String,
    /// The file system's options, separated by commas.
    pub options: String,
}

/// Reads the whole table of the caller's namespace. The host's grows with every task and volume.
pub fn mount_table() -> io::Result<Vec<MountEntry>> {
    mount_table_of(Path::new("/proc/thread-self"))
}

/// The table of the process or thread that has this directory in /proc.
pub fn mount_table_of(process: &Path) -> io::Result<Vec<MountEntry>> {
    let text = std::fs::read(process.join("mountinfo")).context("read the mount table")?;
    Ok(text.split(|byte| *byte == b'\n').filter_map(parse_entry).collect())
}

fn parse_entry(line: &[u8]) -> Option<MountEntry> {
    let mut fields = line.split(|byte| *byte == b' ');
    let text = |field: &[u8]| String::from_utf8_lossy(field).into_owned();
    let id = text(fields.next()?).parse().ok()?;
    let parent_id = text(fields.next()?).parse().ok()?;
    let device = text(fields.next()?);
    let (root, point) = (unescape(fields.next()?), unescape(fields.next()?));
    let read_only = fields.next()?.starts_with(b"ro");
    let tags: Vec<_> = fields.by_ref().take_while(|field| *field != b"-").collect();
    let tagged = |prefix: &[u8]| tags.iter().any(|tag| tag.starts_with(prefix));
    let (shared, follower) = (tagged(b"shared:"), tagged(b"master:"));
    let (file_system, options) = (text(fields.next()?), text(fields.nth(1)?));
    Some(MountEntry {
        id,
        parent_id,
        device,
        read_only,
        shared,
        follower,
        root,
        point,
        file_system,
        options,
    })
}

/// The kernel writes white space and backslashes in paths as `\ooo`.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        path.extend(u8::from_str_radix(&String::from_utf8_lossy(digits), 8));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}

#[cfg(test)]
mod tests {
    use piton_testing::namespace::{in_private_mounts, mount_tmpfs};

    use super::*;

    #[test]
    fn a_bind_within_one_file_system_is_a_mount_point() {
        in_private_mounts(|| {
            let dir = tempfile::tempdir().unwrap();
            assert!(!is_mount_point(dir.path()).unwrap());
            assert!(!is_mount_point(&dir.path().join("missing")).unwrap());
            mount::mount_bind(dir.path(), dir.path()).unwrap();
            assert!(is_mount_point(dir.path()).unwrap());
        });
    }

    #[test]
    fn sharing_binds_once_and_is_undone_only_when_nothing_is_mounted_below() {
        in_private_mounts(|| {
            let temp = tempfile::tempdir().unwrap();
            let dir = temp.path().join("a b\\c");
            let below = dir.join("volume");
            std::fs::create_dir_all(&below).unwrap();
            make_shared(&dir).unwrap();
            make_shared(&dir).unwrap();
            make_shared(&below).unwrap();
            assert!(!is_mount_point(&below).unwrap());

            mount_tmpfs(&below, "size=1m");
            undo_make_shared(&below).unwrap();
            undo_make_shared(&dir).unwrap();
            assert!(is_mount_point(&below).unwrap());

            mount::unmount(&below, UnmountFlags::empty()).unwrap();
            undo_make_shared(&dir).unwrap();
            assert!(!is_mount_point(&dir).unwrap());
        });
    }
}
