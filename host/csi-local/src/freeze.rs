//! Holds a volume's writers still.
//!
//! They are stopped as a debugger stops them. That needs no cgroup and no help from the
//! orchestrator, their parents notice nothing, and the kernel lets them go when the thread that
//! holds them ends. So no crash can leave one frozen.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use piton_os::{self as os, MountEntry, numbers_in, state_of};

use crate::error::{Error, Result};

/// How long a thread may take to come out of the kernel, or another copy to let go of it.
const STOP_TIMEOUT: Duration = Duration::from_secs(30);
const LOOK_PAUSE: Duration = Duration::from_micros(200);

/// What tells a task's mount of a volume from every other mount.
pub struct Signature {
    device: String,
    /// The volume's place within its file system.
    root: PathBuf,
    /// How the plugin's own paths end. Any namespace may have a copy of those, and not use it.
    own_endings: Vec<PathBuf>,
}

impl Signature {
    /// `None` if the volume is not mounted.
    pub fn of(staging: Option<&Path>, targets: &[&Path]) -> io::Result<Option<Self>> {
        let Some(mounted) = staging.or(targets.first().copied()) else { return Ok(None) };
        let mounted = mounted.canonicalize()?;
        let entry = os::mount_table()?.into_iter().rfind(|entry| entry.point == mounted);
        let ending = |path: &Path, parts: usize| -> PathBuf {
            path.components().skip(path.components().count().saturating_sub(parts)).collect()
        };
        let own_endings = targets.iter().map(|target| ending(target, 2));
        let own_endings = own_endings.chain(staging.map(|path| ending(path, 1))).collect();
        Ok(entry.map(|MountEntry { device, root, .. }| Self { device, root, own_endings }))
    }

    fn is_written_through(&self, mount: &MountEntry) -> bool {
        mount.device == self.device
            && mount.root.starts_with(&self.root)
            && !mount.read_only
            && !self.own_endings.iter().any(|ending| mount.point.ends_with(ending))
    }
}

/// Does `work` while every process that has the volume mounted for writing is stopped.
pub fn while_frozen<T: Send>(
    volume: Option<&Signature>,
    work: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    let Some(volume) = volume else { return work() };
    let holder = || freeze(volume).and_then(|()| work());
    std::thread::scope(|scope| {
        let holder = std::thread::Builder::new().spawn_scoped(scope, holder)?;
        holder.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn freeze(volume: &Signature) -> Result<()> {
    // The host's processes are never stopped, whatever someone has mounted there.
    let spared = [namespace_of(std::process::id()), namespace_of(1)];
    let mut writes: BTreeMap<_, _> = spared.into_iter().flatten().map(|id| (id, false)).collect();
    let mut stopped = BTreeSet::new();
    // A process may start another until it is stopped, so this ends when a look finds no new one.
    loop {
        let mut writers = numbers_in("/proc");
        writers.retain(|pid| {
            let Some(namespace) = namespace_of(*pid) else { return false };
            if let Some(known) = writes.get(&namespace) {
                return *known;
            }
            // A process that has just ended says nothing about its namespace.
            let table = os::mount_table_of(format!("/proc/{pid}").as_ref()).unwrap_or_default();
            let is_writer = table.iter().any(|mount| volume.is_written_through(mount));
            writes.extend((!table.is_empty()).then_some((namespace, is_writer)));
            is_writer
        });
        // Parents first: one that waits in `vfork` cannot stop until its child has moved on.
        writers.sort_by_cached_key(|pid| (os::start_ticks(*pid), *pid));
        let known = stopped.len();
        for pid in writers {
            let mut threads = numbers_in(&format!("/proc/{pid}/task"));
            threads.retain(|thread| stopped.insert(*thread));
            threads.iter().try_for_each(|thread| interrupt(*thread))?;
            threads.iter().try_for_each(|thread| await_stop(*thread))?;
        }
        if stopped.len() == known {
            return Ok(());
        }
    }
}

fn interrupt(thread: u32) -> Result<()> {
    // SAFETY: neither request reads or writes memory.
    let ask = |request| unsafe { libc::ptrace(request, thread, 0_usize, 0_usize) } == 0;
    let deadline = Instant::now() + STOP_TIMEOUT;
    while !ask(libc::PTRACE_SEIZE) {
        let error = io::Error::last_os_error();
        // The tracer may have gone since the request, so it is made once more.
        let (was_traced, has_ended) = (is_traced(thread), has_ended(state_of(thread)));
        if has_ended {
            return Ok(());
        } else if !was_traced && ask(libc::PTRACE_SEIZE) {
            break;
        } else if !was_traced && !is_traced(thread) {
            return Err(refusal(thread, &format!("{error}; the plugin needs CAP_SYS_PTRACE")));
        } else if Instant::now() > deadline {
            return Err(refusal(thread, "a debugger or another copy holds it"));
        }
        std::thread::sleep(LOOK_PAUSE * 50);
    }
    ask(libc::PTRACE_INTERRUPT);
    Ok(())
}

/// It looks at /proc, since `waitpid` would take away a signal that the thread was about to get.
fn await_stop(thread: u32) -> Result<()> {
    let deadline = Instant::now() + STOP_TIMEOUT;
    loop {
        match state_of(thread) {
            state if state == Some('t') || has_ended(state) => return Ok(()),
            _ if Instant::now() > deadline => {
                return Err(refusal(thread, "it is stuck in the kernel"));
            }
            _ => std::thread::sleep(LOOK_PAUSE),
        }
    }
}

fn refusal(thread: u32, why: &str) -> Error {
    Error::Precondition(format!(
        "process {thread} can write to the volume, and cannot be frozen for the copy ({why}); stop \
         its job first"
    ))
}

fn namespace_of(pid: u32) -> Option<u64> {
    fs::metadata(format!("/proc/{pid}/ns/mnt")).ok().map(|namespace| namespace.ino())
}

fn has_ended(state: Option<char>) -> bool {
    matches!(state, None | Some('Z' | 'X'))
}

fn is_traced(thread: u32) -> bool {
    let status = fs::read_to_string(format!("/proc/{thread}/status")).unwrap_or_default();
    status.lines().filter_map(|line| line.strip_prefix("TracerPid:")).any(|pid| pid.trim() != "0")
}
