//! Hooks: loading components, calling their points, and the interfaces that they call back.
//!
//! The way down is [`Hooks`] (which hooks, in what order, how often), then `invoke` (one call on a
//! fresh instance, within its limits), then `host` (one module for each WIT interface). The one
//! long-running thread is the engine's clock, which sleeps while no hook runs.

mod answer;
mod background;
mod builtin;
mod call;
mod compile;
pub mod component;
mod credentials;
mod definition;
mod dispatch;
mod draft;
mod engine;
mod extension;
mod grant;
mod host;
mod invoke;
mod limits;
mod load;
mod outputs;
mod point;
mod refs;
mod registry;
mod resources;
mod scope;
mod select;
#[cfg(test)]
mod simulation;
mod throttle;
mod tick;

use std::path::PathBuf;
use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio_util::task::TaskTracker;

pub use builtin::defaults as default_hooks;
pub use compile::{COMPILER_NAME, compiler_main};
pub use dispatch::Failure;
pub use extension::{HookContext, Interface};
pub use load::{Hook, LoadError, builtin as builtin_component, read_file as read_component};
pub use outputs::Outputs;
pub use point::{Argument, Point};
pub use registry::Installed;
pub use resources::{Resources, SavedResources};
pub use scope::{AllocScope, Condition, Ended, History, Restart, Subject, TaskScope};

use crate::image::Images;
use crate::report::Bus;
use crate::store::Store;
use crate::volumes::Catalog;

const BACKGROUND_PATIENCE: std::time::Duration = std::time::Duration::from_secs(30);

/// What hooks reach, beyond the allocation that they are called for.
pub struct Services {
    pub store: Store,
    pub catalog: Arc<Catalog>,
    pub images: Arc<Images>,
    pub bus: Bus,
    /// Keeps the installed components, so that a hook that was removed can still clean up.
    pub components_dir: PathBuf,
    /// Keeps machine code. Whoever can write there can run code as the agent.
    pub cache_dir: PathBuf,
}

/// The installed hooks, and the means to call them.
pub struct Hooks {
    services: Services,
    runtime: engine::Runtime,
    registry: ArcSwap<registry::Registry>,
    /// Keeps two changes of the registry apart.
    installing: tokio::sync::Mutex<()>,
    /// Told when the registry is swapped.
    swapped: tokio::sync::Notify,
    background: TaskTracker,
}

impl Hooks {
    /// No hook is installed yet: [`Hooks::restore`] and [`Hooks::install`] come next.
    pub fn new(services: Services, interfaces: &[Interface]) -> Result<Arc<Self>, LoadError> {
        Ok(Arc::new(Self {
            services,
            runtime: engine::Runtime::new(interfaces).map_err(LoadError::engine)?,
            registry: ArcSwap::default(),
            installing: tokio::sync::Mutex::default(),
            swapped: tokio::sync::Notify::new(),
            background: TaskTracker::new(),
        }))
    }

    /// Waits a while for the calls that run in the background.
    pub async fn finish_background(&self) {
        self.background.close();
        if tokio::time::timeout(BACKGROUND_PATIENCE, self.background.wait()).await.is_err() {
            tracing::warn!(calls = self.background.len(), "giving up on hooks in the background");
        }
    }
}
