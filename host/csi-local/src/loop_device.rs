//! Makes a file a block device, at most once: two mounts of one file would destroy its file system.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use piton_os::{Context, if_found};
use rustix::fs::{major, minor};

pub const CONTROL: &str = "/dev/loop-control";

const LOOP_MAJOR: u32 = 7;
const GET_STATUS: u32 = 0x4c05;
const SET_CAPACITY: u32 = 0x4c07;
const CONFIGURE: u32 = 0x4c0a;
const GET_FREE: u32 = 0x4c82;
/// The kernel frees the device when its last mount goes, so no crash leaves one behind.
const AUTOCLEAR: u32 = 4;

/// How long a file may be locked without a device, as while its last one is taken down.
const LOCK_TIMEOUT: Duration = Duration::from_secs(30);
const LOCK_PAUSE: Duration = Duration::from_millis(2);

/// The kernel's `loop_info64`, with the fields that are not used here run together.
#[repr(C)]
#[derive(Default)]
struct Status {
    file_device: u64,
    file_inode: u64,
    _geometry: [u64; 3],
    _numbers: [u32; 3],
    flags: u32,
    _names: [u64; 22],
}

/// The kernel's `loop_config`.
#[repr(C)]
#[derive(Default)]
struct Config {
    file: u32,
    _block_size: u32,
    status: Status,
    _reserved: [u64; 8],
}

/// The device stays attached for as long as this lives, or it is mounted.
pub struct LoopDevice {
    pub path: PathBuf,
    device: File,
}

impl LoopDevice {
    /// The file's device, attached now unless it has one.
    pub fn of(path: &Path) -> io::Result<Self> {
        let deadline = Instant::now() + LOCK_TIMEOUT;
        while Instant::now() < deadline {
            let found = match lock_unattached(path)? {
                Some(file) => Self::attach(&file),
                None => Self::find(path),
            };
            match found.context(format_args!("give {path:?} a loop device"))? {
                Some(device) => return Ok(device),
                None => std::thread::sleep(LOCK_PAUSE),
            }
        }
        Err(io::Error::other(format!("{path:?} is locked by another program; end that")))
    }

    /// Whether this device number stands for the file.
    pub fn is_of(number: u64, path: &Path) -> io::Result<bool> {
        if major(number) != LOOP_MAJOR {
            return Ok(false);
        }
        let entry = fs::read_link(format!("/sys/dev/block/{LOOP_MAJOR}:{}", minor(number)))?;
        Self::open(entry.file_name().unwrap_or_default().as_ref())?.holds(path)
    }

    /// Takes in what has been added to the file.
    pub fn follow_file_size(&self) -> io::Result<()> {
        // SAFETY: this request takes no argument.
        unsafe { ioctl(&self.device, SET_CAPACITY, std::ptr::null_mut::<u8>()) }.map(drop)
    }

    /// `None` if another program took the free device first.
    fn attach(file: &File) -> io::Result<Option<Self>> {
        // SAFETY: this request takes no argument.
        let number = unsafe { ioctl(File::open(CONTROL)?, GET_FREE, std::ptr::null_mut::<u8>()) }?;
        let path = PathBuf::from(format!("/dev/loop{number}"));
        let device = File::options().read(true).write(true).open(&path)?;
        let status = Status { flags: AUTOCLEAR, ..Status::default() };
        let mut config =
            Config { file: file.as_raw_fd().unsigned_abs(), status, ..Config::default() };
        // SAFETY: this request reads a `loop_config`.
        match unsafe { ioctl(&device, CONFIGURE, &raw mut config) } {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => Ok(None),
            configured => configured.map(|_| Some(Self { path, device })),
        }
    }

    fn find(path: &Path) -> io::Result<Option<Self>> {
        for entry in fs::read_dir("/sys/block")? {
            let entry = entry?;
            // Only a loop device that is in use has this.
            if entry.path().join("loop").exists()
                && let Ok(device) = Self::open(entry.file_name().as_ref())
                && device.holds(path)?
            {
                return Ok(Some(device));
            }
        }
        Ok(None)
    }

    fn open(name: &Path) -> io::Result<Self> {
        let path = Path::new("/dev").join(name);
        Ok(Self { device: File::open(&path).context(format_args!("open {path:?}"))?, path })
    }

    fn holds(&self, path: &Path) -> io::Result<bool> {
        let mut status = Status::default();
        // SAFETY: this request writes a `loop_info64`. It fails for a device that has no file.
        let attached = unsafe { ioctl(&self.device, GET_STATUS, &raw mut status) }.is_ok();
        let is_same = |file: fs::Metadata| {
            (file.dev(), file.ino()) == (status.file_device, status.file_inode)
        };
        Ok(attached && if_found(path.metadata())?.is_some_and(is_same))
    }
}

/// Opens and locks a file that has no device. A device keeps the file open that it was given, and
/// so keeps this lock until the kernel frees it.
pub fn lock_unattached(path: &Path) -> io::Result<Option<File>> {
    let file = File::options().read(true).write(true).open(path);
    let file = file.context(format_args!("open {path:?}"))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// # Safety
/// `argument` must point to what `request` reads or writes.
pub unsafe fn ioctl<T>(fd: impl AsFd, request: u32, argument: *mut T) -> io::Result<i32> {
    // SAFETY: the caller vouches for the argument.
    match unsafe { libc::ioctl(fd.as_fd().as_raw_fd(), request as _, argument) } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result),
    }
}

const _: () = assert!(size_of::<Status>() == 232 && size_of::<Config>() == 304);
