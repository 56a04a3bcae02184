//! A task's standard streams, and the copying of its output into logs.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::buffer::spare_capacity;
use rustix::io::Errno;

use crate::driver::logs::{LogStream, Rotator};
use crate::driver::{Output, sys};
use crate::os::Context;

const BUFFER_BYTES: usize = 64 << 10;
/// Empties the largest pipe, and still ends if an outsider has got hold of it and keeps writing.
const MAX_DRAIN_READS: usize = 256;

/// Copies one stream from its pipe into its log.
pub struct Pump {
    pipe: OwnedFd,
    log: Rotator,
    buffer: Vec<u8>,
}

/// Returns the task's standard input, output and error, and adds to `pumps` what must be copied.
pub fn open(output: &Output, pumps: &mut Vec<Pump>) -> io::Result<[OwnedFd; 3]> {
    let null = || File::options().read(true).write(true).open("/dev/null").map(OwnedFd::from);
    let (stdout, stderr) = match output {
        Output::Discarded => (null()?, null()?),
        Output::Paths { stdout, stderr } => (append_to(stdout)?, append_to(stderr)?),
        Output::Rotated { dir, name, max_files, max_file_bytes } => {
            let mut pump = |stream| {
                let log = Rotator::open(dir, name, stream, *max_files, *max_file_bytes)
                    .context(format_args!("open the task's log in {dir:?}"))?;
                let (pipe, theirs) = sys::pipe()?;
                rustix::io::ioctl_fionbio(&pipe, true)?;
                pumps.push(Pump { pipe, log, buffer: Vec::new() });
                io::Result::Ok(theirs)
            };
            (pump(LogStream::Stdout)?, pump(LogStream::Stderr)?)
        }
    };
    Ok([null()?, stdout, stderr])
}

/// For a FIFO, this waits until it has a reader.
fn append_to(path: &Path) -> io::Result<OwnedFd> {
    let mut options = File::options();
    options.append(true).create(true).custom_flags(libc::O_NOFOLLOW | libc::O_NOCTTY);
    Ok(options.open(path).context(format_args!("open {path:?} for the task's output"))?.into())
}

impl Pump {
    /// Returns the number of bytes copied, or `None` when the stream has ended.
    pub fn copy_some(&mut self) -> Option<usize> {
        self.buffer.clear();
        self.buffer.reserve(BUFFER_BYTES);
        match rustix::io::read(&self.pipe, spare_capacity(&mut self.buffer)) {
            Err(Errno::AGAIN | Errno::INTR) => Some(0),
            Ok(0) | Err(_) => None,
            Ok(count) => {
                // On a full disk output is dropped, since waiting would block the task.
                let _ = self.log.write(&self.buffer);
                Some(count)
            }
        }
    }

    pub fn drain(mut self) {
        for _ in 0..MAX_DRAIN_READS {
            if matches!(self.copy_some(), None | Some(0)) {
                break;
            }
        }
    }
}

impl AsFd for Pump {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pipe.as_fd()
    }
}
