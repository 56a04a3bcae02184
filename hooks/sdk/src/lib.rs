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

mod error;
pub mod hook_resources;
pub mod http;
#[doc(hidden)]
pub mod points;

#[allow(missing_docs, reason = "the generator does not document its aliases")]
mod bindings {
    wit_bindgen::generate!({
        world: "imports",
        additional_derives: [PartialEq, Eq],
        with: { "piton:hook/types@1.0.0/error": crate::Error },
    });
}

pub use bindings::piton::hook::types::Retry;
pub use context::{Allocation, Task, VolumeCall};
pub use error::{Error, Result};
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
    /// What a point is called for: an allocation, a task or a CSI call.
    context,
    /// The single steps of a CSI volume's life. It needs the `csi` grant.
    csi,
    /// Owners and modes, in the directories of the `files` and `volumes` grants.
    ownership,
    /// The CSI plugin that a task runs. It needs the `plugins` grant.
    plugins,
    /// A job as its file describes it.
    spec,
    /// Signals and restarts. They need the `signal` and `restart` grants.
    task_control,
    /// The environment of the task that is about to start. It needs the `env` grant.
    task_env,
    /// Commands inside the running task. It needs the `exec` grant.
    task_exec,
    /// The mounts of the task that is about to start. It needs the `mounts` grant.
    task_mounts,
}

/// Reads the `config` of this hook's block. An error names the field.
///
/// Give `T` `#[serde(deny_unknown_fields)]`, so that a misspelt setting is an error too.
pub fn config<T: serde::de::DeserializeOwned>() -> Result<T> {
    parse_config(&call::config())
}

/// Does what [`config`] does with the given JSON, so that a test needs no agent.
pub fn parse_config<T: serde::de::DeserializeOwned>(json: &str) -> Result<T> {
    // By way of a value, so that errors cite no line and column of a text that nobody wrote.
    let value: serde_json::Value = serde_json::from_str(json)?;
    serde_path_to_error::deserialize(value).map_err(|error| match error.path().iter().next() {
        Some(_) => Error::failed(format!("config.{}: {}", error.path(), error.inner())),
        None => Error::failed(format!("config: {}", error.inner())),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Config {
        ids: Vec<u32>,
    }

    #[test]
    fn a_config_error_names_the_field() {
        let error = |json| parse_config::<Config>(json).unwrap_err().to_string();
        assert_eq!(
            error(r#"{"ids": [1, "x"]}"#),
            r#"config.ids[1]: invalid type: string "x", expected u32"#
        );
        assert_eq!(error(r#"{"id": 1}"#), "config.id: unknown field `id`, expected `ids`");
        assert_eq!(error("{}"), "config: missing field `ids`");
        assert_eq!(parse_config(r#"{"ids": [7]}"#), Ok(Config { ids: vec![7] }));
    }
}
