//! A task's /proc, /sys and /dev.

use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use piton_os::{Context, fd_path, if_found};
use rustix::mount::MountAttrFlags;

use super::cover;
use super::tree::{DATA_ONLY, NO_DEVICES, NO_SETUID, READ_ONLY, Tree};
use crate::cgroup::Cgroup;
use crate::{Isolation, Processes, StartError};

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

const SHM_BYTES: u64 = 64 << 20;
const CGROUPS: &str = "/sys/fs/cgroup";

pub struct KernelMounts {
    trees: Vec<(&'static str, Tree)>,
    /// The task's own, the one that holds the others first.
    cgroups: Vec<(PathBuf, Tree)>,
    privileged: bool,
}

impl KernelMounts {
    /// In a user namespace, /proc and /sys can be mounted only while the host's are in view.
    pub fn gather(
        isolation: &Isolation,
        cgroup: Option<&Cgroup>,
        privileged: bool,
    ) -> Result<Self, StartError> {
        let proc =
            Tree::new("proc", &[], DATA_ONLY).or_else(|error| match isolation.processes {
                // Only the owner of a PID namespace gets a new one.
                Processes::Host => Tree::private_copy("/proc", DATA_ONLY),
                _ => Err(error),
            })?;
        isolation.sysctls.iter().try_for_each(|(name, value)| set_sysctl(&proc, name, value))?;
        let (mut trees, mut of_ipc) = (vec![("/proc", proc)], of_ipc(isolation)?);
        if privileged {
            for path in ["/sys", "/dev"] {
                trees.push((path, Tree::private_copy(path, MountAttrFlags::empty())?));
            }
            // To make or replace a mount point would change the host's /dev.
            of_ipc
                .retain(|(path, _)| Path::new(path).symlink_metadata().is_ok_and(|it| it.is_dir()));
            trees.extend(of_ipc);
            return Ok(Self { trees, cgroups: Vec::new(), privileged });
        }
        // A user namespace that does not own its network namespace gets no sysfs of its own.
        let flags = DATA_ONLY | READ_ONLY;
        let sys = Tree::new("sysfs", &[], flags).or_else(|_| Tree::private_copy("/sys", flags))?;
        let terminals = [("ptmxmode", "666"), ("mode", "620")];
        trees.extend([
            ("/sys", sys),
            ("/dev", Tree::new("tmpfs", &[("mode", "755"), ("size", "64m")], DATA_ONLY)?),
            ("/dev/pts", Tree::new("devpts", &terminals, DATA_ONLY - NO_DEVICES)?),
        ]);
        trees.extend(of_ipc);
        for device in DEVICES {
            // Read-only protects the host's file, such as its mode. The device is still writable.
            trees.extend(
                if_found(Tree::private_copy(device, READ_ONLY))?.map(|tree| (device, tree)),
            );
        }
        Ok(Self {
            trees,
            cgroups: cgroup.map(cgroups).transpose()?.unwrap_or_default(),
            privileged,
        })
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
        self.cgroups.iter().try_for_each(|(path, tree)| tree.attach_at(path))?;
        self.cgroups.first().map(|(_, top)| top.make_read_only()).transpose()?;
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

/// The file systems that belong to an IPC namespace. A kernel may lack message queues.
fn of_ipc(isolation: &Isolation) -> io::Result<Vec<(&'static str, Tree)>> {
    let (flags, size) =
        (NO_DEVICES | NO_SETUID, isolation.shm_bytes.unwrap_or(SHM_BYTES).to_string());
    let memory = match isolation.has_hosts_ipc {
        true => Tree::private_copy("/dev/shm", flags)?,
        false => Tree::new("tmpfs", &[("size", &size)], flags)?,
    };
    let queues = Tree::new("mqueue", &[], DATA_ONLY).map(|tree| ("/dev/mqueue", tree));
    Ok([("/dev/shm", memory)].into_iter().chain(queues).collect())
}

/// Runtimes such as the JVM size themselves by these files.
fn cgroups(cgroup: &Cgroup) -> io::Result<Vec<(PathBuf, Tree)>> {
    let copy = |dir| Tree::private_copy(dir, DATA_ONLY | READ_ONLY);
    match cgroup {
        Cgroup::V2 { dir, .. } => Ok(vec![(CGROUPS.into(), copy(dir)?)]),
        Cgroup::V1 { memory, cpu, cpuacct, pids } => {
            let mut trees =
                vec![(CGROUPS.into(), Tree::new("tmpfs", &[("mode", "755")], DATA_ONLY)?)];
            let named = [("memory", memory), ("cpu", cpu), ("cpuacct", cpuacct)];
            for (name, dir) in named.into_iter().chain(pids.iter().map(|dir| ("pids", dir))) {
                trees.push((Path::new(CGROUPS).join(name), copy(dir)?));
            }
            Ok(trees)
        }
    }
}

/// It holds for the namespaces that this process is in.
fn set_sysctl(proc: &Tree, name: &str, value: &str) -> Result<(), StartError> {
    let path = fd_path(proc).join("sys").join(name.replace('.', "/"));
    std::fs::write(path, value).map_err(|error| {
        StartError::Invalid(format!(
            "cannot set the sysctl {name}: {error}; check its name and its value"
        ))
    })
}
