//! An allocation's hook resources: one immutable, versioned map behind an `ArcSwap`.

use std::collections::BTreeMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use piton_os::sync::uninterrupted;
use piton_spec::id::{AllocId, HookName, TaskName};
use piton_state::store::{Batch, Record, Store, StoreError};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const MAX_KEY_BYTES: usize = 256;
/// Of a resource, and of a hook's private state.
pub const MAX_VALUE_BYTES: usize = 64 << 10;
/// Of one hook in one allocation.
const MAX_VALUES: usize = 512;
const MAX_TOTAL_VALUE_BYTES: usize = 1 << 20;

/// The map at one moment.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SavedResources {
    pub alloc: AllocId,
    /// How many commits there have been.
    pub version: u64,
    /// By `<hook>/<name>`.
    pub entries: BTreeMap<String, Entry>,
    /// Hooks' private state, by `<hook>/<task>`. No interface lets another hook read it.
    private: BTreeMap<String, Value>,
}

impl Record for SavedResources {
    const TABLE: &'static str = "resources";

    fn key(&self) -> String {
        self.alloc.to_string()
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    pub value: Value,
    /// The map's version when it was written.
    pub version: u64,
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
}

impl Resources {
    pub fn new(store: Store, alloc: AllocId, saved: Option<SavedResources>) -> Arc<Self> {
        let empty = || SavedResources { alloc, version: 0, entries: [].into(), private: [].into() };
        let current = ArcSwap::from_pointee(saved.unwrap_or_else(empty));
        Arc::new(Self { store, current, turn: tokio::sync::Mutex::default() })
    }

    pub fn snapshot(&self) -> Arc<SavedResources> {
        self.current.load_full()
    }

    /// Makes all of a hook's changes if every key has its expected version, and says whether it did.
    pub async fn commit(
        self: &Arc<Self>,
        hook: &HookName,
        expected: Vec<(String, Option<u64>)>,
        changes: Vec<(String, Option<Bytes>)>,
    ) -> Result<bool, CommitError> {
        changes.iter().try_for_each(|(key, value)| check_change(hook, key, value.as_ref()))?;
        let hook = hook.clone();
        self.replace(move |before| {
            let version_of = |key: &str| before.entries.get(key).map(|entry| entry.version);
            if expected.iter().any(|(key, version)| version_of(key) != *version) {
                return Ok(None);
            }
            let mut after = SavedResources { version: before.version + 1, ..before.clone() };
            for (key, value) in changes {
                let entry = value.map(|it| Entry { value: Value(it), version: after.version });
                set(&mut after.entries, key, entry);
            }
            check_totals(&hook, &after).map(|()| Some(after))
        })
        .await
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
    async fn replace(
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
            this.current.store(Arc::new(after));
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

fn check_totals(hook: &HookName, map: &SavedResources) -> Result<(), CommitError> {
    let own = map.entries.iter().filter(|(key, _)| owner(key) == Some(hook));
    let (count, bytes) = own.fold((0, 0), |(n, sum), (_, it)| (n + 1, sum + it.value.0.len()));
    if count > MAX_VALUES || bytes > MAX_TOTAL_VALUE_BYTES {
        return Err(CommitError::Refused(format!(
            "a hook's resources hold at most {MAX_VALUES} keys and {MAX_TOTAL_VALUE_BYTES} bytes"
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests;
