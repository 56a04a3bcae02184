//! Every path under the data directory, and who may reach it.
//!
//! Tasks run as any user, so the directories that they write to are open to all. What keeps the
//! machine's other users out is a closed parent: the gate. Isolated tasks get their directories as
//! mounts, from behind the gate. A `raw_exec` task with a `user` has to walk the host's paths, so
//! its user is let through the gates of its own directories, and of no others.

mod acl;
mod alloc;
mod csi;
mod memos;
mod networks;

pub use alloc::AllocDir;
use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use csi::{CsiDir, SocketUser};
pub use memos::Memos;
pub use networks::Namespaces;
use piton_os::{self as os, Context, RootlessError, if_found};
use piton_spec::id::{AllocId, Namespace};

/// Only the agent's user gets in.
const CLOSED: u32 = 0o700;
/// Others may pass through to a gate that they know, but cannot list or add anything.
const PASSAGE: u32 = 0o711;
const OWNER_ONLY_FILE: u32 = 0o600;

const ALLOCS: &str = "alloc";
const RUNS: &str = "run";
const HOOKS: &str = "hooks";
const IMAGES: &str = "images";
const LOCAL_VOLUMES: &str = "csi-local";
const CSI: &str = "csi";
const NETWORKS: &str = "net";
const MEMOS: &str = "memos";
const NAMED_VOLUMES: &str = "named";
const STATE: &str = "state.redb";
const LOCK: &str = "agent.lock";
const RESERVE: &str = "reserve";

/// Enough to start the bundled plugin a few times, and too little to make room for new work.
const RESERVE_BYTES: u64 = 256 << 10;

/// Each directory that exists from the start, after its parent.
const DIRECTORIES: [(&str, u32); 9] = [
    (ALLOCS, PASSAGE),
    (RUNS, CLOSED),
    (HOOKS, CLOSED),
    (IMAGES, CLOSED),
    (LOCAL_VOLUMES, CLOSED),
    (CSI, PASSAGE),
    (csi::SOCKETS, CLOSED),
    (csi::USERS_SOCKETS, PASSAGE),
    (csi::MOUNTS, CLOSED),
];

#[derive(Debug, thiserror::Error)]
pub enum DataDirError {
    #[error(
        "another agent is already using the data directory {}; stop it, or choose another with \
         --data-dir",
        .0.display()
    )]
    InUse(PathBuf),
    #[error("{0:?} is not UTF-8; choose another data directory")]
    NotText(PathBuf),
    #[error(
        "{0:?} belongs to another user, who could read or replace tasks' files; give it to the \
         agent's user with `chown`, or choose another data directory with --data-dir"
    )]
    Foreign(PathBuf),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The methods that change anything block.
#[derive(Debug, Clone)]
pub struct DataDir(Arc<Path>);

impl DataDir {
    /// The API's socket, within the directory.
    pub const SOCKET_NAME: &str = "piton.sock";

    /// Names the paths, and touches none.
    pub fn at(root: impl AsRef<Path>) -> Self {
        Self(root.as_ref().into())
    }

    /// Creates the directory, and keeps other agents out for as long as the file is open. The
    /// paths of the result are absolute.
    pub fn lock(root: &Path) -> Result<(Self, File), DataDirError> {
        if !root.is_dir() {
            let created = DirBuilder::new().recursive(true).mode(PASSAGE).create(root);
            let created = created.and_then(|()| set_mode(root, PASSAGE));
            created.context(format_args!("create {}", root.display())).map_err(|error| {
                io::Error::new(error.kind(), format!("{error}; choose another with --data-dir"))
            })?;
        }
        let root = root.canonicalize()?;
        if root.to_str().is_none() {
            return Err(DataDirError::NotText(root));
        }
        let path = root.join(LOCK);
        let mut options = File::options();
        options.write(true).create(true).truncate(false).mode(OWNER_ONLY_FILE);
        let lock = options.open(&path).context(format_args!("open {}", path.display()))?;
        match lock.try_lock() {
            Ok(()) => Ok((Self::at(root), lock)),
            Err(TryLockError::WouldBlock) => Err(DataDirError::InUse(root)),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    /// Sets space aside, where the file system can, for [`DataDir::spend_reserve`].
    pub fn keep_reserve(&self) {
        let mut options = File::options();
        let file =
            options.append(true).create(true).mode(OWNER_ONLY_FILE).open(self.0.join(RESERVE));
        _ = file.map(|it| {
            rustix::fs::fallocate(it, rustix::fs::FallocateFlags::empty(), 0, RESERVE_BYTES)
        });
    }

    /// Lets the bundled plugin start on a full disk, since it is what deletes volumes.
    pub fn spend_reserve(&self) {
        _ = fs::remove_file(self.0.join(RESERVE));
    }

    /// Makes the directories that are missing, and takes from the others whatever their mode
    /// allows too much. Allocations' directories are left to [`AllocDir::close`].
    pub fn secure(&self) -> Result<(), DataDirError> {
        // The sticky bit protects the agent's entries, and the directory may be one such as /tmp.
        let mode = fs::metadata(&self.0)?.mode() & 0o7777;
        if mode & 0o1000 == 0 && mode & 0o022 != 0 {
            set_mode(&self.0, mode & !0o022).context(format_args!("protect {:?}", self.0))?;
        }
        for (name, mode) in DIRECTORIES {
            match create_dir(&self.0.join(name), mode) {
                // Jobs can be stopped without it, and it is made when it is first needed.
                Err(error) if error.kind() == io::ErrorKind::StorageFull => {}
                created => created?,
            }
        }
        let files = [STATE, LOCK].map(|name| (name, OWNER_ONLY_FILE));
        for (name, most) in DIRECTORIES.into_iter().chain(files) {
            let path = self.0.join(name);
            let Some(entry) = if_found(path.symlink_metadata())? else { continue };
            if entry.uid() != rustix::process::geteuid().as_raw() {
                return Err(DataDirError::Foreign(path));
            }
            let found = fs::metadata(&path).context(format_args!("inspect {path:?}"))?.mode();
            if found & 0o777 & !most != 0 {
                set_mode(&path, found & most).context(format_args!("protect {path:?}"))?;
            }
        }
        Ok(())
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    pub fn state_file(&self) -> PathBuf {
        self.0.join(STATE)
    }

    pub fn socket(&self) -> PathBuf {
        self.0.join(Self::SOCKET_NAME)
    }

    /// While this file exists, the directory's jobs belong to `piton run`, which may end them.
    pub fn run_marker(&self) -> PathBuf {
        self.0.join("owned-by-run")
    }

    pub fn hooks(&self) -> PathBuf {
        self.0.join(HOOKS)
    }

    pub fn images(&self) -> PathBuf {
        self.0.join(IMAGES)
    }

    /// The bundled plugin's root, from the data directory.
    pub fn local_volumes() -> &'static str {
        LOCAL_VOLUMES
    }

    pub fn csi(&self) -> CsiDir {
        CsiDir::new(self.0.clone())
    }

    pub fn alloc(&self, id: &AllocId) -> AllocDir {
        AllocDir::new(self.0.join(ALLOCS).join(&**id))
    }

    pub fn namespaces(&self, id: &AllocId) -> Namespaces {
        Namespaces(self.0.join(NETWORKS).join(&**id))
    }

    /// Opens the file that whoever runs this network plugin keeps locked.
    pub fn plugin_lock(&self, plugin: &str) -> io::Result<File> {
        create_dir(&self.0.join(NETWORKS), CLOSED)?;
        File::create(self.0.join(NETWORKS).join(format!("{plugin}.lock")))
    }

    pub fn memos(&self, id: &AllocId) -> Memos {
        Memos(self.0.join(MEMOS).join(&**id))
    }

    /// The directory of a container's named volume. Its parent is the volume's own too.
    pub fn named_volume(&self, namespace: &Namespace, name: &str) -> PathBuf {
        self.0.join(NAMED_VOLUMES).join(&**namespace).join(name).join("data")
    }

    /// Makes the parent of a [`DataDir::named_volume`].
    pub fn prepare_named_volume(dir: &Path) -> io::Result<()> {
        create_dir(dir.parent().unwrap_or(dir), CLOSED)
    }

    /// The allocations that have a directory.
    pub fn allocs(&self) -> io::Result<Vec<AllocId>> {
        let entries = if_found(fs::read_dir(self.0.join(ALLOCS)))?.into_iter().flatten();
        let id = |entry: fs::DirEntry| AllocId::new(entry.file_name().to_str()?).ok();
        entries.filter_map(|entry| entry.map(id).transpose()).collect()
    }

    /// Holds `<task>/<number>` for each run. No task can reach it.
    pub fn runs(&self, id: &AllocId) -> PathBuf {
        self.all_runs().join(&**id)
    }

    /// Beside the allocation's runs, under the one name that no task can have.
    pub fn lease(&self, id: &AllocId) -> PathBuf {
        self.runs(id).join("alloc").join("lease")
    }

    pub fn all_runs(&self) -> PathBuf {
        self.0.join(RUNS)
    }
}

/// Gives an ordinary user's process the right to mount. For root it does nothing.
///
/// The process becomes root in a user and mount namespace: the one where this data directory's
/// tasks still run, or else a new one. Call it before any thread starts. After an error the
/// process may be in a namespace where it has no user id, and should exit.
pub fn enter_user_namespace(data_dir: impl AsRef<Path>) -> Result<(), RootlessError> {
    os::enter_namespace_of_runs(&DataDir::at(data_dir).all_runs())
}

/// Creates a directory and its parents, unless something is there, as a dead mount may be.
fn create_dir(path: &Path, mode: u32) -> io::Result<()> {
    let create = || {
        DirBuilder::new().recursive(true).mode(CLOSED).create(path.parent().unwrap_or(path))?;
        match DirBuilder::new().mode(CLOSED).create(path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            // The mode is set apart, so that the umask has no say in it.
            created => created.and_then(|()| set_mode(path, mode)),
        }
    };
    create().context(format_args!("create {}", path.display()))
}

fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}
