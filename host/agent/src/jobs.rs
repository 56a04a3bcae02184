//! The operator's commands about jobs.

use std::sync::Arc;
use std::time::SystemTime;

use piton_lifecycle::{AllocPhase, Allocation, Error, Result, Stop};
use piton_os::sync::uninterrupted;
use piton_parser::JobDraft;
use piton_spec::id::JobKey;
use piton_state::report::EventKind;
use piton_state::store::Batch;

use crate::deployment::{Deployment, Status};
use crate::local::{self, LocalPlugin};
use crate::planner::{self, Planner};
use crate::record::JobRecord;
use crate::review::{Reviewed, readmit, refusal, refused_by, review, validate};
use crate::table::JobView;
use crate::versions::{self, SubmitPreview, Submitted};

pub struct Jobs(pub(crate) Arc<Planner>);

pub fn no_such_job(JobKey { namespace, id }: &JobKey) -> Error {
    Error::NotFound(format!("there is no job {id} in namespace {namespace}"))
}

impl Jobs {
    /// Returns once the job and its new allocations are on disk. With `piped`, somebody reads all
    /// its tasks' output, which is kept until then.
    pub async fn submit(&self, draft: JobDraft, piped: bool) -> Result<Submitted> {
        let planner = self.0.clone();
        uninterrupted(async move {
            planner.draining.refuse_if_on()?;
            planner.node.store.check_space()?;
            let key = draft.job.header.key();
            let refused = |failure| {
                let error = refused_by(failure);
                planner.announce(&key, EventKind::JobRefused, &error.to_string());
                error
            };
            let Reviewed { mut job, changes, warnings } =
                review(&planner.node, draft, refused).await?;
            if piped {
                let tasks = Arc::make_mut(&mut job).groups.iter_mut().flat_map(|it| &mut it.tasks);
                tasks.for_each(|task| task.logs.piped = true);
            }

            planner.node.admit(job.clone()).await.map_err(refused)?;
            LocalPlugin(&planner).start_if_used_by(&job).await?;
            Ok(Submitted { warnings, ..versions::store(&planner, job, changes).await? })
        })
        .await
    }

    /// Checks the job against this node and its hooks, and returns its warnings. Nothing changes.
    pub async fn validate(&self, draft: &JobDraft) -> Result<Vec<String>> {
        let warnings = validate(&self.0.node, draft, true).await?;
        versions::outlook(&self.0, draft.job.clone())?;
        Ok(warnings)
    }

    /// What submitting the job would do, with its warnings. Nothing changes.
    pub async fn plan(&self, draft: JobDraft) -> Result<(SubmitPreview, Vec<String>)> {
        let Reviewed { job, warnings, .. } = review(&self.0.node, draft, refused_by).await?;
        Ok((versions::outlook(&self.0, job)?, warnings))
    }

    /// Submits an earlier version again, as a new one.
    pub async fn revert(&self, key: JobKey, version: u64) -> Result<Submitted> {
        let planner = self.0.clone();
        uninterrupted(async move {
            planner.draining.refuse_if_on()?;
            let view = planner.table.job(&key).ok_or_else(|| no_such_job(&key))?;
            let Some(past) = view.history.iter().find(|it| it.version == version) else {
                let why = if version == view.record.version {
                    "is the current one"
                } else {
                    "is not kept"
                };
                return Err(Error::Invalid(format!(
                    "version {version} {why}; `piton job history` lists the others"
                )));
            };
            readmit(&planner.node, &past.job).await?;
            LocalPlugin(&planner).start_if_used_by(&past.job).await?;
            versions::store(&planner, past.job.clone(), past.changes.clone()).await
        })
        .await
    }

    /// Promotes the healthy canaries of these groups, or with none of all.
    pub async fn promote(
        &self,
        key: JobKey,
        id: Option<String>,
        groups: Vec<String>,
    ) -> Result<()> {
        self.change_deployment(key, id, move |it| it.promote(&groups, SystemTime::now())).await
    }

    pub async fn fail_deployment(&self, key: JobKey, id: Option<String>) -> Result<()> {
        let failed = Status::Failed("the operator failed it".into());
        self.change_deployment(key, id, |it| Ok(it.ended(failed, SystemTime::now()))).await
    }

    /// Changes the job's running deployment, which must have this id if one is given.
    async fn change_deployment(
        &self,
        key: JobKey,
        id: Option<String>,
        change: impl FnOnce(&Deployment) -> Result<Deployment, String> + Send + 'static,
    ) -> Result<()> {
        let planner = self.0.clone();
        uninterrupted(async move {
            let (entry, _changing) = planner.table.lock_entry(&key).await;
            // This brings the counts up to date.
            planner.reconcile(&entry).await?;
            let JobView { record, pending, .. } = entry.view().ok_or_else(|| no_such_job(&key))?;
            let running =
                pending.deployment.filter(|it| it.is_running() && id.is_none_or(|id| id == it.id));
            let running = running.ok_or_else(|| {
                "no such deployment is running; `piton job deployments` lists them".into()
            });
            let changed = running.and_then(|it| change(&it)).map_err(Error::Refused)?;
            let record = Arc::new(record.with_deployment(changed, &entry.history.lock()));
            planner.commit(&entry, Some(record), Batch::default(), None).await
        })
        .await
    }

    /// Has an allocation stopped, and another put in its place.
    pub async fn replace(&self, alloc: Arc<Allocation>) -> Result<()> {
        let planner = self.0.clone();
        uninterrupted(async move {
            let (entry, _changing) =
                planner.table.lock_entry(&alloc.placement().job.header.key()).await;
            if alloc.state().stop.is_some() {
                return Err(Error::Refused("the allocation has been told to stop already".into()));
            }
            alloc.stop(Stop { reason: "the operator asked for it".into(), next: None });
            planner.reconcile(&entry).await?;
            Ok(planner.node.store.commit(Batch::default()).await?)
        })
        .await
    }

    /// Returns once the stop is on disk, and the job's allocations have been told. It also reaches
    /// those of a purged job.
    pub async fn stop(&self, key: JobKey, purge: bool, force: bool) -> Result<()> {
        let planner = self.0.clone();
        uninterrupted(async move {
            let missing = || no_such_job(&key);
            planner.table.0.lock().get(&key).ok_or_else(missing)?;
            let (entry, changing) = planner.table.lock_entry(&key).await;
            let force_all = async || match force {
                true => {
                    entry.allocs().iter().for_each(|alloc| alloc.force());
                    planner.node.store.commit(Batch::default()).await
                }
                false => Ok(()),
            };
            let Some(record) = entry.record.load_full() else {
                let mut allocs = entry.allocs().into_iter();
                allocs.find(|it| it.state().phase < AllocPhase::Released).ok_or_else(missing)?;
                return Ok(force_all().await?);
            };
            let record = JobRecord::clone(&record);
            let record = JobRecord { stopped: true, modified: SystemTime::now(), ..record };
            let event = Some(planner::news(
                &key,
                EventKind::JobStopped,
                if purge { "purged" } else { "stopped" },
            ));
            planner
                .commit(&entry, (!purge).then(|| Arc::new(record)), Batch::default(), event)
                .await?;
            force_all().await?;
            drop(changing);
            if *key.id != *local::JOB_ID {
                LocalPlugin(&planner).resume().await;
            }
            Ok(())
        })
        .await
    }

    /// Names each stored job that would be refused now. Its tasks go on, but cannot start again.
    pub(crate) fn report_refused(&self) {
        for view in self.0.table.jobs().iter().filter(|view| !view.record.stopped) {
            let (job, mut live) = (&view.record.job, view.allocs.clone());
            live.retain(|alloc| !alloc.has_ended());
            let is_finished = job.header.kind.runs_to_completion() && view.is_dead();
            let Some(why) = job
                .groups
                .iter()
                .filter(|_| !is_finished)
                .find_map(|it| refusal(&self.0.node, job, it))
            else {
                continue;
            };
            let why = format!("it is refused from its next start: {why}");
            live.iter().for_each(|it| it.scope().journal.note(None, EventKind::JobRefused, &why));
            if live.is_empty() {
                self.0.announce(&job.header.key(), EventKind::JobRefused, &why);
            }
        }
    }
}
