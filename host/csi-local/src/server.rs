//! The plugin's socket, from binding it to removing it.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use piton_csi::controller_server::ControllerServer;
use piton_csi::identity_server::IdentityServer;
use piton_csi::node_server::NodeServer;
use piton_os::{self as os, Context, short_socket_path};
use rustix::net::SocketType;
use tokio::net::UnixListener;
use tokio_stream::wrappers::UnixListenerStream;

use crate::error::{Error, Result};
use crate::services::Service;
use crate::store::Store;
use crate::{HELPER_NAME, Options, Plugin};

/// How long calls in flight may take to answer after a stop.
const STOP_GRACE: Duration = Duration::from_secs(2);

pub struct Server {
    plugin: Arc<Plugin>,
    listener: UnixListener,
    socket: SocketFile,
}

impl Server {
    pub fn bind(options: Options) -> Result<Self> {
        let path = socket_path(&options.endpoint)?;
        let plugin = Plugin { store: Store::open(&options.root)?, node_id: options.node_id };
        let short = short_socket_path(path).context(format_args!("listen on {path:?}"))?;
        if let Ok(found) = path.symlink_metadata() {
            let stale = found.file_type().is_socket()
                && UnixStream::connect(&short)
                    .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused);
            if !stale {
                return Err(Error::Precondition(format!(
                    "{path:?} is in use, or is not a socket; choose another endpoint"
                )));
            }
            fs::remove_file(path).context(format_args!("remove the stale socket {path:?}"))?;
        }
        let listener = os::listen(path, SocketType::STREAM)
            .and_then(|socket| UnixListener::from_std(socket.into()))
            .context(format_args!("listen on {path:?}"))?;
        let socket = SocketFile { path: path.to_owned(), inode: inode(path) };
        Ok(Self { plugin: Arc::new(plugin), listener, socket })
    }

    pub async fn serve(self, stop: impl Future<Output = ()>) -> Result<()> {
        let Self { plugin, listener, socket } = self;
        let sweeper = Arc::clone(&plugin);
        tokio::task::spawn_blocking(move || {
            sweeper.store.sweep().unwrap_or_else(|error| eprintln!("{HELPER_NAME}: {error}"));
        });
        let stop = stop.shared();
        let serving = tonic::transport::Server::builder()
            .add_service(IdentityServer::new(Service(plugin.clone())))
            .add_service(ControllerServer::new(Service(plugin.clone())))
            .add_service(NodeServer::new(Service(plugin)))
            .serve_with_incoming_shutdown(UnixListenerStream::new(listener), stop.clone());
        tokio::select! {
            result = serving => {
                let result = result.map_err(std::io::Error::other);
                Ok(result.context(format_args!("serve on {:?}", socket.path))?)
            }
            () = stop.then(|()| tokio::time::sleep(STOP_GRACE)) => Ok(()),
        }
    }
}

fn socket_path(endpoint: &str) -> Result<&Path> {
    match endpoint.strip_prefix("unix://").or_else(|| endpoint.strip_prefix("unix:")) {
        Some(path) => Ok(Path::new(path)),
        None if endpoint.contains("://") => Err(Error::Invalid(format!(
            "endpoint {endpoint:?} is not a Unix socket; write it as unix:///PATH"
        ))),
        None => Ok(Path::new(endpoint)),
    }
}

/// Removes the socket when dropped, unless a successor has taken the path.
struct SocketFile {
    path: PathBuf,
    inode: Option<u64>,
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if inode(&self.path) == self.inode {
            // What stays is removed as stale by the next start.
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn inode(path: &Path) -> Option<u64> {
    path.symlink_metadata().ok().map(|metadata| metadata.ino())
}
