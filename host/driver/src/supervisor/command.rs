//! Starts a process in a task's surroundings. The task itself and `exec` commands go the same way.

use std::convert::Infallible;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use piton_os::{Context, IdMap};
use piton_spec::job::Vars;
use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::process::{self, DumpableBehavior, Pid, Resource, Rlimit, Signal};
use rustix::pty::{self, OpenptFlags};
use rustix::stdio;

use super::capabilities::Granted;
use super::program;
use super::user::User;
use crate::cgroup::JoinFiles;
use crate::sandbox::{self, Sandbox, Shield};
use crate::wire::Channel;
use crate::{Launch, Output, Privileges, StartError, WindowSize, rlimit, sys};

/// The usual soft limit. Programs that use `select` break above it, and others raise it themselves.
const OPEN_FILES: u64 = 1024;

pub struct Surroundings<'a> {
    pub launch: &'a Launch,
    pub ids: IdMap,
    pub cgroup: Option<JoinFiles>,
    pub network: Option<BorrowedFd<'a>>,
    pub sandbox: Option<Sandbox<'a>>,
    /// `None` for a task on the host, which keeps whatever its user has.
    pub privileges: Option<Granted>,
    pub shield: &'a Result<Shield, String>,
}

pub enum Stdio {
    Files([OwnedFd; 3]),
    /// A new terminal, whose master is sent as a report.
    Terminal(WindowSize),
}

impl Surroundings<'_> {
    /// The child sends any failure to `report`, and closes it by executing the program.
    pub fn spawn(
        &self,
        program: &str,
        argv: &[String],
        stdio: Stdio,
        report: &Channel,
    ) -> Result<Pid, StartError> {
        let direct = self.cgroup.as_ref().and_then(JoinFiles::fork_inside);
        let to_join = self.cgroup.as_ref().filter(|_| direct.is_none());
        match direct.map_or_else(sys::fork, Ok).context("create a process")? {
            Some(pid) => Ok(pid),
            None => sys::exit_after(|| {
                let Err(error) = self.become_program(program, argv, &stdio, to_join, report);
                report.report(Err(error));
            }),
        }
    }

    fn become_program(
        &self,
        program: &str,
        argv: &[String],
        stdio: &Stdio,
        cgroup: Option<&JoinFiles>,
        report: &Channel,
    ) -> Result<Infallible, StartError> {
        let supervisor = process::getppid();
        let (launch, wanted) = (self.launch, self.launch.user.as_deref());
        let mut env = launch.env.clone();
        let mut user = None;
        if !launch.has_image() {
            // Before the task's mounts are in view, since one of them could cover /etc/passwd.
            user = wanted.map(User::on_host).transpose()?;
            match &user {
                Some(user) => introduce(user, &mut env),
                None => introduce(&User::of_agent(self.ids)?, &mut env),
            }
        }
        self.enter(stdio, cgroup, report)?;
        if launch.has_image() {
            let found = User::in_image(wanted.unwrap_or("0"))?;
            env.entry("HOME".into()).or_insert_with(|| found.home.clone());
            let hostname = || rustix::system::uname().nodename().to_string_lossy().into_owned();
            env.entry("HOSTNAME".into()).or_insert_with(hostname);
            if launch.tty {
                env.entry("TERM".into()).or_insert_with(|| "xterm".into());
            }
            user = wanted.map(|_| found);
        }
        let owner = user.as_ref().filter(|_| self.ids != IdMap::Single);
        if let Stdio::Terminal(size) = stdio {
            open_terminal(*size, owner, report).context("open a terminal in the task")?;
        }
        if let Some(owner) = owner.filter(|_| matches!(launch.output, Output::Paths { .. })) {
            [stdio::stdout(), stdio::stderr()].into_iter().for_each(|fd| hand_over_fifo(fd, owner));
        }
        let dir = &launch.work_dir;
        sandbox::open_place(dir).and_then(|dir| Ok(process::fchdir(dir)?)).map_err(|error| {
            StartError::Invalid(format!("cannot use {dir:?} as the working directory: {error}"))
        })?;

        // Before the change of user, after which no limit can be raised.
        rlimit::apply(&launch.rlimits).map_err(|error| StartError::Invalid(error.to_string()))?;

        let is_plain = self.privileges.as_ref().is_some_and(|granted| !granted.has_added);
        if is_plain && owner.is_some_and(|user| !user.is_root()) {
            self.shield.as_ref().map_err(|why| StartError::System(why.clone()))?.enter()?;
        }
        match &self.privileges {
            Some(granted) => granted.apply(user.as_ref(), self.ids),
            None => owner.map_or(Ok(()), User::assume),
        }
        .context("take on the task's user and capabilities")?;

        // A change of user clears this, so it comes last.
        process::set_parent_process_death_signal(Some(Signal::KILL))
            .context("follow the parent")?;
        if process::getppid() != supervisor {
            return Err(StartError::System("the supervisor has died".into()));
        }
        sys::reset_signals();
        Err(program::execute(program, argv, &env))
    }

    /// Moves into the task's cgroup and namespaces, and lets go of everything of the supervisor's.
    fn enter(
        &self,
        stdio: &Stdio,
        cgroup: Option<&JoinFiles>,
        report: &Channel,
    ) -> Result<(), StartError> {
        if let Some(score) = self.launch.oom_score_adj {
            std::fs::write("/proc/self/oom_score_adj", score.to_string())
                .context("set oom_score_adj")?;
        }
        // The task can see this process already, and must not reach the host through it.
        process::set_dumpable_behavior(DumpableBehavior::NotDumpable).map_err(io::Error::from)?;
        process::setsid().map_err(io::Error::from)?;
        cgroup.map(JoinFiles::join).transpose()?;
        self.network.map(sandbox::join_network).transpose()?;
        self.sandbox.as_ref().map(Sandbox::enter).transpose()?;
        let is_confined = self
            .launch
            .isolation
            .as_ref()
            .is_some_and(|it| !matches!(it.privileges, Privileges::Full));
        // As in Docker. Programs find a version 1 cgroup by its mount alone.
        if is_confined && self.cgroup.as_ref().is_some_and(JoinFiles::is_unified) {
            sandbox::hide_outer_cgroups()?;
        }
        if let Stdio::Files(files) = stdio {
            redirect(files.each_ref())?;
        }
        let Rlimit { maximum, .. } = process::getrlimit(Resource::Nofile);
        let current = Some(maximum.map_or(OPEN_FILES, |maximum| maximum.min(OPEN_FILES)));
        process::setrlimit(Resource::Nofile, Rlimit { current, maximum })
            .map_err(io::Error::from)?;
        let kept: Vec<_> = self.shield.iter().map(AsFd::as_fd).chain([report.as_fd()]).collect();
        // Otherwise a program's path that starts with /proc/self/fd could lead out of the sandbox.
        // SAFETY: this process executes a program or exits, and drops nothing of the supervisor's.
        Ok(unsafe { sys::close_all_but(&kept) }?)
    }
}

/// Sets the variables that say who the task is, unless it has them.
fn introduce(user: &User, env: &mut Vars) {
    for (name, value) in user.variables() {
        env.entry(name).or_insert(value);
    }
}

fn redirect([input, output, error]: [&OwnedFd; 3]) -> io::Result<()> {
    stdio::dup2_stdin(input)?;
    stdio::dup2_stdout(output)?;
    Ok(stdio::dup2_stderr(error)?)
}

/// The terminal comes from the task's own /dev/pts, so that it has a name there.
fn open_terminal(size: WindowSize, owner: Option<&User>, report: &Channel) -> io::Result<()> {
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let master = rustix::fs::open("/dev/ptmx", flags, Mode::empty())?;
    pty::unlockpt(&master)?;
    size.apply(&master)?;
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let terminal = pty::ioctl_tiocgptpeer(&master, flags)?;
    rustix::fs::fchown(&terminal, owner.map(|owner| owner.uid), None)?;
    process::ioctl_tiocsctty(&terminal)?;
    redirect([&terminal; 3])?;
    report.report(Ok(&[master.as_fd()]));
    Ok(())
}

/// Lets the task open it again, as `/dev/stdout`. If that fails, the task can still write to it.
fn hand_over_fifo(fd: BorrowedFd, owner: &User) {
    if fs::fstat(fd).is_ok_and(|it| FileType::from_raw_mode(it.st_mode) == FileType::Fifo) {
        _ = fs::fchown(fd, Some(owner.uid), None);
    }
}
