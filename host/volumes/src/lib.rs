//! CSI volumes: the catalog, the rules for claims, the plugins and the client that calls them.
//!
//! This layer offers single steps and refuses the harmful ones. Which step comes next is for the
//! `csi` hook to say.

mod catalog;
mod cell;
mod client;
mod delegated;
mod expand;
mod force;
mod gates;
mod instance;
mod leftovers;
mod link;
mod lock;
mod names;
mod operator;
mod owned;
mod owner;
mod plugin;
mod plugins;
mod provision;
mod record;
mod release;
mod requests;
mod rules;
mod setup;
mod snapshot_names;
mod snapshots;
mod staged;
mod steps;
mod waits;

use std::sync::Arc;

pub use catalog::{Catalog, Records, missing};
pub use client::{Connection, Connector, Rpc, UnixSockets};
pub use delegated::{Authority, DelegatedClaims, Granted, NotGranted};
use futures::future::BoxFuture;
pub use gates::Lane;
pub use instance::Candidate;
pub use link::Link;
pub use lock::Locked;
pub use owned::HookStorage;
pub use owner::{ClaimOwner, LocalClaims};
use piton_spec::id::{Namespace, PluginId, VolumeId};
use piton_spec::job::Vars;
use piton_spec::secret::Secrets;
use piton_state::report::Spans;
use piton_state::store::StoreError;
pub use plugin::{ControllerCan, Expected, Instance, InstanceKey, NodeCan, Plugin, Role};
pub use record::{Claim, ClaimRequest, ClaimStep, Phase, Presence, Usage, Volume};
pub use requests::{capability, capacity_range};
pub use snapshots::SnapshotRequest;
pub use staged::StagedVolume;
pub use steps::Steps;
pub use tonic::Code;

/// Resolves when whatever was in the way may be gone.
pub type Wake = std::pin::Pin<Box<dyn Future<Output = ()> + Send + Sync>>;

/// Resolves after the pause between two looks at an obstacle whose end nothing announces.
pub fn poll_again() -> Wake {
    Box::pin(tokio::time::sleep(std::time::Duration::from_secs(2)))
}

/// Resolves with `wake`, or else [`poll_again`].
pub fn or_poll(wake: Wake) -> Wake {
    Box::pin(async { _ = futures::future::select(wake, poll_again()).await })
}

#[derive(thiserror::Error)]
pub enum VolumeError {
    /// Not allowed, and waiting will not change that.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    NotFound(String),
    /// Not possible yet. Nothing was tried. Its wake may be the only thing that ends the wait, so
    /// an obstacle that can go unannounced gets [`or_poll`]. Without one, use [`poll_again`].
    #[error("{0}")]
    Busy(String, Option<Wake>),
    /// The message names the call, and has its secrets hidden.
    #[error("{message}")]
    Plugin { code: tonic::Code, message: String },
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl std::fmt::Debug for VolumeError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

impl VolumeError {
    fn code(&self) -> Option<tonic::Code> {
        match self {
            Self::Plugin { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// Whether the plugin may have acted, or may still, despite this error.
    pub fn leaves_doubt(&self) -> bool {
        use tonic::Code::*;
        self.code().is_some_and(|code| {
            !matches!(
                code,
                InvalidArgument
                    | NotFound
                    | AlreadyExists
                    | PermissionDenied
                    | ResourceExhausted
                    | FailedPrecondition
                    | OutOfRange
                    | Unimplemented
                    | Unauthenticated
            )
        })
    }
}

pub type Result<T, E = VolumeError> = std::result::Result<T, E>;

/// A CSI call that needs secrets.
#[derive(Debug, Clone)]
pub struct SecretsRequest {
    pub method: &'static str,
    pub plugin: PluginId,
    pub namespace: Namespace,
    pub volume: Option<VolumeId>,
    pub parameters: Vars,
}

/// Supplies secrets that are fetched for one call and never stored.
pub trait Credentials: Send + Sync {
    /// Called once before each CSI call that carries secrets. An error holds that call back.
    fn supply(&self, request: SecretsRequest) -> BoxFuture<'_, Result<Secrets>>;
}

/// Who a CSI call is made for.
#[derive(Clone)]
pub struct Caller {
    pub credentials: Arc<dyn Credentials>,
    /// Where the call's timing goes.
    pub spans: Spans,
}
