//! Limits on CPU, memory and processes, on either version of cgroups.

mod layout;
mod settings;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use layout::Layout;
use piton_os::{Context, if_found};
use rustix::process::{Pid, Signal, pidfd_send_signal};
use serde::{Deserialize, Serialize};

use super::{Limits, Stats, procfs, sys};

/// The directory that holds every run's cgroup. The last run to leave removes it.
const PARENT: &str = "piton";
/// Another run may remove the parent between the two steps of creating a cgroup.
const CREATE_ATTEMPTS: usize = 100;
/// How long killed processes may take to leave.
const REMOVE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Controller {
    Cpu,
    Memory,
    Pids,
}

impl Controller {
    fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::Pids => "pids",
        }
    }
}

/// One run's cgroup.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Cgroup {
    /// Controllers that are mounted together have the same directory.
    V1 {
        memory: PathBuf,
        cpu: PathBuf,
        cpuacct: PathBuf,
        #[serde(default)]
        pids: Option<PathBuf>,
    },
    V2 {
        dir: PathBuf,
        controllers: Vec<String>,
    },
}

/// Open files through which a new process gets into a cgroup.
pub struct JoinFiles {
    members: Vec<File>,
    unified_dir: Option<File>,
}

impl Cgroup {
    fn dirs(&self) -> Vec<&Path> {
        let mut dirs: Vec<&Path> = match self {
            Self::V1 { memory, cpu, cpuacct, pids } => {
                [memory, cpu, cpuacct].into_iter().chain(pids).map(AsRef::as_ref).collect()
            }
            Self::V2 { dir, .. } => vec![dir],
        };
        dirs.sort_unstable();
        dirs.dedup();
        dirs
    }

    pub fn by_controller(self) -> BTreeMap<String, PathBuf> {
        match self {
            Self::V1 { memory, cpu, cpuacct, pids } => {
                let dirs = [
                    ("memory", Some(memory)),
                    ("cpu", Some(cpu)),
                    ("cpuacct", Some(cpuacct)),
                    ("pids", pids),
                ];
                dirs.into_iter().filter_map(|(name, dir)| Some((name.into(), dir?))).collect()
            }
            Self::V2 { dir, controllers } => {
                controllers.into_iter().map(|name| (name, dir.clone())).collect()
            }
        }
    }

    pub fn create(&self, limits: &Limits) -> io::Result<JoinFiles> {
        // In version 1, a thread that moves only itself is spared a lock that takes milliseconds.
        let list = if matches!(self, Self::V1 { .. }) { "tasks" } else { "cgroup.procs" };
        let mut join_files = JoinFiles { members: Vec::new(), unified_dir: None };
        for dir in self.dirs() {
            create_dir(dir).context(format_args!("create the cgroup {dir:?}"))?;
            join_files.members.push(File::options().write(true).open(dir.join(list))?);
        }
        if let Self::V2 { dir, controllers } = self {
            // While there is no run, systemd takes back from the top what it does not need itself.
            let above: Vec<_> = dir.ancestors().skip(1).take(2).collect();
            above.iter().rev().try_for_each(|parent| enable(parent, controllers))?;
            join_files.unified_dir = Some(File::open(dir)?);
        }
        for (file, value) in settings::for_limits(self, limits) {
            // Swap accounting and CPU quotas are options of the kernel's.
            if_found(write(&file, &value))?;
        }
        if let Self::V2 { dir, .. } = self
            && is_protected(dir)
        {
            dir.parent().map(protect_children).transpose()?;
        }
        Ok(join_files)
    }

    pub fn ran_out_of_memory(&self) -> bool {
        let events = match self {
            Self::V1 { memory, .. } => memory.join("memory.oom_control"),
            Self::V2 { dir, .. } => dir.join("memory.events"),
        };
        number(&events, "oom_kill ").is_ok_and(|kills| kills > 0)
    }

    pub fn ran_out_of_processes(&self) -> bool {
        let dir = match self {
            Self::V1 { pids, .. } => pids.as_ref(),
            Self::V2 { dir, .. } => Some(dir),
        };
        dir.is_some_and(|dir| number(&dir.join("pids.events"), "max ").is_ok_and(|times| times > 0))
    }

    pub fn stats(&self) -> io::Result<Stats> {
        let (cpu_time, used, cache) = match self {
            Self::V1 { memory, cpuacct, .. } => (
                Duration::from_nanos(number(&cpuacct.join("cpuacct.usage"), "")?),
                number(&memory.join("memory.usage_in_bytes"), "")?,
                number(&memory.join("memory.stat"), "total_inactive_file ")?,
            ),
            Self::V2 { dir, .. } => (
                Duration::from_micros(number(&dir.join("cpu.stat"), "usage_usec ")?),
                number(&dir.join("memory.current"), "")?,
                number(&dir.join("memory.stat"), "inactive_file ")?,
            ),
        };
        Ok(Stats { cpu_time, memory_bytes: used.saturating_sub(cache) })
    }

    /// Version 2 has it from Linux 5.19.
    pub fn peak_memory_bytes(&self) -> io::Result<u64> {
        match self {
            Self::V1 { memory, .. } => number(&memory.join("memory.max_usage_in_bytes"), ""),
            Self::V2 { dir, .. } => number(&dir.join("memory.peak"), ""),
        }
    }

    /// Kills whatever is in the cgroup, and removes it. It need not exist.
    pub fn remove(&self) -> io::Result<()> {
        for dir in self.dirs() {
            let was_protected = is_protected(dir);
            remove_dir(dir).context(format_args!("remove the cgroup {dir:?}"))?;
            let _ = dir.parent().filter(|_| was_protected).map(protect_children);
            // This fails while other runs are in it.
            let _ = dir.parent().map(fs::remove_dir);
        }
        Ok(())
    }
}

impl JoinFiles {
    /// Like `fork`, with the child born in the cgroup. `None` if this machine cannot do that.
    pub fn fork_inside(&self) -> Option<Option<Pid>> {
        sys::fork_into(self.unified_dir.as_ref()?.as_fd()).ok()
    }

    pub fn is_unified(&self) -> bool {
        self.unified_dir.is_some()
    }

    /// Moves this process, which has one thread, into the cgroup.
    pub fn join(&self) -> io::Result<()> {
        self.members.iter().try_for_each(|mut list| list.write_all(b"0")).context("join the cgroup")
    }
}

fn is_protected(dir: &Path) -> bool {
    number(&dir.join("memory.low"), "").is_ok_and(|bytes| bytes > 0)
}

/// A cgroup's memory is protected only as far as its parent's is. More than the sum would be shared
/// out among children that asked for none.
fn protect_children(parent: &Path) -> io::Result<()> {
    let turn = File::open(parent)?;
    turn.lock()?;
    let low = |child: fs::DirEntry| number(&child.path().join("memory.low"), "").ok();
    let bytes = fs::read_dir(parent)?.flatten().filter_map(low).fold(0, u64::saturating_add);
    write(&parent.join("memory.low"), &bytes.to_string())
}

fn create_dir(dir: &Path) -> io::Result<()> {
    let mut attempts = (0..CREATE_ATTEMPTS).map(|_| fs::create_dir_all(dir));
    let raced = |error: &io::Error| {
        matches!(error.kind(), ErrorKind::NotFound | ErrorKind::AlreadyExists)
            || error.raw_os_error() == Some(libc::ENODEV)
    };
    attempts
        .find(|result| !result.as_ref().is_err_and(raced))
        .unwrap_or(Err(ErrorKind::NotFound.into()))
}

fn remove_dir(dir: &Path) -> io::Result<()> {
    let mut pause = Duration::from_millis(1);
    loop {
        match fs::remove_dir(dir) {
            Err(error) if error.kind() == ErrorKind::ResourceBusy && pause < REMOVE_TIMEOUT / 2 => {
            }
            // Someone else is removing it.
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => return Ok(()),
            result => return if_found(result).map(drop),
        }
        kill_members(dir);
        // A privileged task may have made cgroups of its own.
        let entries = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
        entries.filter(|path| path.is_dir()).try_for_each(|child| remove_dir(&child))?;
        std::thread::sleep(pause);
        pause *= 2;
    }
}

fn kill_members(dir: &Path) {
    if write(&dir.join("cgroup.kill"), "1").is_ok() {
        return;
    }
    let list =
        || procfs::parse_pids(&fs::read_to_string(dir.join("cgroup.procs")).unwrap_or_default());
    let opened: Vec<_> =
        list().into_iter().filter_map(|pid| Some((pid, procfs::open(pid)?))).collect();
    // A PID that is listed both before and after it was opened has not been reused by an outsider.
    let members = list();
    for (_, process) in opened.iter().filter(|(pid, _)| members.contains(pid)) {
        let _ = pidfd_send_signal(process, Signal::KILL);
    }
}

/// Lets the children of a version 2 cgroup use these controllers.
fn enable(dir: &Path, controllers: &[String]) -> io::Result<()> {
    let changes: Vec<_> = controllers.iter().map(|name| format!("+{name}")).collect();
    write(&dir.join("cgroup.subtree_control"), &changes.join(" "))
}

fn write(file: &Path, value: &str) -> io::Result<()> {
    let written = File::options()
        .write(true)
        .open(file)
        .and_then(|mut file| file.write_all(value.as_bytes()));
    written.context(format_args!("write {value:?} to {file:?}"))
}

/// The number on the first line of `file` that starts with `key`.
fn number(file: &Path, key: &str) -> io::Result<u64> {
    let text = fs::read_to_string(file).context(format_args!("read {file:?}"))?;
    let number = text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok());
    number.ok_or_else(|| io::Error::other(format!("{file:?} has no number {key:?}")))
}
