//! The data that an allocation's hooks share: one versioned map, which outlives the agent.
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
