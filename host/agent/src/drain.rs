//! Stops everything, plugins last, and keeps the jobs.

use std::sync::Arc;

use futures::future::join_all;
use piton_lifecycle::{AllocPhase, Allocation, Result, Stop};
use piton_os::boot_id;
use piton_os::sync::uninterrupted;
use piton_state::store::StoreError;
use tokio::sync::oneshot;

use crate::draining::DrainRecord;
use crate::local::LocalPlugin;
use crate::planner::Planner;
use crate::table::Entry;

#[derive(Clone)]
pub struct Drain(pub(crate) Arc<Planner>);

impl Drain {
    pub fn is_on(&self) -> bool {
        self.0.draining.is_on()
    }

    /// Stops every allocation, plugins last, and returns when all are released. Jobs stay, and get
    /// new allocations only after [`Drain::end`], whatever becomes of the agent.
    pub async fn begin(&self, until_reboot: bool) -> Result<()> {
        let this = self.clone();
        let begin = async move {
            LocalPlugin(&this.0).resume().await;
            let was_draining = this.is_on();
            // A drain that was meant to outlast a reboot is not cut short.
            if !(was_draining && until_reboot) {
                let record = DrainRecord { boot: until_reboot.then(boot_id) };
                if let Err(error) = this.0.draining.set(Some(record)).await {
                    if !was_draining {
                        drop(this.0.draining.set(None));
                    }
                    return Err(error);
                }
            }
            Ok(this.stop_all())
        };
        _ = uninterrupted(begin).await?.await;
        Ok(())
    }

    /// Goes on with a drain that an earlier agent began. It comes before any allocation is started.
    pub(crate) fn restore(&self) {
        tracing::warn!("the agent is draining; end that with `piton system drain --disable`");
        self.0.table.entries().iter().for_each(|entry| drop(self.drain_job(entry, false)));
    }

    /// The result is closed when every allocation is released.
    pub(crate) fn stop_all(&self) -> oneshot::Receiver<()> {
        let (this, (done, drained)) = (self.clone(), oneshot::channel());
        self.0.node.spawn(async move {
            for plugins_too in [false, true] {
                let mut stopped = Vec::new();
                for entry in this.0.table.entries() {
                    let _changing = entry.changing.lock().await;
                    stopped.extend(this.drain_job(&entry, plugins_too));
                    // Reconcile, so that the job shows as waiting for the drain to end.
                    this.0.ask_to_reconcile(&entry.key);
                }
                join_all(stopped.iter().map(|alloc| alloc.reached(AllocPhase::Released))).await;
            }
            drop(done);
        });
        drained
    }

    fn drain_job(&self, entry: &Entry, plugins_too: bool) -> Vec<Arc<Allocation>> {
        let is_plugin = |alloc: &Allocation| {
            alloc.placement().group().tasks.iter().any(|it| it.csi_plugin.is_some())
        };
        let mut allocs = entry.allocs();
        allocs.retain(|alloc| self.is_on() && (plugins_too || !is_plugin(alloc)));
        // An allocation whose work is done keeps its place, or it would run again after the drain.
        for alloc in allocs.iter().filter(|alloc| !alloc.is_ending()) {
            alloc.stop(Stop { reason: "the agent is draining".into(), next: None });
        }
        allocs
    }

    /// Ends a drain at once. The future resolves when that is on disk, and need not be awaited.
    pub fn end(&self) -> impl Future<Output = Result<(), StoreError>> + use<> {
        *self.0.able_since.lock() = std::time::SystemTime::now();
        let stored = self.0.draining.set(None);
        self.0.table.entries().iter().for_each(|entry| self.0.ask_to_reconcile(&entry.key));
        stored
    }
}
