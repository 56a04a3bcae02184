//! The end-to-end tests. They share one binary, so that it is linked once.
#![allow(clippy::unwrap_used, reason = "a helper fails its test by panicking")]

mod authoring;
mod cli;
mod harness;
mod hooks;
mod images;
mod jobs;
#[cfg(feature = "nomad")]
mod nomad;
mod run;
mod scripted;
#[path = "../support/mod.rs"]
mod support;
mod volumes;
