//! The data that hooks share: a versioned map for each task, for each allocation and for the node.
//!
//! A key is `<hook>/<name>`, and only that hook writes it. Reading another hook's keys takes the
//! `resources` grant.

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use crate::bindings::piton::hook::hook_resources::*;
use crate::{Result, call};

/// The key under which this hook keeps `name`, whatever label the operator gave its block.
pub fn own_key(name: &str) -> String {
    format!("{}/{name}", call::name())
}

/// Reads one key as JSON. To read several at one moment, use [`read`] and [`Snapshot::get_json`].
pub fn get_json<T: DeserializeOwned>(key: &str) -> Result<Option<T>> {
    read()?.get_json(key)
}

/// Writes one key as JSON, durably. To change a value that you read, use [`compare_and_swap`].
pub fn put_json(key: &str, value: &impl Serialize) -> Result {
    commit(&[Change::json(key, value)?])
}

/// Writes one key of any scope as JSON. It writes nothing if the key has that value already.
pub fn put_json_at(scope: Scope, key: &str, value: &impl Serialize) -> Result {
    let change = Change::json(key, value)?;
    if read_at(scope)?.get(key)?.map(|entry| entry.value) != change.value {
        commit_at(scope, &[], &[change])?;
    }
    Ok(())
}

/// Says in status whether the task or the allocation is healthy, or else why not.
pub fn set_health(scope: Scope, health: Result<(), String>) -> Result {
    let value = serde_json::json!({ "healthy": health.is_ok(), "reason": health.err() });
    put_json_at(scope, &own_key("health"), &value)
}

impl Snapshot {
    /// A key's value, read as JSON.
    pub fn get_json<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let Some(entry) = self.get(key)? else { return Ok(None) };
        serde_json::from_slice(&entry.value)
            .map(Some)
            .map_err(|cause| format!("the resource {key:?} is malformed: {cause}").into())
    }
}

impl Change {
    /// Sets a key to a value, written as JSON.
    pub fn json(key: &str, value: &impl Serialize) -> Result<Self> {
        Ok(Self { key: key.to_owned(), value: Some(serde_json::to_vec(value)?) })
    }

    /// Deletes a key.
    pub fn delete(key: &str) -> Self {
        Self { key: key.to_owned(), value: None }
    }
}
