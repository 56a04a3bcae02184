//! The fake wall clock. Timers go by Tokio's, which is paused, and the world moves both together.

use std::cell::Cell;
use std::time::{Duration, SystemTime};

thread_local! {
    static ELAPSED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

pub fn now() -> SystemTime {
    SystemTime::UNIX_EPOCH + ELAPSED.get()
}

pub fn advance(time: Duration) {
    ELAPSED.set(ELAPSED.get() + time);
}
