//! A task's `template` block. Rendering it is up to a hook.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::keywords;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Template {
    /// The template's text, or `None` when `source` names a file in the task's directory.
    pub data: Option<Arc<str>>,
    pub source: Option<String>,
    /// From the task's directory, where `alloc/` is the shared one. So is `source`.
    pub destination: String,
    pub env: bool,
    pub perms: u32,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub left_delimiter: String,
    pub right_delimiter: String,
    pub error_on_missing_key: bool,
    #[serde(default)]
    pub on_change: OnChange,
}

/// What follows when a template's result changes while its task runs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OnChange {
    pub mode: ChangeMode,
    pub signal: Option<i32>,
    pub script: Option<ChangeScript>,
    /// The longest random pause between writing the file and acting.
    pub splay: Duration,
    /// The pause between a change and writing the file.
    pub wait: Duration,
    /// Whether it is rendered only for a start.
    pub once: bool,
}

impl Default for OnChange {
    fn default() -> Self {
        Self {
            mode: ChangeMode::Restart,
            signal: None,
            script: None,
            splay: Duration::from_secs(5),
            wait: Duration::ZERO,
            once: false,
        }
    }
}

keywords! {
    /// A template's `change_mode`.
    ChangeMode { Noop = "noop", Restart = "restart", Signal = "signal", Script = "script" }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ChangeScript {
    pub command: String,
    pub args: Vec<String>,
    pub timeout: Duration,
    pub fail_on_error: bool,
    pub run_on_first_render: bool,
}
