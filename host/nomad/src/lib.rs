//! Piton as a task driver that Nomad launches.
//!
//! | Step | Module |
//! |---|---|
//! | the process and its socket | here, and `log` |
//! | Nomad's calls | `service`, with `exec`, `stats` and `events` |
//! | opening the data directory, and the driver's health | `plugin` |
//! | from Nomad's messages to a job | `config`, `translate` |
//! | orders to the lifecycle, and when Nomad is done with an allocation | `allocations`, `allocation` |
//!
//! One tokio task opens the node, one watches for allocations that Nomad has finished with, and
//! each allocation and each run has one. Restarts, task order, directories and CSI calls stay with Nomad.

mod allocation;
mod allocations;
mod config;
mod events;
mod exec;
mod log;
mod plugin;
mod proto;
mod service;
mod stats;
mod translate;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use piton_os::Context;
use plugin::Plugin;
use proto::base::base_plugin_server::BasePluginServer;
use proto::controller::grpc_controller_server::GrpcControllerServer;
use proto::driver::driver_server::DriverServer;
use service::Service;
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_stream::wrappers::UnixListenerStream;

/// Nomad sets this for every plugin that it launches.
const COOKIE_VARIABLE: &str = "NOMAD_PLUGIN_MAGIC_COOKIE";

#[derive(clap::Args)]
pub struct Options {
    /// Where compiled hooks are kept, if not in the data directory
    #[arg(long, env = "PITON_CACHE_DIR", value_name = "DIR")]
    cache_dir: Option<PathBuf>,
}

/// Serves until Nomad, or SIGTERM, ends it. Tasks go on.
pub fn run(options: Options) -> io::Result<()> {
    if std::env::var_os(COOKIE_VARIABLE).is_none() {
        return Err(io::Error::other(
            "only Nomad runs this command; put `piton` in Nomad's plugin_dir, and add to Nomad's \
             config: plugin \"piton\" { args = [\"nomad-driver\"] }",
        ));
    }
    log::install();
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(serve(Plugin::new(options.cache_dir)));
    // Calls in flight get no answer. Nomad would take an error from `WaitTask` for the task's end.
    runtime.shutdown_background();
    outcome
}

async fn serve(plugin: Arc<Plugin>) -> io::Result<()> {
    // Ctrl-C in Nomad's terminal reaches its plugins too, and is for Nomad to act on.
    let _ignored = signal(SignalKind::interrupt())?;
    let mut terminated = signal(SignalKind::terminate())?;
    let owner_only = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    let dir = tempfile::Builder::new().prefix("piton-").permissions(owner_only).tempdir()?;
    let socket = dir.path().join("driver.sock");
    let listener = UnixListener::bind(&socket).context(format_args!("listen on {socket:?}"))?;

    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_service_status("plugin", tonic_health::ServingStatus::Serving).await;
    let service = Service(plugin.clone());
    let server = tonic::transport::Server::builder()
        .add_service(health)
        .add_service(GrpcControllerServer::new(service.clone()))
        .add_service(BasePluginServer::new(service.clone()))
        .add_service(DriverServer::new(service))
        .serve_with_incoming(UnixListenerStream::new(listener));
    // The versions of go-plugin's protocol and of Nomad's.
    writeln!(io::stdout(), "1|2|unix|{}|grpc", socket.display())?;
    tokio::select! {
        outcome = server => outcome.map_err(io::Error::other)?,
        () = plugin.closed.cancelled() => {}
        _ = terminated.recv() => plugin.close().await,
    }
    Ok(())
}
