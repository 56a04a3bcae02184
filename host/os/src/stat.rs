//! Which processes `/proc` lists, and what `/proc/<pid>/stat` says of one.

use procfs_core::FromRead;
use procfs_core::process::Stat;

/// The processes in `/proc`, or the threads in `/proc/<pid>/task`.
pub fn numbers_in(dir: &str) -> Vec<u32> {
    let entries = std::fs::read_dir(dir).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// `None` if there is no such process or thread.
pub fn read_stat(pid: u32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/stat")).ok()
}

/// The letter for the state of a process or a thread, as in proc(5).
pub fn state_of(pid: u32) -> Option<char> {
    Some(read_stat(pid)?.state)
}

/// When a process started, in clock ticks since boot. With its PID, this names it for one boot.
pub fn start_ticks(pid: u32) -> Option<u64> {
    Some(read_stat(pid)?.starttime)
}
