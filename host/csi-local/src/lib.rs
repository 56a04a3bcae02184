//! The bundled CSI plugin: a volume is a directory, or a file system in a file if it has a maximum.
//!
//! It keeps nothing in memory. Each call locks one volume, reads that volume's files and asks the
//! kernel what is mounted, so a crash or a reboot needs no recovery and two instances can share a
//! root during an upgrade.

mod controller;
mod copy;
mod data;
mod disk;
mod error;
mod fill;
mod flags;
mod freeze;
mod id;
mod loop_device;
mod mount;
mod node;
mod request;
mod server;
mod services;
mod snapshots;
mod store;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
pub use error::Error;
use piton_os::Context;
use tokio::signal::unix::{SignalKind, signal};

/// The `argv[0]` under which any program that links Piton is this plugin.
const HELPER_NAME: &str = "piton-csi-local";

/// Further calls wait for a thread. This also bounds the descriptors in use.
const MAX_PARALLEL_CALLS: usize = 64;
const THREAD_IDLE_TIME: Duration = Duration::from_secs(2);

/// Serve CSI volumes from a local directory
#[derive(Debug, Clone, Parser)]
pub struct Options {
    /// The socket to listen on, as unix:///PATH or PATH
    #[arg(long, env = "CSI_ENDPOINT")]
    pub endpoint: String,
    /// The directory that holds volumes and snapshots
    #[arg(long, value_name = "DIR")]
    pub root: PathBuf,
    /// The name by which the orchestrator attaches volumes to this machine
    #[arg(long, default_value = "local", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub node_id: String,
}

/// What every call works with.
struct Plugin {
    store: store::Store,
    node_id: String,
}

/// Serves until SIGINT or SIGTERM. This is a process's `main`: it installs signal handlers.
pub fn run(options: Options) -> Result<(), Error> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(MAX_PARALLEL_CALLS)
        .thread_keep_alive(THREAD_IDLE_TIME)
        .build()
        .context("start the runtime")?;
    let result = runtime.block_on(async {
        let mut interrupt = signal(SignalKind::interrupt()).context("handle SIGINT")?;
        let mut terminate = signal(SignalKind::terminate()).context("handle SIGTERM")?;
        // Run as a helper, this comes before Rust's start-up code has ignored SIGPIPE, and a
        // caller that dies must not take the plugin with it.
        let _pipe = signal(SignalKind::pipe()).context("handle SIGPIPE")?;
        let stop = async {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        };
        server::Server::bind(options)?.serve(stop).await
    });
    // A copy that is still running is only in the scratch directory, which the next start sweeps.
    runtime.shutdown_background();
    result
}

piton_os::helper!(HELPER_NAME, helper_main);

fn helper_main(args: Vec<String>) -> i32 {
    let options = match Options::try_parse_from([HELPER_NAME.to_owned()].into_iter().chain(args)) {
        Ok(options) => options,
        Err(usage) => {
            let _ = usage.print();
            return usage.exit_code();
        }
    };
    run(options).inspect_err(|error| eprintln!("{HELPER_NAME}: {error}")).map_or(1, |()| 0)
}
