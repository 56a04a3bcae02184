//! What an agent keeps: its durable records, its data directory, and the events that it reports.

pub mod data_dir;
pub mod report;
pub mod store;
