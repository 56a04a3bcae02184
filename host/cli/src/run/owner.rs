//! Whether the jobs in a data directory are the remains of a run, or an agent's work.

use piton_agent::{LOCAL_PLUGIN_JOB, job_to_resume};
use piton_api::Agent;
use piton_os::{Context, if_found};
use piton_state::data_dir::DataDir;

use crate::failure::{Failure, Outcome};

/// Refuses a directory in which an agent has work. No agent may be started to find that out, since
/// it would resume the work, and under the run's config.
pub(super) fn check(data_dir: &DataDir) -> Outcome {
    if data_dir.run_marker().exists() {
        return Ok(());
    }
    // A file that cannot be read now is left to the agent's start, and then to `own`.
    refuse(data_dir, job_to_resume(data_dir).unwrap_or_default().as_deref())
}

fn refuse(data_dir: &DataDir, agents_job: Option<&str>) -> Outcome {
    let Some(id) = agents_job else { return Ok(()) };
    Err(Failure::Other(format!(
        "{:?} is an agent's data directory, and a run would remove its job {id:?}; choose \
         another with --data-dir",
        data_dir.root()
    )))
}

/// Marks the directory as a run's. It is checked again, now that `agent` holds its lock.
pub(super) fn own(data_dir: &DataDir, agent: &Agent) -> Outcome {
    let marker = data_dir.run_marker();
    if marker.exists() {
        return Ok(());
    }
    let job = agent.jobs().into_iter().find(|job| !job.stop && job.id != LOCAL_PLUGIN_JOB);
    refuse(data_dir, job.as_ref().map(|job| &*job.id))?;
    let marked = std::fs::File::create(&marker).and_then(|file| file.sync_all());
    marked.context(format_args!("create {marker:?}")).map_err(Failure::other)
}

/// From now on, no run treats this directory's jobs as the remains of an earlier one.
pub fn disown(data_dir: &DataDir) -> Outcome {
    let marker = data_dir.run_marker();
    let removed = if_found(std::fs::remove_file(&marker));
    removed.map(drop).context(format_args!("remove {marker:?}")).map_err(Failure::other)
}
