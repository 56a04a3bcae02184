//! Finds processes through /proc, without mistaking a reused PID for one of them.

use std::fs;
use std::os::fd::OwnedFd;
use std::time::Duration;

use piton_os::{numbers_in, read_stat, start_ticks, state_of};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde::{Deserialize, Serialize};

/// What all the processes of a run use.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Stats {
    /// User and system time since the start.
    pub cpu_time: Duration,
    /// In use now, without the file cache that the kernel can drop.
    pub memory_bytes: u64,
}

/// Names one process, for as long as the machine stays up.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct ProcessId {
    pub pid: u32,
    pub start_ticks: u64,
}

impl ProcessId {
    /// `pid` must be this process or an unreaped child, so that it cannot be reused meanwhile.
    pub fn of(pid: Pid) -> Self {
        let pid = pid.as_raw_pid().unsigned_abs();
        Self { pid, start_ticks: start_ticks(pid).unwrap_or_default() }
    }

    pub fn find(pid: u32) -> Option<Self> {
        Some(Self { pid, start_ticks: start_ticks(pid)? })
    }

    pub fn exists(self) -> bool {
        start_ticks(self.pid) == Some(self.start_ticks)
    }

    /// Whether a tracer holds it, as the bundled plugin does while it copies a volume.
    pub fn is_frozen(self) -> bool {
        self.is_in_state('t')
    }

    pub fn is_zombie(self) -> bool {
        self.is_in_state('Z')
    }

    fn is_in_state(self, letter: char) -> bool {
        state_of(self.pid) == Some(letter) && self.exists()
    }

    /// Says whether the process was there to be signalled.
    pub fn signal(self, signal: Signal) -> bool {
        self.open().is_some_and(|process| pidfd_send_signal(process, signal).is_ok())
    }

    /// Blocks until it has died.
    pub fn ends_within(self, limit: Duration) -> bool {
        let Some(process) = self.open() else { return !self.exists() };
        let timeout = Timespec::try_from(limit).unwrap_or_default();
        let died = || poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&timeout));
        rustix::io::retry_on_intr(died) == Ok(1)
    }

    fn open(self) -> Option<OwnedFd> {
        open(self.pid).filter(|_| self.exists())
    }
}

pub fn to_pid(pid: u32) -> Option<Pid> {
    Pid::from_raw(pid.try_into().ok()?)
}

pub fn open(pid: u32) -> Option<OwnedFd> {
    pidfd_open(to_pid(pid)?, PidfdFlags::empty()).ok()
}

pub fn parse_pids(text: &str) -> Vec<u32> {
    text.split_whitespace().filter_map(|pid| pid.parse().ok()).collect()
}

pub fn children(parent: u32) -> Vec<u32> {
    if fs::exists("/proc/thread-self/children").unwrap_or(false) {
        let list = |thread| fs::read_to_string(format!("/proc/{parent}/task/{thread}/children"));
        let threads = numbers_in(&format!("/proc/{parent}/task"));
        let lists = threads.into_iter().filter_map(|thread| list(thread).ok());
        return lists.flat_map(|list| parse_pids(&list)).collect();
    }
    // This kernel was built without the lists of children.
    let parent_of = |pid| u32::try_from(read_stat(pid)?.ppid).ok();
    numbers_in("/proc").into_iter().filter(|pid| parent_of(*pid) == Some(parent)).collect()
}

/// Adds up the descendants of `ancestor`, and the time of those that it has reaped.
/// The memory of `helper`, which is one of them but not the task's, is left out.
pub fn usage_below(ancestor: u32, helper: Option<u32>) -> Stats {
    let reaped = |pid| read_stat(pid).map_or(0, |it| (it.cutime + it.cstime).unsigned_abs());
    let (mut ticks, mut pages) = (reaped(ancestor), 0);
    let mut pending = children(ancestor);
    while let Some(pid) = pending.pop() {
        let Some(stat) = read_stat(pid) else { continue };
        ticks += stat.utime + stat.stime + (stat.cutime + stat.cstime).unsigned_abs();
        pages += if helper == Some(pid) { 0 } else { stat.rss };
        pending.extend(children(pid));
    }
    Stats {
        cpu_time: Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()),
        memory_bytes: pages * rustix::param::page_size() as u64,
    }
}
