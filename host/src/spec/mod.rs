//! Job, volume and agent files as plain data, and the ids that name things.
//!
//! The types here are stored in the state file as JSON. A new field needs `#[serde(default)]`,
//! and no field is renamed without a migration.

pub mod archive;
#[cfg(feature = "cli")]
pub mod cases;
pub mod config;
mod constraint;
mod defaults;
mod error;
pub mod facts;
pub mod hook;
pub mod id;
pub mod interpolate;
pub mod job;
mod keywords;
mod lang;
mod parse;
pub mod secret;
pub mod signal;
mod source;
pub mod units;
mod version;
pub mod volume;
pub mod weight;

pub use error::{FileError, suggest};
pub use keywords::Keyword;
pub(crate) use keywords::keywords;
#[cfg(feature = "cli")]
pub use parse::cases::parse_cases;
pub use parse::{
    FileKind, JobInputs, declared_variables, parse_config, parse_job, parse_job_reading,
    parse_volume, sniff,
};
pub use source::{Parsed, SourceFile};

#[cfg(test)]
mod tests;
