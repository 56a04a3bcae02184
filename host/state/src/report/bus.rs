//! Numbers events, keeps the latest, and carries them to any number of readers without waiting.
//!
//! A crash loses the events that were not yet stored, and the next agent uses their numbers again.
//! So a reader that will resume gets an event only once it is on disk.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use piton_os::sync::backoff;
use piton_spec::id::AllocId;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::Event;
use crate::store::{Batch, Contents, Record, Store, StoreError};

#[derive(Serialize, Deserialize)]
struct Numbered {
    number: u64,
    event: Arc<Event>,
}

impl Record for Numbered {
    const TABLE: &'static str = "events";

    /// Padded, so that the table is in their order.
    fn key(&self) -> String {
        format!("{:020}", self.number)
    }
}

/// An event that is stored with the change that it tells of, and published once that has succeeded.
/// If the agent dies in between, the next one publishes it.
#[derive(Serialize, Deserialize)]
pub struct Announcement {
    id: String,
    event: Arc<Event>,
}

impl Announcement {
    pub fn of(event: Event) -> Self {
        Self { id: uuid::Uuid::new_v4().to_string(), event: event.into() }
    }
}

impl Record for Announcement {
    const TABLE: &'static str = "announcements";

    fn key(&self) -> String {
        self.id.clone()
    }
}

#[derive(Default)]
pub struct SavedEvents {
    kept: Vec<Numbered>,
    unpublished: Vec<Announcement>,
}

impl SavedEvents {
    pub fn take(contents: &mut Contents) -> Result<Self, StoreError> {
        Ok(Self { kept: contents.take()?, unpublished: contents.take()? })
    }
}

#[derive(Clone)]
pub struct Bus(Arc<Shared>);

struct Shared {
    /// Without one, events last as long as the process.
    store: Option<Store>,
    capacity: usize,
    log: Mutex<Log>,
    /// Told of each event, and of the end.
    news: watch::Sender<()>,
    changes: watch::Sender<()>,
}

struct Log {
    /// Oldest first.
    kept: VecDeque<Numbered>,
    latest: u64,
    /// The latest number that is known to be on disk.
    stored: u64,
    has_ended: bool,
}

impl Bus {
    /// It keeps `capacity` events, and at least one, which carries the numbering over a restart.
    pub fn new(store: Option<Store>, capacity: usize, saved: SavedEvents) -> Self {
        let SavedEvents { kept, mut unpublished } = saved;
        let latest = kept.last().map_or(0, |it| it.number);
        let log = Mutex::new(Log { kept: kept.into(), latest, stored: latest, has_ended: false });
        let (news, changes) = Default::default();
        let bus = Self(Arc::new(Shared { store, capacity: capacity.max(1), log, news, changes }));
        unpublished.sort_by_key(|it| it.event.at);
        unpublished.into_iter().for_each(|it| bus.announce(it));
        bus
    }

    /// Logs the event, and stores it with the next commit.
    pub fn publish(&self, event: Arc<Event>) {
        self.publish_with(event, Batch::default());
    }

    /// Publishes an announcement whose commit has succeeded.
    pub fn announce(&self, Announcement { id, event }: Announcement) {
        self.publish_with(event, Batch::default().delete::<Announcement>(id));
    }

    fn publish_with(&self, event: Arc<Event>, mut batch: Batch) {
        write_to_log(&event);
        let mut log = self.0.log.lock();
        log.latest += 1;
        let numbered = Numbered { number: log.latest, event };
        let surplus = (log.kept.len() + 1).saturating_sub(self.0.capacity);
        for old in log.kept.drain(..surplus) {
            batch = batch.delete::<Numbered>(old.key());
        }
        // It is queued under the lock, so that the store gets the numbers in order.
        if let Some(store) = &self.0.store {
            store.commit_later(batch.put(&numbered));
        }
        log.kept.push_back(numbered);
        drop(log);
        self.0.news.send_replace(());
        self.changed();
    }

    /// Returns once every event so far is on disk.
    pub async fn save(&self) -> Result<(), StoreError> {
        let latest = self.latest();
        if let Some(store) = &self.0.store {
            store.commit(Batch::default()).await?;
        }
        let mut log = self.0.log.lock();
        log.stored = log.stored.max(latest);
        Ok(())
    }

    /// Each reader ends once it has had all that it can get.
    pub fn end(&self) {
        self.0.log.lock().has_ended = true;
        self.0.news.send_replace(());
    }

    /// The number of the latest event, or 0.
    pub fn latest(&self) -> u64 {
        self.0.log.lock().latest
    }

    /// Reads the events after this number, each once it is on disk.
    pub fn stored_after(&self, number: u64) -> Reader {
        Reader { after: number, only_stored: true, ..self.live() }
    }

    /// Reads the events from now on, at once. It is for readers that end with the agent.
    pub fn live(&self) -> Reader {
        let news = self.0.news.subscribe();
        Reader { bus: self.clone(), after: self.latest(), only_stored: false, news }
    }

    /// Says that some job's or allocation's status may differ now.
    pub fn changed(&self) {
        self.0.changes.send_replace(());
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.0.changes.subscribe()
    }
}

fn write_to_log(event: &Event) {
    let job = event.job.as_ref().map(|job| &*job.id);
    let alloc = event.alloc.as_ref().map(AllocId::short);
    let (task, hook) = (event.task.as_deref(), event.hook.as_deref());
    // As a quoted field, the text cannot forge a log line.
    let detail = event.message.as_str();
    if event.kind.is_trouble() {
        tracing::warn!(job, alloc, task, hook, detail, "{}", event.kind);
    } else {
        tracing::info!(job, alloc, task, hook, detail, "{}", event.kind);
    }
}

pub enum Delivery {
    Event {
        number: u64,
        event: Arc<Event>,
    },
    /// These numbers were dropped before the reader got to them.
    Missed {
        first: u64,
        last: u64,
    },
}

impl Delivery {
    pub fn into_event(self) -> Option<Arc<Event>> {
        match self {
            Self::Event { event, .. } => Some(event),
            Self::Missed { .. } => None,
        }
    }
}

pub struct Reader {
    bus: Bus,
    after: u64,
    only_stored: bool,
    news: watch::Receiver<()>,
}

impl Reader {
    /// Cancelling the wait loses nothing.
    pub async fn next(&mut self) -> Option<Delivery> {
        loop {
            self.news.mark_unchanged();
            let has_ended = self.bus.0.log.lock().has_ended;
            let delivery = self.try_next();
            if delivery.is_some() || has_ended {
                return delivery;
            }
            if self.bus.latest() <= self.after {
                _ = self.news.changed().await;
            } else if self.only_stored && self.bus.save().await.is_err() {
                _ = tokio::time::timeout(backoff(u32::MAX), self.news.changed()).await;
            }
        }
    }

    pub fn try_next(&mut self) -> Option<Delivery> {
        let log = self.bus.0.log.lock();
        let next = log.kept.get(log.kept.partition_point(|it| it.number <= self.after))?;
        if self.only_stored && next.number > log.stored {
            return None;
        }
        let first = self.after + 1;
        if next.number > first {
            self.after = next.number - 1;
            return Some(Delivery::Missed { first, last: self.after });
        }
        self.after = first;
        Some(Delivery::Event { number: first, event: next.event.clone() })
    }
}
