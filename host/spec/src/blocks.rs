//! The blocks of a job file that hooks own. The host keeps them, and knows nothing of their meaning.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::keywords;

keywords! {
    /// The block that an owned block stands in.
    Level { Job = "job", Group = "group", Task = "task", Resources = "resources" }
}

/// A name at a level, as a manifest claims it.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct BlockKind {
    pub name: String,
    pub level: Level,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OwnedBlock {
    pub name: String,
    pub labels: Vec<String>,
    /// Always a JSON object.
    pub body: Value,
}

/// Holds an owned block's labels where it is written as JSON.
pub const LABELS_KEY: &str = "@labels";
