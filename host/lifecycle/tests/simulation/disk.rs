//! The fake store: the schedule says when a commit is written, and when its caller learns that.

use std::path::Path;
use std::sync::mpsc::Receiver;

use piton_state::store::{Batch, Contents, Request, Store, StoreError, Tables};
use tokio::sync::oneshot;

const PATH: &str = "simulated";

#[derive(Default)]
pub struct Disk {
    tables: Tables,
    queue: Option<Receiver<Request>>,
    unwritten: Vec<Request>,
    /// Commits that are written, and whose callers have yet to run, as on a busy machine.
    pub unacknowledged: Vec<oneshot::Sender<Result<(), StoreError>>>,
}

impl Disk {
    /// Loses all that the last agent had not written.
    pub fn open(&mut self) -> (Store, Contents) {
        let (store, queue) = Store::with_queue(Path::new(PATH));
        *self = Self { tables: self.tables.clone(), queue: Some(queue), ..Self::default() };
        (store, Contents::new(Path::new(PATH), self.tables.clone()))
    }

    pub fn receive(&mut self) {
        self.unwritten.extend(self.queue.iter().flat_map(Receiver::try_iter));
    }

    pub fn is_awaited(&self) -> bool {
        self.unwritten.iter().any(|request| matches!(request, Request::Commit(..)))
    }

    /// Writes all that is queued, and tells nobody yet.
    pub fn write(&mut self) {
        for request in std::mem::take(&mut self.unwritten) {
            match request {
                Request::Later(batch) => self.apply(batch),
                Request::Commit(batch, done) => {
                    self.apply(batch);
                    self.unacknowledged.push(done);
                }
                Request::Close(_) => unreachable!("an agent only ever crashes here"),
            }
        }
    }

    /// Tells the callers from this position on.
    pub fn acknowledge_from(&mut self, first: usize) {
        self.unacknowledged.drain(first..).for_each(|done| _ = done.send(Ok(())));
    }

    /// Fails the commits that are awaited. The deferred changes stay queued, as in the real store.
    pub fn fail(&mut self) {
        for request in self.unwritten.extract_if(.., |it| matches!(it, Request::Commit(..))) {
            if let Request::Commit(_, done) = request {
                _ = done.send(Err(StoreError::Full { path: PATH.into() }));
            }
        }
    }

    pub fn apply(&mut self, batch: Batch) {
        for ((table, key), value) in batch.changes {
            let rows = self.tables.entry(table.into()).or_default();
            match value {
                Some(value) => rows.insert(key, value),
                None => rows.remove(&key),
            };
        }
    }
}
