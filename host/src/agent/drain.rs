//! Stops everything, plugins last, and keeps the jobs.

use std::sync::Arc;

use futures::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::entry::Entry;
use super::{Agent, AgentError, Result};
use crate::os::boot_id;
use crate::runner::{Alloc, Stage, Stop};
use crate::store::{Batch, Record, StoreError};
use crate::sync::{Unpoisoned, uninterrupted};

/// The agent is draining for as long as this is stored.
#[derive(Serialize, Deserialize)]
pub struct DrainRecord {
    /// If set, it holds only while this is the [`boot_id`].
    #[serde(default)]
    boot: Option<String>,
}

impl DrainRecord {
    pub fn holds(&self) -> bool {
        self.boot.as_ref().is_none_or(|boot| *boot == boot_id())
    }
}

const KEY: &str = "drain";

impl Record for DrainRecord {
    const TABLE: &'static str = "drain";

    fn key(&self) -> String {
        KEY.into()
    }
}

impl Agent {
    pub fn is_draining(&self) -> bool {
        *self.draining.locked()
    }

    pub(super) fn refuse_if_draining(&self) -> Result<()> {
        let why = "the agent is draining; end that with `piton system drain --disable`";
        if self.is_draining() { Err(AgentError::Refused(why.into())) } else { Ok(()) }
    }

    /// Stops every allocation, plugins last, and returns when all are released. Jobs stay, and get
    /// new allocations only after [`Agent::resume`], whatever becomes of the agent.
    pub async fn drain(self: &Arc<Self>, until_reboot: bool) -> Result<()> {
        let this = self.clone();
        let begin = async move {
            this.resume_local_plugin().await;
            let was_draining = this.is_draining();
            // One that was meant to last is not cut short.
            if !(was_draining && until_reboot) {
                let record = DrainRecord { boot: until_reboot.then(boot_id) };
                if let Err(error) = this.set_draining(Some(record)).await {
                    if !was_draining {
                        drop(this.set_draining(None));
                    }
                    return Err(error);
                }
            }
            Ok(this.stop_all())
        };
        _ = uninterrupted(begin).await?.await;
        Ok(())
    }

    /// The future resolves once it is on disk.
    fn set_draining(
        &self,
        record: Option<DrainRecord>,
    ) -> impl Future<Output = Result<(), StoreError>> + use<> {
        let mut draining = self.draining.locked();
        *draining = record.is_some();
        self.node.store.commit(match &record {
            Some(record) => Batch::of(record),
            None => Batch::default().delete::<DrainRecord>(KEY),
        })
    }

    /// Goes on with a drain that an earlier agent began. It comes before any allocation is started.
    pub(super) fn restore_drain(&self) {
        tracing::warn!("the agent is draining; end that with `piton system drain --disable`");
        self.entries().iter().for_each(|entry| drop(self.drain_job(entry, false)));
    }

    /// The result is closed when every allocation is released.
    pub(super) fn stop_all(self: &Arc<Self>) -> oneshot::Receiver<()> {
        let (this, (done, drained)) = (self.clone(), oneshot::channel());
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
        drained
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

    /// Ends a drain at once. The future resolves when that is on disk, and need not be awaited.
    pub fn resume(&self) -> impl Future<Output = Result<(), StoreError>> + use<> {
        let stored = self.set_draining(None);
        self.entries().iter().for_each(|entry| _ = self.attention.send(entry.key.clone()));
        stored
    }
}
