//! The agent's list of jobs: each one's record, allocations and lock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use arc_swap::ArcSwapOption;
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedMutexGuard;

use super::Agent;
use crate::runner::{Alloc, Lineage, Placement, SharedGroup, Stage};
use crate::spec::id::{AllocId, GroupName, JobKey};
use crate::spec::job::Job;
use crate::store::{Batch, Record, Store};
use crate::sync::Unpoisoned;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct JobRecord {
    pub job: Arc<Job>,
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
    /// The keys of the groups that may be stored for its allocations.
    pub groups: Mutex<BTreeSet<String>>,
    pub pending: Mutex<Pending>,
    pub changing: Arc<tokio::sync::Mutex<()>>,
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

    /// Adds placements to a batch, with the groups that no allocation has stored yet.
    pub fn store<'a>(
        &self,
        mut batch: Batch,
        placements: impl IntoIterator<Item = &'a Placement>,
    ) -> Batch {
        let mut stored = self.used_groups();
        for placement in placements {
            if stored.insert(placement.shared.key.clone()) {
                self.groups.locked().insert(placement.shared.key.clone());
                batch = batch.put(&*placement.shared);
            }
            batch = batch.put(&placement.saved());
        }
        batch
    }

    /// The caller holds the job's lock.
    pub fn forget_unused_groups(&self, store: &Store) {
        let used = self.used_groups();
        for key in self.groups.locked().extract_if(.., |key| !used.contains(key)) {
            store.commit_later(Batch::default().delete::<SharedGroup>(key));
        }
    }

    fn used_groups(&self) -> BTreeSet<String> {
        self.allocs().iter().map(|alloc| alloc.placement().shared.key.clone()).collect()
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

impl Agent {
    pub fn jobs(&self) -> Vec<JobView> {
        self.entries().iter().filter_map(|entry| entry.view()).collect()
    }

    pub fn job(&self, key: &JobKey) -> Option<JobView> {
        self.jobs.locked().get(key).cloned()?.view()
    }

    /// Every allocation, by job and then oldest first.
    pub fn allocs(&self) -> Vec<Arc<Alloc>> {
        self.entries().iter().flat_map(|entry| entry.allocs()).collect()
    }

    pub(super) fn entries(&self) -> Vec<Arc<Entry>> {
        self.jobs.locked().values().cloned().collect()
    }

    pub(super) fn entry(&self, key: &JobKey) -> Arc<Entry> {
        let new = || Entry {
            key: key.clone(),
            record: ArcSwapOption::empty(),
            allocs: Mutex::default(),
            groups: Mutex::default(),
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
}
