//! The log of an agent, or of hooks under test, on stderr.

use std::io;
use std::sync::{Arc, OnceLock};

use piton_spec::config::LogLevel;
use tracing::Level;
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::prelude::*;

use crate::out::{self, Stream};

/// How many lines wait for a slow reader. Later ones are dropped, and counted.
const MAX_WAITING_LINES: usize = 4096;

/// Nothing waits for the log's reader. Dropping the result gives that a moment to catch up.
pub fn start(level: LogLevel, json: bool) -> WorkerGuard {
    let dropped = Arc::<OnceLock<ErrorCounter>>::default();
    let record = Counted { record: Record { json }, dropped: dropped.clone(), reported: 0 };
    let queue = NonBlockingBuilder::default().buffered_lines_limit(MAX_WAITING_LINES);
    let (queue, guard) = queue.thread_name("piton-log").finish(record);
    dropped.get_or_init(|| queue.error_counter());
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Trace => Level::TRACE,
    };
    let spans = if level >= Level::DEBUG { FmtSpan::CLOSE } else { FmtSpan::NONE };
    let layer = tracing_subscriber::fmt::layer().with_span_events(spans).with_ansi(false);
    let layer = layer.with_target(false).with_writer(queue);
    let layer = if json { layer.json().flatten_event(true).boxed() } else { layer.boxed() };
    tracing_subscriber::registry().with(layer).with(filter(level)).init();
    guard
}

/// For `hook test --verbose`: all that hooks log and print, without times.
pub fn start_for_cases() {
    let layer = tracing_subscriber::fmt::layer().with_ansi(false).with_target(false).without_time();
    let layer = layer.with_writer(|| Record { json: false });
    tracing_subscriber::registry().with(layer).with(filter(Level::DEBUG)).init();
}

/// Below warnings, libraries log headers and frames, which can hold secrets.
fn filter(level: Level) -> Targets {
    Targets::new().with_default(level.min(Level::WARN)).with_target("piton", level)
}

/// Marks where lines were dropped.
struct Counted {
    record: Record,
    dropped: Arc<OnceLock<ErrorCounter>>,
    reported: usize,
}

impl io::Write for Counted {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.record.write(bytes)
    }

    /// It is called whenever the queue has run empty.
    fn flush(&mut self) -> io::Result<()> {
        let dropped = self.dropped.get().map_or(0, ErrorCounter::dropped_lines);
        let lines = dropped - std::mem::replace(&mut self.reported, dropped);
        if lines > 0 {
            tracing::warn!(lines, "some of this log was dropped, since its reader fell behind");
        }
        Ok(())
    }
}

/// Gets one whole record a write, and keeps it to one line whatever a plugin or hook put in it.
struct Record {
    json: bool,
}

impl io::Write for Record {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(bytes);
        let line = if self.json { out::json } else { out::line }(text.trim_end());
        // The agent outlives whoever reads its log.
        let _ = Stream::Stderr.write((line + "\n").as_bytes());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
