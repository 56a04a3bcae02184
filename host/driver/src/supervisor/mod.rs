//! The process that holds one run of a task, whether or not the agent is up.

mod capabilities;
mod command;
mod output;
mod program;
mod seccomp;
mod serve;
mod user;

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;
use std::time::SystemTime;

pub use capabilities::is_harmless;
use command::{Stdio, Surroundings};
use piton_os::{self as os, Context};
use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};
use serde::{Deserialize, Serialize};
use serve::Server;
pub use user::User;

use super::cgroup::Cgroup;
use super::procfs::{self, ProcessId};
use super::record::{Begun, Outcome, Prepared, Record, Started};
use super::sandbox::{Inherited, Plan, Sandbox};
use super::sys::{self, Signals, Title};
use super::title::{GUARD_NAME, SUPERVISOR_NAME, title_of};
use super::wire::{Channel, PROTOCOL, Reply};
use super::{Exit, Fence, Launch, Processes, StartError, Usage, WindowSize};

const TERMINAL: WindowSize = WindowSize { rows: 24, cols: 80 };

/// What the agent hands to a new supervisor.
#[derive(Serialize, Deserialize)]
pub struct Order {
    pub launch: Launch,
    pub cgroup: Option<Cgroup>,
}

pub fn main(Prepared { record, listener }: Prepared, order: File, inherited: &Inherited) {
    let (order, signals) = match begin(&record, order, inherited) {
        Ok(begun) => begun,
        Err(error) => return drop(record.write::<Outcome>(&Err(error.into()))),
    };
    let mut server = Server::new(listener, signals);
    let status = supervise(&order, inherited, &record, &mut server);

    kill_descendants();
    order.launch.fence.iter().for_each(Fence::flush);
    let dropped_bytes = server.drain_output();
    let out_of_processes = order.cgroup.as_ref().is_some_and(Cgroup::ran_out_of_processes);
    let out_of_memory = order.cgroup.as_ref().is_some_and(Cgroup::ran_out_of_memory);
    let usage = Some(usage(order.cgroup.as_ref()));
    // The agent tries again when it destroys the run, and can report a failure.
    let _ = order.cgroup.as_ref().map(Cgroup::remove);
    let outcome = status.map_err(StartError::shortened).map(|status| Exit {
        out_of_memory: out_of_memory && exit_code(status) != 0,
        out_of_processes,
        dropped_bytes,
        usage,
        ..Exit::new(exit_code(status), status.terminating_signal())
    });
    // If even the reserved space fails, only an agent that is watching learns the status.
    let _ = record.write::<Outcome>(&outcome);
    if let Ok(exit) = outcome
        && !server.tell_watchers(&Reply::Ended(exit))
    {
        // With no agent to save it, the status must survive a power cut here.
        let _ = record.sync();
    }
    // The record is final by the time that waiting clients see the socket close.
    drop(record);
}

fn begin(record: &Record, mut file: File, inherited: &Inherited) -> io::Result<(Order, Signals)> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    drop(file);
    let order: Order = serde_json::from_slice(&bytes)?;
    let run_dir = title_of(&order.launch.run_dir);

    process::setsid()?;
    sys::reap_automatically(false);
    if order.launch.isolation.as_ref().is_none_or(|it| it.processes == Processes::Host) {
        leave_guard_behind(inherited.title, &run_dir).context("create the task's supervisor")?;
    }
    inherited.title.set(SUPERVISOR_NAME, &run_dir);
    process::set_child_subreaper(Some(process::getpid()))?;
    let signals = Signals::new(&serve::SIGNALS)?;
    let supervisor = ProcessId::of(process::getpid());
    record.write(&Begun {
        boot: inherited.boot.clone(),
        supervisor,
        cgroup: order.cgroup.clone(),
    })?;
    Ok((order, signals))
}

/// Returns in a child. The parent stays to inherit and kill the task's processes if the supervisor
/// is killed, as a PID namespace does for an isolated task. It holds the record until then.
fn leave_guard_behind(title: Title, run_dir: &str) -> io::Result<()> {
    process::set_child_subreaper(Some(process::getpid()))?;
    let Some(supervisor) = sys::fork()? else { return Ok(()) };
    sys::exit_after(|| {
        title.set(GUARD_NAME, run_dir);
        let _ =
            rustix::io::retry_on_intr(|| process::waitpid(Some(supervisor), WaitOptions::empty()));
        kill_descendants();
    })
}

/// Starts the task, and serves requests until the task's own process has ended.
fn supervise(
    Order { launch, cgroup }: &Order,
    inherited: &Inherited,
    record: &Record,
    server: &mut Server,
) -> Result<WaitStatus, StartError> {
    os::take_over_listener(&server.listener)?;
    let network = launch
        .network_namespace
        .as_ref()
        .map(|path| File::open(path).context(format_args!("open the network namespace {path:?}")));
    let network = network.transpose()?;
    let network = network.as_ref().map(AsFd::as_fd);
    let limits = cgroup.as_ref().zip(launch.limits.as_ref());
    let join_files = limits.map(|(cgroup, limits)| cgroup.create(limits)).transpose()?;
    let cgroup = limits.map(|(cgroup, _)| cgroup);
    let plan = launch.isolation.as_ref().map(|isolation| Plan {
        launch,
        isolation,
        network,
        cgroup,
        inherited,
    });
    let mut sandbox = plan.map(Sandbox::begin).transpose()?;

    // Init builds the mounts meanwhile.
    let privileges = launch.isolation.as_ref().map(capabilities::Granted::new).transpose()?;
    let [stdout, stderr] = output::open(&launch.output, &mut server.output)?;
    // Nothing is ever written to the pipe, and it stays open for as long as the task runs.
    let (stdin, _writer) = match launch.interactive {
        true => sys::pipe().map(|(reader, writer)| (reader, Some(writer)))?,
        false => (output::null()?, None),
    };
    let stdio =
        if launch.tty { Stdio::Terminal(TERMINAL) } else { Stdio::Files([stdin, stdout, stderr]) };
    sandbox.iter_mut().filter(|it| it.init.is_some()).try_for_each(Sandbox::finish)?;
    let init = sandbox.as_ref().and_then(|sandbox| sandbox.init).map(ProcessId::of);
    let Inherited { ids, shield, .. } = inherited;
    let mut surroundings = Surroundings {
        launch,
        ids: *ids,
        cgroup: join_files,
        network,
        sandbox,
        privileges,
        shield,
    };

    if launch.fence.as_ref().is_some_and(|fence| fence.lease.has_run_out()) {
        return Err(StartError::System("its lease on its volumes has run out".into()));
    }
    let (report, theirs) = Channel::pair()?;
    let task = surroundings.spawn(&launch.program, &launch.argv, stdio, &theirs)?;
    drop(theirs);
    let started =
        Started { task: ProcessId::of(task), init, at: SystemTime::now(), protocol: PROTOCOL };
    while let Some(mut fds) = report.receive_report()? {
        server
            .output
            .first_mut()
            .zip(fds.pop())
            .into_iter()
            .for_each(|(pump, terminal)| pump.read_from(terminal));
    }
    surroundings.sandbox.iter_mut().filter(|it| it.init.is_none()).try_for_each(Sandbox::finish)?;
    // The task runs now, so nothing may be reported as a failure to start any more.
    let _ = record.write(&started);
    let status = server.serve(task, &started, &surroundings);
    let _ = process::kill_process_group(task, Signal::KILL);
    Ok(status)
}

/// It follows [`kill_descendants`], so that every process of the run has been counted.
fn usage(cgroup: Option<&Cgroup>) -> Usage {
    let reaped = sys::usage_of_children();
    Usage {
        cpu_time: cgroup.and_then(|it| it.stats().ok()).map_or(reaped.cpu_time, |it| it.cpu_time),
        peak_memory_bytes: cgroup
            .and_then(|it| it.peak_memory_bytes().ok())
            .unwrap_or(reaped.peak_memory_bytes),
    }
}

/// Returns when this process, a subreaper, has no descendant left.
fn kill_descendants() {
    loop {
        match process::wait(WaitOptions::NOHANG) {
            Ok(Some(_)) | Err(Errno::INTR) => {}
            Ok(None) => {
                // A child's PID cannot be reused before it is reaped. Its own children come next.
                let children = procfs::children(std::process::id());
                children.into_iter().filter_map(procfs::to_pid).for_each(kill_with_group);
                let _ = process::wait(WaitOptions::empty());
            }
            Err(_) => return,
        }
    }
}

/// Kills an unreaped child, and the process group that it leads, if any.
fn kill_with_group(child: Pid) {
    let _ = process::kill_process(child, Signal::KILL);
    let _ = process::kill_process_group(child, Signal::KILL);
}

fn exit_code(status: WaitStatus) -> i32 {
    status.exit_status().unwrap_or_else(|| 128 + status.terminating_signal().unwrap_or_default())
}
