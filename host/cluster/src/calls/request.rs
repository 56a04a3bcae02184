//! The arguments of the calls about allocations. No name means two things, so one type has them all.

use std::sync::Arc;

use piton_spec::secret::Secret;
use serde::Deserialize;
use serde_json::Value;

use crate::context::Context;
use crate::roster::Held;

pub type Failure = Box<dyn std::error::Error + Send + Sync>;
pub type Outcome<T> = Result<T, Failure>;

/// Nomad's API turns these very words into its statuses.
pub const DENIED: &str = "Permission denied";
pub const UNKNOWN: &str = "Unknown allocation";

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Request {
    pub auth_token: Option<Secret>,
    #[serde(rename = "AllocID")]
    pub alloc_id: String,
    #[serde(rename = "JobID")]
    pub job_id: String,
    #[serde(alias = "TaskName")]
    pub task: String,
    pub all_tasks: bool,
    pub signal: String,

    pub cmd: Vec<String>,
    pub action: String,
    pub tty: bool,

    pub path: String,
    pub log_type: String,
    pub origin: String,
    pub offset: u64,
    pub limit: i64,
    pub follow: bool,
    pub plain_text: bool,

    #[serde(rename = "VolumeID")]
    pub volume_id: String,
    pub volume_namespace: String,
    #[serde(rename = "ExternalID")]
    pub external_id: String,
    pub capacity: Value,
}

impl Request {
    pub fn held(&self, cx: &Context) -> Outcome<Arc<Held>> {
        Ok(cx.roster.get(&self.alloc_id).ok_or_else(|| format!("{UNKNOWN} {:?}", self.alloc_id))?)
    }

    pub fn task(&self) -> Option<&str> {
        Some(&*self.task).filter(|it| !it.is_empty())
    }

    /// Where to start in something of this length.
    pub fn start(&self, length: u64) -> u64 {
        if self.origin == "end" { length.saturating_sub(self.offset) } else { self.offset }
    }
}
