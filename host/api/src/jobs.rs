//! The calls about jobs.

use std::time::{Duration, Instant};

use futures::stream;
use piton_agent::{Submitted, no_such_job};
use piton_lifecycle::AllocPhase;
use piton_os::sync::blocking;
use piton_parser::JobDraft;
use piton_spec::id::JobKey;
use piton_spec::{self};

use crate::error::{Error, Result};
use crate::proto::api::{Job, SubmitJobResponse, ValidateJobResponse};
use crate::{Agent, JobSource, Updates, prefix, status};

/// A watcher rests this many times as long as its last look took, so that following a big job
/// does not slow that job down.
const REST_FACTOR: u32 = 20;
/// Timers cannot keep a shorter rest.
const MIN_REST: Duration = Duration::from_millis(2);

impl Agent {
    /// Starts a job, replaces it with a new version, or runs a finished one again. Returns before
    /// anything runs.
    pub async fn submit(&self, job: impl Into<JobSource>) -> Result<SubmitJobResponse> {
        self.submit_draft(self.read_job(job.into()).await?, false).await
    }

    /// Checks a job file, with this agent's hooks for their blocks. Nothing changes.
    pub async fn validate(&self, job: impl Into<JobSource>) -> Result<ValidateJobResponse> {
        self.validate_draft(&self.read_job(job.into()).await?).await
    }

    pub(crate) async fn read_job(
        &self,
        JobSource { file, mut inputs }: JobSource,
    ) -> Result<JobDraft> {
        inputs.namespace = self.namespace()?;
        let owned = self.node().hooks.owners().owned();
        blocking(move || JobDraft::parse_despite_problems(&file, &inputs, owned))
            .await
            .map_err(Error::of)
    }

    pub(crate) async fn validate_draft(&self, draft: &JobDraft) -> Result<ValidateJobResponse> {
        self.check_ready()?;
        let warnings = match self.shared.placer.own() {
            Some(agent) => agent.jobs.validate(draft).await,
            None => piton_agent::validate(self.node(), draft, true).await,
        };
        let warnings = warnings.map_err(Error::of)?;
        Ok(ValidateJobResponse { id: draft.job.header.id.to_string(), warnings })
    }

    pub(crate) async fn submit_draft(
        &self,
        draft: JobDraft,
        piped: bool,
    ) -> Result<SubmitJobResponse> {
        let key = draft.job.header.key();
        Ok(response(
            &key,
            self.core("job run")?.jobs.submit(draft, piped).await.map_err(Error::of)?,
        ))
    }

    /// Begins to stop a job. [`Agent::wait_for_job`] waits for the end.
    pub async fn stop_job(&self, id: &str) -> Result<()> {
        self.stop_job_with(id, false, false).await
    }

    /// Begins to stop a job by killing its tasks at once, with no pre-kill hook, delay or poststop
    /// task. Its volumes are released as ever, once its processes are gone. It also ends a stop or
    /// a purge that is under way.
    pub async fn force_stop_job(&self, id: &str) -> Result<()> {
        self.stop_job_with(id, false, true).await
    }

    /// Begins to stop a job, and forgets it. Its allocations stay until they are collected.
    pub async fn purge_job(&self, id: &str) -> Result<()> {
        self.stop_job_with(id, true, false).await
    }

    /// [`Agent::force_stop_job`] and [`Agent::purge_job`] in one step.
    pub async fn force_purge_job(&self, id: &str) -> Result<()> {
        self.stop_job_with(id, true, true).await
    }

    pub(super) async fn stop_job_with(&self, id: &str, purge: bool, force: bool) -> Result<()> {
        self.core("job stop")?.jobs.stop(self.key(id)?, purge, force).await.map_err(Error::of)
    }

    /// The namespace's jobs.
    pub fn jobs(&self) -> Vec<Job> {
        let mut views = self.shared.placer.jobs();
        views.retain(|view| self.covers(&view.record.job.header.namespace));
        views.iter().map(status::jobs::job).collect()
    }

    /// One job, with its allocations.
    pub fn job(&self, id: &str) -> Result<Job> {
        let key = self.key(id)?;
        self.shared
            .placer
            .job(&key)
            .map(|view| status::jobs::job(&view))
            .ok_or_else(|| missing(&key))
    }

    /// Like [`Agent::job`], with the last lines of failing tasks' stderr. A unique prefix will do,
    /// and a purged job is found until its allocations are released.
    pub async fn explain_job(&self, id: &str) -> Result<Job> {
        let mut job = self.find_job(id)?;
        self.explain(&mut job.allocations).await;
        Ok(job)
    }

    pub(super) fn find_job(&self, wanted: &str) -> Result<Job> {
        if let Ok(job) = self.job(wanted).or_else(|_| self.remains(&self.key(wanted)?)) {
            return Ok(job);
        }
        let mut views = self.shared.placer.jobs();
        let namespace = self.namespace()?;
        views.retain(|view| view.record.job.header.namespace == namespace);
        let view = prefix::find("job", wanted, views, |view| &view.record.job.header.id)?;
        Ok(status::jobs::job(&view))
    }

    /// The job now, and whenever it changes; a slow reader skips to the latest. After a purge, it
    /// ends with [`NotFound`](crate::ErrorKind::NotFound) once the job's allocations are released.
    pub fn watch_job(&self, id: &str) -> Updates<Result<Job>> {
        let start = (self.clone(), id.to_owned(), self.node().bus.changes(), None, Duration::ZERO);
        self.until_shutdown(stream::try_unfold(start, async |state| {
            let (this, id, mut changes, last, mut rest) = state;
            loop {
                if last.is_some() {
                    if rest >= MIN_REST {
                        tokio::time::sleep(rest).await;
                    }
                    // `this` keeps the sender alive.
                    _ = changes.changed().await;
                }
                let began = Instant::now();
                let job = this.job(&id).or_else(|_| this.remains(&this.key(&id)?))?;
                rest = began.elapsed() * REST_FACTOR;
                if last.as_ref() != Some(&job) {
                    return Ok(Some((job.clone(), (this, id, changes, Some(job), rest))));
                }
            }
        }))
    }

    /// Waits until a job is dead and its volumes are released, and returns it. A service gets there
    /// only when it is stopped, and a job that cannot be placed stays pending.
    pub async fn wait_for_job(&self, id: &str) -> Result<Job> {
        let mut updates = self.watch_job(id);
        while let Some(job) = updates.next().await.transpose()? {
            if job.status == "dead" && job.allocations.iter().all(|alloc| alloc.released) {
                return Ok(job);
            }
        }
        Err(missing(&self.key(id)?))
    }

    /// A purged job, for as long as it has something to release.
    pub(super) fn remains(&self, key: &JobKey) -> Result<Job> {
        let mut allocs = self.shared.placer.allocs();
        allocs.retain(|alloc| alloc.placement().job.header.key() == *key);
        let holding = allocs.iter().rfind(|alloc| alloc.state().phase < AllocPhase::Released);
        Ok(status::jobs::purged(&holding.ok_or_else(|| missing(key))?.placement(), &allocs))
    }
}

pub fn response(JobKey { namespace, id }: &JobKey, submitted: Submitted) -> SubmitJobResponse {
    let Submitted { version, changed, warnings } = submitted;
    SubmitJobResponse {
        namespace: namespace.to_string(),
        id: id.to_string(),
        version,
        changed,
        warnings,
    }
}

fn missing(key: &JobKey) -> Error {
    Error::of(no_such_job(key))
}
