//! Reads one stream across rotations, and waits for more.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use futures::Stream;
use piton_os::sync::blocking;
use piton_os::{Context, fd_path, if_found};
use rustix::fs::OFlags;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio_util::sync::CancellationToken;

use super::{LogStream, Series};
use crate::wire;

const CHUNK_BYTES: u64 = 64 << 10;
/// For a directory that does not exist yet, and for when inotify's instances have run out.
const FALLBACK_PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, PartialEq)]
pub enum Piece {
    Data(Bytes),
    /// Files were removed before the reader got to them.
    Gap,
}

impl Piece {
    pub const GAP_ADVICE: &str = "part of the log was removed or lost before it was read; read \
        faster, or raise `max_files` or `max_file_size` in the task's `logs` block";
}

/// Which part of a log is read, and how.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Reading {
    /// All that is kept.
    Whole,
    LastLines(u64),
    /// What follows a position that an earlier reader was given.
    From(Position),
    /// All of a piped log, whose files are removed as they are read.
    Consuming,
}

/// Each piece comes with the position after it.
///
/// Once `until` is cancelled, it reads what has been written by then and ends.
pub fn follow(
    dir: &Path,
    name: &str,
    stream: LogStream,
    reading: Reading,
    until: CancellationToken,
) -> impl Stream<Item = io::Result<(Piece, Position)>> + Send + 'static + use<> {
    let (dir, name) = (dir.to_owned(), name.to_owned());
    let source = Source { dir, name, stream, reading, reader: None };
    futures::stream::try_unfold((source, until, None), |(mut source, until, mut watch)| async {
        loop {
            let last_call = until.is_cancelled();
            let chunk;
            (chunk, source) = blocking(move || (source.read(last_call), source)).await;
            match chunk? {
                Some(chunk) => {
                    let position = source.reader.as_ref().map(Reader::position).unwrap_or_default();
                    return Ok(Some(((chunk, position), (source, until, watch))));
                }
                None if last_call => return Ok(None),
                None => {}
            }
            if watch.is_none() {
                watch = source.reader.as_ref().and_then(|reader| new_watch(&reader.series).ok());
                // Something may have been written before the watch began.
                if watch.is_some() {
                    continue;
                }
            }
            until.run_until_cancelled(changed(watch.as_ref())).await.transpose()?;
        }
    })
}

fn new_watch(series: &Series) -> io::Result<AsyncFd<OwnedFd>> {
    let watch = inotify::init(CreateFlags::CLOEXEC)?;
    inotify::add_watch(&watch, fd_path(&series.dir), WatchFlags::CREATE | WatchFlags::MODIFY)?;
    wire::register(watch)
}

async fn changed(watch: Option<&AsyncFd<OwnedFd>>) -> io::Result<()> {
    match watch {
        Some(watch) => {
            let discard = |watch: &OwnedFd| Ok(rustix::io::read(watch, &mut [0_u8; 4096])?);
            watch.async_io(Interest::READABLE, discard).await?;
        }
        None => tokio::time::sleep(FALLBACK_PAUSE).await,
    }
    Ok(())
}

/// A log whose directory may not exist yet.
struct Source {
    dir: PathBuf,
    name: String,
    stream: LogStream,
    reading: Reading,
    reader: Option<Reader>,
}

impl Source {
    fn read(&mut self, last_call: bool) -> io::Result<Option<Piece>> {
        let mut read = || {
            let reading = self.reading;
            if let Reading::LastLines(_) = reading {
                // The tail is measured once: what appears later is all new.
                self.reading = Reading::Whole;
            }
            if self.reader.is_none() {
                let series = if_found(Series::open(&self.dir, &self.name, self.stream))?;
                self.reader = series.map(|series| Reader::new(series, reading)).transpose()?;
            }
            self.reader.as_mut().map_or(Ok(None), |reader| reader.read(last_call))
        };
        read().context(format_args!("read the log of {:?} in {:?}", self.name, self.dir))
    }
}

/// A file's index, and an offset in it.
pub type Position = (u64, u64);

/// Where the last `lines` lines begin. `None` stands for the start of the log.
fn start_of_tail(series: &Series, mut lines: u64) -> io::Result<Option<(File, Position)>> {
    let mut is_last_byte = true;
    for index in series.indexes()?.into_iter().rev() {
        let Some((file, mut end)) = series.file(index, OFlags::RDONLY)? else { continue };
        while end > 0 {
            let start = end.saturating_sub(CHUNK_BYTES);
            let mut chunk = vec![0; usize::try_from(end - start).unwrap_or_default()];
            file.read_at(&mut chunk, start)?;
            for byte in chunk.into_iter().rev() {
                // The final line feed ends a line, and begins none.
                let begins_line = !std::mem::take(&mut is_last_byte) && byte == b'\n';
                lines = lines.saturating_sub(begins_line.into());
                if lines == 0 {
                    return Ok(Some((file, (index, end))));
                }
                end -= 1;
            }
        }
    }
    Ok(None)
}

struct Reader {
    series: Series,
    current: Option<(File, Position)>,
    /// Where to begin, until a file has been found for that.
    from: Option<Position>,
    /// Where to stop, so that a task that writes faster than this reads cannot keep it going.
    end: Option<Position>,
    consumes: bool,
    finished: bool,
}

impl Reader {
    fn new(series: Series, reading: Reading) -> io::Result<Self> {
        let current = match reading {
            Reading::LastLines(lines) => start_of_tail(&series, lines)?,
            Reading::Whole | Reading::From(_) | Reading::Consuming => None,
        };
        let from = if let Reading::From(position) = reading { Some(position) } else { None };
        let consumes = reading == Reading::Consuming;
        Ok(Self { series, current, from, end: None, consumes, finished: false })
    }

    fn position(&self) -> Position {
        let reached = self.current.as_ref().map(|(_, position)| *position);
        self.end.filter(|_| self.finished).or(reached).unwrap_or_default()
    }

    /// Goes to the position, or to what is left after it. Says whether that skipped anything.
    fn seek(&mut self, (index, offset): Position) -> io::Result<bool> {
        let later = self.series.indexes()?.into_iter().filter(|it| *it >= index);
        let Some((file, (found, length))) = self.first_of(later)? else {
            let why = format!("it has never reached {index}:{offset}; use a position that it gave");
            let is_start = (index, offset) == (0, 0);
            return if is_start {
                Ok(false)
            } else {
                Err(io::Error::new(io::ErrorKind::InvalidInput, why))
            };
        };
        // A power cut may have shortened the file, and what is left of it has been read before.
        let reached = (found, if found == index { offset.min(length) } else { 0 });
        self.current = Some((file, reached));
        self.from = None;
        Ok(reached != (index, offset))
    }

    fn read(&mut self, last_call: bool) -> io::Result<Option<Piece>> {
        if self.finished {
            return Ok(None);
        }
        if let Some(from) = self.from
            && self.seek(from)?
        {
            return Ok(Some(Piece::Gap));
        }
        if last_call && self.end.is_none() {
            let newest = self.first_of(self.series.indexes()?.into_iter().rev())?;
            self.end = Some(newest.map_or((0, 0), |(_, end)| end));
        }
        // The log has no file yet, and the next look must still begin at the position.
        if self.from.is_some() {
            return self.finish();
        }
        loop {
            if let Some(chunk) = self.read_current()? {
                return Ok(Some(chunk));
            }
            let at = self.current.as_ref().map(|(_, (index, _))| *index);
            let later = self.series.indexes()?.into_iter().filter(|index| Some(*index) > at);
            let Some((file, (index, _))) = self.first_of(later)? else { return self.finish() };
            // Only now that it has a successor is the current file known to be complete.
            if let Some(chunk) = self.read_current()? {
                return Ok(Some(chunk));
            }
            if self.end.is_some_and(|end| (index, 0) >= end) {
                return self.finish();
            }
            let Some((done, (at, _))) = self.current.replace((file, (index, 0))) else { continue };
            // Rotation takes the oldest first. Numbers that a task has planted leave holes too.
            if index > at + 1 && done.metadata()?.nlink() == 0 {
                return Ok(Some(Piece::Gap));
            }
            if self.consumes {
                self.series.remove(at);
            }
        }
    }

    /// There is no more to read for now. On the last call, what is still owed has been removed.
    fn finish(&mut self) -> io::Result<Option<Piece>> {
        let Some((last, length)) = self.end else { return Ok(None) };
        self.finished = true;
        let is_behind = |(_, (index, _)): &(File, Position)| *index < last && length > 0;
        let is_removed = rustix::fs::fstat(&self.series.dir)?.st_nlink == 0;
        Ok((is_removed || self.current.as_ref().is_some_and(is_behind)).then_some(Piece::Gap))
    }

    /// The first of these that is a log, and the position of its end.
    fn first_of(&self, indexes: impl Iterator<Item = u64>) -> io::Result<Option<(File, Position)>> {
        for index in indexes {
            if let Some((file, length)) = self.series.file(index, OFlags::RDONLY)? {
                return Ok(Some((file, (index, length))));
            }
        }
        Ok(None)
    }

    fn read_current(&mut self) -> io::Result<Option<Piece>> {
        let Some((file, (index, offset))) = &mut self.current else { return Ok(None) };
        let length = file.metadata()?.len();
        // Someone has truncated it, and the task's output goes on from its start.
        if length < *offset {
            *offset = 0;
        }
        let end = match self.end {
            Some((last, end)) if last == *index => end,
            _ => length,
        };
        let wanted = end.saturating_sub(*offset).min(CHUNK_BYTES);
        let mut chunk = vec![0; usize::try_from(wanted).unwrap_or_default()];
        let count = file.read_at(&mut chunk, *offset)?;
        chunk.truncate(count);
        *offset += count as u64;
        Ok((count > 0).then(|| Piece::Data(chunk.into())))
    }
}
