//! Piton runs Nomad-style jobs and their CSI volumes on one Linux machine.

mod api;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod csi_local;
mod driver;
mod image;
mod os;
mod proto;
mod reexec;
mod spec;
mod store;
