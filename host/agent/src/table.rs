//! The agent's list of jobs: each one's record, allocations and lock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::SystemTime;

use crate::deployment::{Deployment, Status};
use crate::pull::Pull;
use crate::record::{JobRecord, PastVersion};
use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use piton_lifecycle::{Allocation, Placement, SharedGroup};
use piton_spec::id::{AllocId, GroupName, JobKey};
use piton_spec::job::Job;
use piton_state::store::{Batch, Record, Store};
use tokio::sync::OwnedMutexGuard;

/// With the current one, that is as many as Nomad keeps.
const MAX_PAST_VERSIONS: usize = 5;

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
    /// Its past versions, oldest first.
    pub history: Mutex<Vec<Arc<JobRecord>>>,
    pub pull: Pull,
    /// When a timer will next have it reconciled.
    pub alarm: Mutex<Option<SystemTime>>,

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
    /// Whether the old version runs on until the new one's images are here.
    pub is_pulling: bool,
    /// Whether this version will replace nothing more, unless it is submitted again.
    pub is_stuck: bool,
    /// The record's, with its latest counts.
    pub deployment: Option<Deployment>,
}

impl Entry {
    pub fn new(key: JobKey) -> Self {
        let (record, allocs, groups, pending, history, pull, alarm, changing) = Default::default();
        Self { key, record, allocs, groups, pending, history, pull, alarm, changing }
    }

    pub fn allocs(&self) -> Vec<Arc<Allocation>> {
        self.allocs.lock().clone()
    }

    /// Those that have not been told to stop.
    pub fn holders(&self) -> Vec<Arc<Allocation>> {
        let mut allocs = self.allocs();
        allocs.retain(|alloc| alloc.state().stop.is_none());
        allocs
    }

    /// The history that goes with the next record, and a batch that stores it.
    pub fn with_history(
        &self,
        mut batch: Batch,
        next: Option<&JobRecord>,
    ) -> (Batch, Vec<Arc<JobRecord>>) {
        let mut history = self.history.lock().clone();
        let is_replaced = |it: &Arc<JobRecord>| next.is_some_and(|next| next.version != it.version);
        if let Some(before) = self.record.load_full().filter(is_replaced) {
            let cancelled = Status::Cancelled("a newer version replaced it".into());
            let deployment = self.pending.lock().deployment.clone();
            let deployment = deployment.map(|it| it.ended(cancelled, SystemTime::now()));
            // One that had no deployment is judged by how it runs now.
            let holders = self.holders();
            let runs_well = !holders.is_empty()
                && holders
                    .iter()
                    .all(|it| it.is_up() && it.placement().job_version == before.version);
            let is_stable = before.is_stable || deployment.is_none() && runs_well;
            let past = Arc::new(JobRecord { deployment, is_stable, ..JobRecord::clone(&before) });
            batch = batch.put(&PastVersion(past.clone()));
            history.push(past);
        }
        while history.len() > next.map_or(0, |_| MAX_PAST_VERSIONS) {
            let keeps_first =
                next.is_some() && history.iter().rposition(|it| it.is_stable) == Some(0);
            batch =
                batch.delete::<PastVersion>(PastVersion(history.remove(keeps_first.into())).key());
        }
        (batch, history)
    }

    /// Lists an allocation, and returns those that held its place before it.
    pub fn add(&self, alloc: &Arc<Allocation>) -> Vec<Arc<Allocation>> {
        let (own, mut allocs) = (alloc.placement(), self.allocs.lock());
        let same_place = |other: &&Arc<Allocation>| {
            let other = other.placement();
            (other.index, other.is_canary, &other.group().name)
                == (own.index, own.is_canary, &own.group().name)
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
        Some(JobView {
            record,
            history: self.history.lock().clone(),
            allocs: self.allocs(),
            pending,
        })
    }
}

pub struct JobView {
    pub record: Arc<JobRecord>,
    /// Oldest first.
    pub history: Vec<Arc<JobRecord>>,

    /// Oldest first.
    pub allocs: Vec<Arc<Allocation>>,
    pub pending: Pending,
}

impl JobView {
    /// As much of a job as these of its allocations show, which come oldest first.
    pub fn of_allocations(allocs: Vec<Arc<Allocation>>) -> Option<Self> {
        let mut placements: Vec<_> = allocs.iter().map(|alloc| alloc.placement()).collect();
        placements.sort_by_key(|it| it.job_version);
        let (newest, groups) =
            (placements.last()?, placements.iter().map(|it| (&it.group().name, it.group())));
        let groups = BTreeMap::from_iter(groups).into_values().cloned().collect();
        let job = Arc::new(Job { groups, ..Job::clone(&newest.job) });
        let stopped = allocs.iter().all(|it| it.has_ended() || it.state().stop.is_some());
        let record = JobRecord {
            version: newest.job_version,
            lineage: newest.lineage,
            stopped,
            ..JobRecord::first(job, Vec::new(), newest.created)
        };
        Some(Self {
            record: record.into(),
            history: Vec::new(),
            allocs,
            pending: Pending::default(),
        })
    }

    /// The job's status in Nomad's words.
    pub fn word(&self) -> &'static str {
        let live = self.allocs.iter().filter(|alloc| !alloc.has_ended());
        match live.map(|it| it.state().word()).max() {
            Some(word) => word,
            None if self.is_dead() => "dead",
            None if self.record.job.is_launcher() => "running",
            None => "pending",
        }
    }

    /// Whether nothing of it runs, and nothing more will unless it is submitted again.
    pub fn is_dead(&self) -> bool {
        // The job is reconciled a moment after a failure, and may then get a replacement.
        let undecided = |alloc: &Arc<Allocation>| {
            let state = alloc.state();
            state.failure.is_some()
                && state.stop.is_none()
                && !self.pending.judged.contains(alloc.id())
        };
        let waits = !self.pending.unplaced.is_empty() || !self.pending.reschedules.is_empty();
        let has_more = self.record.job.is_launcher() || waits || self.allocs.iter().any(undecided);
        self.allocs.iter().all(|alloc| alloc.has_ended()) && (self.record.stopped || !has_more)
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

    /// The jobs that this one has launched.
    pub fn children(&self, key: &JobKey) -> Vec<JobView> {
        let is_child = |it: &&Arc<Entry>| {
            it.key.namespace == key.namespace && it.key.id.parent().as_ref() == Some(&key.id)
        };
        self.entries().iter().filter(is_child).filter_map(|entry| entry.view()).collect()
    }

    /// Every allocation, by job and then oldest first.
    pub fn allocs(&self) -> Vec<Arc<Allocation>> {
        self.entries().iter().flat_map(|entry| entry.allocs()).collect()
    }

    pub(crate) fn entries(&self) -> Vec<Arc<Entry>> {
        self.0.lock().values().cloned().collect()
    }

    pub(crate) fn entry(&self, key: &JobKey) -> Arc<Entry> {
        self.0
            .lock()
            .entry(key.clone())
            .or_insert_with(|| Arc::new(Entry::new(key.clone())))
            .clone()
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
