//! Turns jobs into allocations, restores them after a restart, and collects what is left.
//!
//! | To | See |
//! |---|---|
//! | open, shut down, reload hooks | here, and `open` |
//! | find, submit, stop and drain jobs | `entry`, `jobs` and `drain` |
//! | follow a job to its allocations | `plan`, and then `place` |
//! | create and delete volumes and snapshots | `volumes` |
//! | collect garbage | `gc` |
//! | signal, restart or enter a task | [`crate::runner::Alloc`] |
//! | read volumes, plugins, hooks and events | `node.catalog`, `node.hooks` and `node.bus` |
//!
//! Besides one task for each allocation, two run for the agent's life: one reconciles a job when
//! an allocation of it ends or a reschedule falls due, and one collects garbage.

mod checks;
mod drain;
mod entry;
mod gc;
mod jobs;
mod local;
mod node;
mod open;
mod ownerless;
mod place;
mod plan;
mod plugins;
mod ports;
mod saved;
mod volumes;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use tokio::sync::mpsc;

pub use entry::JobView;
pub use local::JOB_ID as LOCAL_PLUGIN_JOB;
pub use node::{Options, OwnedNode};
pub use saved::{Work, job_to_resume};

use crate::data_dir::DataDirError;
use crate::hook::{LoadError, Point};
use crate::report::{Event, EventKind};
use crate::runner::{Alloc, Node, Stage};
use crate::spec::hook::HookSpec;
use crate::spec::id::JobKey;
use crate::store::StoreError;
use crate::volumes::VolumeError;

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    /// The request is wrong in itself.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    /// A hook, the config or the agent's state does not allow it.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Volume(#[from] VolumeError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Hooks(#[from] LoadError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl From<DataDirError> for AgentError {
    fn from(error: DataDirError) -> Self {
        match error {
            DataDirError::Io(error) => Self::Io(error),
            DataDirError::NotText(_) => Self::Invalid(error.to_string()),
            DataDirError::InUse(_) | DataDirError::Foreign(_) => Self::Refused(error.to_string()),
        }
    }
}

impl AgentError {
    pub fn no_such_job(JobKey { namespace, id }: &JobKey) -> Self {
        Self::NotFound(format!("there is no job {id} in namespace {namespace}"))
    }
}

type Result<T, E = AgentError> = std::result::Result<T, E>;

/// Every method that changes something runs to its end, even if its caller is dropped.
pub struct Agent {
    pub node: Arc<Node>,
    owned: OwnedNode,
    /// It also has the jobs that were purged, while allocations of theirs remain.
    jobs: Mutex<BTreeMap<JobKey, Arc<entry::Entry>>>,
    /// Asks for a job to be reconciled.
    attention: mpsc::UnboundedSender<JobKey>,
    /// Held from choosing ports until the allocation that has them is listed.
    ports: tokio::sync::Mutex<()>,
    collecting: tokio::sync::Mutex<()>,
    /// Locked while its record is queued, so that the two change in the same order.
    draining: Mutex<bool>,
    shut_down: AtomicBool,
}

impl Agent {
    /// Swaps in these hooks. If anything is wrong with them, the old ones stay.
    pub async fn reload_hooks(&self, blocks: Vec<HookSpec>) -> Result<()> {
        let node = self.node.clone();
        crate::sync::uninterrupted(async move {
            let outcome = node.hooks.install(&blocks).await;
            let event = match &outcome {
                Ok(()) => Event::new(
                    EventKind::HooksReloaded,
                    format!("{} hooks", node.hooks.list().len()),
                ),
                Err(error) => {
                    Event::new(EventKind::HookFailed, format!("the old hooks stay: {error}"))
                }
            };
            node.bus.publish(Arc::new(event));
            Ok(outcome?)
        })
        .await
    }

    /// Leaves tasks running, and frees the data directory for the next agent. With `end_drain`,
    /// that one starts the jobs again.
    pub async fn shutdown(&self, end_drain: bool) {
        let first = !self.shut_down.swap(true, Ordering::SeqCst);
        self.owned.halt().await;
        if first
            && end_drain
            && let Err(error) = self.resume().await
        {
            tracing::error!(%error, "the next agent will find itself draining");
        }
        let live = self.allocs().into_iter().filter(|it| first && it.state().stage < Stage::Ended);
        let tell = |alloc: Arc<Alloc>| async move {
            self.node.hooks.call_all(Point::Shutdown, &alloc.subject()).await;
        };
        futures::future::join_all(live.map(tell)).await;
        self.owned.close().await;
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.node.closing.cancel();
    }
}
