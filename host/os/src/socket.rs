//! Unix sockets, at paths of any length.

use std::io;
use std::ops::Deref;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use crate::fd_path;

/// What `sockaddr_un` holds, less the final NUL.
pub const MAX_SOCKET_PATH_BYTES: usize = 107;
/// The kernel lowers this to its own limit.
const BACKLOG: i32 = 4096;

/// Makes a non-blocking listener to which only this user can connect.
pub fn listen(path: &Path, kind: SocketType) -> io::Result<OwnedFd> {
    let socket = non_blocking(kind)?;
    // `bind` gives the file the socket's mode, so it is never open to others.
    rustix::fs::fchmod(&socket, Mode::RUSR | Mode::WUSR)?;
    let path = short_socket_path(path)?;
    net::bind(&socket, &SocketAddrUnix::new(&*path)?)?;
    take_over_listener(&socket)?;
    Ok(socket)
}

/// Makes this process the one that a listener's clients see as their peer.
pub fn take_over_listener(listener: &OwnedFd) -> io::Result<()> {
    Ok(net::listen(listener, BACKLOG)?)
}

pub(super) fn connect(path: &Path, kind: SocketType) -> io::Result<OwnedFd> {
    let (socket, path) = (non_blocking(kind)?, short_socket_path(path)?);
    net::connect(&socket, &SocketAddrUnix::new(&*path)?)?;
    Ok(socket)
}

fn non_blocking(kind: SocketType) -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(net::socket_with(AddressFamily::UNIX, kind, flags, None)?)
}

/// A path to bind or connect to. It works only in this process, and while this value lives.
#[derive(Debug)]
pub struct ShortPath {
    path: PathBuf,
    _dir: OwnedFd,
}

/// Reaches a Unix socket however long its directory's path is. The directory must exist.
pub fn short_socket_path(socket: &Path) -> io::Result<ShortPath> {
    let invalid = |why| io::Error::new(io::ErrorKind::InvalidInput, format!("{socket:?} {why}"));
    let name = socket.file_name().ok_or_else(|| invalid("does not end in a file name"))?;
    let dir = socket.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let dir = rustix::fs::open(dir, flags, Mode::empty())?;
    let path = fd_path(&dir).join(name);
    if path.as_os_str().len() > MAX_SOCKET_PATH_BYTES {
        return Err(invalid("has too long a file name for a socket; keep it under 80 bytes"));
    }
    Ok(ShortPath { path, _dir: dir })
}

impl Deref for ShortPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.path
    }
}

impl AsRef<Path> for ShortPath {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn a_socket_in_a_long_directory_is_reachable_and_private() {
        let temp = tempfile::tempdir().unwrap();
        let dir = temp.path().join("d".repeat(200));
        std::fs::create_dir(&dir).unwrap();
        let _listener = listen(&dir.join("s"), SocketType::STREAM).unwrap();
        assert_eq!(dir.join("s").metadata().unwrap().mode() & 0o777, 0o600);
        connect(&dir.join("s"), SocketType::STREAM).unwrap();
        assert!(short_socket_path(&dir.join("s".repeat(100))).is_err());
    }
}
