//! Processes, their mounts and their logs.
//!
//! ```text
//! agent ── spawner ─┬─ supervisor ─┬─ init      an isolated task; init is PID 1 of its namespace
//!                   │              └─ task
//!                   └─ guard ── supervisor ── task       a task on the host
//! ```
//!
//! A container without `init` has none: its task is PID 1. One that shares the host's processes has
//! a guard too.
//!
//! Only the spawner ends with the agent. Each supervisor is found again through its run directory.

mod cgroup;
mod connections;
mod error;
mod exec;
mod fence;
mod interface;
mod launch;
pub mod logs;
mod process;
mod procfs;
mod record;
mod rlimit;
mod run;
mod sandbox;
mod spawner;
mod strays;
mod supervisor;
mod supervisors;
mod sys;
#[cfg(test)]
mod tests;
mod title;
mod wire;

pub use cgroup::Controller;
pub use error::StartError;
pub use exec::{ExecControl, ExecSession};
pub use fence::{Fence, Lease};
pub use interface::{Driver, Process, TaskProcess};
pub use launch::*;
pub use logs::LogStream;
pub use procfs::Stats;
pub use rlimit::out_of_reach as rlimit_out_of_reach;
pub use supervisor::{User, is_harmless};
pub use supervisors::Supervisors;
