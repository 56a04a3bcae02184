//! Images, a registry and a faulty network for tests. All of it is synchronous and on loopback,
//! and none of it uses Piton's own code.

pub mod http;
pub mod image;
pub mod layer;
pub mod proxy;
pub mod registry;
