//! The ways into an agent: the library's [`Agent`], and the gRPC API and metrics that wrap it.

// Some methods serve only the gRPC API.
#![cfg_attr(not(feature = "server"), allow(dead_code))]

mod allocations;
mod builder;
#[cfg(feature = "server")]
mod discovery;
mod error;
mod handle;
#[cfg(feature = "server")]
mod internal;
mod jobs;
#[cfg(feature = "server")]
mod operator;
mod prefix;
pub mod proto;
#[cfg(feature = "server")]
mod server;
mod settings;
mod source;
mod status;
#[cfg(test)]
mod tests;
mod updates;
#[cfg(feature = "server")]
mod usage;
#[cfg(feature = "server")]
mod versions;
mod volumes;

pub use builder::Builder;
pub use error::{Error, ErrorKind, Result};
pub use handle::Agent;
#[cfg(feature = "server")]
pub use internal::Internal;
#[cfg(feature = "server")]
pub use server::http::serve_http;
pub use source::JobSource;
pub use updates::Updates;
