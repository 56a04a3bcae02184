//! Piton runs Nomad-style jobs and their CSI volumes on one Linux machine.

mod agent;
mod api;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod csi_local;
mod driver;
mod hook;
mod image;
mod os;
mod proto;
mod reexec;
mod report;
mod runner;
mod spec;
mod store;
mod sync;
mod tls;
mod volumes;
