//! Job, volume and agent files as plain data, and the ids that name things.
//!
//! The types here are stored in the state file as JSON. A new field needs `#[serde(default)]`,
//! and no field is renamed without a migration.

pub mod archive;
pub mod blocks;
pub mod config;
pub mod constraint;
mod defaults;
pub mod facts;
pub mod hook;
pub mod id;
pub mod interpolate;
pub mod job;
mod keywords;
pub mod manifest;
pub mod patch;
pub mod secret;
pub mod signal;
pub mod units;
pub mod version;
pub mod volume;
pub mod weight;
pub mod wording;
