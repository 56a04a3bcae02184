//! The bodies of HTTP messages, a piece at a time and under a time limit.

use std::io::{self, Read};
use std::time::Duration;

use wasip2::clocks::monotonic_clock;
use wasip2::http::types::{IncomingBody, OutgoingBody};
use wasip2::io::poll::{Pollable, poll};
use wasip2::io::streams::{InputStream, StreamError};

const CHUNK_BYTES: usize = 64 << 10;

/// A time limit: on all waits together, or on each.
#[derive(Clone, Copy)]
pub struct Limit {
    timeout: Duration,
    /// On the monotonic clock.
    deadline: Option<u64>,
}

impl Limit {
    pub fn in_all(timeout: Duration) -> Self {
        Self { timeout, deadline: Some(after(timeout)) }
    }

    pub fn on_each_wait(timeout: Duration) -> Self {
        Self { timeout, deadline: None }
    }

    pub fn wait_for(self, event: &Pollable) -> io::Result<()> {
        let deadline = self.deadline.unwrap_or_else(|| after(self.timeout));
        if poll(&[&monotonic_clock::subscribe_instant(deadline), event]).contains(&0) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        Ok(())
    }
}

fn after(timeout: Duration) -> u64 {
    monotonic_clock::now().saturating_add(timeout.as_nanos().try_into().unwrap_or(u64::MAX))
}

/// A server that stops reading is no error here, since its response says why. A body that is dropped
/// unfinished aborts its request.
pub fn write(body: OutgoingBody, mut source: impl Read, limit: Limit) -> io::Result<()> {
    let stream = body.write().map_err(|()| io::ErrorKind::BrokenPipe)?;
    let mut chunk = vec![0; CHUNK_BYTES];
    loop {
        let length = source.read(&mut chunk)?;
        let mut rest = &chunk[..length];
        if rest.is_empty() {
            drop(stream);
            _ = OutgoingBody::finish(body, None);
            return Ok(());
        }
        while !rest.is_empty() {
            limit.wait_for(&stream.subscribe())?;
            let Ok(room) = stream.check_write() else { return Ok(()) };
            let (now, later) = rest.split_at(rest.len().min(room.try_into().unwrap_or(usize::MAX)));
            if stream.write(now).is_err() {
                return Ok(());
            }
            rest = later;
        }
    }
}

/// A response's body, which arrives as it is read. One that breaks off gives an error, and no early end.
pub struct Body {
    /// It must be dropped before the body that it belongs to.
    stream: InputStream,
    _body: IncomingBody,
    limit: Limit,
}

impl Body {
    pub(crate) fn new(body: IncomingBody, limit: Limit) -> Option<Self> {
        Some(Self { stream: body.stream().ok()?, _body: body, limit })
    }
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            self.limit.wait_for(&self.stream.subscribe())?;
            let chunk = match self.stream.read(buffer.len() as u64) {
                Ok(chunk) if chunk.is_empty() && !buffer.is_empty() => continue,
                Ok(chunk) => chunk,
                Err(StreamError::Closed) => Vec::new(),
                Err(StreamError::LastOperationFailed(_)) => {
                    return Err(io::Error::new(
                        io::ErrorKind::ConnectionAborted,
                        "the response broke off",
                    ));
                }
            };
            buffer[..chunk.len()].copy_from_slice(&chunk);
            return Ok(chunk.len());
        }
    }
}
