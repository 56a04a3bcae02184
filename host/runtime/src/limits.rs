//! What one hook call may use, whichever capabilities it calls. `docs/hooks.md` lists these.

use std::time::Duration;

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
pub const DEFAULT_CLEANUP_WAIT: Duration = Duration::from_secs(60);
pub const DEFAULT_MEMORY_BYTES: u64 = 64 << 20;

/// The shortest pause before a retry or a tick, so that no hook keeps the agent spinning.
pub const MIN_DELAY: Duration = Duration::from_millis(1);
/// How many reasons to wake one call keeps.
pub const MAX_WAKES: usize = 64;

pub const MAX_TABLE_ELEMENTS: usize = 100_000;
pub const MAX_TABLES: u32 = 8;
pub const MAX_MEMORIES: u32 = 2;
pub const MAX_CORE_INSTANCES: u32 = 64;

/// Open files, streams and other resources.
pub const MAX_HANDLES: usize = 2048;
/// Snapshots and command outputs, each of which can keep much host memory alive.
pub const MAX_HEAVY_HANDLES: u32 = 64;
/// What one host function may be passed.
pub const MAX_ARGUMENT_BYTES: usize = 8 << 20;

/// Stdout, stderr, log messages and events together.
pub const MAX_OUTPUT_BYTES: usize = 64 << 10;
/// What each log message or event counts for at least, so that empty ones cannot flood either.
pub const MIN_MESSAGE_BYTES: usize = 256;
/// What is kept of a reason, an event, or the stderr and backtrace of a failure.
pub const MAX_MESSAGE_BYTES: usize = 2000;

/// Calls in flight: in all, and for one hook.
pub const MAX_CALLS: u32 = 512;
pub const MAX_CALLS_PER_HOOK: usize = 64;

/// Calls of one background hook about one allocation that wait for their turn.
pub const MAX_QUEUED_CALLS: usize = 64;

/// Stops a guest that asks for more memory or table space than it may have.
pub struct Limiter {
    max_memory_bytes: usize,
    /// Over all of the component's memories.
    memory_bytes: usize,
}

impl Limiter {
    pub fn new(max_memory_bytes: u64) -> Self {
        Self {
            max_memory_bytes: max_memory_bytes.try_into().unwrap_or(usize::MAX),
            memory_bytes: 0,
        }
    }
}

impl wasmtime::ResourceLimiter for Limiter {
    fn memory_growing(
        &mut self,
        from: usize,
        to: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.memory_bytes = self.memory_bytes.saturating_add(to.saturating_sub(from));
        if self.memory_bytes > self.max_memory_bytes {
            let limit = bytesize::ByteSize(self.max_memory_bytes as u64);
            wasmtime::bail!(
                "it passed its memory limit of {limit}; raise `memory` in its hook block"
            );
        }
        Ok(true)
    }

    fn table_growing(&mut self, _: usize, to: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        if to > MAX_TABLE_ELEMENTS {
            wasmtime::bail!("it passed the limit of {MAX_TABLE_ELEMENTS} table elements");
        }
        Ok(true)
    }

    fn instances(&self) -> usize {
        MAX_CORE_INSTANCES as usize
    }

    fn tables(&self) -> usize {
        MAX_TABLES as usize
    }

    fn memories(&self) -> usize {
        MAX_MEMORIES as usize
    }
}

/// The start of a text, cut to what a message may hold.
pub fn clip(text: &str) -> String {
    match text.floor_char_boundary(MAX_MESSAGE_BYTES) {
        end if end < text.len() => format!("{}…", &text[..end]),
        _ => text.to_owned(),
    }
}

/// The end of a text, cut to what a message may hold.
pub fn clip_start(text: &str) -> String {
    match text.ceil_char_boundary(text.len().saturating_sub(MAX_MESSAGE_BYTES)) {
        0 => text.to_owned(),
        start => format!("…{}", &text[start..]),
    }
}
