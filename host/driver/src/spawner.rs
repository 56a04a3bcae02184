//! A small process with one thread, which forks the supervisors.
//!
//! A fork of it is quicker than starting a program, and shares nearly all its memory. It never
//! reads an order, so no task's secrets are copied into another's supervisor.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use piton_os::{self as os, Context};
use rustix::fs::{MemfdFlags, Mode, memfd_create};
use tokio::sync::Mutex;

use crate::record::Prepared;
use crate::sandbox::{Inherited, Shield, Template};
use crate::supervisor::{self, Order};
use crate::sys::{self, Title};
use crate::title::{MAX_TITLE_BYTES, SUPERVISOR_NAME};
use crate::wire::{AsyncChannel, Channel};

/// The `argv[0]` under which the agent's own program becomes the spawner.
const NAME: &str = "piton-spawner";
piton_os::helper!(NAME, main);

/// The agent's handle. The process is started on first use, and again if it has died.
#[derive(Default)]
pub struct Spawner(Mutex<Option<Running>>);

struct Running {
    child: Child,
    channel: AsyncChannel,
}

impl Spawner {
    /// The request is a single message, so the agent's death cannot cut it short.
    pub async fn submit(&self, prepared: Prepared, order: &Order) -> io::Result<()> {
        let mut file = File::from(memfd_create("piton-order", MemfdFlags::CLOEXEC)?);
        file.write_all(&serde_json::to_vec(order)?)?;
        let fds = [prepared.record.as_fd(), prepared.listener.as_fd(), file.as_fd()];
        let isolated = order.launch.isolation.is_some();

        let mut slot = self.0.lock().await;
        if let Some(running) = &*slot
            && running.channel.send(&isolated, &fds).await.is_ok()
        {
            return Ok(());
        }
        let running = slot.insert(Running::start().context("start the spawner")?);
        running.channel.send(&isolated, &fds).await.context("reach the spawner")
    }
}

impl Running {
    fn start() -> io::Result<Self> {
        let (ours, theirs) = Channel::pair()?;
        let channel = AsyncChannel::new(ours)?;
        let child = Command::new("/proc/self/exe")
            .arg0(NAME)
            .arg(" ".repeat(SUPERVISOR_NAME.len() + MAX_TITLE_BYTES))
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| name == "LD_LIBRARY_PATH"))
            .stdin(theirs.0)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self { child, channel })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Serves the socket on standard input until the agent closes it.
fn main(_: Vec<String>) -> i32 {
    serve().is_err().into()
}

fn serve() -> io::Result<()> {
    let agent = detach()?;
    let (title, boot, ids) = (Title::locate(), os::boot_id(), os::IdMap::current());
    title.set(NAME, "");
    let mut inherited =
        Inherited { title, boot, ids, template: Err(String::new()), shield: Err(String::new()) };
    while let Some((isolated, fds)) = agent.receive::<bool>()? {
        let Ok([record, listener, order]) = <[OwnedFd; 3]>::try_from(fds) else { continue };
        if isolated && inherited.template.is_err() {
            inherited.template = Template::create().map_err(|error| error.to_string());
        }
        if isolated && inherited.shield.is_err() && ids != os::IdMap::Single {
            inherited.shield = Shield::create(ids).map_err(|error| error.to_string());
        }
        // If the fork fails, dropping the record tells the agent that nothing started.
        if let Ok(None) = sys::fork() {
            drop(agent);
            let prepared = Prepared { record: record.into(), listener };
            sys::exit_after(|| supervisor::main(prepared, order.into(), &inherited));
        }
    }
    Ok(())
}

/// Lets go of everything of the agent's but the socket, which it returns.
fn detach() -> io::Result<Channel> {
    // SAFETY: nothing in this process owns a descriptor yet.
    unsafe { sys::close_all_but(&[]) }?;
    sys::block_all_signals();
    sys::reap_automatically(true);
    rustix::process::setsid()?;
    rustix::process::chdir("/")?;
    rustix::process::umask(Mode::WGRP | Mode::WOTH);
    let agent = Channel(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    Ok(agent)
}
