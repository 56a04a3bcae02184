//! Starts an agent where the last one on its data directory left off, and shuts it down.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use piton_lifecycle::{Allocation, LocalClaims, Node, Options, PlacerSetup, Result};
use piton_spec::id::{AllocId, JobId, JobKey};
use piton_state::data_dir::DataDir;
use piton_state::store::{Contents, StoreError};
use tokio::sync::mpsc;

use crate::drain::Drain;
use crate::draining::DrainRecord;
use crate::gc::Collector;
use crate::jobs::Jobs;
use crate::launches::Launches;
use crate::local::{self, LocalPlugin};
use crate::planner::Planner;
use crate::record::{JobRecord, PastVersion};
use crate::table::{JobTable, JobView};
use crate::volumes::Volumes;
use crate::{ownerless, plugins, reconciler};

pub struct Agent {
    pub node: Arc<Node>,
    pub table: Arc<JobTable>,
    pub jobs: Jobs,
    pub launches: Launches,
    pub volumes: Volumes,
    pub drain: Drain,
    pub collector: Collector,
    /// Taken by [`Agent::resume`].
    dormant: Mutex<Option<Dormant>>,
    is_resumed: AtomicBool,
    is_shut_down: AtomicBool,
}

/// What an agent that is open has yet to set going.
struct Dormant {
    /// Each after its predecessors.
    restored: Vec<(Vec<Arc<Allocation>>, Arc<Allocation>)>,
    asked: mpsc::UnboundedReceiver<JobKey>,
}

impl Agent {
    /// Opens or creates the data directory, and loads the hooks. Nothing happens to what it holds
    /// until [`Agent::resume`].
    pub async fn open(options: Options) -> Result<Self> {
        let others = "allocations of Piton's Nomad driver, or the state of a cluster's node; choose another with --data-dir";
        let take = |it: &mut Contents| {
            Ok((it.take::<JobRecord>()?, it.take::<PastVersion>()?, it.take::<DrainRecord>()?))
        };
        let (node, saved, (records, mut history, drain)) = Node::open(
            options,
            PlacerSetup {
                other: None,
                is_managed: false,
                claims: Arc::new(LocalClaims),
                take,
                owns: |_| true,
                others,
            },
        )
        .await?;
        let is_draining = drain.iter().any(DrainRecord::holds);
        let (planner, asked) = Planner::new(node.clone(), is_draining);
        let agent = Self {
            table: planner.table.clone(),
            jobs: Jobs(planner.clone()),
            launches: Launches(planner.clone()),
            volumes: Volumes(planner.clone()),
            drain: Drain(planner.clone()),
            collector: Collector::new(planner.clone()),
            node,
            dormant: Mutex::default(),
            is_resumed: AtomicBool::new(false),
            is_shut_down: AtomicBool::new(false),
        };
        let Self { node, table, .. } = &agent;

        for record in records {
            table.entry(&record.job.header.key()).record.store(Some(Arc::new(record)));
        }
        history.sort_by_key(|past| past.0.version);
        for PastVersion(record) in history {
            table.entry(&record.job.header.key()).history.lock().push(record);
        }
        let restore = |saved| {
            let alloc = Allocation::new(node, saved);
            (table.entry(&alloc.placement().job.header.key()).add(&alloc), alloc)
        };
        let restored: Vec<_> = saved.into_iter().map(restore).collect();
        plugins::expect(node, table);
        *agent.dormant.lock() = Some(Dormant { restored, asked });
        Ok(agent)
    }

    /// Goes on where the last agent left off. Only the first call does anything.
    pub async fn resume(&self) {
        let Some(Dormant { restored, asked }) = self.dormant.lock().take() else { return };
        let Self { node, table, jobs: Jobs(planner), .. } = self;
        let is_draining = self.drain.is_on();

        // Stops come first, so that nothing starts that the last agent had been told to stop.
        for entry in table.entries() {
            reconciler::settle(planner, &entry.key).await;
        }
        if is_draining {
            self.drain.restore();
        }
        node.refill_reserve();
        close_gates(node, table);
        self.jobs.report_refused();
        // Hooks are called from here on, and an embedder's function may call back.
        self.is_resumed.store(true, Ordering::SeqCst);
        node.resume();
        for (predecessors, alloc) in restored {
            alloc.renew_bundled_plugin();
            planner.start(&alloc, predecessors);
        }
        ownerless::adopt_claims(planner).await;
        LocalPlugin(planner).resume().await;
        if is_draining {
            drop(self.drain.stop_all());
        }
        node.spawn(LocalPlugin::start_when_hooks_want_it(planner.clone()));
        let has_more_to_do = |it: &JobView| {
            it.record.job.periodic.is_some()
                || it.record.deployment.as_ref().is_some_and(|it| it.reverts_to.is_some())
        };
        for view in table.jobs().into_iter().filter(has_more_to_do) {
            planner.ask_to_reconcile(&view.record.job.header.key());
        }
        node.spawn(reconciler::run(planner.clone(), asked));
        node.spawn(self.collector.clone().run());
    }

    pub fn is_resumed(&self) -> bool {
        self.is_resumed.load(Ordering::SeqCst)
    }

    /// Leaves tasks running, and frees the data directory for the next agent. With `end_drain`,
    /// that one starts the jobs again.
    pub async fn shutdown(&self, end_drain: bool) {
        let is_first = !self.is_shut_down.swap(true, Ordering::SeqCst);
        self.node.halt().await;
        if is_first && self.is_resumed() {
            if end_drain && let Err(error) = self.drain.end().await {
                tracing::error!(%error, "the next agent will find itself draining");
            }
            let allocs = self.table.allocs();
            futures::future::join_all(allocs.iter().map(|alloc| alloc.announce_shutdown())).await;
        }
        self.node.close().await;
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.node.closing.cancel();
    }
}

/// A user's job that an agent on this directory would resume. Nothing is locked or changed.
pub fn job_to_resume(data_dir: &DataDir) -> Result<Option<JobId>, StoreError> {
    let jobs: Vec<JobRecord> = Contents::read(&data_dir.state_file())?.take()?;
    let mut wanted = jobs.iter().filter(|it| !it.stopped).map(|it| &it.job.header.id);
    Ok(wanted.find(|id| ***id != *local::JOB_ID).cloned())
}

/// Keeps other users out of the allocations' directories, whatever modes they were found with.
fn close_gates(node: &Node, table: &JobTable) {
    let allocs: BTreeMap<_, _> =
        table.allocs().into_iter().map(|it| (it.id().clone(), it)).collect();
    let close = |id: &AllocId| {
        let users = || allocs.get(id).map(|alloc| alloc.host_users()).unwrap_or_default();
        node.data_dir.alloc(id).close(users)
    };
    let outcomes = match node.data_dir.allocs() {
        Ok(ids) => ids.iter().map(close).collect(),
        Err(error) => vec![Err(error)],
    };
    for error in outcomes.into_iter().filter_map(std::io::Result::err) {
        tracing::error!(%error, "other users can read an allocation until it is collected");
    }
}
