//! What a supervisor is asked to run, and how it ended.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use piton_spec::job::{Propagation, Security, Tmpfs, Vars};
use piton_spec::rlimit::Rlimits;
use rustix::termios::{Winsize, tcsetwinsize};
use serde::{Deserialize, Serialize};

use crate::fence::Fence;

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
    /// `name`, `uid`, `name:group` or `uid:gid`, looked up in the image's `/etc/passwd`, or else
    /// in the host's. `None` keeps the agent's user.
    pub user: Option<String>,
    /// `None` runs the task on the host, as `raw_exec` does.
    pub isolation: Option<Isolation>,
    pub network_namespace: Option<PathBuf>,
    pub limits: Option<Limits>,
    pub rlimits: Rlimits,
    pub oom_score_adj: Option<u16>,
    /// Whether reading its standard input waits for ever, instead of finding it empty.
    pub interactive: bool,
    /// Whether its standard streams are a terminal. All its output then counts as stdout.
    pub tty: bool,
    pub output: Output,
    pub fence: Option<Fence>,
}

impl Launch {
    pub fn has_image(&self) -> bool {
        self.isolation.as_ref().is_some_and(|it| matches!(it.root, Root::Layers(_)))
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Isolation {
    pub root: Root,
    pub read_only_root: bool,
    pub mounts: Vec<Mount>,
    pub privileges: Privileges,
    /// It appears empty in any mount that holds it.
    pub data_dir: PathBuf,
    /// Paths of the host that are left out of its system directories.
    pub hidden: Vec<PathBuf>,
    pub processes: Processes,
    pub has_hosts_ipc: bool,
    /// Without one, it has the host's name.
    pub hostname: Option<String>,
    pub sysctls: Vars,
    pub shm_bytes: Option<u64>,
    pub tmpfs: Vec<Tmpfs>,
    /// Texts by path, in place of what its root has there.
    pub files: BTreeMap<PathBuf, String>,
    /// Directories of an image that stay writable under a read-only root.
    pub writable: Vec<PathBuf>,
    /// Sources of mounts that are made if they are missing, each from this directory of the image.
    pub seeded: Vec<(PathBuf, Option<PathBuf>)>,
}

/// Which processes an isolated task sees.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Processes {
    /// Its own, and an init that is PID 1.
    #[default]
    BesideInit,
    /// Its own, and it is PID 1.
    Own,
    Host,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub enum Root {
    /// The host's system directories, bound read-only.
    #[default]
    HostSystem,
    /// Unpacked image layers, lowest first, under a writable layer that ends with the run.
    /// There is at least one, and none comes twice.
    Layers(Vec<PathBuf>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Privileges {
    /// The default capabilities, with these added and dropped, masked paths, and a seccomp filter.
    Default { add: Vec<String>, drop: Vec<String>, security: Security },
    /// Every capability that the agent has, the host's `/dev`, nothing masked, and no filter.
    Full,
}

impl Default for Privileges {
    fn default() -> Self {
        Self::Default { add: Vec::new(), drop: Vec::new(), security: Security::default() }
    }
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
    pub authority: Authority,
}

/// On whose word something is mounted. The policy goes by it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Authority {
    /// The job's, so it is judged by where its source lies.
    Job,
    /// The operator's: a volume, or a grant that the config spells out.
    Operator,
    /// The job's, and it gives devices.
    JobDevices,
    /// The job's, and from there the task chooses what other tasks get as their volumes.
    JobPlugin,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Limits {
    /// A relative weight, in Nomad's unit of MHz.
    pub cpu_shares: u64,
    pub cpu_cap: Option<CpuCap>,
    pub memory_bytes: u64,
    /// When set, this is the hard limit and `memory_bytes` is a soft one.
    pub memory_max_bytes: Option<u64>,
    /// Threads count too.
    pub processes: Option<u32>,
}

/// At most this much processor time in each period.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct CpuCap {
    pub time: Duration,
    pub period: Duration,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Output {
    /// `<dir>/<name>.stdout.<n>` and `<dir>/<name>.stderr.<n>`, continued across runs.
    Rotated {
        dir: PathBuf,
        name: String,
        max_files: u32,
        max_file_bytes: u64,
        /// Whether the reader removes old files. The task then waits while there are too many.
        piped: bool,
    },
    /// Files or FIFOs that someone else reads.
    Paths {
        stdout: PathBuf,
        stderr: PathBuf,
    },
    Discarded,
}

/// A command to run inside a task.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ExecRequest {
    pub argv: Vec<String>,
    /// Gives the command a terminal of this size.
    pub tty: Option<WindowSize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct WindowSize {
    pub rows: u16,
    pub cols: u16,
}

impl WindowSize {
    pub(crate) fn apply(self, terminal: &OwnedFd) -> io::Result<()> {
        let size = Winsize { ws_row: self.rows, ws_col: self.cols, ws_xpixel: 0, ws_ypixel: 0 };
        Ok(tcsetwinsize(terminal, size)?)
    }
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
    /// It was refused a process or a thread, for having as many as it may.
    #[serde(default)]
    pub out_of_processes: bool,
    /// It outlasted its kill timeout, and was killed. Only the agent sets this.
    #[serde(default)]
    pub timed_out: bool,
    /// How much of its output could not be written to its logs.
    #[serde(default)]
    pub dropped_bytes: u64,
    /// Unknown for a run that was lost, or that an earlier release started.
    #[serde(default)]
    pub usage: Option<Usage>,
}

/// What all the processes of a run used.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub cpu_time: Duration,
    /// With the file cache that was charged to them. Without a cgroup, that of the largest process.
    pub peak_memory_bytes: u64,
}

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.signal {
            _ if self.lost => {
                return write!(f, "lost: its supervisor is gone, so its exit code is unknown");
            }
            _ if self.out_of_memory => write!(f, "killed for running out of memory, ")?,
            _ if self.timed_out => write!(f, "killed at its kill_timeout, ")?,
            Some(number) => write!(f, "killed by {}, ", piton_spec::signal::name(number))?,
            None => {}
        }
        write!(f, "exit code {}", self.code)
    }
}

impl Exit {
    /// For a run that has vanished, as of now.
    pub fn lost() -> Self {
        Self { lost: true, ..Self::new(128 + libc::SIGKILL, Some(libc::SIGKILL)) }
    }

    /// An ordinary end, as of now.
    pub fn new(code: i32, signal: Option<i32>) -> Self {
        Self {
            code,
            signal,
            out_of_memory: false,
            lost: false,
            at: SystemTime::now(),
            out_of_processes: false,
            timed_out: false,
            dropped_bytes: 0,
            usage: None,
        }
    }
}
