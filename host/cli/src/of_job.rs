//! `--job`: a job's id in place of an allocation's.

use piton_api::proto::api::Allocation;

use crate::client::{self, Client, Options};
use crate::failure::Outcome;

#[derive(clap::Args)]
pub struct OfJob {
    /// The id is a job's: use its newest allocation that runs, or else its newest
    #[arg(long)]
    job: bool,
    /// With --job, one of this group
    #[arg(long, requires = "job")]
    group: Option<String>,
}

impl OfJob {
    /// The allocation's id. `task` is empty, or one that the allocation must have.
    pub async fn resolve(
        &self,
        id: String,
        task: &str,
        client: &mut Client,
        options: &Options,
    ) -> Outcome<String> {
        if !self.job {
            return Ok(id);
        }
        let job = client.get_job(options.named(id.clone())).await?.into_inner();
        let jobs = client::children(client, &job).await?.into_iter().chain([job]);
        let fits = |it: &Allocation| {
            self.group.as_ref().is_none_or(|name| *name == it.task_group)
                && (task.is_empty() || it.task_states.contains_key(task))
        };
        let rank = |it: &Allocation| {
            (it.desired_status == "run" && it.up, it.client_status == "running", it.create_time)
        };
        let best = jobs.flat_map(|job| job.allocations).filter(fits).max_by_key(rank);
        let why =
            || format!("job {id:?} has no such allocation; `piton job status` shows what it has");
        Ok(best.ok_or_else(|| tonic::Status::not_found(why()))?.id)
    }
}
