//! Times as hooks keep them between calls: in milliseconds since 1970.

use std::time::{Duration, SystemTime};

use piton_hook::hook_resources::Scope;
use piton_hook::{Result, wake};

/// The time now.
pub fn now_ms() -> u64 {
    millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

/// It is small enough to add to a time.
pub fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX).min(1 << 46)
}

/// Asks for a tick at a time, as a delay, which costs no write to the disk.
pub fn wake_by(scope: Scope, time_ms: u64) -> Result {
    wake::after(scope, time_ms.saturating_sub(now_ms()))
}
