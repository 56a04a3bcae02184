//! An allocation's directories, laid out as Nomad does.

use std::ffi::CString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use piton_os::{self as os, Context, if_found};
use piton_spec::id::TaskName;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{self, MountFlags, UnmountFlags};

use super::{CLOSED, acl, set_mode};

/// Tasks may run as any user.
const ANY_USER: u32 = 0o777;
/// Anyone may add, but not remove what is another user's.
const STICKY: u32 = 0o1777;

/// Its root is the gate for all that is in it. The methods that change anything block.
#[derive(Debug, Clone)]
pub struct AllocDir {
    root: PathBuf,
}

#[derive(Debug, Clone)]
pub struct TaskDir {
    root: PathBuf,
}

impl TaskDir {
    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn local(&self) -> PathBuf {
        self.root.join("local")
    }

    pub fn secrets(&self) -> PathBuf {
        self.root.join("secrets")
    }

    pub fn tmp(&self) -> PathBuf {
        self.root.join("tmp")
    }
}

impl AllocDir {
    pub fn new(root: PathBuf) -> Self {
        Self { root }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Whether a path is a task's directory or the shared one. No task can put a symlink there.
    pub fn has_entry(&self, path: &Path) -> bool {
        path.file_name().is_some() && path.parent() == Some(&self.root)
    }

    /// What all the allocation's tasks can write to.
    pub fn shared(&self) -> PathBuf {
        self.root.join("alloc")
    }

    pub fn logs(&self) -> PathBuf {
        self.shared().join("logs")
    }

    fn data(&self) -> PathBuf {
        self.shared().join("data")
    }

    pub fn task(&self, name: &TaskName) -> TaskDir {
        TaskDir { root: self.root.join(&**name) }
    }

    /// Makes whatever is missing. Each task comes with the size of its secrets, in MiB.
    pub fn create(&self, tasks: &[(TaskName, u64)]) -> io::Result<()> {
        self.root.parent().map(fs::create_dir_all).transpose()?;
        if !self.root.exists() {
            make_dir(&self.root, CLOSED)?;
            acl::clear(&self.root)?;
        }
        make_dir(&self.shared(), STICKY)?;
        make_dir(&self.logs(), STICKY)?;
        make_dir(&self.data(), ANY_USER)?;
        make_dir(&self.shared().join("tmp"), STICKY)?;
        for (name, secrets_mib) in tasks {
            let task = self.task(name);
            // It is the working directory of a task on the host.
            make_dir(&task.root, STICKY)?;
            make_dir(&task.local(), ANY_USER)?;
            make_dir(&task.tmp(), STICKY)?;
            mount_memory(&task.secrets(), *secrets_mib, ANY_USER)?;
        }
        Ok(())
    }

    /// Lets the user of a task on the host through the gate.
    pub fn admit(&self, uid: u32) -> io::Result<()> {
        acl::admit(&self.root, &[uid], acl::PASS)
    }

    /// Shuts a gate that stands open, on all but these users.
    pub fn close(&self, users: impl FnOnce() -> Vec<u32>) -> io::Result<()> {
        if self.root.metadata().context(format_args!("inspect {:?}", self.root))?.mode() & 0o7 == 0
        {
            return Ok(());
        }
        match &users()[..] {
            [] => set_mode(&self.root, CLOSED).context(format_args!("close {:?}", self.root)),
            users => acl::admit(&self.root, users, acl::PASS),
        }
    }

    /// Discards the secrets, and keeps logs and data.
    pub fn release(&self) -> io::Result<()> {
        self.tasks()?.iter().try_for_each(|task| unmount_memory(&task.secrets()))
    }

    pub fn remove(&self) -> io::Result<()> {
        self.release()?;
        os::remove_tree(&self.root)
    }

    /// Moves `alloc/data` and each task's `local` here from the allocation that this one replaces.
    /// Call it after [`AllocDir::create`] and before any task starts. It can be repeated.
    pub fn inherit(&self, previous: &AllocDir) -> io::Result<()> {
        move_dir(&previous.data(), &self.data())?;
        for task in self.tasks()? {
            let root = previous.root.join(task.root.file_name().unwrap_or_default());
            move_dir(&TaskDir { root }.local(), &task.local())?;
        }
        Ok(())
    }

    fn tasks(&self) -> io::Result<Vec<TaskDir>> {
        let entries =
            if_found(fs::read_dir(&self.root)).context(format_args!("list {:?}", self.root))?;
        let roots = entries.into_iter().flatten().map(|entry| Ok(entry?.path()));
        let roots = roots.collect::<io::Result<Vec<_>>>()?.into_iter();
        Ok(roots.filter(|root| *root != self.shared()).map(|root| TaskDir { root }).collect())
    }
}

/// Keeps the mode of an existing directory, which a task may have chosen. Replaces anything else.
fn make_dir(path: &Path, mode: u32) -> io::Result<()> {
    let make = || {
        if path.symlink_metadata().is_ok_and(|found| !found.is_dir()) {
            fs::remove_file(path)?;
        }
        // The umask would spoil the mode. No mode at all marks a directory that is not finished.
        match rustix::fs::mkdir(path, Mode::empty()) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(error) => return Err(error.into()),
        }
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let dir = rustix::fs::open(path, flags, Mode::empty())?;
        if rustix::fs::fstat(&dir)?.st_mode & ANY_USER == 0 {
            rustix::fs::chmod(os::fd_path(&dir), Mode::from_raw_mode(mode))?;
        }
        io::Result::Ok(())
    };
    make().context(format_args!("create {path:?}"))
}

pub(super) fn mount_memory(dir: &Path, size_mib: u64, mode: u32) -> io::Result<()> {
    if os::is_mount_point(dir)? {
        return Ok(());
    }
    make_dir(dir, CLOSED)?;
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    let mount = |extra: &str| {
        // To tmpfs, a size of zero means no limit.
        let options = CString::new(format!("size={}m,mode={mode:o}{extra}", size_mib.max(1)))?;
        io::Result::Ok(mount::mount("tmpfs", dir, "tmpfs", flags, options.as_c_str())?)
    };
    // Only root on Linux 6.4 or later can keep a tmpfs out of swap.
    mount(",noswap").or_else(|_| mount("")).context(format_args!("mount a tmpfs on {dir:?}"))
}

pub(super) fn unmount_memory(dir: &Path) -> io::Result<()> {
    if !os::is_mount_point(dir)? {
        return Ok(());
    }
    match mount::unmount(dir, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW) {
        // Another call got there first.
        Err(Errno::INVAL | Errno::NOENT) => Ok(()),
        result => result.context(format_args!("unmount {dir:?}")),
    }
}

/// Leaves `to` alone if `from` is missing, empty, or something that a task put in its place.
fn move_dir(from: &Path, to: &Path) -> io::Result<()> {
    let is_dir = if_found(from.symlink_metadata())?.is_some_and(|found| found.is_dir());
    if is_dir && fs::read_dir(from)?.next().is_some() {
        fs::rename(from, to).context(format_args!("move {from:?} to {to:?}"))?;
    }
    Ok(())
}
