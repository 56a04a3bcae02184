//! A hook's test cases, as `piton hook test` reads them.

use std::collections::BTreeMap;
use std::time::Duration;

use piton_spec::hook::HookSpec;
use piton_spec::id::{PluginId, TaskName, VolumeId};
use piton_spec::job::Vars;
use piton_spec::keywords;
use serde_json::Value;

use crate::draft::JobText;

/// Calls that share one new allocation.
pub struct Case {
    pub name: String,
    pub hooks: Vec<HookSpec>,
    /// It is read once the hooks, and so their blocks, are known.
    pub job: JobText,
    pub index: u32,
    /// What the allocation's hook resources start with.
    pub resources: Contents,
    pub node_resources: Contents,
    /// What its directories start with, by the paths that hooks see.
    pub files: Contents,
    /// At least one.
    pub calls: Vec<Call>,
}

/// A string stands for its text, `null` for nothing, and any other value for its JSON.
pub type Contents = BTreeMap<String, Value>;

pub struct Call {
    pub point: String,
    /// One of the job's tasks.
    pub task: TaskName,
    /// How the task's last process ended.
    pub exit: Option<Exit>,
    pub restarts: u32,
    pub volume_call: VolumeCall,
    /// How long hooks may keep answering "retry".
    pub wait: Duration,
    pub expect: Expectation,
}

pub struct Exit {
    pub code: i32,
    pub signal: Option<i32>,
    pub out_of_memory: bool,
    pub requested: bool,
    pub cpu_time: Duration,
    pub peak_memory_bytes: u64,
}

/// What the `credentials` point is called for.
pub struct VolumeCall {
    pub method: Method,
    pub plugin: PluginId,
    pub volume: VolumeId,
    pub parameters: Vars,
}

/// What is left unset is not checked.
pub struct Expectation {
    pub outcome: Outcome,
    /// Part of the error, or of the reason for a retry.
    pub error: Option<String>,
    pub env: Option<Vars>,
    pub mounts: Option<Vars>,
    pub credentials: Option<Vars>,
    pub resources: Contents,
    pub task_resources: Contents,
    pub node_resources: Contents,
    /// By paths such as `job.group.app.count` and `launch.argv`.
    pub documents: Contents,
    /// The names of all that are open.
    pub debts: Option<Vec<String>>,
    pub files: Contents,
    /// Part of each event.
    pub events: Option<Vec<String>>,
    pub tick: Option<bool>,
}

keywords! {
    /// How a call ended. It is `Skipped` if no hook exports the point and selects the subject.
    Outcome {
        Ok = "ok",
        Failed = "failed",
        Recoverable = "recoverable",
        Retry = "retry",
        Skipped = "skipped",
    }
}

keywords! {
    /// The CSI calls that carry secrets.
    Method {
        CreateVolume = "CreateVolume",
        DeleteVolume = "DeleteVolume",
        ValidateVolumeCapabilities = "ValidateVolumeCapabilities",
        ControllerPublishVolume = "ControllerPublishVolume",
        ControllerUnpublishVolume = "ControllerUnpublishVolume",
        ControllerExpandVolume = "ControllerExpandVolume",
        CreateSnapshot = "CreateSnapshot",
        DeleteSnapshot = "DeleteSnapshot",
        ListSnapshots = "ListSnapshots",
        NodeStageVolume = "NodeStageVolume",
        NodePublishVolume = "NodePublishVolume",
        NodeExpandVolume = "NodeExpandVolume",
    }
}
