//! An isolated task's namespaces, and the init process that builds and holds them.
//!
//! Init is PID 1 only so that the task is not: PID 1 ignores every signal that it does not handle.
//! The task is the supervisor's child, and joins init's namespaces.

mod binds;
mod cover;
mod kernel;
mod mount_point;
mod root;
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

use super::sys::Title;
use super::wire::Channel;
use super::{Isolation, Launch, Privileges, StartError, sys};

/// What the spawner works out once for all its supervisors.
pub struct Inherited {
    pub title: Title,
    pub boot: String,
    pub ids: piton_os::IdMap,
    pub template: Result<Template, String>,
    pub shield: Result<Shield, String>,
}

/// Dropping it ends init, and with it every process in the namespaces.
pub struct Sandbox {
    pub init: Pid,
    channel: Channel,
    namespaces: Vec<OwnedFd>,
}

impl Sandbox {
    /// Starts init, if the task is isolated. This process's later children are in its PID namespace.
    pub fn begin(
        launch: &Launch,
        network: Option<BorrowedFd>,
        inherited: &Inherited,
    ) -> Result<Option<Self>, StartError> {
        let Some(isolation) = &launch.isolation else { return Ok(None) };
        let template =
            inherited.template.as_ref().map_err(|why| StartError::System(why.clone()))?;
        unshare(UnshareFlags::NEWPID).context("create a PID namespace")?;
        let (channel, theirs) = Channel::pair()?;
        let Some(init) = sys::fork().context("create the task's init process")? else {
            sys::exit_after(|| {
                inherited.title.set("piton-init", "");
                let built = build(launch, isolation, network, template, inherited);
                if let Err(error) = built.and_then(|namespaces| Ok(hold(namespaces, &theirs)?)) {
                    theirs.report(Err(error));
                }
            })
        };
        Ok(Some(Self { init, channel, namespaces: Vec::new() }))
    }

    /// Waits until init has built the task's file system.
    pub fn finish(mut self) -> Result<Self, StartError> {
        let died = || StartError::System("the task's init process was killed".into());
        self.namespaces = self.channel.receive_report()?.ok_or_else(died)?;
        Ok(self)
    }

    pub fn enter(&self) -> io::Result<()> {
        let enter = |fd: &OwnedFd| thread::move_into_link_name_space(fd.as_fd(), None);
        self.namespaces.iter().try_for_each(enter).context("enter the task's namespaces")
    }
}

pub fn join_network(namespace: BorrowedFd) -> io::Result<()> {
    thread::move_into_link_name_space(namespace, Some(LinkNameSpaceType::Network))
        .context("join the task's network namespace")
}

fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    // SAFETY: the helper processes have one thread, so nothing shares their descriptor table.
    Ok(unsafe { thread::unshare_unsafe(namespaces) }?)
}

/// Takes what the task needs from the host as detached mounts, then puts them together in a
/// namespace that never held anything else. Returns the mount and IPC namespaces.
fn build(
    launch: &Launch,
    isolation: &Isolation,
    network: Option<BorrowedFd>,
    template: &Template,
    inherited: &Inherited,
) -> Result<[File; 2], StartError> {
    process::set_parent_process_death_signal(Some(Signal::KILL)).context("follow the parent")?;
    network.map(join_network).transpose()?;
    unshare(UnshareFlags::NEWIPC).context("create an IPC namespace")?;
    let privileged = matches!(isolation.privileges, Privileges::Full);
    let root = RootMount::gather(&isolation.root, &launch.run_dir, inherited.ids, privileged)?;
    let binds = Binds::gather(isolation, &launch.run_dir, privileged)?;
    let kernel = KernelMounts::gather(privileged)?;

    template.enter_copy()?;
    root.enter()?;
    kernel.attach()?;
    let namespaces = [File::open("/proc/self/ns/mnt")?, File::open("/proc/self/ns/ipc")?];
    binds.attach()?;
    root.finish(&launch.work_dir, isolation.read_only_root)?;
    Ok(namespaces)
}

/// Gives up everything that a task could misuse, then sleeps until the supervisor hangs up.
fn hold(namespaces: [File; 2], supervisor: &Channel) -> io::Result<()> {
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    thread::set_no_new_privs(true)?;
    thread::set_capabilities(None, sets)?;
    sys::reap_automatically(true);
    let [mount, ipc] = namespaces.each_ref().map(AsFd::as_fd);
    // SAFETY: this process exits without dropping anything of the supervisor's.
    unsafe { sys::close_all_but(&[supervisor.as_fd(), mount, ipc]) }?;
    supervisor.report(Ok(&[mount, ipc]));
    drop(namespaces);
    supervisor.receive::<()>().map(drop)
}
