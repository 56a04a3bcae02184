//! The variables that operators store: one more map of resources, by `<namespace>/<path>`.

use std::sync::Arc;
use std::time::SystemTime;

use piton_spec::id::Namespace;
use piton_spec::secret::Secrets;
use piton_spec::variable::Variable;
use piton_state::store::Store;
use serde::{Deserialize, Serialize};

use crate::document::unix_ms;
use crate::resources::{CommitError, Entry, Resources, SavedResources, Value};

/// Each change stores them all.
const MAX_TOTAL_BYTES: usize = 16 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredVariable {
    pub items: Secrets,
    pub created_ms: u64,
    pub modified_ms: u64,
    /// The map's versions at those times.
    pub create_index: u64,
    pub modify_index: u64,
}

impl StoredVariable {
    pub(crate) fn of(entry: &Entry) -> Option<Self> {
        serde_json::from_slice(&entry.value.0).ok()
    }
}

pub struct Variables(pub(crate) Arc<Resources>);

impl Variables {
    pub fn new(store: Store, saved: Option<SavedResources>) -> Self {
        let mut map = saved.unwrap_or_else(|| SavedResources::empty(None));
        map.has_variables = true;
        Self(Resources::new(store, None, Some(map)))
    }

    pub fn get(&self, namespace: &Namespace, path: &str) -> Option<StoredVariable> {
        StoredVariable::of(self.0.snapshot().entries.get(&format!("{namespace}/{path}"))?)
    }

    /// Each with its namespace and path, in their order.
    pub fn list(&self) -> Vec<(Namespace, String, StoredVariable)> {
        let listed = |(key, entry): (&String, &Entry)| {
            let (namespace, path) = key.split_once('/')?;
            Some((Namespace::new(namespace).ok()?, path.into(), StoredVariable::of(entry)?))
        };
        self.0.snapshot().entries.iter().filter_map(listed).collect()
    }

    /// Stores a variable, or removes it if it has no item. With `check_index`, that must be its
    /// `modify_index`, or 0 if it is missing.
    pub async fn change(
        &self,
        variable: Variable,
        check_index: Option<u64>,
    ) -> Result<(), CommitError> {
        let Variable { namespace, path, items } = variable;
        let change = move |before: &SavedResources| {
            let key = format!("{namespace}/{path}");
            let old = before.entries.get(&key).and_then(StoredVariable::of);
            let index = old.as_ref().map_or(0, |it| it.modify_index);
            if check_index.is_some_and(|expected| expected != index) {
                let why =
                    format!("the variable's index is {index}; read it again, and give that index");
                return Err(CommitError::Refused(why));
            } else if old.as_ref().map_or(items.is_empty(), |old| old.items == items) {
                return Ok(None);
            }
            let (mut after, now) = (before.clone(), unix_ms(SystemTime::now()));
            after.version += 1;
            after.entries.remove(&key);
            if !items.is_empty() {
                let (created_ms, create_index) =
                    old.map_or((now, after.version), |it| (it.created_ms, it.create_index));
                let new = StoredVariable {
                    items,
                    created_ms,
                    modified_ms: now,
                    create_index,
                    modify_index: after.version,
                };
                let value = Value(serde_json::to_vec(&new).unwrap_or_default().into());
                after.entries.insert(key, Entry { value, version: after.version, holder: None });
            }
            if after.entries.values().map(|it| it.value.0.len()).sum::<usize>() > MAX_TOTAL_BYTES {
                let most = MAX_TOTAL_BYTES >> 20;
                return Err(CommitError::Refused(format!(
                    "all variables hold at most {most} MiB; purge some"
                )));
            }
            Ok(Some(after))
        };
        self.0.replace(change).await.map(drop)
    }
}
