//! Gives an ordinary user the right to mount, inside a user namespace.

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::process::{getegid, geteuid};
use rustix::thread::{self, ThreadNameSpaceType, UnshareFlags};

use crate::runs::supervisors;
use crate::{Context, read_stat};

/// Which user ids exist for this process.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum IdMap {
    /// All of them: this is no user namespace.
    Host,
    /// Some, as in a container that has a range of its own.
    Range,
    /// Only root, which stands for the ordinary user who started the agent.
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

/// Why `enter_user_namespace` failed. The message names the cause and the fix.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct RootlessError(Cause);

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(
        "only a process with one thread can enter a user namespace. Call `enter_user_namespace` \
         first thing in `main`, and start the async runtime after it instead of with \
         `#[tokio::main]`"
    )]
    Threads,
    #[error(
        "without root, Piton needs user namespaces, and they are turned off here ({0}). Run it as \
         root, or have root turn them on with whichever of these settings exist: `sysctl -w \
         user.max_user_namespaces=15000`, `sysctl -w kernel.unprivileged_userns_clone=1`, and for \
         AppArmor `sysctl -w kernel.apparmor_restrict_unprivileged_userns=0`. In a container, its \
         seccomp profile must allow `unshare`"
    )]
    Unavailable(io::Error),
    #[error(
        "cannot rejoin the namespaces of the task that runs in {run_dir:?}: {cause}. Start the \
         agent as the user who started that task"
    )]
    Rejoin { run_dir: PathBuf, cause: io::Error },
}

/// Makes an ordinary user root, in the namespaces of the supervisors below `runs` or in new ones.
pub fn enter_namespace_of_runs(runs: &Path) -> Result<(), RootlessError> {
    if geteuid().is_root() {
        return Ok(());
    }
    let threads = read_stat(std::process::id()).map(|stat| stat.num_threads);
    if threads > Some(1) {
        return Err(RootlessError(Cause::Threads));
    }
    for (run_dir, supervisor) in supervisors(runs) {
        match join(&supervisor) {
            Ok(()) => return Ok(()),
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
            Err(cause) => return Err(RootlessError(Cause::Rejoin { run_dir, cause })),
        }
    }
    create_user_namespace().map_err(|cause| RootlessError(Cause::Unavailable(cause)))
}

fn join(process: &OwnedFd) -> io::Result<()> {
    let work_dir = std::env::current_dir();
    let namespaces = ThreadNameSpaceType::USER | ThreadNameSpaceType::MOUNT;
    thread::move_into_thread_name_spaces(process.as_fd(), namespaces)?;
    // Entering a mount namespace moves to its root, which would break relative paths.
    work_dir.map_or(Ok(()), std::env::set_current_dir)
}

pub fn create_user_namespace() -> io::Result<()> {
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

#[cfg(test)]
mod tests {
    use piton_testing::namespace::{in_private_mounts, skip};

    use super::*;

    #[test]
    fn a_process_with_threads_is_told_so_and_not_that_namespaces_are_off() {
        // In a process of its own, since one thread's change of user leaves it undumpable.
        in_private_mounts(|| {
            let as_ordinary_user = std::thread::spawn(|| {
                let nobody = rustix::process::Uid::from_raw(65534);
                if thread::set_thread_res_uid(nobody, nobody, nobody).is_err() {
                    return skip("becoming another user needs root");
                }
                let error = enter_namespace_of_runs("/nonexistent".as_ref()).unwrap_err();
                assert!(error.to_string().contains("first thing in `main`"), "{error}");
            });
            as_ordinary_user.join().unwrap();
        });
    }
}
