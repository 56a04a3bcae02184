//! A hook's test cases, as `piton hook test` reads them.

use std::collections::BTreeMap;
use std::time::Duration;

use piton_spec::hook::{GrantSyntax, HookSpec};
use piton_spec::id::{HookName, PluginId, TaskName, VolumeId};
use piton_spec::job::Vars;
use piton_spec::keywords;
use serde_json::{Map, Value};
use wildmatch::WildMatch;

use crate::draft::{JobDraft, JobText};

/// What the hook runtime offers a case.
pub struct Syntax<'a> {
    pub points: &'a [&'static str],
    pub grants: &'a [GrantSyntax],
    pub stubs: &'a [StubSyntax],
}

/// A function that can be stubbed.
pub struct StubSyntax {
    pub function: &'static str,
    pub arguments: Vec<&'static str>,
    /// Whether `called` sees it.
    pub is_effect: bool,
}

#[derive(Clone)]
pub enum CaseJob {
    /// It is read once the hooks, and so their blocks, are known.
    Written(JobText),
    /// An agent has admitted it.
    Captured(JobDraft),
}

/// An answer in the world's place.
#[derive(Clone)]
pub struct Stub {
    pub when: Pattern,
    /// What it returns, or its error. `None` if it never answers.
    pub outcome: Option<Result<Value, Value>>,
    /// How often it answers, unless it always does.
    pub times: Option<u32>,
}

/// The uses of a function whose arguments hold these.
#[derive(Clone)]
pub struct Pattern {
    pub function: String,
    pub arguments: Map<String, Value>,
}

impl Pattern {
    pub fn matches(&self, function: &str, arguments: &Map<String, Value>) -> bool {
        self.function == function && has_fields(&self.arguments, arguments)
    }
}

fn has_fields(wanted: &Map<String, Value>, actual: &Map<String, Value>) -> bool {
    wanted.iter().all(|(name, it)| fits(it, actual.get(name).unwrap_or(&Value::Null)))
}

/// Text is a pattern with `*` and `?`. An object or a list also fits text that holds it as JSON.
fn fits(wanted: &Value, actual: &Value) -> bool {
    match (wanted, actual) {
        (Value::String(pattern), Value::String(text)) => WildMatch::new(pattern).matches(text),
        (Value::Object(wanted), Value::Object(actual)) => has_fields(wanted, actual),
        (Value::Array(wanted), Value::Array(actual)) => {
            wanted.len() == actual.len()
                && wanted.iter().zip(actual).all(|(it, actual)| fits(it, actual))
        }
        (Value::Object(_) | Value::Array(_), Value::String(text)) => {
            text.parse().is_ok_and(|it| fits(wanted, &it))
        }
        _ => wanted == actual,
    }
}

/// Calls that share one new allocation.
pub struct Case {
    pub name: String,
    pub hooks: Vec<HookSpec>,
    pub job: CaseJob,
    pub index: u32,
    /// What the allocation's hook resources start with.
    pub resources: Contents,
    pub task_resources: Contents,
    pub node_resources: Contents,
    /// Each one's items, by its path.
    pub variables: BTreeMap<String, Vars>,
    pub stubs: Vec<Stub>,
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
    /// The volume at the points around staging, unless it is the group's first.
    pub label: Option<String>,
    /// The name and the data of a debt that is to be settled.
    pub debt: Option<(String, Value)>,
    pub question: Option<Question>,
    /// These come before the case's.
    pub stubs: Vec<Stub>,
    /// How long hooks may keep answering "retry".
    pub wait: Duration,
    pub expect: Expectation,
}

pub struct Question {
    pub asker: HookName,
    pub text: Value,
    /// Whether it is asked for the call's task, and not only for the allocation.
    pub is_for_task: bool,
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
    /// Every effect, in order.
    pub called: Option<Vec<Pattern>>,
    /// What `query` answers.
    pub answer: Option<Value>,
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
