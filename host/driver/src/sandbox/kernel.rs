//! A task's /proc, /sys and /dev.

use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

use piton_os::{Context, if_found};
use rustix::mount::MountAttrFlags;

use super::cover;
use super::tree::{DATA_ONLY, NO_DEVICES, NO_SETUID, READ_ONLY, Tree};

const DEVICES: [&str; 6] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

/// Docker's masked paths.
const MASKED: [&str; 12] = [
    "/proc/acpi",
    "/proc/asound",
    "/proc/interrupts",
    "/proc/kcore",
    "/proc/keys",
    "/proc/latency_stats",
    "/proc/sched_debug",
    "/proc/scsi",
    "/proc/timer_list",
    "/proc/timer_stats",
    "/sys/devices/virtual/powercap",
    "/sys/firmware",
];

/// Docker's read-only paths.
const PROTECTED: [&str; 5] =
    ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];

pub struct KernelMounts {
    trees: Vec<(&'static str, Tree)>,
    privileged: bool,
}

impl KernelMounts {
    /// In a user namespace, /proc and /sys can be mounted only while the host's are in view.
    pub fn gather(privileged: bool) -> io::Result<Self> {
        let mut trees = vec![("/proc", Tree::new("proc", &[], DATA_ONLY)?)];
        if privileged {
            for path in ["/sys", "/dev"] {
                trees.push((path, Tree::private_copy(path, MountAttrFlags::empty())?));
            }
            return Ok(Self { trees, privileged });
        }
        // A user namespace that does not own its network namespace gets no sysfs of its own.
        let flags = DATA_ONLY | READ_ONLY;
        let sys = Tree::new("sysfs", &[], flags).or_else(|_| Tree::private_copy("/sys", flags))?;
        let terminals = [("ptmxmode", "666"), ("mode", "620")];
        trees.extend([
            ("/sys", sys),
            ("/dev", Tree::new("tmpfs", &[("mode", "755"), ("size", "64m")], DATA_ONLY)?),
            ("/dev/pts", Tree::new("devpts", &terminals, DATA_ONLY - NO_DEVICES)?),
            ("/dev/shm", Tree::new("tmpfs", &[("size", "64m")], NO_DEVICES | NO_SETUID)?),
        ]);
        for device in DEVICES {
            // Read-only protects the host's file, such as its mode. The device is still writable.
            trees.extend(
                if_found(Tree::private_copy(device, READ_ONLY))?.map(|tree| (device, tree)),
            );
        }
        Ok(Self { trees, privileged })
    }

    pub fn attach(self) -> io::Result<()> {
        for (path, tree) in &self.trees {
            // An image could otherwise make one of these cover another, or move it out of reach.
            if Path::new(path).is_symlink() {
                std::fs::remove_file(path)?;
            }
            tree.attach_at(path)?;
        }
        if self.privileged {
            return Ok(());
        }
        DEVICE_LINKS.iter().try_for_each(|(path, target)| symlink(target, path))?;
        for path in PROTECTED {
            if let Some(tree) = if_found(Tree::private_copy(path, READ_ONLY))? {
                tree.attach_at(path)?;
            }
        }
        let mask = |path: &&str| cover::mask(path.as_ref()).context(format_args!("mask {path}"));
        MASKED.iter().try_for_each(mask)
    }
}
