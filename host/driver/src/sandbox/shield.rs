//! A user namespace that keeps the host's processes out of tasks that have the same user id.
//!
//! Linux lets a process read the variables, memory and mounts of another through /proc if their ids
//! are equal, and `nobody` or 1000 in a task is often someone on the host too. Across user
//! namespaces that also takes a capability. This one maps every id to itself, so that files and
//! their owners stay as they are.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use piton_os::{Context, IdMap};
use rustix::process::{Pid, Uid};
use rustix::thread::{self, LinkNameSpaceType, UnshareFlags};

use super::unshare;
use crate::wire::Channel;
use crate::{StartError, sys};

/// A namespace's owner has every right in it, and is charged for its members' inotify watches and
/// the like. So it is neither root nor an id that systems give to users.
const OWNER: u32 = u32::MAX - 2;

pub struct Shield(OwnedFd);

impl Shield {
    pub fn create(ids: IdMap) -> Result<Self, StartError> {
        let (ours, theirs) = Channel::pair()?;
        let Some(helper) = sys::fork()? else {
            drop(ours);
            sys::exit_after(|| match new_namespace(ids) {
                Ok(namespace) => {
                    theirs.report(Ok(&[namespace.as_fd()]));
                    // Its maps are written through this process, so it stays until that is done.
                    let _ = theirs.receive::<()>();
                }
                Err(error) => theirs.report(Err(error.into())),
            })
        };
        drop(theirs);
        let made = ours.receive_report().and_then(|fds| {
            let killed = || StartError::System("a helper process was killed".into());
            let namespace = fds.and_then(|mut fds| fds.pop()).ok_or_else(killed)?;
            ["uid_map", "gid_map"].into_iter().try_for_each(|map| map_to_self(helper, map))?;
            Ok(Self(namespace))
        });
        made.map_err(|error| {
            StartError::System(format!(
                "{error}; a task that is not root needs one to keep the host's users out. Run \
                 `sysctl -w user.max_user_namespaces=15000`, or give the task a capability, as with \
                 cap_add = [\"net_bind_service\"]"
            ))
        })
    }

    /// The caller has every capability afterwards, within the namespace.
    pub fn enter(&self) -> io::Result<()> {
        thread::move_into_link_name_space(self.as_fd(), Some(LinkNameSpaceType::User))
            .context("enter the tasks' user namespace")
    }
}

impl AsFd for Shield {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn new_namespace(ids: IdMap) -> io::Result<File> {
    // A container's range has no id to spare.
    if ids == IdMap::Host {
        // Some systems keep user namespaces from users who have no capabilities.
        let capabilities = thread::capabilities(None)?;
        thread::set_thread_res_uid(None, Uid::from_raw(OWNER), None)?;
        thread::set_capabilities(None, capabilities)?;
    }
    unshare(UnshareFlags::NEWUSER).context("create a user namespace")?;
    File::open("/proc/self/ns/user")
}

/// Gives the helper's namespace each id that this process has, under the same number.
fn map_to_self(helper: Pid, map: &str) -> io::Result<()> {
    let own = fs::read_to_string(format!("/proc/self/{map}"))?;
    let range = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [first, _, count] => Some(format!("{first} {first} {count}\n")),
        _ => None,
    };
    let ranges: String = own.lines().filter_map(range).collect();
    fs::write(format!("/proc/{}/{map}", helper.as_raw_pid()), ranges)
        .context("map the ids of a user namespace")
}
