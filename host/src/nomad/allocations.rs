//! The open data directory: its allocations, and their collection once Nomad is done with them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::join_all;
use tokio::time::Instant;

use super::allocation::{Allocation, Progress};
use super::run::Run;
use super::saved::{Saved, Stage};
use super::start;
use super::translate::Order;
use crate::agent::{AgentError, Options, OwnedNode, Work};
use crate::hook::Point;
use crate::runner::{Node, StartFailure};
use crate::spec::id::AllocId;
use crate::sync::{Unpoisoned, blocking};

/// How often Nomad's directories are looked at.
const SWEEP_EVERY: Duration = Duration::from_secs(1);

/// How long an allocation must look finished. Nomad starts its poststop tasks well within this.
const FINISHED_FOR: Duration = Duration::from_secs(3);

pub struct Allocations {
    pub node: Arc<Node>,
    owned: OwnedNode,
    start_wait: Duration,
    all: Mutex<BTreeMap<AllocId, Arc<Allocation>>>,
}

impl Allocations {
    pub async fn open(options: Options, start_wait: Duration) -> Result<Arc<Self>, AgentError> {
        let misfit = |work: &Work| {
            let what = "the jobs of a `piton agent`; give the driver a data_dir of its own";
            work.has_jobs().then_some(what)
        };
        let (owned, mut work) = OwnedNode::open(options, misfit).await?;
        let (node, saved) = (owned.node.clone(), work.other.take::<Saved>());
        if saved.is_err() {
            owned.halt().await;
            owned.close().await;
        }
        let load = |saved: Saved| {
            let (id, resources) = (saved.id.clone(), work.resources.remove(&saved.id));
            (id, Allocation::new(&node, saved, resources))
        };
        let all = Mutex::new(saved?.into_iter().map(load).collect());
        let this = Arc::new(Self { node, owned, start_wait, all });
        for alloc in this.list() {
            alloc.begin_restore(start_wait).await;
        }
        this.node.spawn(this.clone().sweep());
        this.node.spawn(this.clone().collect());
        Ok(this)
    }

    /// Leaves tasks running, and frees the data directory.
    pub async fn close(&self) {
        self.owned.halt().await;
        let live = self.list().into_iter().filter(|it| it.saved.locked().stage != Stage::Ended);
        let tell = |alloc: Arc<Allocation>| async move {
            self.node.hooks.call_all(Point::Shutdown, &alloc.subject()).await;
        };
        join_all(live.map(tell)).await;
        self.owned.close().await;
    }

    pub async fn start(&self, order: &Order) -> Result<(), StartFailure> {
        start::admit(&self.node, order).await?;
        let new =
            || Allocation::new(&self.node, Saved::new(order, self.node.hooks.generation()), None);
        let alloc = self.all.locked().entry(order.alloc.clone()).or_insert_with(new).clone();
        start::start(&alloc, order, self.start_wait).await
    }

    pub async fn recover(&self, order: &Order) -> std::io::Result<Option<Arc<Run>>> {
        let Some(alloc) = self.get(&order.alloc) else { return Ok(None) };
        start::recover(&alloc, order).await
    }

    pub fn get(&self, id: &str) -> Option<Arc<Allocation>> {
        self.all.locked().get(id).cloned()
    }

    /// By Nomad's id for it.
    pub fn run(&self, id: &str) -> Option<Arc<Run>> {
        let find = |alloc: &Arc<Allocation>| {
            alloc.runs.locked().values().find(|run| run.id == id).cloned()
        };
        self.list().iter().find_map(find)
    }

    fn list(&self) -> Vec<Arc<Allocation>> {
        self.all.locked().values().cloned().collect()
    }

    /// Ends each allocation that Nomad has finished, and destroys each that Nomad has collected.
    async fn sweep(self: Arc<Self>) {
        let mut finished_since = BTreeMap::new();
        loop {
            tokio::time::sleep(SWEEP_EVERY).await;
            let (all, earlier) = (self.list(), std::mem::take(&mut finished_since));
            let look = |alloc: Arc<Allocation>| (alloc.progress(), alloc);
            for (progress, alloc) in
                blocking(move || Vec::from_iter(all.into_iter().map(look))).await
            {
                if progress == Progress::InUse {
                    continue;
                }
                let Ok(alone) = alloc.gate.clone().try_write_owned() else { continue };
                let since = earlier.get(&alloc.scope.id).copied().unwrap_or_else(Instant::now);
                if progress == Progress::Finished && since.elapsed() < FINISHED_FOR {
                    finished_since.insert(alloc.scope.id.clone(), since);
                    continue;
                }
                let this = self.clone();
                self.node.spawn(async move {
                    if let Err(error) = this.finish(&alloc).await {
                        let alloc = alloc.scope.id.short();
                        tracing::warn!(alloc, %error, "cannot clean up an allocation yet");
                    }
                    drop(alone);
                });
            }
        }
    }

    async fn finish(&self, alloc: &Arc<Allocation>) -> std::io::Result<()> {
        // A task may have started between the sweep's look and its taking of the gate.
        let looked_at = alloc.clone();
        let progress = blocking(move || looked_at.progress()).await;
        if progress == Progress::InUse || self.get(&alloc.scope.id).is_none() {
            return Ok(());
        }
        alloc.end().await?;
        if progress == Progress::Collected {
            alloc.destroy().await?;
            self.all.locked().remove(&alloc.scope.id);
        }
        Ok(())
    }

    /// Removes the images and the retired hooks that no allocation needs.
    async fn collect(self: Arc<Self>) {
        let node = &self.node;
        loop {
            tokio::time::sleep(node.config.gc.interval).await;
            let (mut images, mut oldest) = (BTreeSet::new(), node.hooks.generation());
            for alloc in self.list() {
                oldest = oldest.min(alloc.scope.generation);
                let saved = alloc.saved.locked();
                let tasks = saved.tasks.values().filter(|_| saved.stage != Stage::Ended);
                images.extend(tasks.filter_map(|task| task.state.run.image.clone()));
            }
            if let Err(error) = node.hooks.collect(oldest).await {
                tracing::warn!(%error, "cannot collect removed hooks");
            }
            if let Err(error) = node.images.collect(&images, node.config.gc.keep_for).await {
                tracing::warn!(%error, "cannot collect images");
            }
        }
    }
}
