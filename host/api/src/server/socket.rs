//! The API's socket, which only its owner can use.

use std::io;
use std::path::Path;
use std::time::Duration;

use futures::{Stream, stream};
use piton_os::{Context, if_found, listen};
use rustix::net::SocketType;
use tokio::net::{UnixListener, UnixStream};

/// How long to pause when accepting fails, as it does while descriptors run short.
pub const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// The caller holds the data directory's lock, so a socket that is already there is stale.
pub fn bind(path: &Path) -> io::Result<UnixListener> {
    let bind = || {
        if_found(std::fs::remove_file(path))?;
        UnixListener::from_std(listen(path, SocketType::STREAM)?.into())
    };
    bind().context(format_args!("listen on {path:?}"))
}

/// Connections from the agent's own user or root, even if someone has loosened the file's mode.
pub fn connections(listener: UnixListener) -> impl Stream<Item = UnixStream> {
    let owner = rustix::process::geteuid().as_raw();
    stream::unfold(listener, move |listener| async move {
        loop {
            match listener.accept().await.and_then(|(peer, _)| Ok((peer.peer_cred()?.uid(), peer)))
            {
                Ok((uid, peer)) if uid == owner || uid == 0 => return Some((peer, listener)),
                Ok((uid, _)) => tracing::warn!(uid, "refused a connection from another user"),
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection to the API");
                    tokio::time::sleep(ACCEPT_RETRY).await;
                }
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[tokio::test]
    async fn the_socket_replaces_a_stale_one_and_is_owner_only() {
        let temp = tempfile::tempdir().unwrap();
        let path = temp.path().join("piton.sock");
        drop(bind(&path).unwrap());
        let _listener = bind(&path).unwrap();
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        UnixStream::connect(&path).await.unwrap();
    }
}
