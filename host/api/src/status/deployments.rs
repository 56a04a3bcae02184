//! Deployments.

use piton_agent::{Deployment, DeploymentStatus, JobRecord, JobView};
use piton_spec::job::Job;
use piton_spec::placed::Block;
use piton_spec::wording::shell_word;

use super::time;
use crate::proto::api;

/// Those of the versions that are kept, newest first.
pub fn of_job(view: &JobView) -> Vec<api::Deployment> {
    let current = view
        .pending
        .deployment
        .as_ref()
        .map(|it| deployment(&view.record, it, view.pending.is_pulling));
    let past = view
        .history
        .iter()
        .rev()
        .filter_map(|it| Some(deployment(it, it.deployment.as_ref()?, false)));
    current.into_iter().chain(past).collect()
}

fn deployment(record: &JobRecord, deployment: &Deployment, is_pulling: bool) -> api::Deployment {
    let (job, mut groups) = (&record.job, std::collections::BTreeMap::new());
    let mut description = "it waits for nothing".to_owned();
    for group in job.groups.iter().rev() {
        let Some((progress, policy)) =
            deployment.groups.get(&group.name).zip(job.update_policy(group))
        else {
            continue;
        };
        let (name, healthy, needed) = (&*group.name, progress.healthy, progress.needed());
        let what = if progress.awaits_promotion() { "canaries" } else { "allocations" };
        if healthy < needed {
            description = format!("group {name:?} has {healthy} of {needed} healthy {what}");
        } else if progress.awaits_promotion() && !policy.auto_promote {
            description = format!(
                "group {name:?} waits for `piton job promote {}`",
                shell_word(&job.header.id)
            );
        }
        let state = api::DeploymentState {
            auto_revert: policy.auto_revert,
            auto_promote: policy.auto_promote,
            promoted: progress.promoted.is_some(),
            desired_canaries: progress.canaries,
            desired_total: progress.desired,
            placed_allocs: progress.placed,
            healthy_allocs: healthy,
            unhealthy_allocs: progress.unhealthy,
            require_progress_by: time(progress.deadline),
        };
        groups.insert(name.to_owned(), state);
    }
    let (status, status_description) = match &deployment.status {
        DeploymentStatus::Running if is_pulling => {
            ("running", "its images are being pulled".into())
        }
        DeploymentStatus::Running => ("running", description),
        DeploymentStatus::Successful => ("successful", "every allocation became healthy".into()),
        DeploymentStatus::Failed(why) => ("failed", why.clone()),
        DeploymentStatus::Cancelled(why) => ("cancelled", why.clone()),
    };
    api::Deployment {
        id: deployment.id.clone(),
        namespace: job.header.namespace.to_string(),
        job_id: job.header.id.to_string(),
        job_version: record.version,
        status: status.into(),
        status_description,
        task_groups: groups,
        create_time: time(deployment.started),
        finish_time: time(deployment.finished),
        reverts_to: deployment.reverts_to,
        awaited: deployment.is_update || says_what_health_is(job),
    }
}

fn says_what_health_is(job: &Job) -> bool {
    let has_check =
        |block| matches!(block, Block::Owned(block) if block.body.get("check").is_some());
    job.groups.iter().any(|group| group.update.is_some())
        || job.blocks().iter().any(|it| has_check(it.block))
}
