//! The host's directories and files that a task sees: system directories and the task's mounts.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use piton_os::{self as os, Context};
use piton_spec::job::{Propagation, Tmpfs};
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use rustix::mount::{MountAttrFlags, MountPropagationFlags, UnmountFlags, unmount};

use super::mount_point::{file_type, is_dir};
use super::root::SYSTEM_DIRS;
use super::tree::{DATA_ONLY, NO_DEVICES, NO_SETUID, READ_ONLY, Tree};
use super::{cover, mount_point};
use crate::{Authority, Isolation, Mount, Root, StartError};

/// The kernel asks for another try when something is mounted or renamed while it resolves `..`.
const RESOLVE_ATTEMPTS: usize = 64;

pub struct Binds {
    system: Vec<Bind>,
    /// Paths that are taken out of the system directories, each before those inside it.
    left_out: Vec<PathBuf>,
    /// Outer ones first.
    requested: Vec<Bind>,
}

struct Bind {
    tree: Tree,
    source: PathBuf,
    destination: PathBuf,
    propagation: Propagation,
    /// Where the agent's own files would show through this mount.
    hidden: Option<PathBuf>,
}

impl Binds {
    pub fn gather(
        isolation: &Isolation,
        run_dir: &Path,
        privileged: bool,
    ) -> Result<Self, StartError> {
        let private = isolation.data_dir.canonicalize()?;
        let gather = |mount: &Mount| Bind::gather(mount, &private, run_dir, privileged);
        let mut system = Vec::new();
        if matches!(isolation.root, Root::HostSystem) {
            let is_real = |dir: &&Path| dir.symlink_metadata().is_ok_and(|dir| dir.is_dir());
            for dir in SYSTEM_DIRS.iter().map(Path::new).filter(is_real) {
                system.push(gather(&read_only(dir, dir))?);
            }
        }
        let mut requested = isolation.mounts.iter().map(gather).collect::<Result<Vec<_>, _>>()?;
        for tmpfs in &isolation.tmpfs {
            requested.push(Bind::of_tmpfs(tmpfs)?);
        }
        // An image has them in its own root.
        if matches!(isolation.root, Root::HostSystem) {
            for (number, (destination, text)) in isolation.files.iter().enumerate() {
                let source = run_dir.join(format!("file-{number}"));
                std::fs::write(&source, text).context(format_args!("write {source:?}"))?;
                requested.insert(0, gather(&read_only(&source, destination))?);
            }
        }
        requested.sort_by_key(|bind| bind.destination.components().count());
        let mut left_out: Vec<_> = isolation.hidden.iter().filter_map(|it| real_path(it)).collect();
        left_out.retain(|path| {
            system
                .iter()
                .any(|bind| path.starts_with(&bind.destination) && *path != bind.destination)
        });
        left_out.sort();
        left_out.dedup_by(|inner, outer| inner.starts_with(outer));
        Ok(Self { system, left_out, requested })
    }

    pub fn attach(self) -> Result<(), StartError> {
        for bind in &self.system {
            bind.attach(&[])?;
        }
        for path in &self.left_out {
            // A directory is seldom replaced, and a mask costs one mount.
            if path.is_dir() { cover::mask(path) } else { cover::leave_out(path) }
                .context(format_args!("hide {path:?}"))?;
        }
        // Those of the system directories come first, so that no stand-in has to copy a mount.
        let mut stand_ins = Vec::new();
        let is_in_system = |bind: &&Bind| {
            self.system.iter().any(|dir| bind.destination.starts_with(&dir.destination))
        };
        for bind in self.requested.iter().filter(is_in_system) {
            stand_ins.extend(bind.make_room()?);
        }
        let mut two_way = Vec::new();
        for bind in &self.requested {
            if !two_way.iter().any(|outer| bind.destination.starts_with(outer)) {
                stand_ins.extend(bind.make_room()?);
            }
            let place = bind.attach(&two_way)?;
            if bind.propagation == Propagation::Bidirectional {
                two_way.push(place);
            }
        }
        Ok(stand_ins.iter().try_for_each(Tree::make_read_only)?)
    }
}

fn read_only(source: &Path, destination: &Path) -> Mount {
    Mount {
        source: source.into(),
        subpath: PathBuf::new(),
        destination: destination.into(),
        read_only: true,
        propagation: Propagation::Private,
        authority: Authority::Operator,
    }
}

impl Bind {
    fn gather(
        mount: &Mount,
        private: &Path,
        run_dir: &Path,
        privileged: bool,
    ) -> Result<Self, StartError> {
        let opened = open_source(mount)?;
        let source = std::fs::read_link(os::fd_path(&opened))?;
        // A device file at a subpath may be one that a task has made.
        let is_chosen_device = mount.subpath.as_os_str().is_empty()
            && matches!(file_type(&opened)?, FileType::BlockDevice | FileType::CharacterDevice);
        let holds_devices =
            is_chosen_device || (source.starts_with("/dev") && !source.starts_with("/dev/shm"));
        let mut flags = MountAttrFlags::empty();
        flags.set(READ_ONLY, mount.read_only);
        flags.set(NO_DEVICES, !privileged && !holds_devices);
        let propagation = match mount.propagation {
            Propagation::Private => MountPropagationFlags::PRIVATE,
            Propagation::HostToTask => MountPropagationFlags::DOWNSTREAM,
            Propagation::Bidirectional => MountPropagationFlags::empty(),
        };
        // Without root no device can be made, and the task is the one user that there is.
        let is_volume = is_chosen_device && source.starts_with(private);
        let own = is_volume.then(|| own_device(&opened, run_dir, mount.read_only).ok()).flatten();
        let tree = own.map_or_else(|| Tree::copy(opened, flags, propagation), Ok);
        let tree = tree.context(format_args!("bind {source:?}"))?;
        let destination = Path::new("/").join(&mount.destination);
        let hidden = private.strip_prefix(&source).ok().map(|below| destination.join(below));
        // A mount that follows the host's pins nothing, and covering a part of it could travel back.
        let hidden =
            hidden.filter(|_| source != private && mount.propagation == Propagation::Private);
        Ok(Self { tree, source, destination, propagation: mount.propagation, hidden })
    }

    fn of_tmpfs(tmpfs: &Tmpfs) -> io::Result<Self> {
        let (mode, size) = (format!("{:o}", tmpfs.mode), tmpfs.size_bytes.map(|it| it.to_string()));
        let options: Vec<_> =
            [("mode", &*mode)].into_iter().chain(size.as_deref().map(|it| ("size", it))).collect();
        let mut flags = if tmpfs.allows_programs { NO_DEVICES | NO_SETUID } else { DATA_ONLY };
        flags.set(READ_ONLY, tmpfs.read_only);
        Ok(Self {
            tree: Tree::new("tmpfs", &options, flags)?,
            source: "tmpfs".into(),
            destination: Path::new("/").join(&tmpfs.target),
            propagation: Propagation::Private,
            hidden: None,
        })
    }

    /// Makes a mount point that is missing from a read-only mount, in a stand-in that is returned.
    fn make_room(&self) -> io::Result<Option<Tree>> {
        let (destination, directory) = (&self.destination, is_dir(&self.tree)?);
        match mount_point::create(destination, directory) {
            Err(error) if error.kind() == io::ErrorKind::ReadOnlyFilesystem => {
                let stand_in = cover::create_in_stand_in(destination, directory);
                stand_in.map(Some).context(format_args!("create {destination:?} in the task"))
            }
            // Any other failure comes up again when the mount is attached.
            _ => Ok(None),
        }
    }

    /// Returns where it really went. `two_way` says that of the bidirectional mounts so far.
    fn attach(&self, two_way: &[PathBuf]) -> Result<PathBuf, StartError> {
        let Self { source, destination, .. } = self;
        let refuse = |why: &str| {
            StartError::Invalid(format!("cannot mount {source:?} at {destination:?}: {why}"))
        };
        let target = mount_point::create(destination, is_dir(&self.tree)?)
            .context(format_args!("create the mount point {destination:?} in the task"))?;
        let place = std::fs::read_link(os::fd_path(&target))?;
        if place == Path::new("/") || place == Path::new("/proc") {
            return Err(refuse("the task needs that directory; choose another destination"));
        }
        if let Some(outer) = two_way.iter().find(|outer| place.starts_with(outer)) {
            return Err(refuse(&format!(
                "it would appear on the host, through the bidirectional mount at {outer:?}; \
                 choose a destination outside that"
            )));
        }
        self.tree.attach(target).context(format_args!("mount {source:?} at {destination:?}"))?;
        if self.propagation != Propagation::Private && !os::propagates(&self.tree)? {
            return Err(refuse(
                "propagation needs a source on a shared mount; run `mount --make-rshared` on the \
                 mount that holds it",
            ));
        }
        self.hidden.as_deref().map(hide).transpose().context("hide the agent's data directory")?;
        Ok(place)
    }
}

/// A block volume's device under a file of the task's own, which any user of the task can open.
fn own_device(device: &OwnedFd, run_dir: &Path, read_only: bool) -> io::Result<Tree> {
    let (number, kind) = (rustix::fs::fstat(device)?.st_rdev, file_type(device)?);
    let path = run_dir.join(format!("device-{:x}", fastrand::u64(..)));
    rustix::fs::mknodat(rustix::fs::CWD, &path, kind, Mode::empty(), number)?;
    rustix::fs::chmod(&path, Mode::from_raw_mode(if read_only { 0o444 } else { 0o666 }))?;
    let flags = if read_only { READ_ONLY } else { MountAttrFlags::empty() };
    let tree = Tree::private_copy(&path, flags)?;
    os::clear_mount_attributes(&tree, NO_DEVICES).map(|()| tree)
}

/// Where a file is, or will be once it exists, with symlinks resolved.
fn real_path(path: &Path) -> Option<PathBuf> {
    let future = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(future)
}

fn open_source(Mount { source, subpath, .. }: &Mount) -> Result<OwnedFd, StartError> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let base = rustix::fs::open(source, flags, Mode::empty())
        .context(format_args!("open the mount source {source:?}"))?;
    if subpath.as_os_str().is_empty() {
        return Ok(base);
    }
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS;
    let mut attempts =
        (0..RESOLVE_ATTEMPTS).map(|_| openat2(&base, subpath, flags, Mode::empty(), resolve));
    let settled = attempts.find(|result| !matches!(result, Err(Errno::AGAIN)));
    match settled.unwrap_or(Err(Errno::AGAIN)) {
        Err(Errno::XDEV) => Err(StartError::Invalid(format!(
            "cannot mount {subpath:?}: it leads out of {source:?}; use a path inside it"
        ))),
        result => Ok(result.context(format_args!("open {subpath:?} in {source:?}"))?),
    }
}

/// Covers the agent's directory, after letting go of other tasks' volumes that were copied with it.
fn hide(dir: &Path) -> io::Result<()> {
    let Some(dir) = os::if_found(dir.canonicalize())? else { return Ok(()) };
    for mount in os::mount_table()?.iter().filter(|mount| mount.point.starts_with(&dir)) {
        // Those below one that is already detached have gone with it.
        let _ = unmount(&mount.point, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
    }
    cover::mask(&dir)
}
