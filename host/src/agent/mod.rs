//! Turns jobs into allocations, restores them after a restart, and collects what is left.
//!
//! | To | See |
//! |---|---|
//! | open, shut down, reload hooks | here, and `open` |
//! | submit, stop and find jobs; drain | `jobs` |
//! | create and delete volumes and snapshots | `volumes` |
//! | collect garbage | `gc` |
//! | signal, restart or enter a task | [`Alloc`] |
//! | read volumes, plugins, hooks and events | `node.catalog`, `node.hooks` and `node.bus` |
//!
//! Besides one task for each allocation, two run for the agent's life: one reconciles a job when
//! an allocation of it ends or a reschedule falls due, and one collects garbage.

mod checks;
mod gc;
mod jobs;
mod local;
mod open;
mod place;
mod plan;
mod plugins;
mod ports;
mod volumes;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use tokio::sync::mpsc;

pub use jobs::JobView;
#[cfg(feature = "cli")]
pub use local::JOB_ID as LOCAL_PLUGIN_JOB;
pub use open::{Options, OwnedNode};

use crate::hook::{LoadError, Point};
use crate::report::{Event, EventKind};
use crate::runner::{Alloc, Node, Stage};
use crate::spec::hook::HookSpec;
use crate::spec::id::JobKey;
use crate::store::StoreError;
use crate::sync::Unpoisoned;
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

type Result<T, E = AgentError> = std::result::Result<T, E>;

/// Every method that changes something runs to its end, even if its caller is dropped.
pub struct Agent {
    pub node: Arc<Node>,
    owned: OwnedNode,
    /// It also has the jobs that were purged, while allocations of theirs remain.
    jobs: Mutex<BTreeMap<JobKey, Arc<jobs::Entry>>>,
    /// Asks for a job to be reconciled.
    attention: mpsc::UnboundedSender<JobKey>,
    /// Held from choosing ports until the allocation that has them is listed.
    ports: tokio::sync::Mutex<()>,
    collecting: tokio::sync::Mutex<()>,
    draining: AtomicBool,
    shut_down: AtomicBool,
}

impl Agent {
    /// Every allocation, by job and then oldest first.
    pub fn allocs(&self) -> Vec<Arc<Alloc>> {
        self.entries().iter().flat_map(|entry| entry.allocs()).collect()
    }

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

    /// Leaves tasks running, and frees the data directory for the next agent.
    pub async fn shutdown(&self) {
        let first = !self.shut_down.swap(true, Ordering::SeqCst);
        self.owned.halt().await;
        let live = self.allocs().into_iter().filter(|it| first && it.state().stage < Stage::Ended);
        let tell = |alloc: Arc<Alloc>| async move {
            self.node.hooks.call_all(Point::Shutdown, &alloc.subject()).await;
        };
        futures::future::join_all(live.map(tell)).await;
        self.owned.close().await;
    }

    fn entries(&self) -> Vec<Arc<jobs::Entry>> {
        self.jobs.locked().values().cloned().collect()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.node.closing.cancel();
    }
}
