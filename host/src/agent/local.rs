//! The job that runs the bundled CSI plugin, which the agent submits when a volume needs it.

use std::sync::Arc;

use super::checks::csi_volumes;
use super::{Agent, AgentError, Result};
use crate::data_dir::DataDir;
use crate::spec::job::Job;
use crate::spec::{JobInputs, SourceFile, parse_job};
use crate::sync::blocking;

const PLUGIN_ID: &str = "local";
pub const JOB_ID: &str = "piton-csi-local";

/// The command is the name under which the agent's own executable is the plugin.
const JOB: &str = r#"
job "piton-csi-local" {
  type = "system"

  group "plugin" {
    restart {
      attempts = 10
      interval = "10s"
      delay    = "100ms"
      mode     = "delay"
    }

    task "plugin" {
      driver = "raw_exec"

      config {
        command = "piton-csi-local"
      }

      csi_plugin {
        id   = "local"
        type = "monolith"
      }
    }
  }
}
"#;

impl Agent {
    pub(super) fn uses_local_plugin(&self, job: &Arc<Job>) -> bool {
        let with_volumes = job.groups.iter().filter(|group| !group.volumes.is_empty());
        let mut allocations =
            with_volumes.filter_map(|group| self.first_allocation(job, group).ok());
        let is_local =
            |key| self.node.catalog.get(&key).is_some_and(|it| *it.spec.plugin_id == *PLUGIN_ID);
        allocations.any(|placement| csi_volumes(&placement.job).any(is_local))
    }

    /// Starts the bundled plugin if this is its id.
    pub(super) async fn ensure_plugin(self: &Arc<Self>, id: &str) -> Result<()> {
        if id == PLUGIN_ID { self.ensure_local_plugin().await } else { Ok(()) }
    }

    /// Does nothing if a job runs it already: an operator's own may take its place.
    pub(super) async fn ensure_local_plugin(self: &Arc<Self>) -> Result<()> {
        let plugins = &self.node.catalog.plugins;
        let serves = plugins.get(PLUGIN_ID).is_some_and(|plugin| !plugin.instances.is_empty());
        let failed = || {
            self.jobs().iter().any(|it| {
                *it.record.job.header.id == *JOB_ID && !it.record.stopped && it.word() == "dead"
            })
        };
        if plugins.expected(PLUGIN_ID).is_some() && (serves || !failed()) {
            return Ok(());
        }
        let parsed =
            blocking(|| parse_job(&SourceFile::new(JOB_ID, JOB), &JobInputs::default())).await;
        let mut job = parsed.map_err(|error| AgentError::Invalid(error.to_string()))?.value;
        for task in job.groups.iter_mut().flat_map(|group| &mut group.tasks) {
            // It runs in the data directory, so the job survives a move of that.
            task.config.args = vec!["--root".into(), DataDir::local_volumes().into()];
            task.config.bundled = true;
        }
        self.store_job(Arc::new(job)).await.map(drop)
    }

    /// Brings the plugin back if claims will need it for their release.
    pub(super) async fn resume_local_plugin(self: &Arc<Self>) {
        let volumes = self.node.catalog.list();
        if volumes.iter().any(|it| *it.spec.plugin_id == *PLUGIN_ID && !it.claims.is_empty())
            && let Err(error) = self.ensure_local_plugin().await
        {
            tracing::warn!(%error, "cannot start the bundled CSI plugin");
        }
    }
}
