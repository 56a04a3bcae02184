//! The thread that writes the state file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Instant;

use parking_lot::RwLock;
use piton_os::Draft;
use redb::{Database, TableDefinition};
use tokio::sync::oneshot;

use super::file::StateFile;
use super::{Batch, DEFER_FOR, FORMAT_TABLE, FORMAT_VERSION, Migration, StoreError, crash};

/// Records are read from memory, so the cache only has to serve the next commit.
const CACHE_BYTES: usize = 1 << 20;

pub enum Request {
    Commit(Batch, oneshot::Sender<Result<(), StoreError>>),
    Later(Batch),
    Close(oneshot::Sender<()>),
}

type Changes = BTreeMap<super::Row, Option<Vec<u8>>>;

pub struct Writer {
    path: PathBuf,
    /// `None` after a failed commit, since redb then refuses all work until it is opened again.
    database: Option<Database>,
    /// Whether the latest commit failed, so that a lasting cause is logged once.
    is_failing: bool,
    /// Kept across failed commits, since their senders believe that they will be written.
    deferred: Changes,
    commits: Arc<AtomicU64>,
}

impl Writer {
    pub fn open(path: &Path, commits: Arc<AtomicU64>) -> Result<Self, StoreError> {
        let open = || -> Result<Self, redb::Error> {
            if !path.try_exists()? {
                create(path)?;
            }
            Ok(Self {
                path: path.to_owned(),
                database: Some(open_database(path)?),
                is_failing: false,
                deferred: Changes::new(),
                commits,
            })
        };
        open().map_err(|error| StoreError::from_redb(path, error))
    }

    /// Returns those who wait for the end, once the file is closed.
    pub fn run(mut self, queue: &Receiver<Request>, cut: &RwLock<()>) -> Vec<oneshot::Sender<()>> {
        let mut flush_at: Option<Instant> = None;
        loop {
            let first = match flush_at {
                Some(at) => queue.recv_timeout(at.saturating_duration_since(Instant::now())),
                None => queue.recv().map_err(|_| RecvTimeoutError::Disconnected),
            };
            let mut ending = matches!(first, Err(RecvTimeoutError::Disconnected));
            let (mut awaited, mut waiters, mut closers) = (Changes::new(), Vec::new(), Vec::new());
            let cutting = cut.write();
            for request in first.into_iter().chain(queue.try_iter()) {
                match request {
                    Request::Commit(batch, done) => {
                        awaited.extend(batch.changes);
                        waiters.push(done);
                    }
                    Request::Later(batch) => self.defer(batch, &mut awaited),
                    Request::Close(done) => {
                        closers.push(done);
                        ending = true;
                        break;
                    }
                }
            }
            drop(cutting);
            if ending || !waiters.is_empty() || flush_at.is_some_and(|at| at <= Instant::now()) {
                let outcome = self.commit(&awaited);
                match (&outcome, std::mem::replace(&mut self.is_failing, outcome.is_err())) {
                    (Err(error), _) if ending => tracing::error!(%error, "the last state is lost"),
                    (Err(error), false) => tracing::error!(%error, "cannot save the state"),
                    (Ok(()), true) => tracing::info!("the state can be saved again"),
                    _ => {}
                }
                waiters.into_iter().for_each(|done| _ = done.send(outcome.clone()));
                flush_at = None;
            }
            if ending {
                return closers;
            }
            if !self.deferred.is_empty() {
                flush_at.get_or_insert_with(|| Instant::now() + DEFER_FOR);
            }
        }
    }

    fn defer(&mut self, batch: Batch, awaited: &mut Changes) {
        for (key, value) in batch.changes {
            // Awaited changes are written last, so an older one must not hide this one.
            awaited.remove(&key);
            self.deferred.insert(key, value);
        }
    }

    fn commit(&mut self, awaited: &Changes) -> Result<(), StoreError> {
        if awaited.is_empty() && self.deferred.is_empty() {
            return Ok(());
        }
        crash::point("before a durable write");
        self.write(awaited).map_err(|error| StoreError::from_redb(&self.path, error))?;
        crash::point("after a durable write");
        self.deferred.clear();
        self.commits.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    fn write(&mut self, awaited: &Changes) -> Result<(), redb::Error> {
        let database = match self.database.take() {
            Some(database) => database,
            None => open_database(&self.path)?,
        };
        let transaction = database.begin_write()?;
        for ((table, key), value) in self.deferred.iter().chain(awaited) {
            let mut table = transaction.open_table(TableDefinition::<&str, &[u8]>::new(table))?;
            match value {
                Some(value) => table.insert(key.as_str(), value.as_slice())?,
                None => table.remove(key.as_str())?,
            };
        }
        transaction.commit()?;
        self.database = Some(database);
        Ok(())
    }
}

pub fn migrate(path: &Path, migration: &Migration) -> Result<(), redb::Error> {
    let database = open_database(path)?;
    let transaction = database.begin_write()?;
    for (table, key, value) in &migration.changes {
        let mut table = transaction.open_table(TableDefinition::<&str, &[u8]>::new(table))?;
        match value {
            Some(value) => table.insert(key.as_str(), value.as_slice())?,
            None => table.remove(key.as_str())?,
        };
    }
    transaction.open_table(FORMAT_TABLE)?.insert("version", FORMAT_VERSION)?;
    crash::point("before a migration's commit");
    transaction.commit()?;
    crash::point("after a migration's commit");
    Ok(())
}

fn open_database(path: &Path) -> Result<Database, redb::Error> {
    Ok(Database::builder()
        .set_cache_size(CACHE_BYTES)
        .create_with_backend(StateFile::open(path)?)?)
}

/// Builds the file under another name, so that a state file without a format is always damage.
fn create(path: &Path) -> Result<(), redb::Error> {
    let draft = Draft::new(path)?;
    let database = Database::create(piton_os::fd_path(draft.file()))?;
    let transaction = database.begin_write()?;
    transaction.open_table(FORMAT_TABLE)?.insert("version", FORMAT_VERSION)?;
    transaction.commit()?;
    drop(database);
    Ok(draft.finish()?)
}
