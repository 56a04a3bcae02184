//! Piton runs Nomad-style jobs and their CSI volumes on one Linux machine.
//!
//! This is the agent as a library. It needs no second program, and one process can hold several
//! agents. Start at [`Agent::builder`]. `docs/embedding.md` has an example for each area, and says
//! what the process needs.
//!
//! ```no_run
//! # async fn example() -> piton::Result<()> {
//! let agent = piton::Agent::builder("/var/lib/my-app").start().await?;
//! let job = agent.submit(piton::JobSource::read("backup.nomad.hcl")?).await?;
//! println!("{:#?}", agent.wait_for_job(&job.id).await?);
//! agent.shutdown().await;
//! # Ok(())
//! # }
//! ```
//!
//! | Cargo feature | On by default | Adds |
//! |---|---|---|
//! | `server` | Yes | `Builder::serve`: the gRPC API and the metrics endpoint |
//! | `cli` | Yes | The `piton` command |
//! | `nomad` | Yes | `piton nomad-driver` |

#![warn(missing_docs, missing_debug_implementations)]

pub use piton_api::{
    Agent, Builder, CaptureOptions, Command, CommandInput, CommandOutput, Dispatch, Error,
    ErrorKind, HookContext, Interface, JobSource, LogChunk, LogOptions, LogPosition, Opened,
    Result, SnapshotOptions, TaskHandle, Updates, VolumeHandle, WeakAgent, config,
};
// Nothing calls the bundled plugin. Linking it lets the executable serve as it.
use piton_csi_local as _;
pub use piton_os::RootlessError;

pub use piton_state::data_dir::enter_user_namespace;

#[cfg(doctest)]
#[doc = include_str!("../../docs/embedding.md")]
struct ExamplesOfTheManual;

/// What an agent reports. These are the gRPC API's messages, and serialize as `--json` prints them.
///
/// Times are Unix nanoseconds, where 0 means "not yet". Durations are nanoseconds.
///
/// Later releases keep their fields, and `Clone`, `Debug`, `Default`, `PartialEq` and `Serialize`.
/// Any other trait is an accident of code generation, and may go.
pub mod status {
    pub use piton_api::proto::api::{
        Allocation, Claim, Collected, ControllerInfo, Debt, Deployment, DeploymentState, Event,
        Exit, FieldDiff, FinishedRun, GroupUpdates, HealthReport, Hook, Job, JobPlan, JobVersion,
        LaunchedJob, Lifecycle, NodeInfo, Patch, Plugin, PluginInstance, Resource, Resources,
        ServiceCheck, ServiceRegistration, Snapshot, Span, SubmitJobResponse, Task, TaskGroup,
        TaskResources, TaskState, TaskUsage, Topology, ValidateJobResponse, Variable, Volume,
        VolumeResponse,
    };
}
