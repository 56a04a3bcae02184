//! The agent's list of jobs: each one's record, allocations and lock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::SystemTime;

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use piton_lifecycle::{Allocation, Lineage, Placement, SharedGroup};
use piton_spec::id::{AllocId, GroupName, JobKey};
use piton_spec::job::Job;
use piton_spec::patch::Change;
use piton_state::store::{Batch, Record, Store};
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedMutexGuard;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct JobRecord {
    pub job: Arc<Job>,
    /// What hooks changed in the file.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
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
pub(crate) struct Entry {
    pub key: JobKey,
    /// `None` once it is purged.
    pub record: ArcSwapOption<JobRecord>,
    /// Oldest first.
    pub allocs: Mutex<Vec<Arc<Allocation>>>,
    /// The keys of the groups that may be stored for its allocations.
    groups: Mutex<BTreeSet<String>>,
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
    pub fn allocs(&self) -> Vec<Arc<Allocation>> {
        self.allocs.lock().clone()
    }

    /// Lists an allocation, and returns those that held its place before it.
    pub fn add(&self, alloc: &Arc<Allocation>) -> Vec<Arc<Allocation>> {
        let (own, mut allocs) = (alloc.placement(), self.allocs.lock());
        let same_place = |other: &&Arc<Allocation>| {
            other.scope().index == own.index && other.placement().group().name == own.group().name
        };
        let earlier = allocs.iter().filter(same_place).cloned().collect();
        allocs.push(alloc.clone());
        self.groups.lock().insert(own.shared.key.clone());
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
                self.groups.lock().insert(placement.shared.key.clone());
                batch = batch.put(&*placement.shared);
            }
            batch = placement.put(batch);
        }
        batch
    }

    /// The caller holds the job's lock.
    pub fn forget_unused_groups(&self, store: &Store) {
        let used = self.used_groups();
        for key in self.groups.lock().extract_if(.., |key| !used.contains(key)) {
            store.commit_later(Batch::default().delete::<SharedGroup>(key));
        }
    }

    fn used_groups(&self) -> BTreeSet<String> {
        self.allocs().iter().map(|alloc| alloc.placement().shared.key.clone()).collect()
    }

    pub fn view(&self) -> Option<JobView> {
        let (record, pending) = (self.record.load_full()?, self.pending.lock().clone());
        Some(JobView { record, allocs: self.allocs(), pending })
    }
}

pub struct JobView {
    pub record: Arc<JobRecord>,
    /// Oldest first.
    pub allocs: Vec<Arc<Allocation>>,
    pub pending: Pending,
}

impl JobView {
    /// The job's status in Nomad's words.
    pub fn word(&self) -> &'static str {
        let is_live = |alloc: &Arc<Allocation>| !alloc.has_ended();
        // The job is reconciled a moment after a failure, and may then get a replacement.
        let undecided = |alloc: &Arc<Allocation>| {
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

/// It also has the jobs that were purged, while allocations of theirs remain.
#[derive(Default)]
pub struct JobTable(pub(crate) Mutex<BTreeMap<JobKey, Arc<Entry>>>);

impl JobTable {
    pub fn jobs(&self) -> Vec<JobView> {
        self.entries().iter().filter_map(|entry| entry.view()).collect()
    }

    pub fn job(&self, key: &JobKey) -> Option<JobView> {
        self.0.lock().get(key).cloned()?.view()
    }

    /// Every allocation, by job and then oldest first.
    pub fn allocs(&self) -> Vec<Arc<Allocation>> {
        self.entries().iter().flat_map(|entry| entry.allocs()).collect()
    }

    pub(crate) fn entries(&self) -> Vec<Arc<Entry>> {
        self.0.lock().values().cloned().collect()
    }

    pub(crate) fn entry(&self, key: &JobKey) -> Arc<Entry> {
        let new = || Entry {
            key: key.clone(),
            record: ArcSwapOption::empty(),
            allocs: Mutex::default(),
            groups: Mutex::default(),
            pending: Mutex::default(),
            changing: Arc::default(),
        };
        self.0.lock().entry(key.clone()).or_insert_with(|| Arc::new(new())).clone()
    }

    pub(crate) async fn lock_entry(&self, key: &JobKey) -> (Arc<Entry>, OwnedMutexGuard<()>) {
        loop {
            let entry = self.entry(key);
            let changing = entry.changing.clone().lock_owned().await;
            // GC may have removed the entry meanwhile.
            if self.0.lock().get(key).is_some_and(|listed| Arc::ptr_eq(listed, &entry)) {
                return (entry, changing);
            }
        }
    }
}
