//! Job, volume and agent files as plain data, and the ids that name things.
//!
//! The types here are stored in the state file as JSON. A new field needs `#[serde(default)]`,
//! and no field is renamed without a migration.

pub mod archive;
pub mod attachment;
pub mod blocks;
pub mod config;
pub mod constraint;
pub mod container;
mod defaults;
pub mod facts;
pub mod hook;
pub mod id;
pub mod interfaces;
pub mod interpolate;
pub mod job;
mod keywords;
pub mod launcher;
pub mod manifest;
pub mod masking;
pub mod network;
pub mod patch;
pub mod placed;
pub mod rlimit;
pub mod secret;
pub mod signal;
pub mod template;
pub mod units;
pub mod update;
pub mod variable;
pub mod version;
pub mod volume;
pub mod weight;
pub mod wording;
