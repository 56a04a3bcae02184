//! Submits and stops jobs.

use std::sync::Arc;
use std::time::SystemTime;

use super::entry::JobRecord;
use super::{Agent, AgentError, Result};
use crate::hook::{Point, Subject};
use crate::report::{Event, EventKind};
use crate::runner::{Alloc, Lineage, Stage};
use crate::spec::id::JobKey;
use crate::spec::job::Job;
use crate::store::Batch;
use crate::sync::{Unpoisoned, uninterrupted};

pub struct Submitted {
    pub version: u64,
    pub changed: bool,
    pub warnings: Vec<String>,
}

impl Agent {
    /// Returns once the job and its new allocations are on disk.
    pub async fn submit(self: &Arc<Self>, job: Job) -> Result<Submitted> {
        let (this, job) = (self.clone(), Arc::new(job));
        uninterrupted(async move {
            this.refuse_if_draining()?;
            this.node.store.check_space()?;
            let warnings = this.check(&job)?;
            if let Err(failure) =
                this.node.hooks.setup(Point::Admit, &Subject::Job(job.clone())).await
            {
                let why = format!("hook \"{}\" refused the job: {}", failure.hook, failure.cause);
                this.announce(&job.header.key(), EventKind::JobRefused, &why);
                return Err(AgentError::Refused(why));
            }
            if this.uses_local_plugin(&job) {
                this.ensure_local_plugin().await?;
            }
            Ok(Submitted { warnings, ..this.store_job(job).await? })
        })
        .await
    }

    /// Makes a new version, unless the job is the same, has not finished and has nothing failed.
    pub(super) async fn store_job(self: &Arc<Self>, job: Arc<Job>) -> Result<Submitted> {
        let key = job.header.key();
        let (entry, _changing) = self.lock_entry(&key).await;
        let has_failed = |alloc: &Arc<Alloc>| alloc.state().word() == "failed";
        let (before, mut holders) = (entry.record.load_full(), entry.allocs());
        holders.retain(|alloc| alloc.state().stop.is_none());
        let has_finished =
            !holders.is_empty() && holders.iter().all(|it| it.state().stage >= Stage::Ended);
        if let Some(before) = before.as_ref().filter(|it| it.job == job && !it.stopped)
            && !has_finished
            && !holders.iter().any(has_failed)
        {
            return Ok(Submitted { version: before.version, changed: false, warnings: Vec::new() });
        }
        let (version, now) = (before.as_ref().map_or(0, |it| it.version + 1), SystemTime::now());
        let record = JobRecord {
            job,
            version,
            run_since_version: match &before {
                Some(before) if !has_finished => before.run_since_version,
                _ => version,
            },
            lineage: before.map_or_else(Lineage::random, |before| before.lineage),
            stopped: false,
            submitted: now,
            modified: now,
        };
        let announce =
            || self.announce(&key, EventKind::JobSubmitted, &format!("version {version}"));
        self.settle(&entry, Some(Arc::new(record)), announce).await?;
        Ok(Submitted { version, changed: true, warnings: Vec::new() })
    }

    /// Returns once the stop is on disk, and the job's allocations have been told. It also reaches
    /// those of a purged job.
    pub async fn stop_job(self: &Arc<Self>, key: JobKey, purge: bool, force: bool) -> Result<()> {
        let this = self.clone();
        uninterrupted(async move {
            let missing = || AgentError::no_such_job(&key);
            this.jobs.locked().get(&key).ok_or_else(missing)?;
            let (entry, changing) = this.lock_entry(&key).await;
            let force_all = async || match force {
                true => {
                    entry.allocs().iter().for_each(|alloc| alloc.force());
                    this.node.store.commit(Batch::default()).await
                }
                false => Ok(()),
            };
            let Some(record) = entry.record.load_full() else {
                let mut allocs = entry.allocs().into_iter();
                allocs.find(|it| it.state().stage < Stage::Released).ok_or_else(missing)?;
                return Ok(force_all().await?);
            };
            let record = JobRecord::clone(&record);
            let record = JobRecord { stopped: true, modified: SystemTime::now(), ..record };
            let announce = || {
                this.announce(&key, EventKind::JobStopped, if purge { "purged" } else { "stopped" })
            };
            this.settle(&entry, (!purge).then(|| Arc::new(record)), announce).await?;
            force_all().await?;
            drop(changing);
            if *key.id != *super::local::JOB_ID {
                this.resume_local_plugin().await;
            }
            Ok(())
        })
        .await
    }

    pub(super) fn announce(&self, job: &JobKey, kind: EventKind, message: &str) {
        self.node
            .bus
            .publish(Arc::new(Event { job: Some(job.clone()), ..Event::new(kind, message) }));
    }
}
