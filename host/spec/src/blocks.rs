//! The blocks of a job file that hooks act on. Of most, the host knows nothing but where they stand.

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

pub(crate) const TEMPLATE: &str = "template";
pub(crate) const NETWORK: &str = "network";

/// Whether the parser reads this block itself, and leaves acting on it to the hook that owns it.
pub fn is_parsers(level: Level, name: &str) -> bool {
    matches!((level, name), (Level::Task, TEMPLATE) | (Level::Group | Level::Task, NETWORK))
}
