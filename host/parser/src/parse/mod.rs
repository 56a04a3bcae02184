//! From evaluated files to jobs, volumes and the agent's config.

mod block;
pub mod cases;
mod checked;
mod cluster;
mod config;
mod constraint;
mod container;
mod convert;
mod driver;
mod group;
mod hook;
mod job;
mod mounts;
mod network;
mod retry;
mod sniff;
mod task;
mod template;
mod volume;

pub use config::{parse_config, read_config};
pub use job::{JobInputs, parse_job, parse_job_reading};
pub use sniff::{FileKind, declared_variables, sniff};
pub use volume::parse_volume;
