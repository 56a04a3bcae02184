//! Stops everything, plugins last, and keeps the jobs.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::future::join_all;

use super::entry::Entry;
use super::{Agent, AgentError, Result};
use crate::runner::{Alloc, Stage, Stop};
use crate::sync::{Unpoisoned, uninterrupted};

impl Agent {
    pub fn is_draining(&self) -> bool {
        self.draining.load(Ordering::SeqCst)
    }

    pub(super) fn refuse_if_draining(&self) -> Result<()> {
        let why = "the agent is draining; end that with `piton system drain --disable`";
        if self.is_draining() { Err(AgentError::Refused(why.into())) } else { Ok(()) }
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
}
