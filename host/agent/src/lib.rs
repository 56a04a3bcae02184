//! Piton's own placer: it turns jobs into allocations, restores them, and collects what is left.
//!
//! | Type | Job |
//! |---|---|
//! | [`Agent`] | Opens and shuts down, and holds the others |
//! | [`JobTable`] | Lists the jobs with their allocations |
//! | [`Jobs`], [`Volumes`], [`Drain`] | The operator's commands |
//! | `Planner` | Carries out what `plan` says a job should gain and lose |
//! | `LocalPlugin` | Runs the bundled CSI plugin when a volume needs it |
//! | [`Collector`] | Collects garbage |
//!
//! Besides one task for each allocation, two run for the agent's life: one reconciles a job when
//! an allocation of it ends or a reschedule falls due, and one collects garbage. Every method that
//! changes something runs to its end, even if its caller is dropped.

mod agent;
mod checks;
mod drain;
mod draining;
mod gc;
mod jobs;
mod local;
mod ownerless;
mod plan;
mod planner;
mod plugins;
mod ports;
mod review;
mod table;
mod volumes;

pub use agent::{Agent, job_to_resume};
pub use drain::Drain;
pub use gc::Collector;
pub use jobs::{Jobs, no_such_job};
pub use local::JOB_ID as LOCAL_PLUGIN_JOB;
pub use review::validate;
pub use table::{JobTable, JobView};
pub use volumes::Volumes;
