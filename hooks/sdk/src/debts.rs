//! Cleanups that the agent remembers, and repeats through the `settle` point until they succeed.
//!
//! Record a debt before its effect. `settle` must then also succeed where the effect never came about.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;
pub use crate::bindings::piton::hook::debts::*;

/// [`owe`], with the data written as JSON.
pub fn owe_json(name: &str, data: &impl Serialize, due: Due) -> Result {
    owe(name, &serde_json::to_vec(data)?, due)
}

impl Debt {
    /// Its data, read as JSON.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(serde_json::from_slice(&self.data())?)
    }
}
