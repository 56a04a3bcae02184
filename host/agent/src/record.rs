//! What is stored of a job's versions.

use std::sync::Arc;
use std::time::SystemTime;

use piton_lifecycle::Lineage;
use piton_spec::job::Job;
use piton_spec::patch::Change;
use piton_state::store::Record;
use serde::{Deserialize, Serialize};

use crate::deployment::{Deployment, Status};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct JobRecord {
    pub job: Arc<Job>,
    /// What hooks changed in the file.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
    /// From 0.
    pub version: u64,
    /// Allocations of earlier versions belong to a run that had finished, and count for nothing.
    #[serde(default)]
    pub run_since_version: u64,
    #[serde(default)]
    pub lineage: Lineage,
    pub stopped: bool,
    pub submitted: SystemTime,
    /// When it was last submitted or stopped.
    pub modified: SystemTime,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deployment: Option<Deployment>,
    /// Whether it is known to have worked, so that a failed deployment may go back to it.
    #[serde(default)]
    pub is_stable: bool,
    /// For a periodic job, the time up to which each launch has been made or given up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub launched_until: Option<SystemTime>,
    /// For a dispatched job, what makes a repeat of its dispatch launch nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub idempotency_token: Option<String>,
}

impl JobRecord {
    pub fn first(job: Arc<Job>, changes: Vec<Change>, now: SystemTime) -> Self {
        Self {
            launched_until: job.periodic.as_ref().map(|_| now),
            job,
            changes,
            version: 0,
            run_since_version: 0,
            lineage: Lineage::random(),
            stopped: false,
            submitted: now,
            modified: now,
            deployment: None,
            is_stable: false,
            idempotency_token: None,
        }
    }

    /// The record that a milestone of its deployment calls for.
    pub(crate) fn advanced_to(
        &self,
        latest: Option<&Deployment>,
        history: &[Arc<Self>],
    ) -> Option<Self> {
        let (now, stored) = latest.zip(self.deployment.as_ref())?;
        now.is_past(stored).then(|| self.with_deployment(now.clone(), history))
    }

    pub(crate) fn with_deployment(
        &self,
        mut deployment: Deployment,
        history: &[Arc<Self>],
    ) -> Self {
        let mut policies = self.job.groups.iter().filter_map(|it| self.job.update_policy(it));
        if deployment.has_failed() && policies.any(|policy| policy.auto_revert) {
            // Going back to the same job would only fail again, for ever.
            let stable = history.iter().rfind(|it| it.is_stable).filter(|it| it.job != self.job);
            deployment.reverts_to = stable.map(|it| it.version);
        }
        let is_stable = deployment.status == Status::Successful;
        Self { deployment: Some(deployment), is_stable, ..self.clone() }
    }
}

/// A version that a later one has replaced.
#[derive(Serialize, Deserialize)]
pub struct PastVersion(pub Arc<JobRecord>);

impl Record for PastVersion {
    const TABLE: &'static str = "versions";

    fn key(&self) -> String {
        format!("{}@{}", self.0.key(), self.0.version)
    }
}

impl Record for JobRecord {
    const TABLE: &'static str = "jobs";

    fn key(&self) -> String {
        self.job.header.key().to_string()
    }
}
