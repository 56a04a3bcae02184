//! What the tests of several crates share: images, a registry and a faulty network on loopback, a
//! model of a CSI plugin, a fuzzer, and private mounts.
#![allow(clippy::unwrap_used, reason = "a helper fails its test by panicking")]

pub mod csi_model;
pub mod csi_wire;
pub mod fuzz;
pub mod http;
pub mod image;
pub mod layer;
pub mod namespace;
pub mod proxy;
pub mod registry;
