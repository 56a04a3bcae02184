//! Reads job, volume and config files, and hooks' test cases, into `piton_spec`'s plain data.

pub mod cases;
mod error;
mod lang;
mod parse;
mod source;

pub use error::FileError;
pub use parse::cases::parse_cases;
pub use parse::{
    FileKind, JobInputs, declared_variables, parse_config, parse_job, parse_job_reading,
    parse_volume, read_config, sniff,
};
pub use source::{Parsed, SourceFile};

#[cfg(test)]
mod tests;
