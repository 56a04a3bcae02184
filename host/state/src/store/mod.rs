//! Durable state: JSON records in one redb file.
//!
//! The file is read once, at startup. After that each layer keeps its records in memory and sends
//! changes here. One thread writes them in the order they were sent, and puts all that are waiting
//! into one commit, so what survives a crash is always a prefix of what was sent.

mod contents;
pub mod crash;
mod file;
mod migrate;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

pub use contents::{Contents, Migration, Tables};
use parking_lot::RwLock;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;
pub use writer::Request;
use writer::Writer;

/// Raised only together with a step in `migrate`, and a fixture of the new format in `tests/fixtures`.
const FORMAT_VERSION: u64 = 2;

const FORMAT_TABLE: redb::TableDefinition<&str, u64> = redb::TableDefinition::new("format");

/// How long a deferred change waits for a commit to ride with.
const DEFER_FOR: Duration = Duration::from_millis(500);

/// New work is refused with less free space than this, so that it does not fail half way.
const MIN_FREE_BYTES: u64 = 1 << 20;

#[derive(Debug, Clone, thiserror::Error)]
pub enum StoreError {
    #[error(
        "the state file {path} is damaged ({cause}), and was left untouched; restore it from a \
         backup, or stop the tasks that it ran and move the data directory away"
    )]
    Damaged { path: PathBuf, cause: String },
    #[error(
        "the state file {path} has format {found}, and this Piton reads up to {FORMAT_VERSION}; \
         it was left untouched, so run the newer Piton that wrote it"
    )]
    Newer { path: PathBuf, found: u64 },
    #[error("the disk that holds {path} is full: no space left; free some, then try again")]
    Full { path: PathBuf },
    #[error("cannot use the state file {path}: {cause}")]
    Io { path: PathBuf, cause: String },
    #[error("the agent is shutting down")]
    Closed,
}

impl StoreError {
    fn from_redb(path: &Path, error: redb::Error) -> Self {
        use std::io::ErrorKind::{QuotaExceeded, StorageFull};
        let path = path.to_owned();
        match error {
            redb::Error::Io(cause) if matches!(cause.kind(), StorageFull | QuotaExceeded) => {
                Self::Full { path }
            }
            cause => Self::Io { path, cause: cause.to_string() },
        }
    }
}

/// A kind of thing that is stored, in a table of its own.
pub trait Record: Serialize + DeserializeOwned {
    const TABLE: &'static str;

    fn key(&self) -> String;
}

/// A table, and a key in it.
pub type Row = (&'static str, String);

/// Changes that are stored together or not at all.
#[derive(Default)]
pub struct Batch {
    /// Each with its new value, or `None` to delete it.
    pub changes: Vec<(Row, Option<Vec<u8>>)>,
    unencodable: Option<String>,
}

impl Batch {
    pub fn of<R: Record>(record: &R) -> Self {
        Self::default().put(record)
    }

    pub fn put<R: Record>(mut self, record: &R) -> Self {
        match serde_json::to_vec(record) {
            Ok(value) => self.changes.push(((R::TABLE, record.key()), Some(value))),
            Err(error) => self.unencodable = Some(error.to_string()),
        }
        self
    }

    pub fn delete<R: Record>(mut self, key: impl ToString) -> Self {
        self.changes.push(((R::TABLE, key.to_string()), None));
        self
    }
}

#[derive(Clone)]
pub struct Store {
    path: Arc<Path>,
    requests: mpsc::Sender<Request>,
    commits: Arc<AtomicU64>,
    /// Read by each [`Store::together`], and written while the writer takes what is queued.
    cut: Arc<RwLock<()>>,
}

impl Store {
    /// Opens the file for writing, or creates it. [`Contents::read`] must have accepted it first.
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        Self::open_holding(path, ())
    }

    /// As [`Store::open`]. `lock` is dropped only after the last write.
    pub fn open_holding(path: &Path, lock: impl Send + 'static) -> Result<Self, StoreError> {
        let (store, queue) = Self::with_queue(path);
        let writer = Writer::open(path, store.commits.clone())?;
        let cut = store.cut.clone();
        std::thread::Builder::new()
            .name("piton-store".into())
            .spawn(move || {
                let closers = writer.run(&queue, &cut);
                // Dropping the closers tells them, so it comes last.
                drop(lock);
                drop(closers);
            })
            .map_err(|error| StoreError::from_redb(path, error.into()))?;
        Ok(store)
    }

    /// A store whose requests the caller serves itself, as the simulation does.
    pub fn with_queue(path: &Path) -> (Self, mpsc::Receiver<Request>) {
        let (requests, queue) = mpsc::channel();
        (Self { path: path.into(), requests, commits: Arc::default(), cut: Arc::default() }, queue)
    }

    /// Brings a file of an earlier format to the current one. It comes before [`Store::open`].
    pub fn migrate(path: &Path, migration: &Migration) -> Result<(), StoreError> {
        writer::migrate(path, migration).map_err(|error| StoreError::from_redb(path, error))?;
        tracing::info!(from = migration.from, to = FORMAT_VERSION, "migrated the state file");
        Ok(())
    }

    /// Queues the batch at once. The future resolves when it is on disk, with all before it.
    pub fn commit(&self, batch: Batch) -> impl Future<Output = Result<(), StoreError>> + use<> {
        let (done, outcome) = oneshot::channel();
        match batch.unencodable {
            Some(cause) => {
                _ = done.send(Err(StoreError::Io { path: self.path.to_path_buf(), cause }))
            }
            None => _ = self.requests.send(Request::Commit(batch, done)),
        }
        async { outcome.await.unwrap_or(Err(StoreError::Closed)) }
    }

    /// Queues a batch whose loss in a crash only repeats work. It rides with the next commit.
    pub fn commit_later(&self, batch: Batch) {
        if let Some(error) = &batch.unencodable {
            tracing::error!(error, "a record cannot be stored");
        }
        _ = self.requests.send(Request::Later(batch));
    }

    /// All that `work` defers is stored in one commit. It must be brief, and wait for no commit.
    pub fn together<T>(&self, work: impl FnOnce() -> T) -> T {
        let _uncut = self.cut.read_recursive();
        work()
    }

    /// Refuses new work on a disk that is full.
    pub fn check_space(&self) -> Result<(), StoreError> {
        match rustix::fs::statvfs(&*self.path) {
            Ok(fs)
                if fs.f_blocks > 0 && fs.f_bavail.saturating_mul(fs.f_frsize) < MIN_FREE_BYTES =>
            {
                Err(StoreError::Full { path: self.path.to_path_buf() })
            }
            _ => Ok(()),
        }
    }

    /// How many times the file has been synced.
    pub fn commits(&self) -> u64 {
        self.commits.load(Ordering::Relaxed)
    }

    /// Writes what is queued and closes the file. Later commits fail.
    pub fn close(&self) -> impl Future<Output = ()> + use<> {
        let (done, closed) = oneshot::channel();
        _ = self.requests.send(Request::Close(done));
        async { _ = closed.await }
    }
}

#[cfg(test)]
mod tests;
