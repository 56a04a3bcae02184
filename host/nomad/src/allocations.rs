//! The open data directory: its allocations, and their collection once Nomad is done with them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use piton_lifecycle::{
    LocalClaims, ManagedRun, Node, Options, Placement, PlacerSetup, SavedAllocation, SharedGroup,
    StartFailure, collect_hooks_and_images,
};
use piton_os::sync::blocking;
use piton_spec::id::AllocId;
use piton_state::store::{Batch, Contents};
use tokio::time::Instant;

use crate::allocation::{HadSocket, NomadAllocation, Progress};
use crate::translate::Order;

/// How often Nomad's directories are looked at.
const SWEEP_EVERY: Duration = Duration::from_secs(1);

/// How long an allocation must look finished. Nomad starts its poststop tasks well within this.
const FINISHED_FOR: Duration = Duration::from_secs(3);

pub struct Allocations {
    pub node: Arc<Node>,
    start_wait: Duration,
    all: Mutex<BTreeMap<AllocId, Arc<NomadAllocation>>>,
}

impl Allocations {
    pub async fn open(
        options: Options,
        start_wait: Duration,
    ) -> piton_lifecycle::Result<Arc<Self>> {
        if options.config.cluster.is_some() {
            let why = "the driver's config file has a `cluster` block; remove it, since Nomad's client is the node";
            return Err(piton_lifecycle::Error::Invalid(why.into()));
        }
        let placer = PlacerSetup {
            other: Some("Nomad"),
            is_managed: true,
            claims: Arc::new(LocalClaims),
            take: Contents::take::<HadSocket>,
            owns: |_| true,
            others: "the jobs of a `piton agent`; give the driver a data_dir of its own",
        };
        let (node, saved, sockets) = Node::open(options, placer).await?;
        let load = |saved: SavedAllocation| {
            let id = saved.placement.id.clone();
            let had_socket = sockets.iter().any(|HadSocket(of)| *of == id);
            (id, NomadAllocation::new(&node, saved, had_socket))
        };
        let all = Mutex::new(saved.into_iter().map(load).collect());
        let this = Arc::new(Self { node, start_wait, all });
        this.node.resume();
        this.node.spawn(this.clone().sweep());
        this.node.spawn(this.clone().collect());
        Ok(this)
    }

    /// Leaves tasks running, and frees the data directory.
    pub async fn close(&self) {
        self.node.halt().await;
        join_all(self.list().iter().map(|it| it.managed.allocation.announce_shutdown())).await;
        self.node.close().await;
    }

    pub async fn start(&self, order: &Order) -> Result<(), StartFailure> {
        // Hooks judge a job that has only this task, since Nomad names the others as they start.
        let job = Arc::new(order.job(None));
        self.node.admit(job.clone()).await?;
        let new = || {
            let group = SharedGroup::of(&job, &job.groups[0]);
            let placement = Placement {
                id: order.alloc.clone(),
                managed_dir: Some(order.given.alloc_dir.clone().into()),
                ..Placement::new(group, order.index, self.node.hooks.generation())
            };
            NomadAllocation::new(&self.node, placement.into(), false)
        };
        let alloc = self.all.lock().entry(order.alloc.clone()).or_insert_with(new).clone();
        let _open = alloc.gate.read().await;
        alloc.managed.start(&alloc.accept(order), self.start_wait).await
    }

    /// Says whether the order's run exists, with an exit that can be known.
    pub async fn recover(&self, order: &Order) -> Result<bool, StartFailure> {
        let Some(alloc) = self.get(&order.alloc) else { return Ok(false) };
        alloc.managed.resume(&alloc.accept(order)).await
    }

    pub fn get(&self, id: &str) -> Option<Arc<NomadAllocation>> {
        self.all.lock().get(id).cloned()
    }

    /// By Nomad's id for the run.
    pub fn find_run(&self, id: &str) -> Option<(Arc<NomadAllocation>, Arc<ManagedRun>)> {
        self.list().into_iter().find_map(|alloc| {
            let run = alloc.managed.runs().into_iter().find(|run| run.id == id)?;
            Some((alloc, run))
        })
    }

    fn list(&self) -> Vec<Arc<NomadAllocation>> {
        self.all.lock().values().cloned().collect()
    }

    /// Ends each allocation that Nomad has finished, and destroys each that Nomad has collected.
    async fn sweep(self: Arc<Self>) {
        let mut finished_since = BTreeMap::new();
        loop {
            tokio::time::sleep(SWEEP_EVERY).await;
            let (all, earlier) = (self.list(), std::mem::take(&mut finished_since));
            let look = |alloc: Arc<NomadAllocation>| (alloc.progress(), alloc);
            for (progress, alloc) in
                blocking(move || Vec::from_iter(all.into_iter().map(look))).await
            {
                if progress == Progress::InUse {
                    continue;
                }
                let Ok(alone) = alloc.gate.clone().try_write_owned() else { continue };
                let since = earlier.get(alloc.id()).copied().unwrap_or_else(Instant::now);
                if progress == Progress::Finished && since.elapsed() < FINISHED_FOR {
                    finished_since.insert(alloc.id().clone(), since);
                    continue;
                }
                let this = self.clone();
                self.node.spawn(async move {
                    if let Err(error) = this.finish(&alloc).await {
                        let alloc = alloc.id().short();
                        tracing::warn!(alloc, %error, "cannot clean up an allocation yet");
                    }
                    drop(alone);
                });
            }
        }
    }

    async fn finish(&self, alloc: &Arc<NomadAllocation>) -> Result<(), Box<dyn std::error::Error>> {
        // A task may have started between the sweep's look and its taking of the gate.
        let looked_at = alloc.clone();
        let progress = blocking(move || looked_at.progress()).await;
        if progress == Progress::InUse || self.get(alloc.id()).is_none() {
            return Ok(());
        }
        alloc.managed.end().await?;
        if progress == Progress::Collected {
            alloc.managed.destroy(Batch::default().delete::<HadSocket>(alloc.id())).await?;
            self.all.lock().remove(alloc.id());
        }
        Ok(())
    }

    /// Removes the images and the retired hooks that no allocation needs.
    async fn collect(self: Arc<Self>) {
        let node = &self.node;
        loop {
            tokio::time::sleep(node.config.gc.interval).await;
            let all = || self.list().iter().map(|it| it.managed.allocation.clone()).collect();
            let (_, failures) = collect_hooks_and_images(node, all, node.config.gc.keep_for).await;
            failures.iter().for_each(|error| tracing::warn!(error, "GC will try again"));
        }
    }
}
