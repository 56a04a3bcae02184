//! What a job must satisfy on this agent, beyond being a valid file.

use std::sync::Arc;

use super::{Agent, AgentError, Result};
use crate::runner::check_policy;
use crate::spec::id::VolumeKey;
use crate::spec::job::{Group, Job};

impl Agent {
    /// Refuses what could never run here, and returns warnings about what will have to wait.
    pub(super) fn check(&self, job: &Arc<Job>) -> Result<Vec<String>> {
        let (config, mut warnings) = (&self.node.config, Vec::new());
        for group in &job.groups {
            group
                .tasks
                .iter()
                .try_for_each(|it| check_policy(it, &config.tasks))
                .map_err(AgentError::Refused)?;
            if let Some(why) = self.node.facts.unmet(job, group) {
                warnings.push(format!("group {:?} will not run here: {why}", &*group.name));
            }
            let first = self.first_allocation(job, group).map_err(AgentError::Invalid)?;
            for request in first.groups.iter().flat_map(|it| it.volumes.values()) {
                if request.csi.is_none() && !config.host_volumes.contains_key(&request.source) {
                    return Err(AgentError::Refused(request.no_such_host_volume()));
                }
            }
            for key in csi_volumes(&first).filter(|key| self.node.catalog.get(key).is_none()) {
                warnings.push(format!(
                    "there is no volume {} yet; the job waits for `piton volume create` or `register`",
                    key.id
                ));
            }
        }
        Ok(warnings)
    }

    /// The job as the group's first allocation would run it.
    pub(super) fn first_allocation(&self, job: &Arc<Job>, group: &Group) -> Result<Job, String> {
        let mut draft = self.draft(job, 0);
        draft.ports =
            group.ports.iter().map(|it| (it.label.clone(), it.fixed.unwrap_or(0))).collect();
        draft.resolve(job, group, &self.node.facts, &self.node.config.node)
    }
}

/// The CSI volumes that a resolved job names.
pub fn csi_volumes(job: &Job) -> impl Iterator<Item = VolumeKey> {
    let requests = job.groups.iter().flat_map(|group| group.volumes.values());
    requests.filter_map(|request| job.header.csi_volume(request))
}
