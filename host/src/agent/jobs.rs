//! Jobs: their records, and submitting, stopping and draining them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use arc_swap::ArcSwapOption;
use futures::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedMutexGuard;

use super::{Agent, AgentError, Result};
use crate::hook::{Point, Subject};
use crate::report::{Event, EventKind};
use crate::runner::{Alloc, Stage, Stop};
use crate::spec::id::{AllocId, GroupName, JobKey};
use crate::spec::job::Job;
use crate::store::Record;
use crate::sync::{Unpoisoned, uninterrupted};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct JobRecord {
    pub job: Arc<Job>,
    /// From 0.
    pub version: u64,
    pub stopped: bool,
    pub submitted: SystemTime,
    /// When it was last submitted or stopped.
    pub modified: SystemTime,
}

impl Record for JobRecord {
    const TABLE: &'static str = "jobs";

    fn key(&self) -> String {
        self.job.header.key().to_string()
    }
}

/// A job with its allocations. Jobs have a lock each, so that their commits can share a sync.
pub(super) struct Entry {
    pub key: JobKey,
    /// `None` once it is purged.
    pub record: ArcSwapOption<JobRecord>,
    /// Oldest first.
    pub allocs: Mutex<Vec<Arc<Alloc>>>,
    pub pending: Mutex<Pending>,
    changing: Arc<tokio::sync::Mutex<()>>,
}

/// What the latest reconciliation could not do yet.
#[derive(Debug, Clone, Default)]
pub struct Pending {
    /// Why a group lacks allocations.
    pub unplaced: BTreeMap<GroupName, String>,
    /// When each failed allocation is to be replaced.
    pub reschedules: BTreeMap<AllocId, SystemTime>,
    /// The failed allocations that it saw.
    pub judged: BTreeSet<AllocId>,
    /// Whether the end of another job's allocation may free a port for it.
    pub blocked: bool,
}

impl Entry {
    pub fn allocs(&self) -> Vec<Arc<Alloc>> {
        self.allocs.locked().clone()
    }

    /// Lists an allocation, and returns those that held its place before it.
    pub fn add(&self, alloc: &Arc<Alloc>) -> Vec<Arc<Alloc>> {
        let (own, mut allocs) = (alloc.placement(), self.allocs.locked());
        let same_place = |other: &&Arc<Alloc>| {
            other.scope.index == own.index && other.placement().group().name == own.group().name
        };
        let earlier = allocs.iter().filter(same_place).cloned().collect();
        allocs.push(alloc.clone());
        earlier
    }

    pub fn view(&self) -> Option<JobView> {
        let (record, pending) = (self.record.load_full()?, self.pending.locked().clone());
        Some(JobView { record, allocs: self.allocs(), pending })
    }
}

pub struct JobView {
    pub record: Arc<JobRecord>,
    /// Oldest first.
    pub allocs: Vec<Arc<Alloc>>,
    pub pending: Pending,
}

impl JobView {
    /// The job's status in Nomad's words.
    pub fn word(&self) -> &'static str {
        let is_live = |alloc: &Arc<Alloc>| alloc.state().stage < Stage::Ended;
        // The job is reconciled a moment after a failure, and may then get a replacement.
        let undecided = |alloc: &Arc<Alloc>| {
            let state = alloc.state();
            state.failure.is_some()
                && state.stop.is_none()
                && !self.pending.judged.contains(alloc.id())
        };
        let waits = !self.pending.unplaced.is_empty() || !self.pending.reschedules.is_empty();
        match self.allocs.iter().filter(|alloc| is_live(alloc)).map(|it| it.state().word()).max() {
            Some(word) => word,
            None if !self.record.stopped && (waits || self.allocs.iter().any(undecided)) => {
                "pending"
            }
            None => "dead",
        }
    }
}

pub struct Submitted {
    pub version: u64,
    pub changed: bool,
    pub warnings: Vec<String>,
}

impl Agent {
    pub fn jobs(&self) -> Vec<JobView> {
        self.entries().iter().filter_map(|entry| entry.view()).collect()
    }

    pub fn job(&self, key: &JobKey) -> Option<JobView> {
        self.jobs.locked().get(key).cloned()?.view()
    }

    /// Returns once the job and its new allocations are on disk.
    pub async fn submit(self: &Arc<Self>, job: Job) -> Result<Submitted> {
        let (this, job) = (self.clone(), Arc::new(job));
        uninterrupted(async move {
            if this.is_draining() {
                let why = "the agent is draining; end that with `piton system drain --disable`";
                return Err(AgentError::Refused(why.into()));
            }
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

    /// Makes a new version, unless the job is the same and has nothing failed to run again.
    pub(super) async fn store_job(self: &Arc<Self>, job: Arc<Job>) -> Result<Submitted> {
        let key = job.header.key();
        let (entry, _changing) = self.lock_entry(&key).await;
        let has_failed = |alloc: &Arc<Alloc>| {
            let state = alloc.state();
            state.stop.is_none() && state.word() == "failed"
        };
        let before = entry.record.load_full();
        if let Some(before) = before.as_ref().filter(|it| it.job == job && !it.stopped)
            && !entry.allocs().iter().any(has_failed)
        {
            return Ok(Submitted { version: before.version, changed: false, warnings: Vec::new() });
        }
        let (version, now) = (before.map_or(0, |before| before.version + 1), SystemTime::now());
        let record = JobRecord { job, version, stopped: false, submitted: now, modified: now };
        let announce =
            || self.announce(&key, EventKind::JobSubmitted, &format!("version {version}"));
        self.settle(&entry, Some(Arc::new(record)), announce).await?;
        Ok(Submitted { version, changed: true, warnings: Vec::new() })
    }

    /// Returns the job's allocations, once the stop is on disk and they have been told.
    pub async fn stop_job(self: &Arc<Self>, key: JobKey, purge: bool) -> Result<Vec<Arc<Alloc>>> {
        let this = self.clone();
        uninterrupted(async move {
            let missing = || {
                AgentError::NotFound(format!(
                    "there is no job {} in namespace {}",
                    key.id, key.namespace
                ))
            };
            this.job(&key).ok_or_else(missing)?;
            let (entry, changing) = this.lock_entry(&key).await;
            let record = JobRecord::clone(&*entry.record.load_full().ok_or_else(missing)?);
            let record = JobRecord { stopped: true, modified: SystemTime::now(), ..record };
            let announce = || {
                this.announce(&key, EventKind::JobStopped, if purge { "purged" } else { "stopped" })
            };
            this.settle(&entry, (!purge).then(|| Arc::new(record)), announce).await?;
            drop(changing);
            if *key.id != *super::local::JOB_ID {
                this.resume_local_plugin().await;
            }
            Ok(entry.allocs())
        })
        .await
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Ordering::SeqCst)
    }

    /// Stops every allocation, plugins last, and returns when all are released. Jobs stay, and get
    /// new allocations after [`Agent::resume`] or when the agent next starts.
    pub async fn drain(self: &Arc<Self>) {
        let this = self.clone();
        uninterrupted(async move { this.resume_local_plugin().await }).await;
        self.draining.store(true, Ordering::SeqCst);
        let (this, (done, drained)) = (self.clone(), tokio::sync::oneshot::channel::<()>());
        self.node.spawn(async move {
            for plugins_too in [false, true] {
                let mut stopped = Vec::new();
                for entry in this.entries() {
                    let _changing = entry.changing.lock().await;
                    stopped.extend(this.drain_job(&entry, plugins_too));
                    // So that the job shows as waiting for the drain to end.
                    _ = this.attention.send(entry.key.clone());
                }
                join_all(stopped.iter().map(|alloc| alloc.reached(Stage::Released))).await;
            }
            drop(done);
        });
        _ = drained.await;
    }

    fn drain_job(&self, entry: &Entry, plugins_too: bool) -> Vec<Arc<Alloc>> {
        let is_plugin = |alloc: &Alloc| {
            alloc.placement().group().tasks.iter().any(|it| it.csi_plugin.is_some())
        };
        let mut allocs = entry.allocs();
        allocs.retain(|alloc| self.is_draining() && (plugins_too || !is_plugin(alloc)));
        // One whose work is done keeps its place, or it would run again after the drain.
        for alloc in allocs.iter().filter(|alloc| !alloc.scope.condition.locked().stopping) {
            alloc.stop(Stop { reason: "the agent is draining".into(), next: None });
        }
        allocs
    }

    /// Ends a drain.
    pub fn resume(&self) {
        self.draining.store(false, Ordering::SeqCst);
        self.entries().iter().for_each(|entry| _ = self.attention.send(entry.key.clone()));
    }

    pub(super) fn entry(&self, key: &JobKey) -> Arc<Entry> {
        let new = || Entry {
            key: key.clone(),
            record: ArcSwapOption::empty(),
            allocs: Mutex::default(),
            pending: Mutex::default(),
            changing: Arc::default(),
        };
        self.jobs.locked().entry(key.clone()).or_insert_with(|| Arc::new(new())).clone()
    }

    pub(super) async fn lock_entry(&self, key: &JobKey) -> (Arc<Entry>, OwnedMutexGuard<()>) {
        loop {
            let entry = self.entry(key);
            let changing = entry.changing.clone().lock_owned().await;
            // GC may have removed the entry meanwhile.
            if self.jobs.locked().get(key).is_some_and(|listed| Arc::ptr_eq(listed, &entry)) {
                return (entry, changing);
            }
        }
    }

    fn announce(&self, job: &JobKey, kind: EventKind, message: &str) {
        self.node
            .bus
            .publish(Arc::new(Event { job: Some(job.clone()), ..Event::new(kind, message) }));
    }
}
