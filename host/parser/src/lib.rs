//! Reads job, volume and config files, and hooks' test cases, into `piton_spec`'s plain data.

mod case_file;
pub mod cases;
mod draft;
mod error;
mod lang;
mod parse;
mod patch;
mod source;

pub use case_file::parse_cases;
pub use draft::{JobDraft, JobText, parse_job};
pub use error::{Diagnostic, FileError, MAX_PROBLEMS};
pub use parse::{
    FileKind, JobInputs, Owned, declared_variables, parse_config, parse_manifest, parse_variable,
    parse_volume, read_config, sniff, with_nomads_names,
};
pub use source::{Parsed, SourceFile};

#[cfg(test)]
mod tests;
