//! Processes, their mounts and their logs.
//!
//! ```text
//! agent ── spawner ─┬─ supervisor ─┬─ init      an isolated task; init is PID 1 of its namespace
//!                   │              └─ task
//!                   └─ guard ── supervisor ── task       a task on the host
//! ```
//!
//! Only the spawner ends with the agent. Each supervisor is found again through its run directory.

mod cgroup;
mod connections;
mod error;
mod exec;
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
pub use interface::{Driver, Process, TaskProcess};
pub use launch::*;
pub use logs::LogStream;
pub use procfs::Stats;
pub use rlimit::{Rlimit, Rlimits};
pub use supervisor::{User, is_harmless};
pub use supervisors::Supervisors;
