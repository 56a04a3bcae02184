//! A call's stdout and stderr, and the budget that they share with its log and events.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamError};

use crate::limits::{MAX_OUTPUT_BYTES, MIN_MESSAGE_BYTES};

/// Kept until the call ends, so that secrets marked after they were printed are hidden too.
#[derive(Clone, Default)]
pub struct Output(Arc<Mutex<Written>>);

#[derive(Default)]
struct Written {
    streams: [Vec<u8>; 2],
    spent_bytes: usize,
}

impl Written {
    fn spend(&mut self, bytes: usize) -> wasmtime::Result<()> {
        self.spent_bytes = self.spent_bytes.saturating_add(bytes);
        if self.spent_bytes > MAX_OUTPUT_BYTES {
            wasmtime::bail!("it passed the limit of {} KiB of log output", MAX_OUTPUT_BYTES >> 10);
        }
        Ok(())
    }
}

impl Output {
    /// Counts a log message or an event. The error stops the guest.
    pub fn charge(&self, bytes: usize) -> wasmtime::Result<()> {
        self.0.lock().spend(bytes.max(MIN_MESSAGE_BYTES))
    }

    /// Stdout is 0, and stderr is 1.
    pub fn stream(&self, index: usize) -> Stream {
        Stream(self.clone(), index)
    }

    pub fn take(&self) -> [String; 2] {
        let streams = std::mem::take(&mut self.0.lock().streams);
        streams.map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    }
}

#[derive(Clone)]
pub struct Stream(Output, usize);

impl OutputStream for Stream {
    fn write(&mut self, bytes: Bytes) -> Result<(), StreamError> {
        let mut written = self.0.0.lock();
        written.spend(bytes.len()).map_err(StreamError::Trap)?;
        written.streams[self.1].extend_from_slice(&bytes);
        Ok(())
    }

    fn flush(&mut self) -> Result<(), StreamError> {
        Ok(())
    }

    fn check_write(&mut self) -> Result<usize, StreamError> {
        Ok(MAX_OUTPUT_BYTES)
    }
}

#[async_trait::async_trait]
impl Pollable for Stream {
    async fn ready(&mut self) {}
}

impl IsTerminal for Stream {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Stream {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    /// Only WASI 0.3 writes this way, and it is not linked.
    fn async_stream(&self) -> Box<dyn tokio::io::AsyncWrite + Send + Sync> {
        Box::new(tokio::io::sink())
    }
}
