//! `ownership`: owners and modes, within the directories that the call may reach.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use cap_std::fs::{OpenOptions, OpenOptionsExt};
use piton_driver::User;
use piton_os::sync::blocking;
use piton_os::{IdMap, fd_path};
use piton_spec::hook::Access;
use piton_spec::interpolate::Room;
use rustix::fs::{AtFlags, FileType, Gid, Mode, OFlags, ResolveFlags, Uid};
use rustix::io::Errno;
use rustix::process::{getegid, geteuid};
use tokio_util::sync::CancellationToken;
use wasmtime::component::Linker;

use super::{Capability, bindings, files};
use crate::call::{HookCall, Reply};
use crate::subject::{TaskScope, Unknown};
use crate::tape::wire::{ToJson, Wire, record};
use crate::types::Error;

bindings! {
    ownership = "import piton:hook/ownership@1.0.0;",
    imports: { default: async | trappable },
    with: { "piton:hook/types": crate::types::wit },
}

record!(wit::Permissions { uid, gid, mode });

pub struct Ownership;

impl Capability for Ownership {
    fn link(&self, linker: &mut Linker<HookCall>) -> wasmtime::Result<()> {
        link(linker)
    }
}

/// A walk holds one descriptor for each level.
const MAX_DEPTH: usize = 512;

const SET_USER_ID: u32 = 0o4000;
const SET_GROUP_ID: u32 = 0o2000;

/// Does `work` on the file at a guest's path, off the async threads. The file is opened beneath
/// its root, and a symlink at the end of the path stands for itself.
async fn with_file<T: Wire + Send + 'static>(
    call: &mut HookCall,
    function: &str,
    arguments: &[(&str, &dyn ToJson)],
    path: &str,
    access: Access,
    work: impl FnOnce(OwnedFd, &CancellationToken) -> io::Result<T> + Send + 'static,
) -> Result<T, Error> {
    files::check_path(call.grants(), path, access).or_else(|why| call.refuse(why))?;
    let within = |root: &files::Root| {
        Some((root.clone(), Path::new(".").join(Path::new(path).strip_prefix(&root.guest).ok()?)))
    };
    let Some((root, relative)) = files::roots(call).iter().find_map(within) else {
        return call.refuse(format_args!("{path:?} is in no directory that this call may reach"));
    };
    if root.access < access {
        return call.refuse(format_args!(
            "{} is read-only; a job should mount it with read_only = true",
            root.guest
        ));
    }
    let abandoned = CancellationToken::new();
    let _on_drop = abandoned.clone().drop_guard();
    let exchange = call.tape.begin(function, &[&[("path", &path as _)], arguments].concat());
    let work = move || {
        let dir = root.open()?;
        let mut options = OpenOptions::new();
        options.read(true).custom_flags(libc::O_PATH | libc::O_NOFOLLOW);
        work(dir.open_with(relative, &options)?.into_std().into(), &abandoned)
    };
    exchange.or(async { explained(call, path, blocking(work).await) }).await
}

fn explained<T>(call: &mut HookCall, path: &str, outcome: io::Result<T>) -> Result<T, Error> {
    match outcome {
        Ok(value) => Ok(value),
        // cap-std's answer to a path that leads out has no errno, and neither have ours.
        Err(error) if error.raw_os_error().is_none() => {
            call.refuse(format_args!("{path:?}: {error}"))
        }
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Err(Error::Failed(format!(
            "{path:?}: that user or group is not mapped; an agent without root has only id 0, \
                 so leave it out, or run Piton as root"
        ))),
        Err(error) => Err(Error::Failed(format!("{path:?}: {error}"))),
    }
}

async fn task_user(task: &TaskScope) -> Result<(u32, u32), Error> {
    if task.spec.config.container.is_some() && IdMap::current() != IdMap::Single {
        return match task.live.user_in_image(task).await {
            Ok(user) => Ok((user.uid.as_raw(), user.gid.as_raw())),
            Err(Unknown { cause, recoverable: true }) => Err(Error::Recoverable(cause)),
            Err(Unknown { cause, .. }) => Err(Error::Failed(cause)),
        };
    }
    let expand = |name| task.alloc.facts.expand(name, &task.env(), &mut Room::default());
    let name = task.spec.runs_as().map(expand).transpose().map_err(Error::Failed)?;
    let Some(name) = name.filter(|_| IdMap::current() != IdMap::Single) else {
        return Ok((geteuid().as_raw(), getegid().as_raw()));
    };
    let user = User::on_host(&name).map_err(|error| Error::Failed(error.to_string()))?;
    Ok((user.uid.as_raw(), user.gid.as_raw()))
}

impl wit::Host for HookCall {
    async fn get(&mut self, path: String) -> Reply<wit::Permissions> {
        let read = |file, _: &CancellationToken| {
            let stat = rustix::fs::fstat(file)?;
            Ok(wit::Permissions { uid: stat.st_uid, gid: stat.st_gid, mode: stat.st_mode & 0o7777 })
        };
        Ok(with_file(self, "ownership.get", &[], &path, Access::Read, read).await)
    }

    async fn set_owner(
        &mut self,
        path: String,
        uid: Option<u32>,
        gid: Option<u32>,
        recursive: bool,
    ) -> Reply<()> {
        // The largest id is the kernel's way to say "no change".
        let id = |id: Option<u32>| id.filter(|id| *id != u32::MAX);
        let owner = (id(uid).map(Uid::from_raw), id(gid).map(Gid::from_raw));
        let change = move |file: OwnedFd, abandoned: &CancellationToken| {
            if recursive {
                change_owners_below(&file, owner, abandoned)?;
            }
            change_owner(file, owner)
        };
        let arguments: [(_, &dyn ToJson); _] =
            [("uid", &uid), ("gid", &gid), ("recursive", &recursive)];
        Ok(with_file(self, "ownership.set-owner", &arguments, &path, Access::Write, change).await)
    }

    async fn task_user(&mut self) -> Reply<(u32, u32)> {
        Ok(match self.task() {
            Ok(task) => self.tape.begin("ownership.task-user", &[]).or(task_user(&task)).await,
            Err(refusal) => Err(refusal),
        })
    }

    async fn set_mode(&mut self, path: String, mode: u32) -> Reply<()> {
        let change = move |file: OwnedFd, _: &CancellationToken| {
            let kind = FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode);
            let forbidden = if kind.is_dir() { SET_USER_ID } else { SET_USER_ID | SET_GROUP_ID };
            if !kind.is_dir() && !kind.is_file() {
                return Err(io::Error::other("only a file's or a directory's mode can be set"));
            } else if mode > 0o7777 || mode & forbidden != 0 {
                return Err(io::Error::other(format!("a hook may not set the mode {mode:04o}")));
            }
            Ok(rustix::fs::chmod(fd_path(&file), Mode::from_raw_mode(mode))?)
        };
        Ok(with_file(self, "ownership.set-mode", &[("mode", &mode)], &path, Access::Write, change)
            .await)
    }
}

type Owner = (Option<Uid>, Option<Gid>);

fn change_owner(file: impl AsFd, (uid, gid): Owner) -> io::Result<()> {
    Ok(rustix::fs::chownat(file, "", uid, gid, AtFlags::EMPTY_PATH)?)
}

/// Each entry is opened by name within its open parent, so a task that swaps a directory for a
/// symlink meanwhile cannot lead the walk out.
fn change_owners_below(
    top: &OwnedFd,
    owner: Owner,
    abandoned: &CancellationToken,
) -> io::Result<()> {
    let mut levels = Vec::from_iter(entries(top)?);
    while let Some(level) = levels.last_mut() {
        if abandoned.is_cancelled() {
            return Err(io::ErrorKind::Interrupted.into());
        }
        let Some(entry) = level.read().transpose()? else {
            levels.pop();
            continue;
        };
        let name = entry.file_name();
        if name == c"." || name == c".." {
            continue;
        }
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = match rustix::fs::openat2(
            level.fd()?,
            name,
            flags,
            Mode::empty(),
            ResolveFlags::NO_XDEV,
        ) {
            // Another mount, or a file that has just been removed.
            Err(Errno::XDEV | Errno::NOENT) => continue,
            file => file?,
        };
        change_owner(&file, owner)?;
        levels.extend(entries(&file)?);
        if levels.len() > MAX_DEPTH {
            return Err(io::Error::other(format!("it nests over {MAX_DEPTH} directories deep")));
        }
    }
    Ok(())
}

/// A directory's entries, or `None` for anything else.
fn entries(file: &OwnedFd) -> io::Result<Option<rustix::fs::Dir>> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    match rustix::fs::openat(file, ".", flags, Mode::empty()) {
        Err(Errno::NOTDIR) => Ok(None),
        dir => Ok(Some(rustix::fs::Dir::new(dir?)?)),
    }
}
