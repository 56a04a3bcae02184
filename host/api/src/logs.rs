//! The calls that read a task's output.

use std::str::FromStr;
use std::{fmt, io};

use futures::{StreamExt, TryStreamExt, stream};
use piton_driver::LogStream;
use piton_driver::logs::{self, Piece, Position, Reading};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::allocations::task_of;
use crate::error::{Error, ErrorKind, Result};
use crate::{Agent, Updates};

/// A place in one task's stdout or stderr, which holds across restarts of the task and of the agent.
///
/// The default is the log's very beginning, and later places are greater. As text, which the API and
/// the command line take too, it is `FILE:OFFSET`.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(into = "String", try_from = "String")]
pub struct LogPosition(Position);

impl fmt::Display for LogPosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (file, offset) = self.0;
        write!(f, "{file}:{offset}")
    }
}

impl FromStr for LogPosition {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers = |(file, offset): (&str, &str)| file.parse().ok().zip(offset.parse().ok());
        text.trim().split_once(':').and_then(numbers).map(Self).ok_or_else(|| {
            ErrorKind::Invalid
                .because(format!("{text:?} is not a position in a log; give one as in 0:1024"))
        })
    }
}

impl From<LogPosition> for String {
    fn from(position: LogPosition) -> Self {
        position.to_string()
    }
}

impl TryFrom<String> for LogPosition {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

/// Which log [`Agent::logs`] reads, and which part. It begins as all that is kept now.
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct LogOptions {
    pub(crate) stream: LogStream,
    pub(crate) follow: bool,
    pub(crate) reading: Reading,
}

impl LogOptions {
    /// The task's stdout.
    pub fn stdout() -> Self {
        Self { stream: LogStream::Stdout, follow: false, reading: Reading::Whole }
    }

    /// The task's stderr.
    pub fn stderr() -> Self {
        Self { stream: LogStream::Stderr, ..Self::stdout() }
    }

    /// Goes on until the task has ended for good.
    pub fn follow(self) -> Self {
        Self { follow: true, ..self }
    }

    /// Starts where an earlier reader stopped.
    pub fn from(self, position: LogPosition) -> Self {
        Self { reading: Reading::From(position.0), ..self }
    }

    /// Starts this many lines before the end.
    pub fn last_lines(self, lines: u64) -> Self {
        Self { reading: Reading::LastLines(lines), ..self }
    }
}

/// The next part of a log. It may end within a line.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogChunk {
    /// As the task wrote it.
    pub data: Vec<u8>,
    /// Where the log goes on. Store it together with the data, to read each byte once.
    pub position: LogPosition,
    /// Set, with no data, if what lay between the previous position and this one was removed unread.
    pub gap: bool,
}

impl Agent {
    /// Reads a task's output. An empty `task` stands for the only main one. The allocation is not
    /// collected while the stream lives.
    pub fn logs(
        &self,
        allocation: &str,
        task: &str,
        options: LogOptions,
    ) -> Result<Updates<Result<LogChunk>>> {
        let LogOptions { stream, follow, reading } = options;
        let alloc = self.alloc(allocation)?;
        let task = task_of(&alloc, task)?;
        let until = CancellationToken::new();
        let held = alloc.hold_logs();
        let pieces = logs::follow(&alloc.scope().dir.logs(), &task, stream, reading, until.clone());
        let chunks =
            pieces.inspect(move |_| _ = &held).map_ok(chunk).map_err(|error| match error.kind() {
                io::ErrorKind::InvalidInput => ErrorKind::Invalid.because(error),
                _ => Error::of(error),
            });
        let ending = stream::once(async move {
            if follow {
                alloc.until_task_has_ended(&task).await;
            }
            until.cancel();
        });
        // An error is the last item, though the task may go on.
        let chunks = chunks.map(Some).chain(stream::iter([None]));
        let both = stream::select(ending.flat_map(|()| stream::empty()), chunks);
        Ok(self.until_shutdown(both.scan((), |(), chunk| std::future::ready(chunk))))
    }

    /// What a task has written to stdout and goes on to write, until it has ended for good. If
    /// rotation overtakes the reader, an error stands for the missing part, and the rest follows.
    pub fn stdout(&self, allocation: &str, task: &str) -> Result<Updates<Result<Vec<u8>>>> {
        self.output(allocation, task, LogOptions::stdout().follow())
    }

    /// Like [`Agent::stdout`], for stderr.
    pub fn stderr(&self, allocation: &str, task: &str) -> Result<Updates<Result<Vec<u8>>>> {
        self.output(allocation, task, LogOptions::stderr().follow())
    }

    pub(crate) fn output(
        &self,
        allocation: &str,
        task: &str,
        options: LogOptions,
    ) -> Result<Updates<Result<Vec<u8>>>> {
        Ok(Updates::new(self.logs(allocation, task, options)?.map(|chunk| match chunk? {
            LogChunk { gap: true, .. } => Err(ErrorKind::NotFound.because(Piece::GAP_ADVICE)),
            LogChunk { data, .. } => Ok(data),
        })))
    }
}

fn chunk((piece, position): (Piece, Position)) -> LogChunk {
    let position = LogPosition(position);
    match piece {
        Piece::Data(data) => LogChunk { data: data.into(), position, gap: false },
        Piece::Gap => LogChunk { data: Vec::new(), position, gap: true },
    }
}
