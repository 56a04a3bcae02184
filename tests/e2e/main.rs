//! The end-to-end tests. They share one binary, so that it is linked once.
#![allow(clippy::unwrap_used, reason = "a helper fails its test by panicking")]

mod authoring;
mod cli;
mod defaults;
mod faults;
mod harness;
mod hooks;
mod images;
mod imports;
mod jobs;
mod library;
#[cfg(feature = "nomad")]
mod node;
#[cfg(feature = "nomad")]
mod nomad;
mod operating;
mod real;
mod run;
mod scripted;
mod volumes;
