//! Starts an agent where the last one on its data directory left off.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::sync::mpsc;

use super::node::{Options, OwnedNode};
use super::saved::Work;
use super::{Agent, Result};
use crate::runner::{Alloc, SavedAlloc};
use crate::spec::id::AllocId;
use crate::store::Batch;
use crate::sync::Unpoisoned;

impl Agent {
    /// Opens or creates the data directory, and resumes whatever it holds.
    pub async fn open(options: Options) -> Result<Arc<Self>> {
        let misfit = |work: &Work| {
            let what = "allocations of Piton's Nomad driver; choose another with --data-dir";
            (!work.other.is_empty()).then_some(what)
        };
        let (owned, mut work) = OwnedNode::open(options, misfit).await?;
        let (attention, asked) = mpsc::unbounded_channel();
        let agent = Arc::new(Self {
            node: owned.node.clone(),
            owned,
            jobs: Mutex::default(),
            attention,
            ports: Default::default(),
            collecting: Default::default(),
            draining: Mutex::new(work.draining),
            shut_down: Default::default(),
        });
        for record in work.jobs {
            agent.entry(&record.job.header.key()).record.store(Some(Arc::new(record)));
        }
        for group in work.groups {
            agent.entry(&group.job.header.key()).groups.locked().insert(group.key.clone());
        }
        work.placements.sort_by_key(|placement| placement.created);
        let mut restored = Vec::new();
        for placement in work.placements {
            let (entry, id) = (agent.entry(&placement.job.header.key()), placement.id.clone());
            let alloc = Alloc::new(
                &agent.node,
                placement,
                work.allocs.remove(&id),
                work.resources.remove(&id),
            );
            restored.push((entry.add(&alloc), alloc));
        }
        // An allocation that was told to stop as GC removed it leaves its state behind.
        for id in work.allocs.keys() {
            agent.node.store.commit_later(Batch::default().delete::<SavedAlloc>(id));
        }
        agent.expect_plugins();
        // Stops come first, so that nothing starts that the last agent had been told to stop.
        for entry in agent.entries() {
            agent.reconcile(&entry.key).await;
        }
        if work.draining {
            agent.restore_drain();
        }
        agent.node.refill_reserve();
        agent.close_gates();
        agent.report_refused_jobs();
        for (earlier, alloc) in restored {
            alloc.renew_bundled_plugin();
            agent.start(&alloc, earlier);
        }
        agent.adopt_ownerless_claims().await;
        agent.resume_local_plugin().await;
        if work.draining {
            drop(agent.stop_all());
        }
        agent.node.spawn(Self::attend(Arc::downgrade(&agent), asked));
        agent.node.spawn(Self::collect_periodically(
            Arc::downgrade(&agent),
            agent.node.config.gc.interval,
        ));
        Ok(agent)
    }

    /// Keeps other users out of the allocations' directories, whatever modes they were found with.
    fn close_gates(&self) {
        let allocs: BTreeMap<_, _> =
            self.allocs().into_iter().map(|it| (it.id().clone(), it)).collect();
        let close = |id: &AllocId| {
            let users = || allocs.get(id).map(|alloc| alloc.host_users()).unwrap_or_default();
            self.node.data_dir.alloc(id).close(users)
        };
        let outcomes = match self.node.data_dir.allocs() {
            Ok(ids) => ids.iter().map(close).collect(),
            Err(error) => vec![Err(error)],
        };
        for error in outcomes.into_iter().filter_map(std::io::Result::err) {
            tracing::error!(%error, "other users can read an allocation until it is collected");
        }
    }
}
