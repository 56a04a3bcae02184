//! The plugin's process. It serves gRPC and makes the mounts; the script decides everything.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, process};

use bytes::Bytes;
use hyper::body::{Body, Incoming};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustix::fs::{AtFlags, CWD, StatVfsMountFlags, StatxAttributes, StatxFlags};
use rustix::mount::{self, MountFlags, UnmountFlags};
use tonic::Status;

use super::link::{self, Order, ROLE_VARIABLE, Report, SCRIPT_VARIABLE};
use super::model::{Found, Instance};
use super::wire;

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = divert;

extern "C" fn divert() {
    let Some(script) = env::var_os(SCRIPT_VARIABLE) else { return };
    // SAFETY: no handler is installed. Rust would do this itself, but only just before `main`.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let Err(error) = runtime.and_then(|runtime| runtime.block_on(serve(script.into())));
    eprintln!("the scripted plugin failed: {error}");
    process::exit(1);
}

async fn serve(script: PathBuf) -> io::Result<std::convert::Infallible> {
    let variable = |name| env::var(name).unwrap_or_default();
    let instance = Instance {
        job: variable("NOMAD_JOB_ID"),
        alloc: variable("NOMAD_ALLOC_ID"),
        role: serde_json::from_value(variable(ROLE_VARIABLE).into())?,
        pid: process::id(),
    };
    let endpoint = variable("CSI_ENDPOINT");
    let socket = endpoint.strip_prefix("unix://").map(Path::new);
    let socket = socket.ok_or_else(|| io::Error::other(format!("CSI_ENDPOINT is {endpoint:?}")))?;
    let _ = fs::remove_file(socket);
    let listener = link::at_socket(socket, tokio::net::UnixListener::bind)?;

    // However a test ends, its plugin does not outlive it.
    let lifeline = link::at_socket(&script, UnixStream::connect)?;
    link::send(&lifeline, &Report::Started)?;
    std::thread::spawn(move || {
        link::receive::<Order>(&mut BufReader::new(lifeline));
        process::exit(0)
    });

    loop {
        let (stream, _) = listener.accept().await?;
        let (script, instance) = (script.clone(), instance.clone());
        let service = hyper::service::service_fn(move |request| {
            relay(script.clone(), instance.clone(), request)
        });
        let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
        tokio::spawn(server.serve_connection(TokioIo::new(stream), service));
    }
}

/// Tells the script if hyper drops a call before its reply.
struct Waiting(Option<Arc<UnixStream>>);

impl Drop for Waiting {
    fn drop(&mut self) {
        if let Some(stream) = &self.0 {
            let _ = link::send(stream, &Report::CallerGone);
        }
    }
}

/// An error resets the stream.
async fn relay(
    script: PathBuf,
    instance: Instance,
    request: http::Request<Incoming>,
) -> io::Result<http::Response<impl Body<Data = Bytes, Error = io::Error>>> {
    let (path, authority, body) = wire::request(request).await?;

    let stream = Arc::new(link::at_socket(&script, UnixStream::connect)?);
    link::send(&stream, &Report::Call { instance, path, authority, body })?;
    let mut waiting = Waiting(Some(Arc::clone(&stream)));
    let reply = tokio::task::spawn_blocking(move || obey(&stream)).await?;
    waiting.0 = None;
    wire::response(reply?)
}

fn obey(stream: &UnixStream) -> io::Result<Result<Vec<u8>, Status>> {
    let done = |result: io::Result<()>| Report::Done(result.map_err(|error| error.to_string()));
    let mut orders = BufReader::new(stream);
    loop {
        let report = match link::receive(&mut orders) {
            Some(Order::Inspect { staging, target }) => Report::Found(Found {
                staging_dir: staging.is_dir(),
                target_parent: target.parent().is_some_and(Path::is_dir),
                target: target.symlink_metadata().is_ok(),
            }),
            Some(Order::Mount { source, path, readonly }) => done(bind(&source, &path, readonly)),
            Some(Order::Unmount { path, remove }) => done(unbind(&path, remove)),
            Some(Order::Reply(reply)) => {
                return Ok(reply.map_err(|(code, message)| Status::new(code.into(), message)));
            }
            Some(Order::Reset) | None => return Err(io::Error::other("the reply is lost")),
        };
        link::send(stream, &report)?;
    }
}

fn is_mount_point(path: &Path) -> bool {
    rustix::fs::statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty())
        .is_ok_and(|stat| stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

fn bind(source: &Path, path: &Path, readonly: bool) -> io::Result<()> {
    if !is_mount_point(path) {
        if source.is_dir() {
            fs::create_dir_all(path)?
        } else {
            drop(File::create(path)?)
        }
        mount::mount_bind(source, path)?;
    }
    if readonly {
        // In a user namespace, a remount has to repeat the flags that are locked.
        let locked =
            StatVfsMountFlags::NOSUID | StatVfsMountFlags::NODEV | StatVfsMountFlags::NOEXEC;
        let kept = (rustix::fs::statvfs(path)?.f_flag & locked).bits();
        let kept = MountFlags::from_bits_retain(kept.try_into().map_err(io::Error::other)?);
        mount::mount_remount(path, MountFlags::BIND | MountFlags::RDONLY | kept, "")?;
    }
    Ok(())
}

fn unbind(path: &Path, remove: bool) -> io::Result<()> {
    if is_mount_point(path) {
        mount::unmount(path, UnmountFlags::NOFOLLOW)?;
    }
    match path.symlink_metadata() {
        Ok(found) if remove && found.is_dir() => fs::remove_dir(path),
        Ok(_) if remove => fs::remove_file(path),
        _ => Ok(()),
    }
}
