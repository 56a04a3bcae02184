//! A hook's memos, as JSON.

use piton_hook::{Result, call};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// One that another version of the hook wrote in another shape counts as missing.
pub fn load<T: DeserializeOwned>(name: &str) -> Result<Option<T>> {
    Ok(call::memo(name)?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
}

/// It holds at once, even if the call fails later.
pub fn save(name: &str, value: &impl Serialize) -> Result {
    call::set_memo(name, Some(&serde_json::to_vec(value)?))
}
