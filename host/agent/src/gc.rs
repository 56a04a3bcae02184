//! Collects finished allocations and jobs, ownerless claims, and unused plugins, images and hooks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::StreamExt;
use futures::future::join_all;
use piton_lifecycle::{AllocPhase, Allocation, Collected, collect_shared, gc_cutoff};
use piton_os::sync::uninterrupted;
use piton_spec::id::{AllocId, JobKey};
use piton_state::store::Batch;

use crate::ownerless;
use crate::planner::Planner;
use crate::survey::vacated;
use crate::table::Entry;

/// How many allocations are destroyed at once.
const CONCURRENCY: usize = 16;

#[derive(Clone)]
pub struct Collector {
    planner: Arc<Planner>,
    collecting: Arc<tokio::sync::Mutex<()>>,
}

impl Collector {
    pub(crate) fn new(planner: Arc<Planner>) -> Self {
        Self { planner, collecting: Arc::default() }
    }

    /// Collects all that is finished, however young. Nothing that runs, holds a claim or has a debt is touched.
    pub async fn collect_now(&self, images_unused_for: Duration) -> Collected {
        let this = self.clone();
        uninterrupted(async move { this.collect(SystemTime::now(), images_unused_for).await }).await
    }

    pub(crate) async fn run(self) {
        let config = &self.planner.node.config.gc;
        loop {
            tokio::time::sleep(config.interval).await;
            let finished_by = gc_cutoff(&self.planner.node, &self.planner.table.allocs());
            let collected = self.collect(finished_by, config.keep_for);
            for error in collected.await.failures {
                tracing::warn!(error, "GC will try again");
            }
        }
    }

    async fn collect(&self, finished_by: SystemTime, images_unused_for: Duration) -> Collected {
        let _collecting = self.collecting.lock().await;
        let Planner { node, table, .. } = &*self.planner;
        let mut collected = Collected {
            claims: ownerless::adopt_claims(&self.planner).await,
            ..Default::default()
        };
        let mut garbage = Vec::new();
        for entry in table.entries() {
            collected.jobs += usize::from(self.collect_job(&entry.key, finished_by).await);
            garbage
                .extend(collectable(&entry, finished_by).into_iter().map(|it| (entry.clone(), it)));
        }
        let dooms: Vec<_> = garbage.iter().map(|(_, alloc)| alloc.announce_destruction()).collect();
        futures::stream::iter(dooms).buffer_unordered(CONCURRENCY).count().await;
        let is_free = join_all(garbage.iter().map(|(_, alloc)| alloc.is_free_to_destroy())).await;
        let garbage = garbage.into_iter().zip(is_free).filter_map(|(it, free)| free.then_some(it));
        let destroyed: Vec<_> = garbage.map(|(entry, alloc)| destroy(entry, alloc)).collect();
        let destroyed = futures::stream::iter(destroyed).buffer_unordered(CONCURRENCY);
        for outcome in destroyed.collect::<Vec<_>>().await {
            collected.allocs += usize::from(outcome.is_ok());
            collected.failures.extend(outcome.err());
        }
        for entry in table.entries() {
            let (entry, _changing) = table.lock_entry(&entry.key).await;
            entry.forget_unused_groups(&node.store);
            if entry.record.load().is_none() && entry.allocs.lock().is_empty() {
                table.0.lock().remove(&entry.key);
            }
        }

        collect_shared(node, || table.allocs(), images_unused_for, &mut collected).await;
        collected
    }

    /// Removes a job that has nothing more to do, and says whether it did.
    async fn collect_job(&self, key: &JobKey, finished_by: SystemTime) -> bool {
        let (entry, _changing) = self.planner.table.lock_entry(key).await;
        let is_done = entry.view().is_some_and(|view| {
            let job = &view.record.job;
            // A service that has failed or is scaled to zero is still wanted, and stays in view.
            let could_finish =
                job.header.kind.runs_to_completion() && !self.planner.draining.is_on();
            (view.record.stopped || could_finish)
                && view.is_dead()
                && view.record.modified <= finished_by
                && view.allocs.iter().all(|alloc| is_released_by(alloc, finished_by))
        });
        is_done && self.planner.commit(&entry, None, Batch::default(), None).await.is_ok()
    }
}

fn is_released_by(alloc: &Allocation, time: SystemTime) -> bool {
    let state = alloc.state();
    state.phase == AllocPhase::Released && state.finished.is_some_and(|finished| finished <= time)
}

/// An allocation that still holds its place is kept, or its job would run it again.
fn collectable(entry: &Entry, finished_by: SystemTime) -> Vec<Arc<Allocation>> {
    let mut allocs = entry.allocs();
    // An allocation that has not begun may be about to inherit a sticky disk.
    let inheriting = allocs.iter().any(|alloc| alloc.state().phase == AllocPhase::Placed);
    let mut awaited = awaited_disks(entry, &allocs);
    // They say which version is to run in their places again.
    let wanted = entry.record.load_full().filter(|record| !record.stopped);
    awaited.extend(wanted.iter().flat_map(|it| vacated(entry, it)).map(|it| it.id().clone()));
    allocs.retain(|it| !inheriting && is_released_by(it, finished_by) && it.state().stop.is_some());
    allocs.retain(|it| !it.is_being_read() && it.debts().is_empty() && !awaited.contains(it.id()));
    allocs
}

/// The allocations whose sticky disk the job will want again, as after a drain.
fn awaited_disks(entry: &Entry, allocs: &[Arc<Allocation>]) -> BTreeSet<AllocId> {
    let Some(record) = entry.record.load_full().filter(|record| !record.stopped) else {
        return BTreeSet::new();
    };
    let mut places = BTreeMap::<_, Vec<_>>::new();
    for alloc in allocs {
        let placement = alloc.placement();
        let group = record.job.groups.iter().find(|it| it.name == placement.group().name);
        if let Some(group) =
            group.filter(|it| it.ephemeral_disk.sticky && placement.index < it.count)
        {
            places.entry((&group.name, placement.index)).or_default().push(alloc);
        }
    }
    let holders = |held: Vec<_>| Allocation::holding_disk(held.into_iter(), record.lineage);
    places.into_values().flat_map(holders).map(|alloc| alloc.id().clone()).collect()
}

async fn destroy(entry: Arc<Entry>, alloc: Arc<Allocation>) -> Result<(), String> {
    let id = alloc.id();
    alloc
        .destroy(Batch::default())
        .await
        .map_err(|error| format!("cannot collect allocation {}: {error}", id.short()))?;
    entry.allocs.lock().retain(|other| other.id() != id);
    Ok(())
}
