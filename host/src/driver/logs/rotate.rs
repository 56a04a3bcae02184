//! Writes one stream into files of bounded size and number.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use rustix::fs::{AtFlags, OFlags};

use super::{LogStream, Series};

pub struct Rotator {
    series: Series,
    max_files: u64,
    max_file_bytes: u64,
    /// The newest file and its length. `None` when the next write needs a new one.
    current: Option<(File, u64)>,
}

impl Rotator {
    /// Goes on where an earlier run stopped.
    pub fn open(
        dir: &Path,
        name: &str,
        stream: LogStream,
        max_files: u32,
        max_file_bytes: u64,
    ) -> io::Result<Self> {
        let series = Series::open(dir, name, stream)?;
        let current = match series.indexes()?.last() {
            Some(newest) => series.file(*newest, OFlags::WRONLY | OFlags::APPEND)?,
            None => None,
        };
        let (max_files, max_file_bytes) = (max_files.max(1).into(), max_file_bytes.max(1));
        let mut log = Self { series, max_files, max_file_bytes, current };
        if log.current.is_none() {
            log.rotate()?;
        }
        Ok(log)
    }

    pub fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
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
            bytes = &bytes[written..];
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
        for old in indexes.into_iter().filter(|index| next - index >= self.max_files) {
            // It may be a directory that a task made, which is not ours to empty.
            let _ = rustix::fs::unlinkat(
                &self.series.dir,
                self.series.file_name(old),
                AtFlags::empty(),
            );
        }
        Ok(())
    }
}
