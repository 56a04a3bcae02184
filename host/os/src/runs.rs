//! Where supervisors listen. An agent without root has to find them before it has a driver.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{self, SocketType};
use rustix::process::{PidfdFlags, pidfd_open};

use crate::{if_found, socket};

/// Where a task's supervisor listens, within its run directory.
const SUPERVISOR_SOCKET: &str = "supervisor.sock";

/// Makes the socket for a new supervisor, in place of any that an earlier one left.
pub fn listen_for_supervisor(run_dir: &Path) -> io::Result<OwnedFd> {
    let path = run_dir.join(SUPERVISOR_SOCKET);
    if_found(fs::remove_file(&path))?;
    socket::listen(&path, SocketType::SEQPACKET)
}

/// Connects without blocking. The connection is refused if the supervisor has ended.
pub fn connect_to_supervisor(run_dir: &Path) -> io::Result<OwnedFd> {
    socket::connect(&run_dir.join(SUPERVISOR_SOCKET), SocketType::SEQPACKET)
}

/// Each live supervisor's pidfd and run directory, which is `<runs>/<allocation>/<task>/<number>`.
pub fn supervisors(runs: &Path) -> impl Iterator<Item = (PathBuf, OwnedFd)> {
    let run_dirs = children(runs.into()).flat_map(children).flat_map(children);
    run_dirs.filter_map(|dir| find_supervisor(&dir).map(|supervisor| (dir, supervisor)))
}

fn children(dir: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn find_supervisor(run_dir: &Path) -> Option<OwnedFd> {
    let socket = connect_to_supervisor(run_dir).ok()?;
    let pid = net::sockopt::socket_peercred(&socket).ok()?.pid;
    let process = pidfd_open(pid, PidfdFlags::empty()).ok()?;
    // If it has not hung up, it still lives, so the PID had not been reused.
    let hung_up = poll(&mut [PollFd::new(&socket, PollFlags::RDHUP)], Some(&Timespec::default()));
    (hung_up == Ok(0)).then_some(process)
}
