//! Hook resources: one immutable, versioned map behind an `ArcSwap`.
//!
//! The node has one. So has each allocation, which also holds the keys of its tasks.

use std::collections::BTreeMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use piton_os::sync::uninterrupted;
use piton_spec::id::{AllocId, HookName, TaskName};
use piton_state::store::{Batch, Record, Store, StoreError};
use piton_volumes::Wake;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tokio::sync::Notify;

pub const MAX_KEY_BYTES: usize = 256;
/// Of a resource, and of a hook's private state.
pub const MAX_VALUE_BYTES: usize = 64 << 10;
/// The most that one hook has in one map.
struct Totals {
    keys: usize,
    bytes: usize,
}

const IN_ALLOCATION: Totals = Totals { keys: 512, bytes: 1 << 20 };
const IN_NODE: Totals = Totals { keys: 16384, bytes: 8 << 20 };

/// By `<hook>/<name>`.
pub type Entries = BTreeMap<String, Entry>;

/// The map at one moment.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SavedResources {
    /// `None` for the node's.
    pub alloc: Option<AllocId>,
    /// Tells the map of variables from the node's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_variables: bool,
    /// How many commits there have been.
    pub version: u64,
    pub entries: Entries,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tasks: BTreeMap<TaskName, Entries>,
    /// Hooks' private state, by `<hook>/<task>`. No interface lets another hook read it.
    private: BTreeMap<String, Value>,
}

impl Record for SavedResources {
    const TABLE: &'static str = "resources";

    fn key(&self) -> String {
        self.alloc
            .as_deref()
            .unwrap_or(if self.has_variables { "variables" } else { "node" })
            .into()
    }
}

impl SavedResources {
    pub(crate) fn empty(alloc: Option<AllocId>) -> Self {
        let (entries, tasks, private) = Default::default();
        Self { alloc, has_variables: false, version: 0, entries, tasks, private }
    }

    /// A task's keys, or with none the map's own.
    pub fn of(&self, task: Option<&TaskName>) -> &Entries {
        static NONE: Entries = Entries::new();
        task.map_or(&self.entries, |task| self.tasks.get(task).unwrap_or(&NONE))
    }

    fn of_mut(&mut self, task: Option<&TaskName>) -> &mut Entries {
        match task {
            Some(task) => self.tasks.entry(task.clone()).or_default(),
            None => &mut self.entries,
        }
    }

    /// Differs once one of these keys has been written or deleted. A final `*` stands for any text.
    fn fingerprint(&self, task: Option<&TaskName>, pattern: &str) -> (usize, u64) {
        let prefix = pattern.strip_suffix('*');
        let from = self.of(task).range(prefix.unwrap_or(pattern).to_owned()..);
        let keys =
            from.take_while(|(key, _)| prefix.map_or(*key == pattern, |it| key.starts_with(it)));
        keys.fold((0, 0), |(count, newest), (_, entry)| (count + 1, entry.version.max(newest)))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    pub value: Value,
    /// The map's version when it was written.
    pub version: u64,
    /// Makes a key of the node's map a lease.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holder: Option<AllocId>,
}

/// One hook's changes to one map.
pub struct Commit {
    pub hook: HookName,
    pub task: Option<TaskName>,
    /// The version that each of these keys must have, or `None` if it must be missing.
    pub expected: Vec<(String, Option<u64>)>,
    pub changes: Vec<(String, Option<Bytes>)>,
    /// The allocation that the hook was called for, whose leases it may change.
    pub alloc: Option<AllocId>,
    /// Makes the keys leases of `alloc`. It says whether that has ended, and is asked in the writer's
    /// turn, so that no lease can follow [`Resources::end_leases`].
    pub lease: Option<Box<dyn Fn() -> bool + Send>>,
}

impl Commit {
    /// Outside any task, with no condition.
    pub fn new(hook: HookName, changes: Vec<(String, Option<Bytes>)>) -> Self {
        Self { hook, task: None, expected: Vec::new(), changes, alloc: None, lease: None }
    }

    fn apply(self, before: &SavedResources) -> Result<Option<SavedResources>, CommitError> {
        let (task, is_lease) = (self.task.as_ref(), self.lease.is_some());
        let version_of = |key: &str| before.of(task).get(key).map(|entry| entry.version);
        if self.expected.iter().any(|(key, version)| version_of(key) != *version) {
            return Ok(None);
        }
        if self.lease.is_some_and(|has_ended| has_ended()) {
            return Err(CommitError::Refused(
                "the allocation has ended, and can lease nothing".into(),
            ));
        }
        let mut after = SavedResources { version: before.version + 1, ..before.clone() };
        for (key, value) in self.changes {
            let holder = match before.of(task).get(&key).and_then(|entry| entry.holder.clone()) {
                Some(other) if Some(&other) != self.alloc.as_ref() => {
                    let why = format!("allocation {} leases the key {key:?}", other.short());
                    return if is_lease { Ok(None) } else { Err(CommitError::Refused(why)) };
                }
                own => own.or(self.alloc.clone().filter(|_| is_lease)),
            };
            let entry = value.map(|it| Entry { value: Value(it), version: after.version, holder });
            set(after.of_mut(task), key, entry);
        }
        let most = if after.alloc.is_some() { IN_ALLOCATION } else { IN_NODE };
        check_totals(&self.hook, after.of(task), most).map(|()| Some(after))
    }
}

/// Bytes that are shared between snapshots, and stored as base64.
#[derive(Debug, Clone, PartialEq)]
pub struct Value(pub Bytes);

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        BASE64_STANDARD.encode(&self.0).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?);
        bytes.map(|bytes| Self(bytes.into())).map_err(serde::de::Error::custom)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum CommitError {
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// The hook that a key belongs to.
pub fn owner(key: &str) -> Option<&str> {
    key.split_once('/').map(|(hook, _)| hook)
}

pub struct Resources {
    store: Store,
    current: ArcSwap<SavedResources>,
    /// Writers take turns, since each must reach the disk before it is seen. Readers never wait.
    turn: tokio::sync::Mutex<()>,
    changed: Notify,
}

impl Resources {
    /// With no `alloc`, the node's.
    pub fn new(store: Store, alloc: Option<AllocId>, saved: Option<SavedResources>) -> Arc<Self> {
        let (turn, changed) = Default::default();
        Arc::new(Self {
            store,
            current: ArcSwap::from_pointee(saved.unwrap_or_else(|| SavedResources::empty(alloc))),
            turn,
            changed,
        })
    }

    pub fn snapshot(&self) -> Arc<SavedResources> {
        self.current.load_full()
    }

    /// Makes all of the changes or none, and says which.
    pub async fn commit(self: &Arc<Self>, commit: Commit) -> Result<bool, CommitError> {
        let mut changes = commit.changes.iter();
        changes.try_for_each(|(key, value)| check_change(&commit.hook, key, value.as_ref()))?;
        self.replace(move |before| commit.apply(before)).await
    }

    /// Resolves once the keys that match differ from those that were `seen`.
    pub(crate) fn watch(
        self: &Arc<Self>,
        seen: &SavedResources,
        task: Option<TaskName>,
        pattern: String,
    ) -> Wake {
        let (this, seen) = (self.clone(), seen.fingerprint(task.as_ref(), &pattern));
        Box::pin(async move {
            loop {
                let changed = this.changed.notified();
                if this.snapshot().fingerprint(task.as_ref(), &pattern) != seen {
                    return;
                }
                changed.await;
            }
        })
    }

    pub async fn end_leases(&self, has_ended: impl Fn(&AllocId) -> bool) {
        self.remove(None, |_, entry| entry.holder.as_ref().is_some_and(&has_ended)).await;
    }

    /// Deletes keys for the agent itself. It does not wait for the disk, which may be full: a crash
    /// that loses this also loses whatever followed from it.
    pub async fn remove(&self, task: Option<&TaskName>, is_gone: impl Fn(&str, &Entry) -> bool) {
        let _turn = self.turn.lock().await;
        let before = self.snapshot();
        if before.of(task).iter().any(|(key, entry)| is_gone(key, entry)) {
            let mut after = SavedResources { version: before.version + 1, ..(*before).clone() };
            after.of_mut(task).retain(|key, entry| !is_gone(key, entry));
            self.store.commit_later(Batch::of(&after));
            self.show(after);
        }
    }

    /// Makes these the keys that `is_copy` picks, and returns the map's version. It is for what is
    /// kept elsewhere, and so stores nothing.
    pub async fn mirror(
        &self,
        is_copy: impl Fn(&str, &Entry) -> bool,
        copies: BTreeMap<String, Vec<u8>>,
    ) -> u64 {
        let _turn = self.turn.lock().await;
        let before = self.snapshot();
        let mut after = SavedResources { version: before.version + 1, ..(*before).clone() };
        after.entries.retain(|key, entry| !is_copy(key, entry) || copies.contains_key(key));
        for (key, value) in copies {
            if after.entries.get(&key).is_none_or(|entry| entry.value.0 != value) {
                after.entries.insert(
                    key,
                    Entry { value: Value(value.into()), version: after.version, holder: None },
                );
            }
        }
        let version = after.version;
        self.show(after);
        version
    }

    /// Resolves at the next change.
    pub fn next_change(&self) -> impl Future<Output = ()> {
        self.changed.notified()
    }

    fn show(&self, map: SavedResources) {
        self.current.store(Arc::new(map));
        self.changed.notify_waiters();
    }

    pub fn state(&self, hook: &HookName, task: Option<&TaskName>) -> Option<Bytes> {
        self.current.load().private.get(&state_key(hook, task)).map(|value| value.0.clone())
    }

    pub async fn set_state(
        self: &Arc<Self>,
        hook: &HookName,
        task: Option<&TaskName>,
        state: Option<Bytes>,
    ) -> Result<(), CommitError> {
        let (key, state) = (state_key(hook, task), state.map(Value));
        let replaced = self.replace(move |before| {
            Ok((before.private.get(&key) != state.as_ref()).then(|| {
                let mut after = before.clone();
                set(&mut after.private, key, state);
                after
            }))
        });
        replaced.await.map(drop)
    }

    /// Stores the map that `next` makes of the current one, if any, and only then shows it.
    pub(crate) async fn replace(
        self: &Arc<Self>,
        next: impl FnOnce(&SavedResources) -> Result<Option<SavedResources>, CommitError>
        + Send
        + 'static,
    ) -> Result<bool, CommitError> {
        let this = self.clone();
        // A hook's deadline must not leave the disk ahead of the map.
        uninterrupted(async move {
            let _turn = this.turn.lock().await;
            let Some(after) = next(&this.snapshot())? else { return Ok(false) };
            this.store.commit(Batch::of(&after)).await?;
            this.show(after);
            Ok(true)
        })
        .await
    }
}

fn set<T>(map: &mut BTreeMap<String, T>, key: String, value: Option<T>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}

fn state_key(hook: &HookName, task: Option<&TaskName>) -> String {
    format!("{hook}/{}", task.map_or("", |task| task))
}

fn check_change(hook: &HookName, key: &str, value: Option<&Bytes>) -> Result<(), CommitError> {
    let why = if key.len() > MAX_KEY_BYTES {
        format!("a resource key holds at most {MAX_KEY_BYTES} bytes")
    } else if owner(key) != Some(hook) {
        format!("it may not write the key {key:?}: its own keys start with \"{hook}/\"")
    } else if value.is_some_and(|value| value.len() > MAX_VALUE_BYTES) {
        format!("the value of {key:?} passes the limit of {MAX_VALUE_BYTES} bytes")
    } else {
        return Ok(());
    };
    Err(CommitError::Refused(why))
}

fn check_totals(hook: &HookName, entries: &Entries, most: Totals) -> Result<(), CommitError> {
    let own = entries.iter().filter(|(key, _)| owner(key) == Some(hook));
    let (count, bytes) = own.fold((0, 0), |(n, sum), (_, it)| (n + 1, sum + it.value.0.len()));
    if count > most.keys || bytes > most.bytes {
        return Err(CommitError::Refused(format!(
            "a hook's resources hold at most {} keys and {} bytes",
            most.keys, most.bytes
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests;
