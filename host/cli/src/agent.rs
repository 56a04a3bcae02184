//! `piton agent`.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use piton_api::Internal;
use piton_spec::config::LogLevel;

use crate::failure::{Failure, Outcome};
use crate::host::{Args, Host, Signals};
use crate::run::owner;

/// An agent that is idle for this long lets go of the code that its earlier work has mapped.
const QUIET_FOR: Duration = Duration::from_secs(3);

pub fn run(args: Args, json: bool) -> Outcome {
    let host = Host::prepare(args, "piton", LogLevel::Info, json)?;
    let outcome = host.runtime.block_on(serve(&host));
    host.runtime.shutdown_background();
    outcome
}

async fn serve(host: &Host) -> Outcome {
    let mut endings = Signals::catch(&[libc::SIGINT, libc::SIGTERM])?;
    let mut hangups = Signals::catch(&[libc::SIGHUP])?;
    let agent = tokio::select! {
        agent = host.start() => agent?,
        _ = endings.next() => return Ok(()),
    };
    owner::disown(&host.data_dir)?;
    let socket = std::path::absolute(host.data_dir.socket()).map_err(Failure::other)?;
    tracing::info!(address = format!("unix://{}", socket.display()), "the agent is ready");
    if let Err(error) = tell_systemd("READY=1") {
        tracing::warn!(%error, "cannot tell systemd that the agent is ready");
    }
    Internal(&agent).whenever_quiet(QUIET_FOR, || {
        if let Err(error) = piton_os::release_program_pages() {
            tracing::debug!(%error, "cannot release the program's pages");
        }
    });
    let reloads = async {
        loop {
            hangups.next().await;
            if let Err(error) = agent.reload_hooks().await {
                tracing::error!(%error, "the reload failed");
            }
        }
    };
    tokio::select! {
        () = reloads => {}
        _ = endings.next() => {}
    }
    tracing::info!("shutting down; tasks keep running");
    tokio::select! {
        () = agent.shutdown() => {}
        // The state on disk is whole at every instant.
        _ = endings.next() => {}
    }
    Ok(())
}

/// The sd_notify(3) protocol.
fn tell_systemd(state: &str) -> std::io::Result<()> {
    let Some(socket) = std::env::var_os("NOTIFY_SOCKET") else { return Ok(()) };
    let address = match socket.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name),
        None => SocketAddr::from_pathname(&socket),
    };
    UnixDatagram::unbound()?.send_to_addr(state.as_bytes(), &address?).map(drop)
}
