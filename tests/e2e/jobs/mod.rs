//! Jobs, their allocations and their tasks.

mod environment;
mod lifecycle;
mod restarts;
mod updates;

/// Keeps a task alive until its kill signal.
const IDLE: &str = "exec sleep 1000";
