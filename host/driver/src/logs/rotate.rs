//! Writes one stream into files of bounded size and number.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use rustix::fs::{FallocateFlags, OFlags};
use rustix::io::Errno;

use super::{LogStream, Series};

pub struct Rotator {
    series: Series,
    max_files: u64,
    max_file_bytes: u64,
    /// The newest file and its length. `None` when the next write needs a new one.
    current: Option<(File, u64)>,
    /// Whether old files are left for the reader to remove.
    piped: bool,
    awaits_reader: bool,
    ends_with_line: bool,
}

impl Rotator {
    /// Goes on where an earlier run stopped.
    pub fn open(
        dir: &Path,
        name: &str,
        stream: LogStream,
        max_files: u32,
        max_file_bytes: u64,
        piped: bool,
    ) -> io::Result<Self> {
        let series = Series::open(dir, name, stream)?;
        let current = match series.indexes()?.last() {
            Some(newest) => series.file(*newest, OFlags::WRONLY | OFlags::APPEND)?,
            None => None,
        };
        let (max_files, max_file_bytes) = (max_files.max(1).into(), max_file_bytes.max(1));
        let mut log = Self {
            series,
            max_files,
            max_file_bytes,
            current,
            piped,
            awaits_reader: false,
            ends_with_line: true,
        };
        if log.current.is_none() {
            log.rotate()?;
        }
        Ok(log)
    }

    /// Whether there are more files than are kept, and none may be removed unread.
    pub fn awaits_reader(&self) -> bool {
        self.awaits_reader
    }

    pub fn look_for_room(&mut self) {
        self.awaits_reader = self.awaits_reader
            && self.series.indexes().is_ok_and(|indexes| indexes.len() as u64 > self.max_files);
    }

    /// Writes a line that is not the task's: all of it, or on a full disk nothing.
    pub fn write_own_line(&mut self, text: &str) -> io::Result<()> {
        let line = format!("{}{text}\n", if self.ends_with_line { "" } else { "\n" });
        let needed = line.len() as u64;
        if self.current.as_ref().is_none_or(|(_, length)| length + needed > self.max_file_bytes) {
            self.rotate()?;
        }
        if let Some((file, length)) = &self.current {
            match rustix::fs::fallocate(file, FallocateFlags::KEEP_SIZE, *length, needed) {
                Err(Errno::OPNOTSUPP) => {}
                reserved => reserved?,
            }
        }
        self.write(&mut line.as_bytes())
    }

    /// After an error, `bytes` is what was not written.
    pub fn write(&mut self, bytes: &mut &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let current = self.current.as_mut().filter(|(_, length)| *length < self.max_file_bytes);
            let Some((file, length)) = current else {
                self.rotate()?;
                continue;
            };
            let room = usize::try_from(self.max_file_bytes - *length).unwrap_or(usize::MAX);
            // A file ends with a whole line where it can.
            let fitting = &bytes[..room.min(bytes.len())];
            let last_line = fitting.iter().rposition(|byte| *byte == b'\n');
            let end = last_line.filter(|_| bytes.len() > room).map(|newline| newline + 1);
            let written = file.write(&fitting[..end.unwrap_or(fitting.len())])?;
            if written == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            *length += written as u64;
            self.ends_with_line = bytes[written - 1] == b'\n';
            *bytes = &bytes[written..];
            if end == Some(written) {
                self.current = None;
            }
        }
        Ok(())
    }

    fn rotate(&mut self) -> io::Result<()> {
        let indexes = self.series.indexes()?;
        let next = indexes.last().map_or(0, |newest| newest + 1);
        let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE | OFlags::EXCL;
        self.current = Some(self.series.file(next, flags)?.ok_or(io::ErrorKind::AlreadyExists)?);
        if self.piped {
            self.awaits_reader = indexes.len() as u64 >= self.max_files;
            return Ok(());
        }
        for old in indexes.into_iter().filter(|index| next - index >= self.max_files) {
            self.series.remove(old);
        }
        Ok(())
    }
}
