//! One allocation's life, and each of its tasks'. Only this crate orders hook points.
//!
//! A placer opens the [`Node`], hands an [`Allocation`] its [`Placement`] and its stop order, and
//! reads its state. A placer that also starts and stops each task goes through [`Managed`].
//!
//! An allocation is one tokio task, in which its own future and one `TaskRun` for each of its tasks
//! share one saved state. Each acts on what that state says and nothing else, so a restored
//! allocation goes on from where it was, and dropping them all is as safe as a crash.

mod allocation;
mod context;
pub mod env;
mod error;
mod gc;
mod health;
mod isolation;
mod launch;
mod limits;
mod managed;
mod node;
mod order;
mod placement;
mod policy;
mod prefetch;
mod prepare;
mod restart;
mod saved;
mod site;
mod start_limit;
mod state;
mod task;
mod task_files;
mod task_run;

pub use allocation::Allocation;
pub use error::{Error, Result, StartFailure};
pub use gc::{Collected, collect_hooks_and_images, collect_shared, gc_cutoff};
pub use managed::{Conclusion, Managed, ManagedRun, RunOrder};
pub use node::{Node, Options, Parts, PlacerSetup};
pub use piton_volumes::LocalClaims;
pub use placement::{Lineage, Placement, SharedGroup};
pub use policy::{preview as check_placement, unserved as unserved_block};
pub use prefetch::Prefetched;
pub use saved::{Saved, SavedAllocation};
pub use site::Provided;
pub use state::{AllocPhase, AllocState, Kill, Stop, TaskPhase, TaskState, Verdict};
