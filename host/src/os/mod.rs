//! Linux facilities that several layers need.

mod epoch;
mod fd_path;
mod mounts;
mod remove;
mod rootless;
#[cfg(test)]
pub mod testing;

pub use epoch::{boot_epoch, boot_id};
pub use fd_path::{fd_path, short_socket_path};
pub use mounts::{
    MountEntry, is_mount_point, make_shared, mount_table, propagates, undo_make_shared,
};
pub use remove::remove_tree;
pub use rootless::{
    IdMap, RootlessError, SUPERVISOR_SOCKET, connect_to_supervisor, data_dir_of,
    enter_user_namespace,
};

use std::fmt::Display;
use std::io;

/// Says what was being done when a system call failed. The error keeps its kind.
pub trait Context<T> {
    fn context(self, action: impl Display) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context(self, action: impl Display) -> io::Result<T> {
        self.map_err(|error| {
            let error = error.into();
            io::Error::new(error.kind(), format!("cannot {action}: {error}"))
        })
    }
}

/// Turns "no such file" into `None`.
pub fn if_found<T>(result: Result<T, impl Into<io::Error>>) -> io::Result<Option<T>> {
    match result.map_err(Into::into) {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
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

/// When a process started, in clock ticks since boot. With its PID, this names it for one boot.
pub fn start_ticks(pid: u32) -> Option<u64> {
    stat_field(&read_stat(pid)?, 22)
}
