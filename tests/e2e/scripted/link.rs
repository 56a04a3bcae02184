//! What a plugin task and its script say to each other: lines of JSON, on one connection per call.

use std::fs::File;
use std::io::{self, BufRead, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::model::{Found, Instance};

/// Holds the script's socket. Its presence turns the test binary into the plugin.
pub const SCRIPT_VARIABLE: &str = "PITON_SCRIPTED_PLUGIN";
pub const ROLE_VARIABLE: &str = "PITON_SCRIPTED_ROLE";

/// From the plugin task.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// Opens the connection that lasts as long as the task.
    Started,
    Call {
        instance: Instance,
        path: String,
        authority: String,
        body: Vec<u8>,
    },
    Found(Found),
    Done(Result<(), String>),
    /// Can come at any time.
    CallerGone,
}

/// From the script.
#[derive(Serialize, Deserialize)]
pub enum Order {
    Inspect {
        staging: PathBuf,
        target: PathBuf,
    },
    Mount {
        source: PathBuf,
        path: PathBuf,
        readonly: bool,
    },
    Unmount {
        path: PathBuf,
        remove: bool,
    },
    Reply(Result<Vec<u8>, (i32, String)>),
    /// Ends the call with no reply at all.
    Reset,
}

pub fn send(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    stream.write_all(&line)
}

/// `None` when the other side is gone.
pub fn receive<T: DeserializeOwned>(reader: &mut impl BufRead) -> Option<T> {
    serde_json::from_str(&reader.lines().next()?.ok()?).ok()
}

/// Binds or connects through the directory's descriptor, so that the path's length is no limit.
pub fn at_socket<T>(path: &Path, open: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let (dir, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let dir = File::open(dir)?;
    open(Path::new(&format!("/proc/self/fd/{}", dir.as_raw_fd())).join(name))
}
