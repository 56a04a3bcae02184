//! The end-to-end tests. They share one binary, so that it is linked once.
#![allow(clippy::unwrap_used, reason = "a helper fails its test by panicking")]

mod authoring;
mod cli;
mod defaults;
#[expect(dead_code, reason = "compiling it is the check")]
#[path = "../fixtures/frozen/embedder.rs"]
mod embedder;
mod faults;
mod harness;
mod hooks;
mod images;
mod jobs;
mod layers;
#[cfg(feature = "nomad")]
mod nomad;
mod run;
mod scripted;
#[path = "../support/mod.rs"]
mod support;
mod volumes;
