//! A task's logs: numbered files, of which the highest is the newest.
//!
//! Tasks can write in the log directory. So no symlink is followed, and only a regular file with a
//! single name counts as a log.

mod follow;
mod rotate;

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

pub use follow::{Piece, Position, Reading, follow};
pub(super) use rotate::Rotator;
use rustix::fs::{Dir, Mode, OFlags};
use rustix::io::Errno;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LogStream {
    Stdout,
    Stderr,
}

/// The number and the length of each file that is kept, oldest first.
pub fn files(dir: &Path, name: &str, stream: LogStream) -> io::Result<Vec<(u64, u64)>> {
    let series = Series::open(dir, name, stream)?;
    let mut files = Vec::new();
    for index in series.indexes()? {
        files.extend(series.file(index, OFlags::RDONLY)?.map(|(_, length)| (index, length)));
    }
    Ok(files)
}

/// The files of one stream.
struct Series {
    dir: OwnedFd,
    prefix: String,
}

impl Series {
    fn open(dir: &Path, name: &str, stream: LogStream) -> io::Result<Self> {
        if name.contains('/') {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "a log's name has no slash"));
        }
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let prefix = match stream {
            LogStream::Stdout => format!("{name}.stdout."),
            LogStream::Stderr => format!("{name}.stderr."),
        };
        Ok(Self { dir: rustix::fs::open(dir, flags, Mode::empty())?, prefix })
    }

    fn file_name(&self, index: u64) -> String {
        format!("{}{index}", self.prefix)
    }

    fn remove(&self, index: u64) {
        // It may be a directory that a task made, which is not ours to empty.
        let _ =
            rustix::fs::unlinkat(&self.dir, self.file_name(index), rustix::fs::AtFlags::empty());
    }

    /// In ascending order.
    fn indexes(&self) -> io::Result<Vec<u64>> {
        let mut indexes = Vec::new();
        for entry in Dir::read_from(&self.dir)? {
            let entry = entry?;
            let number =
                entry.file_name().to_str().ok().and_then(|name| name.strip_prefix(&self.prefix));
            // The limit leaves room to count on from a number that a task has planted.
            let index = number.and_then(|number| number.parse::<u64>().ok());
            indexes.extend(index.filter(|index| *index < u64::MAX / 2));
        }
        indexes.sort_unstable();
        Ok(indexes)
    }

    /// The file and its length. `None` if it is missing, or if something else has its name.
    fn file(&self, index: u64, flags: OFlags) -> io::Result<Option<(File, u64)>> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let (name, mode) = (self.file_name(index), Mode::from_raw_mode(0o644));
        // Even opening a device that a task has made could have an effect.
        if let Ok(stat) =
            rustix::fs::statat(&self.dir, &name, rustix::fs::AtFlags::SYMLINK_NOFOLLOW)
            && !rustix::fs::FileType::from_raw_mode(stat.st_mode).is_file()
        {
            return Ok(None);
        }
        let file = match rustix::fs::openat(&self.dir, name, flags, mode) {
            Ok(fd) => File::from(fd),
            Err(Errno::NOENT | Errno::EXIST | Errno::LOOP | Errno::ISDIR | Errno::NXIO) => {
                return Ok(None);
            }
            Err(error) => return Err(error.into()),
        };
        let about = file.metadata()?;
        Ok((about.is_file() && about.nlink() <= 1).then_some((file, about.len())))
    }
}
