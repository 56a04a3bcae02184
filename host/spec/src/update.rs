//! A group's `update` block: how a new version of its job takes over.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::keywords;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct UpdatePolicy {
    /// How many allocations may be replaced and not yet healthy. Zero replaces all at once.
    pub max_parallel: u32,
    pub health_check: HealthCheck,
    pub min_healthy_time: Duration,
    pub healthy_deadline: Duration,
    /// Zero lets the first unhealthy allocation fail the deployment.
    pub progress_deadline: Duration,
    pub canary: u32,
    pub auto_promote: bool,
    pub auto_revert: bool,
}

keywords! {
    /// What an allocation's health is judged by, beyond its tasks running.
    HealthCheck { Checks = "checks", TaskStates = "task_states" }
}

/// Nomad's.
impl Default for UpdatePolicy {
    fn default() -> Self {
        Self {
            max_parallel: 1,
            health_check: HealthCheck::Checks,
            min_healthy_time: Duration::from_secs(10),
            healthy_deadline: Duration::from_mins(5),
            progress_deadline: Duration::from_mins(10),
            canary: 0,
            auto_promote: false,
            auto_revert: false,
        }
    }
}
