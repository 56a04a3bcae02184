//! The ways into an agent: the library's [`Agent`], and the gRPC API and metrics that wrap it.

mod allocations;
mod builder;
mod error;
mod handle;
mod jobs;
#[cfg(feature = "server")]
mod operator;
mod prefix;
#[cfg(feature = "server")]
mod server;
mod settings;
mod source;
mod status;
#[cfg(test)]
mod tests;
mod updates;
mod volumes;

pub use builder::Builder;
pub use error::{Error, ErrorKind, Result};
pub use handle::Agent;
#[cfg(feature = "cli")]
pub use settings::read_config;
pub use source::JobSource;
pub use updates::Updates;
