//! One allocation's life, and each of its tasks'.
//!
//! An allocation is one tokio task, in which its own future (`life`) and one future for each of its
//! tasks (`task`) share one saved state. Each acts on what that state says and nothing else, so a
//! restored allocation goes on from where it was, and dropping them all is as safe as a crash.

mod alloc;
pub mod env;
mod isolation;
mod launch;
mod life;
mod limits;
mod order;
mod placement;
mod policy;
mod prepare;
mod restart;
mod state;
mod supervise;
mod task;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use alloc::Alloc;
pub use placement::{Lineage, Placement, SavedPlacement, SharedGroup};
pub use policy::preview as check_task;
pub use prepare::{StartFailure, hopeless, prepare};
pub use state::{SavedAlloc, Stage, Stop, TaskPhase, TaskState};
pub use supervise::{call_poststart, call_pre_kill, until_kill};
pub use task::{describe, history};

use crate::data_dir::DataDir;
use crate::driver::Driver;
use crate::hook::Hooks;
use crate::image::Images;
use crate::report::Bus;
use crate::spec::config::Config;
use crate::spec::facts::NodeFacts;
use crate::store::Store;
use crate::volumes::Catalog;

/// What all the allocations of one agent share.
pub struct Node {
    pub data_dir: DataDir,
    pub config: Config,
    pub facts: Arc<NodeFacts>,
    pub store: Store,
    pub bus: Bus,
    pub catalog: Arc<Catalog>,
    pub images: Arc<Images>,
    pub hooks: Arc<Hooks>,
    pub driver: Driver,
    /// Cancelled when the agent shuts down. Tasks' processes go on.
    pub closing: CancellationToken,
    pub tasks: TaskTracker,
}

impl Node {
    pub fn refill_reserve(&self) {
        if self.store.check_space().is_ok() {
            self.data_dir.keep_reserve();
        }
    }

    /// Runs work until it ends, or until the agent shuts down.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        let work = AssertUnwindSafe(work).catch_unwind().map(|outcome| {
            if outcome.is_err() {
                tracing::error!("some of the agent's work has panicked; restart the agent");
            }
        });
        self.tasks.spawn(self.closing.clone().run_until_cancelled_owned(work));
    }
}
