//! The job that runs the bundled CSI plugin, which the agent submits when a volume needs it.

use std::sync::Arc;

use piton_lifecycle::{Error, Result};
use piton_os::sync::blocking;
use piton_parser::{JobInputs, SourceFile, parse_job};
use piton_spec::job::Job;
use piton_state::data_dir::DataDir;

use crate::checks::{csi_volumes, first_allocation};
use crate::planner::Planner;
use crate::versions;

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

pub struct LocalPlugin<'a>(pub &'a Arc<Planner>);

impl LocalPlugin<'_> {
    pub async fn start_if_used_by(&self, job: &Job) -> Result<()> {
        let with_volumes = job.groups.iter().filter(|group| !group.volumes.is_empty());
        let mut allocations =
            with_volumes.filter_map(|group| first_allocation(&self.0.node, job, group).ok());
        let is_local =
            |key| self.0.node.catalog.get(&key).is_some_and(|it| *it.spec.plugin_id == *PLUGIN_ID);
        let is_used = allocations.any(|placement| csi_volumes(&placement.job).any(is_local));
        if is_used { self.start().await } else { Ok(()) }
    }

    pub async fn start_if_named(&self, id: &str) -> Result<()> {
        if id == PLUGIN_ID { self.start().await } else { Ok(()) }
    }

    /// Does nothing if a job runs it already: an operator's own may take its place.
    pub async fn start(&self) -> Result<()> {
        let plugins = &self.0.node.catalog.plugins;
        let serves = plugins.get(PLUGIN_ID).is_some_and(|plugin| !plugin.instances.is_empty());
        let failed =
            || {
                self.0.table.jobs().iter().any(|it| {
                    *it.record.job.header.id == *JOB_ID && !it.record.stopped && it.is_dead()
                })
            };
        if plugins.expected(PLUGIN_ID).is_some() && (serves || !failed()) {
            return Ok(());
        }
        let parsed =
            blocking(|| parse_job(&SourceFile::new(JOB_ID, JOB), &JobInputs::default())).await;
        let mut job = parsed.map_err(|error| Error::Invalid(error.to_string()))?.value;
        for task in job.groups.iter_mut().flat_map(|group| &mut group.tasks) {
            // It runs in the data directory, so the job survives a move of that.
            task.config.args = vec!["--root".into(), DataDir::local_volumes().into()];
            task.config.bundled = true;
        }
        versions::store(self.0, Arc::new(job), Vec::new()).await.map(drop)
    }

    /// Runs until the agent shuts down.
    pub async fn start_when_hooks_want_it(planner: Arc<Planner>) {
        loop {
            let is_wanted = planner.node.catalog.wanted_plugins().await.contains(PLUGIN_ID);
            if is_wanted
                && !planner.draining.is_on()
                && let Err(error) = LocalPlugin(&planner).start().await
            {
                tracing::warn!(%error, "cannot start the bundled CSI plugin");
            }
        }
    }

    /// Brings the plugin back if claims will need it for their release.
    pub async fn resume(&self) {
        let volumes = self.0.node.catalog.list();
        if volumes.iter().any(|it| *it.spec.plugin_id == *PLUGIN_ID && !it.claims.is_empty())
            && let Err(error) = self.start().await
        {
            tracing::warn!(%error, "cannot start the bundled CSI plugin");
        }
    }
}
