//! An ext4 file system in a sparse file: a volume that cannot outgrow its capacity.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Command;

use piton_os::{Context, DEFAULT_PATH, IdMap};
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags};
use rustix::thread::CapabilitySet;

use crate::copy::copy_content;
use crate::error::{Error, Result};
use crate::loop_device::{self, LoopDevice, ioctl, lock_unattached};

/// A smaller ext4 has no journal, and would not survive a power cut.
const MIN_BYTES: i64 = 2 << 20;
const RESIZE_FS: u32 = 0x4008_6610;

pub struct Disk(pub PathBuf);

impl Disk {
    /// Refuses a size limit that cannot be enforced here.
    pub fn check_possible(bytes: i64) -> Result<()> {
        let fix = if IdMap::current() != IdMap::Host {
            "that needs root; run Piton as root, or remove capacity_max"
        } else if File::open(loop_device::CONTROL).is_err() {
            "that needs loop devices; run `modprobe loop`, or remove capacity_max"
        } else if bytes < MIN_BYTES {
            "the smallest has 2MiB; raise capacity_max"
        } else {
            return Ok(());
        };
        Err(Error::Capacity(format!(
            "a volume with a maximum is a file system of its own, and {fix}"
        )))
    }

    pub fn create(&self, bytes: i64) -> io::Result<()> {
        File::create_new(&self.0)?.set_len(bytes.unsigned_abs())?;
        // No blocks are kept for root. A new file reads as zeroes, so none need be written.
        let lazily = "lazy_itable_init=1,lazy_journal_init=1";
        run("mkfs.ext4", &["-q", "-F", "-m", "0", "-I", "256", "-E", lazily], &self.0, &[0])?;
        self.remove_lost_and_found()
    }

    /// A new mount that is not attached anywhere. All of them share one file system.
    pub fn new_mount(&self) -> io::Result<OwnedFd> {
        let device = LoopDevice::of(&self.0)?;
        let mount = || {
            let context = mount::fsopen("ext4", FsOpenFlags::FSOPEN_CLOEXEC)?;
            mount::fsconfig_set_string(&context, "source", &device.path)?;
            // Deleted files give their space back to the host.
            mount::fsconfig_set_flag(&context, "discard")?;
            mount::fsconfig_set_string(&context, "errors", "remount-ro")?;
            mount::fsconfig_create(&context)?;
            mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())
        };
        mount().context(format_args!("mount the file system in {:?}", self.0))
    }

    /// Its top directory. It stays mounted until that is closed.
    pub fn open(&self) -> io::Result<File> {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(self.new_mount()?, ".", flags, Mode::empty())?.into())
    }

    /// Grows the file system. Says `false` if that has to wait until it is not in use.
    pub fn grow_to(&self, bytes: i64) -> io::Result<bool> {
        let own = rustix::thread::capabilities(None)?.effective;
        if own.contains(CapabilitySet::SYS_RESOURCE) {
            return self.grow_mounted(bytes.unsigned_abs()).map(|()| true);
        }
        let Some(file) = lock_unattached(&self.0)? else { return Ok(false) };
        // Unlike the kernel's, this kind of resizing is not safe from a crash, so it works on a copy.
        let draft = Self(self.0.with_extension("new"));
        let grow = || {
            let copy = File::create(&draft.0)?;
            copy_content(&file, &copy)?;
            copy.set_len(bytes.unsigned_abs())?;
            run("e2fsck", &["-f", "-p"], &draft.0, &[0, 1])?;
            run("resize2fs", &[], &draft.0, &[0])?;
            draft.remove_lost_and_found()?;
            copy.sync_all()?;
            fs::rename(&draft.0, &self.0)?;
            self.0.parent().map_or(Ok(()), piton_os::sync_dir)
        };
        grow().inspect_err(|_| drop(fs::remove_file(&draft.0))).map(|()| true)
    }

    fn grow_mounted(&self, bytes: u64) -> io::Result<()> {
        let file = File::options().write(true).open(&self.0)?;
        file.set_len(bytes)?;
        file.sync_all()?;
        let top = self.open()?;
        LoopDevice::of(&self.0)?.follow_file_size()?;
        let mut blocks = bytes / rustix::fs::fstatvfs(&top)?.f_bsize;
        // SAFETY: this request reads one u64.
        unsafe { ioctl(&top, RESIZE_FS, &raw mut blocks) }.context("resize the file system")?;
        Ok(rustix::fs::syncfs(top)?)
    }

    /// Programs such as `initdb` want an empty directory. `e2fsck` makes it again when it needs it.
    fn remove_lost_and_found(&self) -> io::Result<()> {
        let top = self.open()?;
        // It stays if it holds something.
        let _ = rustix::fs::unlinkat(&top, "lost+found", AtFlags::REMOVEDIR);
        Ok(rustix::fs::syncfs(top)?)
    }
}

fn run(program: &str, options: &[&str], file: &Path, good_codes: &[i32]) -> io::Result<()> {
    let output = Command::new(program).args(options).arg(file).env("PATH", DEFAULT_PATH).output();
    let output = output.map_err(|error| {
        let why = format!("cannot run {program}: {error}; install e2fsprogs");
        io::Error::new(io::ErrorKind::Unsupported, why)
    })?;
    if output.status.code().is_some_and(|code| good_codes.contains(&code)) {
        return Ok(());
    }
    let said = [output.stdout, output.stderr].concat();
    Err(io::Error::other(format!("{program} failed: {}", String::from_utf8_lossy(&said).trim())))
}
