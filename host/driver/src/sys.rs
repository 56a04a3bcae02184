//! Process plumbing that rustix leaves to libc. Except for [`pipe`], it is only for the helper
//! processes, which have a single thread.

use std::ffi::CString;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use piton_os::read_stat;
use rustix::fs::Mode;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::Pid;

use crate::launch::Usage;

const CLONE_INTO_CGROUP: u64 = 1 << 33;

/// A pipe that a task can open again as `/dev/stdout`, whoever its user is. The read end is first.
pub fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    let (read, write) = pipe_with(PipeFlags::CLOEXEC)?;
    rustix::fs::fchmod(&read, Mode::from_raw_mode(0o666))?;
    Ok((read, write))
}

/// Returns the child's PID, and `None` in the child.
pub fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: there is no other thread, so no lock is held.
    match unsafe { libc::fork() } {
        ..0 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid)),
    }
}

/// Forks straight into a version 2 cgroup. Moving there later would take milliseconds.
pub fn fork_into(cgroup: BorrowedFd) -> io::Result<Option<Pid>> {
    // The kernel's `clone_args`: the flags come first, the exit signal fifth and the cgroup last.
    let mut args = [0_u64; 11];
    args[0] = CLONE_INTO_CGROUP;
    args[4] = libc::SIGCHLD.unsigned_abs().into();
    args[10] = cgroup.as_raw_fd().unsigned_abs().into();
    // SAFETY: as for `fork`. Without a new stack the child goes on with a copy of this one.
    match unsafe { libc::syscall(libc::SYS_clone3, args.as_ptr(), size_of_val(&args)) } {
        ..0 => Err(io::Error::last_os_error()),
        pid => Ok(i32::try_from(pid).ok().and_then(Pid::from_raw)),
    }
}

/// Ends a forked child after `body`, so that it never returns into its parent's code.
pub fn exit_after(body: impl FnOnce()) -> ! {
    let panicked = catch_unwind(AssertUnwindSafe(body)).is_err();
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(panicked.into()) }
}

/// Closes every descriptor above standard error, except those in `kept`.
///
/// # Safety
/// No owner of another descriptor may be used or dropped afterwards.
pub unsafe fn close_all_but(kept: &[BorrowedFd]) -> io::Result<()> {
    let mut kept: Vec<u32> = kept.iter().map(|fd| fd.as_raw_fd().unsigned_abs()).collect();
    kept.sort_unstable();
    let mut first = 3;
    for end in kept.into_iter().chain([u32::MAX]) {
        // SAFETY: the caller has given these descriptors up.
        if first < end && unsafe { libc::syscall(libc::SYS_close_range, first, end - 1, 0) } < 0 {
            return Err(io::Error::last_os_error());
        }
        first = first.max(end.saturating_add(1));
    }
    Ok(())
}

fn signal_set(initialise: unsafe extern "C" fn(*mut libc::sigset_t) -> i32) -> libc::sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: zeroes are a valid set, and both initialisers only write to it.
    unsafe {
        initialise(set.as_mut_ptr());
        set.assume_init()
    }
}

pub fn block_all_signals() {
    // SAFETY: the set is valid, and the old one is not asked for.
    unsafe {
        libc::sigprocmask(libc::SIG_SETMASK, &signal_set(libc::sigfillset), std::ptr::null_mut())
    };
}

/// Whether the kernel reaps this process's children by itself.
pub fn reap_automatically(on: bool) {
    // SAFETY: neither disposition runs any code.
    unsafe { libc::signal(libc::SIGCHLD, if on { libc::SIG_IGN } else { libc::SIG_DFL }) };
}

/// Ignored and blocked signals would outlast `execve`.
pub fn reset_signals() {
    // All zeroes is the default action. libc's wrapper would skip the signals that it reserves.
    let default = [0_u64; 8];
    let set_bytes = libc::SIGRTMAX() / 8;
    // SAFETY: the action is larger than the kernel's, and the old ones are not asked for.
    unsafe {
        for signal in 1..=libc::SIGRTMAX() {
            libc::syscall(libc::SYS_rt_sigaction, signal, default.as_ptr(), 0, set_bytes);
        }
        libc::sigprocmask(libc::SIG_SETMASK, &signal_set(libc::sigemptyset), std::ptr::null_mut());
    }
}

/// Blocked signals, as a descriptor to read them from.
pub struct Signals(OwnedFd);

impl Signals {
    pub fn new(signals: &[i32]) -> io::Result<Self> {
        let mut set = signal_set(libc::sigemptyset);
        // SAFETY: the set is valid, and the descriptor is new.
        unsafe {
            for signal in signals {
                libc::sigaddset(&raw mut set, *signal);
            }
            match libc::signalfd(-1, &raw const set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                ..0 => Err(io::Error::last_os_error()),
                fd => Ok(Self(OwnedFd::from_raw_fd(fd))),
            }
        }
    }

    pub fn take(&self) -> Option<i32> {
        let mut info = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(self, &mut info).ok()?;
        info.first_chunk().map(|number| i32::from_ne_bytes(*number))
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The memory of this process's arguments, which `ps` shows.
#[derive(Clone, Copy)]
pub struct Title {
    address: usize,
    length: usize,
}

impl Title {
    pub fn locate() -> Self {
        let range = read_stat(std::process::id()).and_then(|stat| stat.arg_start.zip(stat.arg_end));
        let (address, end) = range.unwrap_or_default();
        let [address, end] = [address, end].map(|it| usize::try_from(it).unwrap_or_default());
        Self { address, length: end.saturating_sub(address) }
    }

    pub fn set(self, name: &str, detail: &str) {
        if let Ok(name) = CString::new(name) {
            let _ = rustix::thread::set_name(&name);
        }
        let mut text = format!("{name}\0{detail}").into_bytes();
        text.truncate(self.length.saturating_sub(1));
        text.resize(self.length, 0);
        let target = std::ptr::with_exposed_provenance_mut(self.address);
        // SAFETY: the kernel says that this range holds the arguments, and nothing borrows them.
        unsafe { std::ptr::copy_nonoverlapping(text.as_ptr(), target, self.length) };
    }
}

/// What the children that this process has reaped used, with those that they reaped.
pub fn usage_of_children() -> Usage {
    // SAFETY: all zeroes are a valid `rusage`, and the call only writes to it.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage);
        usage
    };
    let micros = |time: libc::timeval| (time.tv_sec * 1_000_000 + time.tv_usec).unsigned_abs();
    Usage {
        cpu_time: Duration::from_micros(micros(usage.ru_utime) + micros(usage.ru_stime)),
        peak_memory_bytes: usage.ru_maxrss.unsigned_abs() << 10,
    }
}
