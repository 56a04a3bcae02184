//! The calls about a job's versions, deployments and launches.

use std::collections::BTreeMap;

use piton_agent::{JobRecord, no_such_job};
use piton_spec::id::JobId;
use serde_json::json;

use crate::error::{Error, Result};
use crate::handle::the_servers;
use crate::proto::api::{GroupUpdates, JobPlan, JobVersion, LaunchedJob, SubmitJobResponse};
use crate::status::{definition, time};
use crate::{Agent, JobSource};

/// What a parameterized job is launched with. See [`Agent::dispatch_job`].
#[derive(Clone, Default)]
#[must_use]
pub struct Dispatch {
    pub(crate) meta: BTreeMap<String, String>,
    pub(crate) payload: Vec<u8>,
    pub(crate) idempotency_token: Option<String>,
    pub(crate) id_prefix: Option<String>,
}

impl Dispatch {
    /// No `meta` and no payload.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a key that the job's `parameterized` block allows.
    pub fn meta(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.meta.insert(key.into(), value.into());
        self
    }

    /// At most 16 KiB, for the tasks' `dispatch_payload` files.
    pub fn payload(self, payload: impl Into<Vec<u8>>) -> Self {
        Self { payload: payload.into(), ..self }
    }

    /// If a child that is still kept has this token, that one is returned, and nothing is launched.
    pub fn idempotency_token(self, token: impl Into<String>) -> Self {
        Self { idempotency_token: Some(token.into()), ..self }
    }

    /// It goes into the child's id.
    pub fn id_prefix(self, prefix: impl Into<String>) -> Self {
        Self { id_prefix: Some(prefix.into()), ..self }
    }
}

/// The values may be secrets.
impl std::fmt::Debug for Dispatch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Dispatch").field("meta", &self.meta.keys()).finish_non_exhaustive()
    }
}

impl Agent {
    /// Says what submitting a job would change. Nothing changes.
    pub async fn plan(&self, job: impl Into<JobSource>) -> Result<JobPlan> {
        let draft = self.read_job(job.into()).await?;
        let (outlook, warnings) =
            self.core("job plan")?.jobs.plan(draft).await.map_err(Error::of)?;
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
        let before = outlook.before.as_ref().map(|it| &*it.job);
        let sensitive = definition::sensitive_in(before.into_iter().chain([&*outlook.job]));
        Ok(JobPlan {
            id: outlook.job.header.id.to_string(),
            current_version: outlook.before.as_ref().map(|it| it.version),
            diff: definition::diff(before, &outlook.job, &sensitive),
            task_groups: groups.collect(),
            warnings,
        })
    }

    /// The versions of a job that are kept, newest first.
    pub fn job_versions(&self, id: &str) -> Result<Vec<JobVersion>> {
        let key = self.key(&self.find_job(id)?.id)?;
        let view = self
            .shared
            .placer
            .own()
            .ok_or_else(|| the_servers("job history"))?
            .table
            .job(&key)
            .ok_or_else(|| Error::of(no_such_job(&key)))?;
        let all: Vec<_> = view.history.iter().chain([&view.record]).collect();
        let sensitive = definition::sensitive_in(all.iter().map(|record| &*record.job));
        let version = |(at, record): (usize, &&std::sync::Arc<JobRecord>)| {
            let mut shown = definition::shown(&record.job, &sensitive);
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
                diff: before
                    .map(|it| definition::diff(Some(it), &record.job, &sensitive))
                    .unwrap_or_default(),
            }
        };
        Ok(all.iter().enumerate().rev().map(version).collect())
    }

    /// Submits an earlier version again, as a new one.
    pub async fn revert_job(&self, id: &str, version: u64) -> Result<SubmitJobResponse> {
        let key = self.key(id)?;
        let done =
            self.core("job revert")?.jobs.revert(key.clone(), version).await.map_err(Error::of)?;
        Ok(crate::jobs::response(&key, done))
    }

    /// Lets the healthy canaries of these groups take over, or with none those of all. If a
    /// `deployment` is given, the job's running one must have that id.
    pub async fn promote_deployment(
        &self,
        job: &str,
        deployment: Option<&str>,
        groups: &[&str],
    ) -> Result<()> {
        let groups = groups.iter().map(ToString::to_string).collect();
        self.core("deployment promote")?
            .jobs
            .promote(self.key(job)?, deployment.map(Into::into), groups)
            .await
            .map_err(Error::of)
    }

    /// Ends a job's running deployment as failed, and reverts the job if it says so. If a
    /// `deployment` is given, the running one must have that id.
    pub async fn fail_deployment(&self, job: &str, deployment: Option<&str>) -> Result<()> {
        self.core("deployment fail")?
            .jobs
            .fail_deployment(self.key(job)?, deployment.map(Into::into))
            .await
            .map_err(Error::of)
    }

    /// Launches a child of a parameterized job.
    pub async fn dispatch_job(&self, id: &str, dispatch: Dispatch) -> Result<LaunchedJob> {
        let Dispatch { meta, payload, idempotency_token, id_prefix } = dispatch;
        let dispatch = piton_agent::Dispatch { meta, payload, idempotency_token, id_prefix };
        let launched = self.core("job dispatch")?.launches.dispatch(self.key(id)?, dispatch).await;
        self.launched(launched.map_err(Error::of)?)
    }

    /// Launches a child of a periodic job now, beside its schedule.
    pub async fn force_launch(&self, id: &str) -> Result<LaunchedJob> {
        let child = self
            .core("job periodic force")?
            .launches
            .force(self.key(id)?)
            .await
            .map_err(Error::of)?;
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
