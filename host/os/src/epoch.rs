//! Tells whether the mounts that the agent made earlier can still exist.
//!
//! Both texts are stored. If their form changed, an upgrade would look like a reboot.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

/// Asks for a mount namespace's id, which is never reused. Linux 6.11 and later answer.
const NS_GET_MNTNS_ID: u32 = 0x8008_b705;

/// A limit that each user namespace has its own copy of, and that Piton never comes near.
const STAMP: &str = "/proc/sys/user/max_uts_namespaces";

/// Changes with a reboot, a restart of the agent's container, or a new mount namespace.
pub fn boot_epoch() -> String {
    format!("{}/{}", boot_id(), mount_namespace().unwrap_or_default())
}

/// Changes with a reboot or a restart of the agent's container, after which PIDs start over.
pub fn boot_id() -> String {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let init = super::start_ticks(1).unwrap_or_default();
    format!("{}/{init}", boot.trim())
}

fn mount_namespace() -> Option<String> {
    let namespace = File::open("/proc/thread-self/ns/mnt").ok()?;
    let mut id = 0_u64;
    // SAFETY: this request writes one u64 through the pointer.
    if unsafe { libc::ioctl(namespace.as_raw_fd(), NS_GET_MNTNS_ID as _, &raw mut id) } == 0 {
        return Some(id.to_string());
    }
    let stamp = fs::read_to_string(STAMP).unwrap_or_default();
    Some(format!("{}.{}", namespace.metadata().ok()?.ino(), stamp.trim()))
}

/// Marks a new user namespace. On older kernels a mount namespace is known only by its inode
/// number, and a new one usually gets the number of the one that just ended.
pub(super) fn stamp_user_namespace() {
    // Where /proc/sys is read-only, the inode number is all there is.
    let _ = fs::write(STAMP, fastrand::u32(1 << 30..1 << 31).to_string());
}

#[cfg(test)]
mod tests {
    use piton_testing::namespace::in_private_mounts;
    use rustix::thread::{UnshareFlags, unshare_unsafe};

    use super::*;

    #[test]
    fn the_epoch_changes_with_the_mount_namespace_and_not_otherwise() {
        in_private_mounts(|| {
            let before = boot_epoch();
            assert_eq!(before, boot_epoch());
            // SAFETY: the descriptor table stays shared.
            unsafe { unshare_unsafe(UnshareFlags::NEWNS) }.unwrap();
            assert_ne!(before, boot_epoch());
        });
    }
}
