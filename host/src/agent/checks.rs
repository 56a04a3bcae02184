//! What a job must satisfy on this agent, beyond being a valid file.

use std::sync::Arc;

use super::{Agent, AgentError, Result};
use crate::report::EventKind;
use crate::runner::{Placement, SharedGroup, Stage, check_task, env};
use crate::spec::id::VolumeKey;
use crate::spec::job::{Group, Job};

impl Agent {
    /// Names each stored job that would be refused now. Its tasks go on, but cannot start again.
    pub(super) fn report_refused_jobs(&self) {
        for view in self.jobs().iter().filter(|view| !view.record.stopped) {
            let (job, mut live) = (&view.record.job, view.allocs.clone());
            live.retain(|alloc| alloc.state().stage < Stage::Ended);
            let is_finished = job.header.kind.runs_to_completion() && view.word() == "dead";
            let Some(Err(why)) = (!is_finished).then(|| self.check(job)) else { continue };
            let why = format!("it is refused from its next start: {why}");
            live.iter().for_each(|it| it.scope.journal.note(None, EventKind::JobRefused, &why));
            if live.is_empty() {
                self.announce(&job.header.key(), EventKind::JobRefused, &why);
            }
        }
    }

    /// Refuses what could never run here, and returns warnings about what will have to wait.
    pub(super) fn check(&self, job: &Arc<Job>) -> Result<Vec<String>> {
        let (config, mut warnings) = (&self.node.config, Vec::new());
        for group in &job.groups {
            let placement = self.first_allocation(job, group).map_err(AgentError::Invalid)?;
            let (first, dir) = (&placement.job, self.node.data_dir.alloc(&placement.id));
            let shared =
                env::of_alloc(&placement, (&job.header, group), &self.node.facts, &config.node)
                    .map_err(AgentError::Invalid)?;
            for task in &placement.group().tasks {
                check_task(&self.node, first, &dir, task, shared.clone())
                    .map_err(AgentError::Refused)?;
            }
            if let Some(why) = self.node.facts.unmet(job, group) {
                warnings.push(format!("group {:?} will not run here: {why}", &*group.name));
            }
            for request in first.groups.iter().flat_map(|it| it.volumes.values()) {
                if request.csi.is_none() && !config.host_volumes.contains_key(&request.source) {
                    return Err(AgentError::Refused(request.no_such_host_volume()));
                }
            }
            for key in csi_volumes(first).filter(|key| self.node.catalog.get(key).is_none()) {
                warnings.push(format!(
                    "there is no volume {} yet; the job waits for `piton volume create` or `register`",
                    key.id
                ));
            }
        }
        Ok(warnings)
    }

    /// What the group's first allocation would run.
    pub(super) fn first_allocation(
        &self,
        job: &Arc<Job>,
        group: &Group,
    ) -> Result<Placement, String> {
        let mut draft = self.draft(SharedGroup::of(job, group), 0);
        draft.ports =
            group.ports.iter().map(|it| (it.label.clone(), it.fixed.unwrap_or(0))).collect();
        draft.resolve(&draft.shared, &self.node.facts, &self.node.config.node)
    }
}

/// The CSI volumes that a resolved job names.
pub fn csi_volumes(job: &Job) -> impl Iterator<Item = VolumeKey> {
    let requests = job.groups.iter().flat_map(|group| group.volumes.values());
    requests.filter_map(|request| job.header.csi_volume(request))
}
