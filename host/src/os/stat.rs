//! Which processes `/proc` lists, and what `/proc/<pid>/stat` says of one.

/// The processes in `/proc`, or the threads in `/proc/<pid>/task`.
pub fn numbers_in(dir: &str) -> Vec<u32> {
    let entries = std::fs::read_dir(dir).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// The text of `/proc/<pid>/stat`, if the process exists.
pub fn read_stat(pid: u32) -> Option<String> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    Some(String::from_utf8_lossy(&stat).into_owned())
}

/// Field `number` of `/proc/<pid>/stat`, counted as in proc(5). Only for the numeric fields.
pub fn stat_field(stat: &str, number: usize) -> Option<u64> {
    // Field 2 is the command's name, which may itself hold spaces and parentheses.
    let (_, rest) = stat.rsplit_once(") ")?;
    rest.split(' ').nth(number.checked_sub(3)?)?.parse().ok()
}

/// The letter for the state of a process or a thread, as in proc(5).
pub fn state_of(pid: u32) -> Option<char> {
    read_stat(pid)?.rsplit_once(") ")?.1.chars().next()
}

/// When a process started, in clock ticks since boot. With its PID, this names it for one boot.
pub fn start_ticks(pid: u32) -> Option<u64> {
    stat_field(&read_stat(pid)?, 22)
}
