//! Paths that lead through an open descriptor.

use std::io;
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

/// What `sockaddr_un` holds, less the final NUL.
const MAX_SOCKET_PATH_BYTES: usize = 107;

/// Names the very file that `fd` refers to, for calls that only take a path.
pub fn fd_path(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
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
    use super::*;
    use std::os::unix::net::{UnixListener, UnixStream};

    #[test]
    fn a_socket_in_a_long_directory_is_reachable() {
        let temp = tempfile::tempdir().unwrap();
        let dir = temp.path().join("d".repeat(200));
        std::fs::create_dir(&dir).unwrap();
        let _listener = UnixListener::bind(short_socket_path(&dir.join("s")).unwrap()).unwrap();
        assert!(dir.join("s").exists());
        UnixStream::connect(short_socket_path(&dir.join("s")).unwrap()).unwrap();
        assert!(short_socket_path(&dir.join("s".repeat(100))).is_err());
    }
}
