//! Job, volume and agent files as plain data, and the ids that name things.
//!
//! The types here are stored in the state file as JSON. A new field needs `#[serde(default)]`,
//! and no field is renamed without a migration.

pub mod config;
pub mod hook;
pub mod id;
pub mod job;
mod keywords;
pub mod secret;
pub mod volume;

pub use keywords::Keyword;
pub(crate) use keywords::keywords;
