//! Piton's own placer: it turns jobs into allocations, restores them, and collects what is left.
//!
//! | Type | Job |
//! |---|---|
//! | [`Agent`] | Opens and shuts down, and holds the others |
//! | [`JobTable`] | Lists the jobs with their allocations |
//! | [`Jobs`], [`Launches`], [`Volumes`], [`Drain`] | The operator's commands |
//! | `Planner` | Carries out what `plan` says a job should gain and lose |
//! | [`Deployment`] | Paces the plan for a new version, and judges it |
//! | `LocalPlugin` | Runs the bundled CSI plugin when a volume needs it |
//! | [`Collector`] | Collects garbage |
//!
//! Besides one task for each allocation, two run for the agent's life: one reconciles a job when
//! an allocation of it ends or is judged, or something falls due, and one collects garbage. Every method that
//! changes something runs to its end, even if its caller is dropped.

mod agent;
mod canary;
mod checks;
mod deployment;
mod drain;
mod draining;
mod gc;
mod jobs;
mod launches;
mod local;
mod ownerless;
mod plan;
mod planner;
mod plugins;
mod ports;
mod pull;
mod reconciler;
mod record;
mod review;
mod survey;
mod table;
mod versions;
mod volumes;

pub use agent::{Agent, job_to_resume};
pub use deployment::{Deployment, Status as DeploymentStatus};
pub use drain::Drain;
pub use gc::Collector;
pub use jobs::{Jobs, no_such_job};
pub use launches::{Dispatch, Launches};
pub use local::JOB_ID as LOCAL_PLUGIN_JOB;
pub use record::JobRecord;
pub use review::validate;
pub use table::{JobTable, JobView};
pub use versions::{SubmitPreview, Submitted};
pub use volumes::Volumes;
