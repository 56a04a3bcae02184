//! Piton runs Nomad-style jobs and their CSI volumes on one Linux machine.
//!
//! This is the agent as a library. It has no global state, installs no signal handlers and needs
//! no second program. Start at [`Agent::builder`].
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

// The lower layers serve every way in, and are not cut up by feature.
#![cfg_attr(not(all(feature = "cli", feature = "nomad")), allow(dead_code, unused_imports))]

mod agent;
mod api;
#[cfg(feature = "cli")]
mod author;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod csi_local;
mod data_dir;
mod driver;
mod hook;
mod image;
#[cfg(feature = "nomad")]
mod nomad;
mod os;
mod proto;
mod reexec;
mod report;
mod runner;
mod spec;
mod store;
mod sync;
mod tls;
mod volumes;

pub use api::{Agent, Builder, Error, ErrorKind, JobSource, Result, Updates};
pub use data_dir::enter_user_namespace;
pub use hook::{HookContext, Interface};
pub use os::RootlessError;

/// What an agent reports. These are the gRPC API's messages, and serialize as `--json` prints them.
///
/// Times are Unix nanoseconds, where 0 means "not yet". Durations are nanoseconds.
///
/// Later releases keep their fields, and `Clone`, `Debug`, `Default`, `PartialEq` and `Serialize`.
/// Any other trait is an accident of code generation, and may go.
pub mod status {
    pub use crate::proto::api::{
        Allocation, Claim, ControllerInfo, Event, Exit, Hook, Job, Lifecycle, NodeInfo, Plugin,
        PluginInstance, SubmitJobResponse, TaskGroup, TaskState, Topology, Volume, VolumeResponse,
    };
}
