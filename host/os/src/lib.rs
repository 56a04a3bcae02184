//! Linux facilities that several layers need.

mod draft;
mod epoch;
mod helper;
mod mounts;
pub mod network;
mod pages;
mod remove;
mod rootless;
mod runs;
mod socket;
mod stat;
pub mod sync;

use std::fmt::Display;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;

pub use draft::{Draft, sync_dir};
pub use epoch::{boot_epoch, boot_id};
pub use helper::{has_borrowed_privileges, run_if_named};
pub use mounts::{
    MountEntry, clear_mount_attributes, is_mount_point, make_shared, mount_table, mount_table_of,
    propagates, set_mount_attributes, undo_make_shared,
};
pub use pages::release_program_pages;
pub use remove::remove_tree;
pub use rootless::{IdMap, RootlessError, create_user_namespace, enter_namespace_of_runs};
pub use runs::{connect_to_supervisor, listen_for_supervisor, supervisors};
pub use socket::{MAX_SOCKET_PATH_BYTES, listen, short_socket_path, take_over_listener};
pub use stat::{numbers_in, read_stat, start_ticks, state_of};

/// The `PATH` of a task that is given none.
pub const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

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

/// Names the very file that `fd` refers to, for calls that only take a path.
pub fn fd_path(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}
