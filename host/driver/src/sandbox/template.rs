//! An empty mount namespace for tasks to start from.
//!
//! A copy of the host's would cost time for every volume on the machine, and briefly keep each of
//! them busy.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use piton_os::Context;
use rustix::mount::{MountPropagationFlags, UnmountFlags, mount_change, unmount};
use rustix::process::{fchdir, pivot_root};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use super::tree::{READ_ONLY, Tree};
use super::{mount_point, unshare};
use crate::wire::Channel;
use crate::{StartError, sys};

pub struct Template(OwnedFd);

impl Template {
    pub fn create() -> Result<Self, StartError> {
        let (ours, theirs) = Channel::pair()?;
        if sys::fork()?.is_none() {
            sys::exit_after(|| match empty_namespace() {
                Ok(namespace) => theirs.report(Ok(&[namespace.as_fd()])),
                Err(error) => theirs.report(Err(StartError::System(format!(
                    "cannot create a mount namespace: {error}; isolated tasks need Linux 5.12 or \
                     later, and root with CAP_SYS_ADMIN or a user namespace"
                )))),
            });
        }
        drop(theirs);
        let namespace = ours.receive_report()?.and_then(|mut fds| fds.pop());
        namespace.map(Self).ok_or_else(|| StartError::System("a helper process was killed".into()))
    }

    pub(super) fn enter_copy(&self) -> io::Result<()> {
        move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Mount))
            .context("leave the host's mount namespace")?;
        unshare(UnshareFlags::NEWNS).context("create a mount namespace")
    }
}

fn empty_namespace() -> io::Result<File> {
    unshare(UnshareFlags::NEWNS)?;
    let namespace = File::open("/proc/self/ns/mnt")?;
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    let root = Tree::new("tmpfs", &[("mode", "755")], READ_ONLY)?;
    // Any directory would do, and this one is known to exist.
    root.attach(mount_point::open("/proc".as_ref())?)?;
    fchdir(&root)?;
    pivot_root(".", ".")?;
    unmount(".", UnmountFlags::DETACH)?;
    Ok(namespace)
}
