//! Write a Piton hook in Rust.
//!
//! A hook is a `cdylib`, built for `wasm32-wasip2`. It names the points that it uses in [`export!`],
//! and its component imports only the host functions that it calls.
//!
//! ```no_run
//! use piton_hook::{Result, Task, task_env};
//!
//! #[derive(serde::Deserialize)]
//! #[serde(deny_unknown_fields)]
//! struct Config {
//!     region: String,
//! }
//!
//! fn prestart(_task: &Task) -> Result {
//!     let config: Config = piton_hook::config()?;
//!     task_env::set("REGION", &config.region)
//! }
//!
//! piton_hook::export!(prestart = prestart);
//! ```
//!
//! Every call runs on a fresh instance and may be repeated, so keep nothing in memory and make each
//! point idempotent. Host functions panic outside WebAssembly: keep the logic that you want to test
//! natively in functions over plain data.
#![warn(missing_docs)]

pub mod debts;
mod document_types;
pub mod documents;
mod error;
pub mod hook_resources;
pub mod http;
mod http_body;
pub mod patches;
#[doc(hidden)]
pub mod points;
mod settings;

#[allow(missing_docs, reason = "the generator does not document its aliases")]
mod bindings {
    wit_bindgen::generate!({
        world: "imports",
        additional_derives: [PartialEq, Eq],
        with: { "piton:hook/types@1.0.0/error": crate::Error },
    });
}

pub use bindings::piton::hook::types::Retry;
pub use bindings::piton::hook::validations::Validation;
pub use context::{Allocation, Node, StagedVolume, Task, VolumeCall};
pub use debts::Debt;
pub use error::{Error, Result};
pub use questions::Question;
pub use settings::{Repeated, config, no_config, parse_config};
pub use spec::Job;

macro_rules! interfaces {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        pub mod $name {
            pub use crate::bindings::piton::hook::$name::*;
        }
    )*};
}

interfaces! {
    /// The hook itself, and the call that it is in: name, secrets, log, events and private state.
    call,
    /// TCP probes and options for HTTP, under the `http` and `own_ports` grants.
    connections,
    /// What a point is called for: an allocation, a task, a volume or the node.
    context,
    /// The single steps of a CSI volume's life. It needs the `csi` grant.
    csi,
    /// Network namespaces and CNI plugins. They need the `networks` grant.
    networks,
    /// Owners and modes, in the directories of the `files` and `volumes` grants.
    ownership,
    /// The CSI plugin that a task runs. It needs the `plugins` grant.
    plugins,
    /// The programs on the host that the `programs` grant names.
    programs,
    /// Questions to other hooks. They need the `ask` grant.
    questions,
    /// A job as its file describes it.
    spec,
    /// Snapshots and volumes of the hook's own. They need the `snapshots` and `create_volumes` grants.
    storage,
    /// Signals and restarts. They need the `signal` and `restart` grants.
    task_control,
    /// The environment of the task that is about to start. It needs the `env` grant.
    task_env,
    /// Commands inside the running task. It needs the `exec` grant.
    task_exec,
    /// The mounts of the task that is about to start. It needs the `mounts` grant.
    task_mounts,
    /// What operators store with `piton var`. It needs the `variables` grant.
    variables,
    /// Requests for a later tick.
    wake,
}
