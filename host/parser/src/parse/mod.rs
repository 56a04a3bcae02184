//! From evaluated files to jobs, volumes and the agent's config.

pub(crate) mod block;
mod checked;
mod cluster;
mod config;
mod constraint;
mod container;
mod container_mounts;
pub(crate) mod convert;
mod driver;
mod group;
pub(crate) mod hook;
mod job;
mod launcher;
mod manifest;
mod mounts;
mod network;
mod nomad_json;
mod nomad_names;
pub mod owned;
mod retry;
mod sniff;
mod tally;
mod task;
mod template;
mod update;
mod variable;
mod verbatim;
mod volume;

pub use config::{parse_config, read_config};
pub use job::{Evaluated, JobInputs, evaluate_job, read_job};
pub use manifest::parse_manifest;
pub use nomad_names::with_nomads_names;
pub use sniff::{FileKind, declared_variables, sniff};
pub use tally::{Owned, Tally};
pub use variable::parse_variable;
pub use volume::parse_volume;
