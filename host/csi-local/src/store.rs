//! The plugin's directory, and the locks on what is in it.
//!
//! ```text
//! volumes/<id>/     data/ or disk.ext4, record.json, attachment.json, mounts.json
//! snapshots/<id>/   data/, record.json
//! scratch/<id>/     being made or being deleted
//! lock
//! ```
//!
//! A volume or snapshot appears and disappears by one rename, so it is whole or absent.
//!
//! The version in `record.json` covers all of its directory. Unknown fields are ignored, so a new
//! one with `#[serde(default)]` needs no new version. Ids and the bytes that are locked never
//! change, because two versions share a root during an upgrade.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use piton_os::{Context, Draft, if_found, remove_tree};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::data::Data;
use crate::error::{Error, Result};
use crate::id::{Id, Kind};
use crate::request::Ownership;

/// Format 2 added disks. A directory is still written as format 1, which every release reads.
const FORMAT_VERSION: u32 = 2;
const RECORD: &str = "record.json";
const SCRATCH: &str = "scratch";

/// What is known of a volume or snapshot.
#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    pub name: String,
    pub capacity_bytes: i64,
    /// The id of the volume or snapshot that it was copied from.
    pub source: Option<String>,
    pub ownership: Ownership,
    pub created: SystemTime,
    /// The size of its file system, if it has its own. Below its capacity, it has yet to grow.
    #[serde(default)]
    pub disk_bytes: Option<i64>,
    /// Whether it is known to have been asked for without a maximum.
    #[serde(default)]
    pub unlimited: bool,
    /// Whether it is a snapshot of a volume that has a maximum.
    #[serde(default)]
    pub of_disk: bool,
}

impl Record {
    pub fn new(
        name: String,
        capacity_bytes: i64,
        source: Option<&Id>,
        ownership: Ownership,
    ) -> Self {
        let (source, created) = (source.map(Id::to_string), SystemTime::now());
        Self {
            version: 1,
            name,
            capacity_bytes,
            source,
            ownership,
            created,
            disk_bytes: None,
            unlimited: true,
            of_disk: false,
        }
    }

    /// The same, in a file system of the size of its capacity.
    pub fn on_disk(self) -> Self {
        Self { version: 2, disk_bytes: Some(self.capacity_bytes), unlimited: false, ..self }
    }
}

/// Held until dropped, against other threads and other processes.
#[must_use]
pub struct Lock {
    _file: File,
}

/// Each id has two locks, so that a long copy keeps out deletion but not mounting.
#[derive(Clone, Copy)]
pub enum Purpose {
    Call,
    CopyData,
    DeleteData,
}

pub struct Store {
    root: PathBuf,
}

impl Store {
    pub fn open(root: &Path) -> Result<Self> {
        let store = Self { root: std::path::absolute(root).context("find the root directory")? };
        fs::create_dir_all(root).context(format_args!("create {root:?}"))?;
        // Volumes are open to all by default; these parents keep the machine's other users out.
        for dir in Kind::ALL.map(|kind| store.dir_of(kind)).into_iter().chain([root.join(SCRATCH)])
        {
            if !dir.is_dir() {
                let made = DirBuilder::new().recursive(true).mode(0o700).create(&dir);
                made.context(format_args!("create {dir:?}"))?;
                sync(root)?;
                store.root.parent().map_or(Ok(()), sync)?;
            }
        }
        Ok(store)
    }

    /// The directory of all volumes, or of all snapshots.
    pub fn dir_of(&self, kind: Kind) -> PathBuf {
        self.root.join(format!("{}s", kind.noun()))
    }

    pub fn dir(&self, id: &Id) -> PathBuf {
        self.dir_of(id.kind).join(id.as_str())
    }

    pub fn data(&self, id: &Id) -> Data {
        Data::within(&self.dir(id))
    }

    fn scratch(&self, id: &Id) -> PathBuf {
        self.root.join(SCRATCH).join(id.as_str())
    }

    /// Locks one byte of the lock file, which works for ids that have no directory yet.
    pub fn lock(&self, id: &Id, purpose: Purpose) -> Result<Lock> {
        let path = self.root.join("lock");
        let mut options = File::options();
        options.read(true).write(true).create(true).mode(0o600);
        let file = options.open(&path).context(format_args!("open {path:?}"))?;
        let (byte, mode) = match purpose {
            Purpose::Call => (0, libc::F_WRLCK),
            Purpose::CopyData => (1, libc::F_RDLCK),
            Purpose::DeleteData => (1, libc::F_WRLCK),
        };
        let range = libc::flock {
            l_type: i16::try_from(mode).unwrap_or_default(),
            l_whence: 0,
            l_start: (id.hash >> 3).cast_signed() * 2 + byte,
            l_len: 1,
            l_pid: 0,
        };
        // SAFETY: this command only reads the structure.
        if unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &raw const range) } == 0 {
            return Ok(Lock { _file: file });
        }
        match io::Error::last_os_error() {
            error if error.kind() == io::ErrorKind::WouldBlock => Err(Error::Busy(id.to_string())),
            error => Ok(Err(error).context(format_args!("lock {path:?}"))?),
        }
    }

    pub fn find(&self, id: &Id) -> Result<Option<Record>> {
        match read_json::<Record>(&self.dir(id).join(RECORD)) {
            Ok(found) if found.iter().all(|it| it.version <= FORMAT_VERSION) => Ok(found),
            doubtful => self.check_format(id).and_then(|()| Ok(doubtful?)),
        }
    }

    /// Refuses what a later version wrote, whatever its shape. Damage is left for others to find.
    fn check_format(&self, id: &Id) -> Result<()> {
        #[derive(Deserialize)]
        struct Format {
            version: u32,
        }
        let path = self.dir(id).join(RECORD);
        match read_json(&path) {
            Ok(Some(Format { version })) if version > FORMAT_VERSION => Err(Error::Precondition(
                format!("{path:?} has format {version}; use the version of Piton that wrote it"),
            )),
            Err(error) if error.kind() != io::ErrorKind::InvalidData => Err(error.into()),
            _ => Ok(()),
        }
    }

    pub fn get(&self, id: &Id) -> Result<Record> {
        self.find(id)?.ok_or_else(|| id.kind.not_found(id.as_str()))
    }

    /// The one that has this name, among those whose ids look like `like`.
    pub fn find_named(&self, like: &Id, name: &str) -> Result<Option<(Id, Record)>> {
        let ids = ids_in(&self.dir_of(like.kind), like.kind)?;
        for id in ids.into_iter().filter(|id| id.label() == like.label()) {
            if let Some(record) = self.find(&id)?.filter(|record| record.name == name) {
                return Ok(Some((id, record)));
            }
        }
        Ok(None)
    }

    /// Locks something that has to exist.
    pub fn take(&self, id: &Id, purpose: Purpose) -> Result<(Lock, Record)> {
        Ok((self.lock(id, purpose)?, self.get(id)?))
    }

    pub fn update(&self, id: &Id, record: &Record) -> Result<()> {
        Ok(write_json(&self.dir(id).join(RECORD), record, Durability::PowerLoss)?)
    }

    /// Adds a volume or snapshot, once `fill` has made its data in a directory and synced it.
    pub fn insert(
        &self,
        id: &Id,
        record: &Record,
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<()> {
        let scratch = self.scratch(id);
        remove_tree(&scratch)?;
        let build = || {
            fs::create_dir(&scratch).context(format_args!("create {scratch:?}"))?;
            fill(&scratch)?;
            write_json(&scratch.join(RECORD), record, Durability::PowerLoss)?;
            fs::rename(&scratch, self.dir(id)).context(format_args!("add {:?}", self.dir(id)))?;
            Ok(sync(&self.dir_of(id.kind))?)
        };
        // If the clean-up fails too, the next attempt or the next start repeats it.
        build().inspect_err(|_| drop(remove_tree(&scratch)))
    }

    pub fn remove(&self, id: &Id) -> Result<()> {
        let _no_copies = self.lock(id, Purpose::DeleteData)?;
        self.check_format(id)?;
        let (dir, scratch) = (self.dir(id), self.scratch(id));
        remove_tree(&scratch)?;
        if_found(fs::rename(&dir, &scratch)).context(format_args!("remove {dir:?}"))?;
        sync(&self.dir_of(id.kind))?;
        Ok(remove_tree(&scratch)?)
    }

    /// Frees what interrupted calls left behind.
    pub fn sweep(&self) -> Result<()> {
        for kind in Kind::ALL {
            for id in ids_in(&self.root.join(SCRATCH), kind)? {
                if let Ok(_lock) = self.lock(&id, Purpose::Call) {
                    remove_tree(&self.scratch(&id))?;
                }
            }
        }
        Ok(())
    }

    /// The entries after `token` that `select` keeps, and the token for the rest. A token is the
    /// last id of its page, so it stays good whatever is added or deleted.
    pub fn page<T>(
        &self,
        kind: Kind,
        token: &str,
        max_entries: i32,
        select: impl Fn(&Id, Record) -> Result<Option<T>>,
    ) -> Result<(Vec<T>, String)> {
        let max_entries = usize::try_from(max_entries)
            .map_err(|_| Error::Invalid("max_entries is negative".into()))?;
        if !token.is_empty() && Id::parse(kind, token).is_none() {
            return Err(Error::Token(token.to_owned()));
        }
        let mut ids = ids_in(&self.dir_of(kind), kind)?;
        ids.retain(|id| id.as_str() > token);
        ids.sort_unstable();
        let (mut entries, mut last) = (Vec::new(), token);
        for id in &ids {
            let Some(record) = self.find(id)? else { continue };
            let Some(entry) = select(id, record)? else { continue };
            if max_entries > 0 && entries.len() == max_entries {
                return Ok((entries, last.to_owned()));
            }
            entries.push(entry);
            last = id.as_str();
        }
        Ok((entries, String::new()))
    }
}

fn ids_in(dir: &Path, kind: Kind) -> io::Result<Vec<Id>> {
    let parse = |entry: fs::DirEntry| Id::parse(kind, entry.file_name().to_str()?);
    fs::read_dir(dir)
        .and_then(|entries| entries.filter_map(|entry| entry.map(parse).transpose()).collect())
        .context(format_args!("list {dir:?}"))
}

/// `None` if there is no such file. A damaged one is an error of the kind `InvalidData`.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    let damaged = |cause| io::Error::new(io::ErrorKind::InvalidData, cause);
    let read = fs::read(path).and_then(|bytes| serde_json::from_slice(&bytes).map_err(damaged));
    if_found(read).context(format_args!("read {path:?}"))
}

/// What a write has to outlast.
#[derive(Clone, Copy, PartialEq)]
pub enum Durability {
    Crash,
    PowerLoss,
}

/// Replaces a file in one step. The caller holds the lock of the directory's id.
pub fn write_json(path: &Path, value: &impl Serialize, survive: Durability) -> io::Result<()> {
    let write = || {
        let draft = Draft::new(path)?.with(&serde_json::to_vec(value)?)?;
        if survive == Durability::Crash { draft.finish_unsynced() } else { draft.finish() }
    };
    write().context(format_args!("write {path:?}"))
}

pub fn sync(dir: &Path) -> io::Result<()> {
    piton_os::sync_dir(dir).context(format_args!("sync {dir:?}"))
}
