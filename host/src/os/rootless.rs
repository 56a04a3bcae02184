//! Gives an ordinary user the right to mount, inside a user namespace.

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::process::{getegid, geteuid};
use rustix::thread::{self, ThreadNameSpaceType, UnshareFlags};

use super::Context;
use super::runs::supervisors;

/// Which user ids exist for this process.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum IdMap {
    /// All of them: this is no user namespace.
    Host,
    /// Some, as in a container that has a range of its own.
    Range,
    /// Only the one that [`enter_user_namespace`] mapped.
    Single,
}

impl IdMap {
    pub fn current() -> Self {
        let map = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
        match map.split_whitespace().collect::<Vec<_>>()[..] {
            [] | ["0", "0", "4294967295"] => Self::Host,
            [_, _, "1"] => Self::Single,
            _ => Self::Range,
        }
    }
}

/// Why the agent cannot run without root.
#[derive(Debug, thiserror::Error)]
pub enum RootlessError {
    /// The kernel or a security policy refuses user namespaces.
    #[error(
        "without root, Piton needs user namespaces, and they are turned off here ({0}). Run it as \
         root, or have root turn them on with whichever of these settings exist: `sysctl -w \
         user.max_user_namespaces=15000`, `sysctl -w kernel.unprivileged_userns_clone=1`, and for \
         AppArmor `sysctl -w kernel.apparmor_restrict_unprivileged_userns=0`. In a container, its \
         seccomp profile must allow `unshare`"
    )]
    Unavailable(io::Error),
    /// Tasks still run in namespaces that cannot be entered.
    #[error(
        "cannot rejoin the namespaces of the task that runs in {run_dir:?}: {cause}. Start the \
         agent as the user who started that task"
    )]
    Rejoin {
        /// The surviving task's run directory.
        run_dir: PathBuf,
        /// What the kernel answered.
        cause: io::Error,
    },
}

/// Does nothing for root. Anyone else becomes root in a user and mount namespace: the one where
/// this data directory's tasks still run, or else a new one. Call it before any thread starts.
pub fn enter_user_namespace(data_dir: &Path) -> Result<(), RootlessError> {
    if geteuid().is_root() {
        return Ok(());
    }
    for (run_dir, supervisor) in supervisors(data_dir) {
        match join(&supervisor) {
            Ok(()) => return Ok(()),
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
            Err(cause) => return Err(RootlessError::Rejoin { run_dir, cause }),
        }
    }
    create().map_err(RootlessError::Unavailable)
}

fn join(process: &OwnedFd) -> io::Result<()> {
    let work_dir = std::env::current_dir();
    let namespaces = ThreadNameSpaceType::USER | ThreadNameSpaceType::MOUNT;
    thread::move_into_thread_name_spaces(process.as_fd(), namespaces)?;
    // Entering a mount namespace moves to its root, which would break relative paths.
    work_dir.map_or(Ok(()), std::env::set_current_dir)
}

pub(super) fn create() -> io::Result<()> {
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    // SAFETY: the descriptor table stays shared.
    unsafe { thread::unshare_unsafe(UnshareFlags::NEWUSER | UnshareFlags::NEWNS) }
        .context("create a user namespace")?;
    fs::write("/proc/self/setgroups", "deny").context("give up setgroups")?;
    fs::write("/proc/self/uid_map", format!("0 {uid} 1")).context("map the user")?;
    fs::write("/proc/self/gid_map", format!("0 {gid} 1")).context("map the group")?;
    super::epoch::stamp_user_namespace();
    mount_change("/", MountPropagationFlags::SHARED | MountPropagationFlags::REC)
        .context("share the namespace's mounts")
}
