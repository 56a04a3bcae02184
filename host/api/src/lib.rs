//! The ways into an agent: the library's [`Agent`], and the gRPC API and metrics that wrap it.

mod allocations;
mod builder;
pub mod config;
mod discovery;
mod error;
mod events;
mod exec;
mod handle;
mod hooks;
mod interface;
#[cfg(feature = "server")]
mod internal;
mod jobs;
mod logs;
mod metrics;
mod placer;
mod prefix;
pub mod proto;
#[cfg(feature = "server")]
mod server;
mod settings;
mod snapshots;
mod source;
mod status;
#[cfg(test)]
mod tests;
mod updates;
mod usage;
mod versions;
mod volumes;

pub use builder::{Builder, Opened};
pub use error::{Error, ErrorKind, Result};
pub use exec::{Command, CommandInput, CommandOutput};
pub use handle::{Agent, WeakAgent};
pub use hooks::CaptureOptions;
pub use interface::{HookContext, Interface, TaskHandle, VolumeHandle};
#[cfg(feature = "server")]
pub use internal::Internal;
pub use logs::{LogChunk, LogOptions, LogPosition};
#[cfg(feature = "server")]
pub use server::http::serve_http;
pub use snapshots::SnapshotOptions;
pub use source::JobSource;
pub use updates::Updates;
pub use versions::Dispatch;
