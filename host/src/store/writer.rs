//! The thread that writes the state file.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use redb::{Database, TableDefinition};
use rustix::fs::FallocateFlags;
use tokio::sync::oneshot;

use super::{Batch, FORMAT_TABLE, FORMAT_VERSION, Migration, StoreError, crash};

/// Records are read from memory, so the cache only has to serve the next commit.
const CACHE_BYTES: usize = 1 << 20;

/// Space kept allocated past the file's end, so that jobs can still be stopped and volumes
/// released when something else has filled the disk.
const HEADROOM_BYTES: u64 = 2 << 20;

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
    file: File,
    reserved_for_len: u64,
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
            let mut writer = Self {
                path: path.to_owned(),
                database: Some(open_database(path)?),
                file: File::options().write(true).open(path)?,
                reserved_for_len: 0,
                deferred: Changes::new(),
                commits,
            };
            writer.reserve_headroom();
            Ok(writer)
        };
        open().map_err(|error| StoreError::from_redb(path, error))
    }

    pub fn run(mut self, queue: &Receiver<Request>, defer_for: Duration) {
        let mut flush_at: Option<Instant> = None;
        loop {
            let first = match flush_at {
                Some(at) => queue.recv_timeout(at.saturating_duration_since(Instant::now())),
                None => queue.recv().map_err(|_| RecvTimeoutError::Disconnected),
            };
            let mut ending = matches!(first, Err(RecvTimeoutError::Disconnected));
            let (mut awaited, mut waiters, mut closers) = (Changes::new(), Vec::new(), Vec::new());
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
            if ending || !waiters.is_empty() || flush_at.is_some_and(|at| at <= Instant::now()) {
                let outcome = self.commit(&awaited);
                waiters.into_iter().for_each(|done| _ = done.send(outcome.clone()));
                flush_at = None;
            }
            if ending {
                // The file is closed before `closers` are dropped, which is their signal.
                return drop(self);
            }
            if !self.deferred.is_empty() {
                flush_at.get_or_insert_with(|| Instant::now() + defer_for);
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
        self.reserve_headroom();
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

    /// Best effort: not every file system can, and a full one cannot.
    fn reserve_headroom(&mut self) {
        let len = self.file.metadata().map_or(0, |file| file.len());
        let keep_size = FallocateFlags::KEEP_SIZE;
        if len != self.reserved_for_len
            && rustix::fs::fallocate(&self.file, keep_size, 0, len + HEADROOM_BYTES).is_ok()
        {
            self.reserved_for_len = len;
        }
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
    Ok(Database::builder().set_cache_size(CACHE_BYTES).open(path)?)
}

/// Builds the file under another name, so that a state file without a format is always damage.
fn create(path: &Path) -> Result<(), redb::Error> {
    let draft = path.with_extension("new");
    // It holds volumes' secrets.
    File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    let database = Database::create(&draft)?;
    let transaction = database.begin_write()?;
    transaction.open_table(FORMAT_TABLE)?.insert("version", FORMAT_VERSION)?;
    transaction.commit()?;
    drop(database);
    std::fs::rename(&draft, path)?;
    Ok(File::open(path.parent().unwrap_or(path))?.sync_all()?)
}
