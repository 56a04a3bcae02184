//! The supervisor's loop: output, signals, children and the agent's requests. It has a timer only
//! while a log cannot take more, and for a task that is fenced.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{SocketFlags, accept_with};
use rustix::process::{Pid, WaitOptions, WaitStatus, wait};

use super::command::{Stdio, Surroundings};
use super::output::Pump;
use super::{exit_code, kill_with_group};
use crate::record::Started;
use crate::sys::Signals;
use crate::wire::{Channel, Reply, Request};
use crate::{ExecRequest, Lease, StartError};

/// All but the first are passed on to the task.
pub const SIGNALS: [i32; 7] = [
    libc::SIGCHLD,
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGUSR1,
    libc::SIGUSR2,
];

/// Each report of dropped output becomes an event, so they come ever more seldom.
const FIRST_REPORT_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_REPORT_PAUSE: Duration = Duration::from_secs(600);

/// A lease may be shortened, and a timer stands still while the machine sleeps.
const LEASE_PAUSE: Duration = Duration::from_secs(1);

pub struct Server {
    pub listener: OwnedFd,
    pub output: Vec<Pump>,
    signals: Signals,
    clients: Vec<Client>,
    reported: Reported,
}

/// What watchers have been told of dropped output, and how long the next report must wait.
struct Reported {
    bytes: u64,
    at: Instant,
    pause: Duration,
}

struct Client {
    channel: Channel,
    role: Role,
    /// The writing end of its command's input.
    input: Option<OwnedFd>,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    New,
    Watcher,
    Command(Pid),
    Finished,
}

impl Server {
    pub fn new(listener: OwnedFd, signals: Signals) -> Self {
        let reported = Reported { bytes: 0, at: Instant::now(), pause: Duration::ZERO };
        Self { listener, signals, output: Vec::new(), clients: Vec::new(), reported }
    }

    /// Returns the status of `task`.
    pub fn serve(&mut self, task: Pid, started: &Started, around: &Surroundings) -> WaitStatus {
        let mut next_look = Duration::ZERO;
        loop {
            if let Some(fence) = &around.launch.fence
                && Lease::now() >= next_look
            {
                let left = fence.lease.time_left().unwrap_or_default();
                if left.is_zero() {
                    kill_with_group(task);
                }
                next_look =
                    Lease::now() + if left.is_zero() { LEASE_PAUSE } else { left.min(LEASE_PAUSE) };
            }
            let lease =
                around.launch.fence.as_ref().map(|_| next_look.saturating_sub(Lease::now()));
            let mut ready = self.wait_for_work(lease).into_iter();
            let mut is_ready = || ready.next().unwrap_or(true);
            let (signalled, called) = (is_ready(), is_ready());
            for pump in &mut self.output {
                if pump.source().is_some() && is_ready() {
                    pump.copy_some();
                } else {
                    pump.catch_up();
                }
            }
            self.report_dropped_output();
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            if called && let Ok(socket) = accept_with(&self.listener, flags) {
                self.clients.push(Client {
                    channel: Channel(socket),
                    role: Role::New,
                    input: None,
                });
            }
            for client in self.clients.iter_mut().filter(|_| is_ready()) {
                client.handle(task, started, around, self.reported.bytes);
            }
            if signalled && let Some(status) = self.handle_signals(task) {
                return status;
            }
            self.clients.retain(|client| client.role != Role::Finished);
        }
    }

    /// Says for the signals, the listener, each output and each client whether it needs attention.
    fn wait_for_work(&self, at_most: Option<Duration>) -> Vec<bool> {
        let mut fds: Vec<_> = [self.signals.as_fd(), self.listener.as_fd()]
            .into_iter()
            .chain(self.output.iter().filter_map(Pump::source))
            .chain(self.clients.iter().map(|client| client.channel.as_fd()))
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        let attempts = self.output.iter().filter_map(Pump::next_attempt);
        let timeout = attempts.chain(self.next_report()).chain(at_most).min();
        // After a failure nothing is marked, and the caller comes back.
        let _ = poll(&mut fds, timeout.and_then(|it| Timespec::try_from(it).ok()).as_ref());
        fds.iter().map(|fd| !fd.revents().is_empty()).collect()
    }

    fn handle_signals(&mut self, task: Pid) -> Option<WaitStatus> {
        while let Some(signal) = self.signals.take() {
            if signal != libc::SIGCHLD {
                send_signal(task, signal);
            }
        }
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if pid == task {
                return Some(status);
            }
            if let Some(client) = self.clients.iter_mut().find(|c| c.role == Role::Command(pid)) {
                client.tell(&Reply::CommandEnded(exit_code(status)));
                client.role = Role::Finished;
            }
        }
        None
    }

    /// Returns how many bytes were dropped in all.
    pub fn drain_output(&mut self) -> u64 {
        self.output.iter_mut().for_each(Pump::drain);
        self.dropped_bytes()
    }

    fn dropped_bytes(&self) -> u64 {
        self.output.iter().map(|pump| pump.dropped_bytes).sum()
    }

    fn next_report(&self) -> Option<Duration> {
        let Reported { bytes, at, pause } = self.reported;
        (self.dropped_bytes() > bytes).then(|| pause.saturating_sub(at.elapsed()))
    }

    fn report_dropped_output(&mut self) {
        if self.next_report() == Some(Duration::ZERO) {
            let pause = (self.reported.pause * 2).clamp(FIRST_REPORT_PAUSE, LONGEST_REPORT_PAUSE);
            self.reported = Reported { bytes: self.dropped_bytes(), at: Instant::now(), pause };
            self.tell_watchers(&Reply::Dropped(self.reported.bytes));
        }
    }

    /// Whether anyone was told.
    pub fn tell_watchers(&self, reply: &Reply) -> bool {
        let watchers = self.clients.iter().filter(|client| client.role == Role::Watcher);
        watchers.filter(|watcher| watcher.tell(reply)).count() > 0
    }
}

impl Client {
    fn tell(&self, reply: &Reply) -> bool {
        self.channel.send(reply, &[]).is_ok()
    }

    fn handle(&mut self, task: Pid, started: &Started, around: &Surroundings, dropped_bytes: u64) {
        self.role = match (self.role, self.channel.receive()) {
            (role, Err(error)) if error.kind() == io::ErrorKind::WouldBlock => role,
            (Role::New, Ok(Some((Request::Watch, _)))) => {
                self.tell(&Reply::Running(started.clone()));
                if dropped_bytes > 0 {
                    self.tell(&Reply::Dropped(dropped_bytes));
                }
                Role::Watcher
            }
            (Role::New, Ok(Some((Request::Signal(signal), _)))) => {
                send_signal(task, signal);
                self.tell(&Reply::Done);
                Role::Finished
            }
            (Role::New, Ok(Some((Request::Exec(request), mut fds)))) => {
                self.input = (fds.len() > 4).then(|| fds.pop()).flatten();
                self.tell(&Reply::Done);
                start_command(&request, fds, around).map_or(Role::Finished, Role::Command)
            }
            (role @ Role::Command(_), Ok(Some((Request::EndInput, _)))) => {
                self.input = None;
                role
            }
            (Role::Command(pid), _) => {
                kill_with_group(pid);
                Role::Finished
            }
            _ => Role::Finished,
        };
    }
}

/// The command reports to the agent directly, so one that hangs in its setup holds up nothing here.
fn start_command(request: &ExecRequest, fds: Vec<OwnedFd>, around: &Surroundings) -> Option<Pid> {
    let mut fds = fds.into_iter();
    let report = Channel(fds.next()?);
    let stdio = match request.tty {
        Some(size) => Stdio::Terminal(size),
        None => Stdio::Files([fds.next()?, fds.next()?, fds.next()?]),
    };
    let spawned = match request.argv.first() {
        Some(program) => around.spawn(program, &request.argv, stdio, &report),
        None => Err(StartError::Invalid("no command was given".into())),
    };
    spawned.map_err(|error| report.report(Err(error))).ok()
}

fn send_signal(task: Pid, signal: i32) {
    // SAFETY: `kill` touches no memory. rustix has no safe form of the real-time signals.
    unsafe { libc::kill(task.as_raw_pid(), signal) };
}
