//! Processes, their mounts and their logs.

mod launch;

pub use launch::*;
