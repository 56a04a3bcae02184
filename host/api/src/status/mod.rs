//! Turns the agent's records into the status messages of `proto/piton.proto`.

pub mod definition;
mod deployments;
pub mod hooks;
pub mod jobs;
pub mod volumes;

use std::time::{Duration, SystemTime};

pub fn nanos(duration: Duration) -> i64 {
    duration.as_nanos().try_into().unwrap_or(i64::MAX)
}

/// Unix nanoseconds, or 0 for "not yet".
pub fn time(time: impl Into<Option<SystemTime>>) -> i64 {
    time.into().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok()).map_or(0, nanos)
}

/// The empty string stands for "none".
fn text(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub fn count(count: usize) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}
