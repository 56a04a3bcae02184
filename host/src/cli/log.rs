//! The log of an agent, or of hooks under test, on stderr.

use std::io;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::prelude::*;

use super::out::{self, Stream};
use crate::spec::config::LogLevel;

pub fn start(level: LogLevel, json: bool) {
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Trace => Level::TRACE,
    };
    let spans = if level >= Level::DEBUG { FmtSpan::CLOSE } else { FmtSpan::NONE };
    let layer = tracing_subscriber::fmt::layer().with_span_events(spans).with_ansi(false);
    let layer = layer.with_target(false).with_writer(move || Record { json });
    let layer = if json { layer.json().flatten_event(true).boxed() } else { layer.boxed() };
    tracing_subscriber::registry().with(layer).with(filter(level)).init();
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
