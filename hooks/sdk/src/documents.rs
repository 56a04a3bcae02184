//! The job, the allocation and the node as data, and this hook's own blocks. None needs a grant.

use serde::de::DeserializeOwned;

use crate::Result;
pub use crate::bindings::piton::hook::documents as json;
pub use crate::bindings::piton::hook::documents::{TaskName, selected_tasks};
pub use crate::document_types::*;

/// The job in its file's names, with defaults filled in. In an allocation it has one group.
pub fn job() -> Result<Job> {
    Ok(serde_json::from_str(&json::job()?)?)
}

/// The allocation: its job's version, its ports, its predecessor and its tasks' runs.
pub fn allocation() -> Result<Allocation> {
    Ok(serde_json::from_str(&json::allocation()?)?)
}

/// What each running task of the allocation uses now.
pub fn usage() -> Result<Usage> {
    Ok(serde_json::from_str(&json::usage()?)?)
}

/// This machine.
pub fn node() -> Result<Node> {
    Ok(serde_json::from_str(&json::node())?)
}

/// How the task is about to be started. It needs `prestart`.
pub fn launch() -> Result<Launch> {
    Ok(serde_json::from_str(&json::launch()?)?)
}

/// A block that this hook's manifest owns.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Block<T> {
    /// The quoted words after its name.
    pub labels: Vec<String>,
    /// The group that it stands in, unless it stands in the job itself.
    pub group: Option<String>,
    /// The task that it stands in.
    pub task: Option<String>,
    /// Its settings.
    pub body: T,
}

/// This hook's blocks of one name, outermost first. At a task's points, other tasks' are left out.
pub fn blocks<T: DeserializeOwned>(name: &str) -> Result<Vec<Block<T>>> {
    let read = |json::Block { labels, group, task, body, .. }| {
        Ok(Block { labels, group, task, body: serde_json::from_str(&body)? })
    };
    json::blocks().into_iter().filter(|block| block.name == name).map(read).collect()
}
