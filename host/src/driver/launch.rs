//! What a supervisor is asked to run, and how it ended.

use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::spec::job::{Propagation, Vars};

/// One run of a task. It travels to the supervisor in memory only, since `env` may hold secrets.
#[derive(Clone, Serialize, Deserialize)]
pub struct Launch {
    /// A directory of this run's own, which no task can reach. The driver creates it, and keeps
    /// there what it needs to find the run again.
    pub run_dir: PathBuf,
    /// Looked up in the task's `PATH`, inside its root, unless it holds a slash.
    pub program: String,
    /// Includes `argv[0]`.
    pub argv: Vec<String>,
    pub env: Vars,
    /// As the task sees it.
    pub work_dir: PathBuf,
    /// `name`, `uid`, `name:group` or `uid:gid`, looked up in the task's own `/etc/passwd`.
    /// `None` keeps the agent's user.
    pub user: Option<String>,
    /// `None` runs the task on the host, as `raw_exec` does.
    pub isolation: Option<Isolation>,
    pub network_namespace: Option<PathBuf>,
    pub limits: Option<Limits>,
    pub output: Output,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Isolation {
    pub root: Root,
    pub read_only_root: bool,
    pub mounts: Vec<Mount>,
    pub privileges: Privileges,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Root {
    /// The host's system directories, bound read-only.
    HostSystem,
    /// Unpacked image layers, lowest first, under a writable layer that ends with the run.
    /// There is at least one, and none comes twice.
    Layers(Vec<PathBuf>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Privileges {
    /// Docker's default capabilities and masked paths, with these capabilities added and dropped.
    Default { add: Vec<String>, drop: Vec<String> },
    /// Every capability that the agent has, the host's `/dev`, and nothing masked.
    Full,
}

/// A bind mount of a directory, a file or a device.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    /// A path that the host chose.
    pub source: PathBuf,
    /// Resolved beneath `source`: neither `..` nor a symlink leads out of it. May be empty.
    pub subpath: PathBuf,
    /// Resolved inside the task's root, and created if it is missing.
    pub destination: PathBuf,
    pub read_only: bool,
    pub propagation: Propagation,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Limits {
    /// A relative weight, in Nomad's unit of MHz.
    pub cpu_shares: u64,
    /// A hard cap, in whole cores.
    pub cores: Option<u32>,
    pub memory_bytes: u64,
    /// When set, this is the hard limit and `memory_bytes` is a soft one.
    pub memory_max_bytes: Option<u64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Output {
    /// `<dir>/<name>.stdout.<n>` and `<dir>/<name>.stderr.<n>`, continued across runs.
    Rotated {
        dir: PathBuf,
        name: String,
        max_files: u32,
        max_file_bytes: u64,
    },
    /// Files or FIFOs that someone else reads.
    Paths {
        stdout: PathBuf,
        stderr: PathBuf,
    },
    Discarded,
}

/// How a run ended. By then every process of the run is gone, and its logs are written.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    /// The exit code, or 128 plus the signal's number.
    pub code: i32,
    pub signal: Option<i32>,
    pub out_of_memory: bool,
    /// The supervisor vanished, so the real status is unknown.
    pub lost: bool,
    pub at: SystemTime,
}

impl Exit {
    /// For a run that has vanished, as of now.
    pub fn lost() -> Self {
        let (code, signal) = (128 + libc::SIGKILL, Some(libc::SIGKILL));
        Self { code, signal, out_of_memory: false, lost: true, at: SystemTime::now() }
    }
}
