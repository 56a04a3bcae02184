//! A task's standard streams, and the copying of its output into logs.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use piton_os::Context;
use rustix::buffer::spare_capacity;
use rustix::io::Errno;

use crate::logs::{LogStream, Rotator};
use crate::{Output, sys};

const BUFFER_BYTES: usize = 64 << 10;
/// Empties the largest pipe, and still ends if an outsider has got hold of it and keeps writing.
const MAX_DRAIN_READS: usize = 256;

/// How soon to look again whether a piped log's reader has made room.
const READER_PAUSE: Duration = Duration::from_millis(10);
/// How soon to try again to mark a gap, if the task writes nothing more.
const GAP_PAUSE: Duration = Duration::from_secs(1);

/// Copies one stream from its pipe into its log.
pub struct Pump {
    /// `None` once the stream has ended.
    pipe: Option<OwnedFd>,
    log: Rotator,
    buffer: Vec<u8>,
    gap: Option<Gap>,
    pub dropped_bytes: u64,
}

/// Output that was dropped, and that the log does not mention yet.
struct Gap {
    bytes: u64,
    cause: io::Error,
}

pub fn null() -> io::Result<OwnedFd> {
    File::options().read(true).write(true).open("/dev/null").map(OwnedFd::from)
}

/// Returns the task's standard output and error, and adds to `pumps` what must be copied.
pub fn open(output: &Output, pumps: &mut Vec<Pump>) -> io::Result<[OwnedFd; 2]> {
    let (stdout, stderr) = match output {
        Output::Discarded => (null()?, null()?),
        Output::Paths { stdout, stderr } => (append_to(stdout)?, append_to(stderr)?),
        Output::Rotated { dir, name, max_files, max_file_bytes, piped } => {
            let mut pump = |stream| {
                let log = Rotator::open(dir, name, stream, *max_files, *max_file_bytes, *piped)
                    .context(format_args!("open the task's log in {dir:?}"))?;
                let (pipe, theirs) = sys::pipe()?;
                rustix::io::ioctl_fionbio(&pipe, true)?;
                pumps.push(Pump {
                    pipe: Some(pipe),
                    log,
                    buffer: Vec::new(),
                    gap: None,
                    dropped_bytes: 0,
                });
                io::Result::Ok(theirs)
            };
            (pump(LogStream::Stdout)?, pump(LogStream::Stderr)?)
        }
    };
    Ok([stdout, stderr])
}

/// For a FIFO, this waits until it has a reader.
fn append_to(path: &Path) -> io::Result<OwnedFd> {
    let mut options = File::options();
    options.append(true).create(true).custom_flags(libc::O_NOFOLLOW | libc::O_NOCTTY);
    Ok(options.open(path).context(format_args!("open {path:?} for the task's output"))?.into())
}

impl Pump {
    /// Copies from a terminal in place of its pipe.
    pub fn read_from(&mut self, terminal: OwnedFd) {
        self.pipe = Some(terminal);
    }

    /// What to wait on, unless the stream has ended or the task must wait for its reader.
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.pipe.as_ref().filter(|_| !self.log.awaits_reader()).map(AsFd::as_fd)
    }

    /// When to call [`Pump::catch_up`], if there is anything for it to do.
    pub fn next_attempt(&self) -> Option<Duration> {
        self.log.awaits_reader().then_some(READER_PAUSE).or(self.gap.as_ref().map(|_| GAP_PAUSE))
    }

    pub fn catch_up(&mut self) {
        self.log.look_for_room();
        self.mark_gap();
    }

    /// Says whether there was anything to copy.
    pub fn copy_some(&mut self) -> bool {
        let Some(pipe) = &self.pipe else { return false };
        self.buffer.clear();
        self.buffer.reserve(BUFFER_BYTES);
        match rustix::io::read(pipe, spare_capacity(&mut self.buffer)) {
            Err(Errno::AGAIN | Errno::INTR) => {}
            Ok(0) | Err(_) => self.pipe = None,
            Ok(_) => self.write_or_drop(),
        }
        !self.buffer.is_empty()
    }

    /// On a full disk output is dropped, since waiting would block the task.
    fn write_or_drop(&mut self) {
        self.mark_gap();
        let mut rest = &self.buffer[..];
        if self.gap.is_none() {
            self.gap = self.log.write(&mut rest).err().map(|cause| Gap { bytes: 0, cause });
        }
        if let Some(gap) = &mut self.gap {
            gap.bytes += rest.len() as u64;
            self.dropped_bytes += rest.len() as u64;
        }
    }

    fn mark_gap(&mut self) {
        self.gap.take_if(|Gap { bytes, cause }| {
            let mark = format!("[piton: {bytes} bytes of output are missing here: {cause}]");
            self.log.write_own_line(&mark).is_ok()
        });
    }

    pub fn drain(&mut self) {
        for _ in 0..MAX_DRAIN_READS {
            if !self.copy_some() {
                break;
            }
        }
        self.mark_gap();
    }
}
