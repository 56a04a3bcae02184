//! The calls about a job's versions, deployments and launches.

use piton_agent::{Dispatch, JobRecord, no_such_job};
use piton_spec::id::JobId;
use serde_json::json;

use crate::error::{Error, Result};
use crate::proto::api::{GroupUpdates, JobPlan, JobVersion, LaunchedJob, SubmitJobResponse};
use crate::status::{definition, time};
use crate::{Agent, JobSource, prefix};

impl Agent {
    pub(crate) async fn plan(&self, job: JobSource) -> Result<JobPlan> {
        let draft = self.read_job(job).await?;
        let (outlook, warnings) = self.core()?.jobs.plan(draft).await.map_err(Error::of)?;
        let groups = outlook.groups.into_iter().map(|(name, it)| {
            let updates = GroupUpdates {
                place: it.place,
                stop: it.stop,
                in_place_update: it.move_in_place,
                destructive_update: it.replace,
                canary: it.canary,
                ignore: it.ignore,
                unplaced: it.unplaced.unwrap_or_default(),
            };
            (name.to_string(), updates)
        });
        Ok(JobPlan {
            id: outlook.job.header.id.to_string(),
            current_version: outlook.before.as_ref().map(|it| it.version),
            diff: definition::diff(outlook.before.as_ref().map(|it| &*it.job), &outlook.job),
            task_groups: groups.collect(),
            warnings,
        })
    }

    /// Newest first.
    pub(crate) fn versions(&self, id: &str) -> Result<Vec<JobVersion>> {
        let key = self.key(&self.find_job(id)?.id)?;
        let view = self.shared.core.table.job(&key).ok_or_else(|| Error::of(no_such_job(&key)))?;
        let all: Vec<_> = view.history.iter().chain([&view.record]).collect();
        let version = |(at, record): (usize, &&std::sync::Arc<JobRecord>)| {
            let mut shown = definition::shown(&record.job);
            shown["Version"] = record.version.into();
            shown["Stable"] = record.is_stable.into();
            shown["Stop"] = record.stopped.into();
            shown["SubmitTime"] = time(record.submitted).into();
            shown["ParentID"] = json!(record.job.header.id.parent());
            let before = at.checked_sub(1).map(|at| &*all[at].job);
            JobVersion {
                version: record.version,
                stable: record.is_stable,
                submit_time: time(record.submitted),
                definition: shown.to_string(),
                diff: before.map(|it| definition::diff(Some(it), &record.job)).unwrap_or_default(),
            }
        };
        Ok(all.iter().enumerate().rev().map(version).collect())
    }

    pub(crate) async fn revert(&self, id: &str, version: u64) -> Result<SubmitJobResponse> {
        let key = self.key(id)?;
        let done = self.core()?.jobs.revert(key.clone(), version).await.map_err(Error::of)?;
        Ok(crate::jobs::response(&key, done))
    }

    /// An empty `deployment` stands for the one that runs.
    pub(crate) async fn promote(
        &self,
        job: &str,
        deployment: String,
        groups: Vec<String>,
    ) -> Result<()> {
        self.core()?
            .jobs
            .promote(self.key(job)?, given(deployment), groups)
            .await
            .map_err(Error::of)
    }

    pub(crate) async fn give_up(&self, job: &str, deployment: String) -> Result<()> {
        self.core()?
            .jobs
            .fail_deployment(self.key(job)?, given(deployment))
            .await
            .map_err(Error::of)
    }

    pub(crate) async fn replace_allocation(&self, id: &str) -> Result<()> {
        let alloc = self.alloc(prefix::whole_alloc_id(id)?)?;
        self.core()?.jobs.replace(alloc).await.map_err(Error::of)
    }

    pub(crate) async fn dispatch(&self, id: &str, dispatch: Dispatch) -> Result<LaunchedJob> {
        let launched = self.core()?.launches.dispatch(self.key(id)?, dispatch).await;
        self.launched(launched.map_err(Error::of)?)
    }

    pub(crate) async fn launch_now(&self, id: &str) -> Result<LaunchedJob> {
        let child = self.core()?.launches.force(self.key(id)?).await.map_err(Error::of)?;
        self.launched((child, true))
    }

    fn launched(&self, (id, is_new): (JobId, bool)) -> Result<LaunchedJob> {
        Ok(LaunchedJob {
            namespace: self.namespace()?.to_string(),
            dispatched_job_id: id.to_string(),
            is_new,
        })
    }
}

pub fn given(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}
