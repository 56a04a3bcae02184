//! What hooks change in a job or a launch.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::id::HookName;
use crate::keywords;

keywords! {
    /// As `patches.operation` in the WIT.
    Operation { Set = "set", Fill = "fill", Prepend = "prepend", Append = "append", Remove = "remove" }
}

/// A change that took effect. It leaves the value out, so that status can show it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub hook: HookName,
    pub operation: Operation,
    pub path: Vec<String>,
}

impl Change {
    /// Whether it undoes some of another hook's earlier change.
    pub fn conflicts_with(&self, earlier: &Self) -> bool {
        matches!(self.operation, Operation::Set | Operation::Remove)
            && self.hook != earlier.hook
            && self.path.iter().zip(&earlier.path).all(|(own, other)| own == other)
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.operation, self.path.join("."))
    }
}
