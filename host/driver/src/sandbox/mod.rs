//! An isolated task's namespaces, and the process that builds them.
//!
//! That is an init, which then holds them: PID 1 ignores every signal that it does not handle, and
//! most programs do not expect that. The task is the supervisor's child, and joins init's
//! namespaces. A task that is to be PID 1 builds them itself.

mod binds;
mod cover;
mod kernel;
mod mount_point;
mod root;
mod seed;
mod shield;
mod template;
mod tree;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use binds::Binds;
use kernel::KernelMounts;
pub use mount_point::open as open_place;
use piton_os::Context;
use root::RootMount;
use rustix::process::{self, DumpableBehavior, Pid, Signal};
use rustix::thread::{self, CapabilitySet, CapabilitySets, LinkNameSpaceType, UnshareFlags};
pub use shield::Shield;
pub use template::Template;

use super::cgroup::Cgroup;
use super::sys::Title;
use super::wire::Channel;
use super::{Isolation, Launch, Privileges, Processes, StartError, sys};

/// What the spawner works out once for all its supervisors.
pub struct Inherited {
    pub title: Title,
    pub boot: String,
    pub ids: piton_os::IdMap,
    pub template: Result<Template, String>,
    pub shield: Result<Shield, String>,
}

/// Dropping it ends init, and with it every process in the namespaces.
pub struct Sandbox<'a> {
    pub init: Option<Pid>,
    channel: Channel,
    /// Set until the task's own process has built it, with the channel that it reports on.
    unbuilt: Option<(Plan<'a>, Channel)>,
    namespaces: Vec<OwnedFd>,
}

/// What a sandbox is built from.
pub struct Plan<'a> {
    pub launch: &'a Launch,
    pub isolation: &'a Isolation,
    pub network: Option<BorrowedFd<'a>>,
    /// It must exist already.
    pub cgroup: Option<&'a Cgroup>,
    pub inherited: &'a Inherited,
}

impl<'a> Sandbox<'a> {
    /// Starts init, if there is to be one. This process's later children are in the PID namespace.
    pub fn begin(plan: Plan<'a>) -> Result<Self, StartError> {
        if plan.isolation.processes != Processes::Host {
            unshare(UnshareFlags::NEWPID).context("create a PID namespace")?;
        }
        let (channel, theirs) = Channel::pair()?;
        if plan.isolation.processes == Processes::Own {
            return Ok(Self {
                init: None,
                channel,
                unbuilt: Some((plan, theirs)),
                namespaces: Vec::new(),
            });
        }
        let Some(init) = sys::fork().context("create the task's init process")? else {
            sys::exit_after(|| {
                plan.inherited.title.set("piton-init", "");
                if let Err(error) =
                    plan.build().and_then(|namespaces| Ok(hold(namespaces, &theirs)?))
                {
                    theirs.report(Err(error));
                }
            })
        };
        Ok(Self { init: Some(init), channel, unbuilt: None, namespaces: Vec::new() })
    }

    /// Waits until the task's file system is built.
    pub fn finish(&mut self) -> Result<(), StartError> {
        self.unbuilt = None;
        let died = || StartError::System("the task's first process was killed".into());
        self.namespaces = self.channel.receive_report()?.ok_or_else(died)?;
        Ok(())
    }

    /// For a new process. The first builds the sandbox if there is no init.
    pub fn enter(&self) -> Result<(), StartError> {
        if let Some((plan, supervisor)) = &self.unbuilt {
            let namespaces = plan.build()?;
            supervisor.report(Ok(&Vec::from_iter(namespaces.iter().map(AsFd::as_fd))));
        }
        let enter = |fd: &OwnedFd| thread::move_into_link_name_space(fd.as_fd(), None);
        Ok(self.namespaces.iter().try_for_each(enter).context("enter the task's namespaces")?)
    }
}

/// Makes this process see its cgroup as the top one, which is what is mounted for it.
pub fn hide_outer_cgroups() -> io::Result<()> {
    unshare(UnshareFlags::NEWCGROUP).context("create a cgroup namespace")
}

pub fn join_network(namespace: BorrowedFd) -> io::Result<()> {
    thread::move_into_link_name_space(namespace, Some(LinkNameSpaceType::Network))
        .context("join the task's network namespace")
}

fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    // SAFETY: the helper processes have one thread, so nothing shares their descriptor table.
    Ok(unsafe { thread::unshare_unsafe(namespaces) }?)
}

impl Plan<'_> {
    /// Takes what the task needs from the host as detached mounts, then puts them together in a
    /// namespace that never held anything else. Returns the namespaces that it made.
    fn build(&self) -> Result<Vec<File>, StartError> {
        let Self { launch, isolation, inherited, .. } = *self;
        let template =
            inherited.template.as_ref().map_err(|why| StartError::System(why.clone()))?;
        process::set_parent_process_death_signal(Some(Signal::KILL))
            .context("follow the parent")?;
        self.network.map(join_network).transpose()?;
        let mut made = vec!["mnt"];
        if !isolation.has_hosts_ipc {
            unshare(UnshareFlags::NEWIPC).context("create an IPC namespace")?;
            made.push("ipc");
        }
        if launch.has_image() || isolation.hostname.is_some() {
            unshare(UnshareFlags::NEWUTS).context("create a UTS namespace")?;
            made.push("uts");
        }
        if let Some(name) = &isolation.hostname {
            rustix::system::sethostname(name.as_bytes()).context("set the task's host name")?;
        }

        let privileged = matches!(isolation.privileges, Privileges::Full);
        let root = RootMount::gather(isolation, &launch.run_dir, inherited.ids, privileged)?;
        for (dir, of_image) in &isolation.seeded {
            seed::create(dir, &root, of_image.as_deref())
                .context(format_args!("create the volume {dir:?}"))?;
        }
        let binds = Binds::gather(isolation, &launch.run_dir, privileged)?;
        let kernel = KernelMounts::gather(isolation, self.cgroup, privileged)?;

        template.enter_copy()?;
        root.enter(isolation)?;
        kernel.attach()?;
        let namespaces = made.iter().map(|name| File::open(format!("/proc/self/ns/{name}")));
        let namespaces = namespaces.collect::<io::Result<_>>()?;
        binds.attach()?;
        root.finish(&launch.work_dir, isolation.read_only_root)?;
        Ok(namespaces)
    }
}

/// Gives up everything that a task could misuse, then sleeps until the supervisor hangs up.
fn hold(namespaces: Vec<File>, supervisor: &Channel) -> io::Result<()> {
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    thread::set_no_new_privs(true)?;
    thread::set_capabilities(None, sets)?;
    sys::reap_automatically(true);
    let fds: Vec<_> = namespaces.iter().map(AsFd::as_fd).collect();
    // SAFETY: this process exits without dropping anything of the supervisor's.
    unsafe { sys::close_all_but(&[&fds[..], &[supervisor.as_fd()]].concat()) }?;
    supervisor.report(Ok(&fds));
    drop(namespaces);
    supervisor.receive::<()>().map(drop)
}
