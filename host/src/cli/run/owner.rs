//! Whether the jobs in a data directory are the remains of a run, or an agent's work.

use std::path::Path;

use crate::Agent;
use crate::agent::LOCAL_PLUGIN_JOB;
use crate::cli::failure::{Failure, Outcome};
use crate::os::{Context, if_found};
use crate::proto::api::Job;

/// While this file is in a data directory, its jobs belong to `piton run`, which may end them.
const MARKER: &str = "owned-by-run";

/// Marks the data directory as a run's, unless an agent has work in it.
pub(super) fn own(agent: &Agent, data_dir: &Path) -> Outcome {
    let marker = data_dir.join(MARKER);
    if marker.exists() {
        return Ok(());
    }
    let is_wanted =
        |job: &Job| !job.stop && (job.status != "dead" || !job.r#type.ends_with("batch"));
    if let Some(job) = agent.jobs().iter().find(|job| job.id != LOCAL_PLUGIN_JOB && is_wanted(job))
    {
        return Err(Failure::Other(format!(
            "{data_dir:?} is an agent's data directory, and a run would end its job {:?}; choose \
             another with --data-dir",
            job.id
        )));
    }
    let marked = std::fs::File::create(&marker).and_then(|file| file.sync_all());
    marked.context(format_args!("create {marker:?}")).map_err(Failure::other)
}

/// From now on, no run treats this directory's jobs as the remains of an earlier one.
pub fn disown(data_dir: &Path) -> Outcome {
    let marker = data_dir.join(MARKER);
    let removed = if_found(std::fs::remove_file(&marker));
    removed.map(drop).context(format_args!("remove {marker:?}")).map_err(Failure::other)
}
