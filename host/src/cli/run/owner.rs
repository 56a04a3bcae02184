//! Whether the jobs in a data directory are the remains of a run, or an agent's work.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::agent::LOCAL_PLUGIN_JOB;
use crate::cli::failure::{Failure, Outcome};
use crate::os::{Context, if_found};
use crate::spec::job::Job;
use crate::store::{Contents, Record};

/// While this file is in a data directory, its jobs belong to `piton run`, which may end them.
const MARKER: &str = "owned-by-run";

/// As much of the agent's record of a job as is needed here. It is only read.
#[derive(Serialize, Deserialize)]
struct StoredJob {
    job: Job,
    stopped: bool,
}

impl Record for StoredJob {
    const TABLE: &'static str = "jobs";

    fn key(&self) -> String {
        self.job.header.key().to_string()
    }
}

/// Refuses a directory in which an agent has work. No agent may be started to find that out, since
/// it would resume the work, and under the run's config.
pub(super) fn check(data_dir: &Path) -> Outcome {
    if data_dir.join(MARKER).exists() {
        return Ok(());
    }
    // A file that cannot be read also keeps the agent from starting, which then says why.
    let stored = Contents::read(&data_dir.join("state.redb")).and_then(|mut it| it.take());
    let stored: Vec<StoredJob> = stored.unwrap_or_default();
    let mut wanted = stored.iter().filter(|it| !it.stopped).map(|it| &*it.job.header.id);
    match wanted.find(|id| *id != LOCAL_PLUGIN_JOB) {
        None => Ok(()),
        Some(id) => Err(Failure::Other(format!(
            "{data_dir:?} is an agent's data directory, and a run would remove its job {id:?}; \
             choose another with --data-dir"
        ))),
    }
}

/// Marks the directory as a run's. The caller's agent holds its lock.
pub(super) fn own(data_dir: &Path) -> Outcome {
    let marker = data_dir.join(MARKER);
    if marker.exists() {
        return Ok(());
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
