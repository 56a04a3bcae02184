//! Collects finished allocations and jobs, ownerless claims, and unused plugins, images and hooks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use futures::StreamExt;
use futures::future::join_all;

use super::Agent;
use super::entry::Entry;
use crate::runner::{Alloc, Stage};
use crate::spec::id::{AllocId, JobKey};
use crate::sync::{Unpoisoned, uninterrupted};

/// How many allocations are destroyed at once.
const CONCURRENCY: usize = 16;
const BACKGROUND_PATIENCE: Duration = Duration::from_secs(1);

/// How much was removed.
#[derive(Debug, Default)]
pub struct Collected {
    pub jobs: usize,
    pub allocs: usize,
    /// Claims whose allocation was gone. Their release has begun.
    pub claims: usize,
    pub plugins: usize,
    pub layers: usize,
    /// Why each thing that was due could not be removed.
    pub failures: Vec<String>,
}

impl Agent {
    /// Collects all that is finished, however young. Nothing that runs or holds a claim is touched.
    pub async fn collect_now(self: &Arc<Self>, images_unused_for: Duration) -> Collected {
        let this = self.clone();
        uninterrupted(async move { this.collect(SystemTime::now(), images_unused_for).await }).await
    }

    pub(super) async fn collect_periodically(agent: Weak<Self>, interval: Duration) {
        loop {
            tokio::time::sleep(interval).await;
            let Some(agent) = agent.upgrade() else { return };
            let config = &agent.node.config.gc;
            let mut finished: Vec<_> =
                agent.allocs().iter().filter_map(|it| it.state().finished).collect();
            finished.sort_unstable();
            let surplus = finished.into_iter().rev().nth(config.max_finished);
            let old =
                SystemTime::now().checked_sub(config.keep_for).unwrap_or(SystemTime::UNIX_EPOCH);
            let collected = agent.collect(surplus.map_or(old, |at| at.max(old)), config.keep_for);
            for error in collected.await.failures {
                tracing::warn!(error, "GC will try again");
            }
        }
    }

    async fn collect(
        self: &Arc<Self>,
        finished_by: SystemTime,
        images_unused_for: Duration,
    ) -> Collected {
        let _collecting = self.collecting.lock().await;
        let mut collected =
            Collected { claims: self.adopt_ownerless_claims().await, ..Default::default() };
        let mut garbage = Vec::new();
        for entry in self.entries() {
            collected.jobs += usize::from(self.collect_job(&entry.key, finished_by).await);
            garbage
                .extend(collectable(&entry, finished_by).into_iter().map(|it| (entry.clone(), it)));
        }
        let dooms: Vec<_> = garbage.iter().map(|(_, alloc)| alloc.doom()).collect();
        futures::stream::iter(dooms).buffer_unordered(CONCURRENCY).count().await;
        // Hooks in the background may still want its files, so it stays for the next time.
        let idle = join_all(garbage.iter().map(|(_, alloc)| alloc.scope.background.idle()));
        _ = tokio::time::timeout(BACKGROUND_PATIENCE, idle).await;
        garbage.retain(|(_, alloc)| alloc.scope.background.is_idle());
        let destroyed: Vec<_> =
            garbage.into_iter().map(|(entry, alloc)| destroy(entry, alloc)).collect();
        let destroyed = futures::stream::iter(destroyed).buffer_unordered(CONCURRENCY);
        for outcome in destroyed.collect::<Vec<_>>().await {
            collected.allocs += usize::from(outcome.is_ok());
            collected.failures.extend(outcome.err());
        }
        for entry in self.entries() {
            let (entry, _changing) = self.lock_entry(&entry.key).await;
            entry.forget_unused_groups(&self.node.store);
            if entry.record.load().is_none() && entry.allocs.locked().is_empty() {
                self.jobs.locked().remove(&entry.key);
            }
        }

        let (node, generation) = (&self.node, self.node.hooks.generation());
        node.catalog.plugins.remove_instances(|instance| {
            self.allocs()
                .iter()
                .all(|it| *it.id() != instance.alloc || it.state().stage >= Stage::Ended)
        });
        collected.plugins = node.catalog.collect_plugins();
        let allocs = self.allocs();
        let oldest = allocs.iter().map(|alloc| alloc.scope.generation).fold(generation, u64::min);
        if let Err(error) = node.hooks.collect(oldest).await {
            collected.failures.push(format!("cannot collect removed hooks: {error}"));
        }
        match node.images.collect(&images_in_use(&allocs), images_unused_for).await {
            Ok(layers) => collected.layers = layers,
            Err(error) => collected.failures.push(format!("cannot collect images: {error}")),
        }
        node.refill_reserve();
        node.bus.changed();
        collected
    }

    /// Removes a job that has nothing more to do, and says whether it did.
    async fn collect_job(self: &Arc<Self>, key: &JobKey, finished_by: SystemTime) -> bool {
        let (entry, _changing) = self.lock_entry(key).await;
        let is_done = entry.view().is_some_and(|view| {
            let job = &view.record.job;
            // A service that has failed or is scaled to zero is still wanted, and stays in view.
            let could_finish = job.header.kind.runs_to_completion() && !self.is_draining();
            (view.record.stopped || could_finish)
                && view.word() == "dead"
                && view.record.modified <= finished_by
                && view.allocs.iter().all(|alloc| is_released_by(alloc, finished_by))
        });
        is_done && self.settle(&entry, None, || ()).await.is_ok()
    }
}

fn is_released_by(alloc: &Alloc, time: SystemTime) -> bool {
    let state = alloc.state();
    state.stage == Stage::Released && state.finished.is_some_and(|finished| finished <= time)
}

/// An allocation that still holds its place is kept, or its job would run it again.
fn collectable(entry: &Entry, finished_by: SystemTime) -> Vec<Arc<Alloc>> {
    let mut allocs = entry.allocs();
    // One that has not begun may be about to inherit a sticky disk.
    let inheriting = allocs.iter().any(|alloc| alloc.state().stage == Stage::Placed);
    let awaited = awaited_disks(entry, &allocs);
    allocs.retain(|it| !inheriting && is_released_by(it, finished_by) && it.state().stop.is_some());
    allocs.retain(|it| !it.is_being_read() && !awaited.contains(it.id()));
    allocs
}

/// The allocations whose sticky disk the job will want again, as after a drain.
fn awaited_disks(entry: &Entry, allocs: &[Arc<Alloc>]) -> BTreeSet<AllocId> {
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
    let holders = |held: Vec<_>| Alloc::holding_disk(held.into_iter(), record.lineage);
    places.into_values().flat_map(holders).map(|alloc| alloc.id().clone()).collect()
}

async fn destroy(entry: Arc<Entry>, alloc: Arc<Alloc>) -> Result<(), String> {
    let id = alloc.id();
    alloc
        .destroy()
        .await
        .map_err(|error| format!("cannot collect allocation {}: {error}", id.short()))?;
    entry.allocs.locked().retain(|other| other.id() != id);
    Ok(())
}

fn images_in_use(allocs: &[Arc<Alloc>]) -> BTreeSet<String> {
    let live = allocs.iter().filter(|alloc| alloc.state().stage < Stage::Ended);
    let images = |alloc: &Arc<Alloc>| -> Vec<_> {
        alloc.state().tasks.values().filter_map(|task| task.run.image.clone()).collect()
    };
    live.flat_map(images).collect()
}
