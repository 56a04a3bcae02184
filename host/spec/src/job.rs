//! A job, with every default filled in. Text may still hold runtime `${…}` references.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use super::interpolate::Vars;
use crate::blocks::OwnedBlock;
pub use crate::container::{
    Bind, Container, Device, NamedVolume, Propagation, RegistryAuth, Tmpfs,
};
use crate::id::{GroupName, JobId, JobKey, Namespace, TaskName, VolumeId, VolumeKey};
use crate::keywords;
use crate::launcher::{Parameterized, Periodic};
use crate::network::Network;
pub use crate::network::Port;
pub use crate::template::Template;
use crate::update::UpdatePolicy;
use crate::volume::{AccessMode, AttachmentMode, MountOptions};
use crate::wording::quoted;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub header: JobHeader,
    pub datacenters: Vec<String>,
    pub priority: u32,
    pub constraints: Vec<Constraint>,
    pub groups: Vec<Group>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub periodic: Option<Periodic>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parameterized: Option<Parameterized>,
    /// The values of its file's sensitive variables, which nothing that shows the job may show.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sensitive: Vec<crate::secret::Secret>,
}

impl Job {
    /// These groups, with nothing said of where or when they run.
    pub fn minimal(header: JobHeader, groups: Vec<Group>) -> Self {
        let (datacenters, constraints, periodic, parameterized, sensitive) = Default::default();
        Self {
            header,
            datacenters,
            priority: 50,
            constraints,
            groups,
            periodic,
            parameterized,
            sensitive,
        }
    }

    /// Whether it only launches child jobs.
    pub fn is_launcher(&self) -> bool {
        self.periodic.is_some() || self.parameterized.is_some()
    }

    /// How a group is deployed. Without a policy, its allocations are replaced all at once.
    pub fn update_policy(&self, group: &Group) -> Option<UpdatePolicy> {
        let default = || (self.header.kind == JobKind::Service).then(UpdatePolicy::default);
        group.update.clone().or_else(default).filter(|policy| policy.max_parallel > 0)
    }
}

/// The part of a job that its tasks can see. A change to it replaces every allocation.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JobHeader {
    pub id: JobId,
    pub name: String,
    pub namespace: Namespace,
    pub kind: JobKind,
    pub meta: Vars,
    /// What it was dispatched with, in base64.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payload: Option<String>,

    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blocks: Vec<OwnedBlock>,
}

impl JobHeader {
    pub fn key(&self) -> JobKey {
        JobKey { namespace: self.namespace.clone(), id: self.id.clone() }
    }

    /// The name of one of the job's allocations: `job.group[index]`.
    pub fn alloc_name(&self, group: &Group, index: u32) -> String {
        format!("{}.{}[{index}]", self.id, group.name)
    }

    /// The volume that a request of this job names, unless it is for a host volume.
    pub fn csi_volume(&self, request: &VolumeRequest) -> Option<VolumeKey> {
        let id = VolumeId::new(&*request.source).ok().filter(|_| request.csi.is_some())?;
        Some(VolumeKey { namespace: self.namespace.clone(), id })
    }
}

keywords! {
    /// A job's `type`.
    JobKind { Service = "service", Batch = "batch", System = "system", Sysbatch = "sysbatch" }
}

impl JobKind {
    /// Whether a task that exits with 0 is finished, instead of restarted.
    pub fn runs_to_completion(self) -> bool {
        matches!(self, Self::Batch | Self::Sysbatch)
    }

    /// Whether the job runs once on each node, whatever its groups' counts.
    pub fn is_system(self) -> bool {
        matches!(self, Self::System | Self::Sysbatch)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Constraint {
    pub attribute: String,
    pub operator: Operator,
    pub value: String,
}

keywords! {
    /// How a constraint compares its attribute with its value.
    Operator {
        Eq = "=", EqEq = "==", Is = "is", Ne = "!=", Not = "not",
        Lt = "<", Le = "<=", Gt = ">", Ge = ">=",
        IsSet = "is_set", IsNotSet = "is_not_set",
        Regexp = "regexp", Version = "version", Semver = "semver",
        SetContains = "set_contains", SetContainsAll = "set_contains_all",
        SetContainsAny = "set_contains_any",
        DistinctHosts = "distinct_hosts", DistinctProperty = "distinct_property",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub name: GroupName,
    pub count: u32,
    pub meta: Vars,
    pub constraints: Vec<Constraint>,
    pub shutdown_delay: Duration,
    pub ephemeral_disk: EphemeralDisk,
    pub reschedule: ReschedulePolicy,
    /// Set if it or its job has an `update` block.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub update: Option<UpdatePolicy>,

    #[serde(default)]
    pub network: Network,
    pub ports: Vec<Port>,
    /// By the label that `volume_mount` blocks refer to.
    pub volumes: BTreeMap<String, VolumeRequest>,
    pub tasks: Vec<Task>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blocks: Vec<OwnedBlock>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct EphemeralDisk {
    /// As in Nomad, the size is not enforced.
    pub size_mb: u64,
    /// Whether a replacement inherits `alloc/data` and each task's `local`. `migrate` implies it.
    pub sticky: bool,
}

/// How a failed allocation is replaced. Jobs that are never rescheduled have `attempts = 0`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ReschedulePolicy {
    pub attempts: u32,
    pub interval: Duration,
    pub delay: Duration,
    pub delay_function: DelayFunction,
    pub max_delay: Duration,
    pub unlimited: bool,
}

keywords! {
    /// How the reschedule delay grows.
    DelayFunction { Constant = "constant", Exponential = "exponential", Fibonacci = "fibonacci" }
}

/// A group's `volume` block.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct VolumeRequest {
    pub source: String,
    pub read_only: bool,
    pub per_alloc: bool,
    /// `None` for a host volume.
    pub csi: Option<CsiRequest>,
}

impl VolumeRequest {
    /// The error for a host volume that the agent's config lacks.
    pub fn no_such_host_volume(&self) -> String {
        format!(
            "there is no host volume {0:?}; add to the agent's config, and restart it: \
             host_volume {0:?} {{ path = \"PATH\" }}",
            self.source
        )
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CsiRequest {
    pub access_mode: AccessMode,
    pub attachment_mode: AttachmentMode,
    pub mount_options: MountOptions,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub name: TaskName,
    pub driver: DriverKind,
    pub config: TaskConfig,
    pub env: Vars,
    /// The task's own. The job's and the group's are merged in when the environment is built.
    pub meta: Vars,
    pub user: Option<String>,
    pub leader: bool,
    pub lifecycle: Option<Lifecycle>,
    pub constraints: Vec<Constraint>,
    /// The group's policy, with the task's own fields laid over it.
    pub restart: RestartPolicy,
    pub kill_timeout: Duration,
    /// A signal number. `None` leaves the choice to the driver or the image.
    pub kill_signal: Option<i32>,
    pub shutdown_delay: Duration,
    pub resources: Resources,
    pub logs: Logs,
    pub volume_mounts: Vec<VolumeMount>,
    pub csi_plugin: Option<CsiPlugin>,
    pub templates: Vec<Template>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blocks: Vec<OwnedBlock>,
}

impl Task {
    /// What it may use beyond `memory`, if the job says so in either of two ways.
    pub fn memory_max_mb(&self) -> Option<u64> {
        let of_docker = self.config.container.as_ref().and_then(|it| it.memory_hard_limit_mb);
        self.resources.memory_max_mb.max(of_docker)
    }

    /// The user that it runs as, unless that is the agent's or its image's.
    pub fn runs_as(&self) -> Option<&str> {
        self.user.as_deref().or((self.driver == DriverKind::Exec).then_some("nobody"))
    }
}

keywords! {
    /// A task's `driver`. The last three are one driver under three names.
    DriverKind { RawExec = "raw_exec", Exec = "exec", Docker = "docker", Podman = "podman", Oci = "oci" }
}

impl DriverKind {
    /// Whether the task has a root of its own, and so can take mounts.
    pub fn is_isolated(self) -> bool {
        self != Self::RawExec
    }
}

/// A task's `config` block.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskConfig {
    /// Only a task with an image may leave it out.
    pub command: Option<String>,
    pub args: Vec<String>,
    pub work_dir: Option<String>,
    pub cap_add: Vec<String>,
    pub cap_drop: Vec<String>,
    pub security: Security,
    /// `None` for the default, and zero for no limit.
    pub pids_limit: Option<u32>,
    pub oom_score_adj: Option<u16>,
    /// Whether it sees the host's processes.
    pub host_pid: bool,
    pub host_ipc: bool,
    pub container: Option<Container>,
    /// Runs the agent's own executable under the name in `command`. No job file can set it.
    pub bundled: bool,
}

impl TaskConfig {
    /// Whether it asks for anything that loosens the sandbox, whatever the agent would allow.
    pub fn asks_for_privileges(&self) -> bool {
        !self.cap_add.is_empty()
            || self.security.unconfined
            || self.host_pid
            || self.host_ipc
            || self.container.iter().any(|it| {
                it.privileged
                    || !it.devices.is_empty()
                    || it.host_sysctl(!it.asks_for_hosts_network(), true).is_some()
            })
    }
}

/// The kernel's default period for a cap on processor time.
pub const DEFAULT_CPU_PERIOD: Duration = Duration::from_millis(100);

/// The most processes that Linux can have.
pub const MAX_PIDS: i64 = 1 << 22;

/// Reads a `pids_limit` as Docker does: 0 leaves the default, and -1 lifts it.
pub fn pids_limit(written: i64) -> Option<u32> {
    (written != 0).then(|| written.min(MAX_PIDS).try_into().unwrap_or(0))
}

/// A task's `security_opt`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Security {
    /// No seccomp filter applies.
    pub unconfined: bool,
    /// Setuid programs and file capabilities gain nothing.
    pub no_new_privileges: bool,
}

impl Security {
    /// Reads Docker's options. The error is the first one that is not supported.
    pub fn parse(options: &[String]) -> Result<Self, &str> {
        let mut security = Self::default();
        for option in options {
            match option.split_once(['=', ':']).unwrap_or((option, "true")) {
                ("seccomp", "unconfined") => security.unconfined = true,
                ("no-new-privileges", "true") => security.no_new_privileges = true,
                // These ask for what is so already.
                ("no-new-privileges", "false") | ("seccomp", "builtin") => {}
                ("apparmor", "unconfined") | ("label", _) => {}
                _ => return Err(option),
            }
        }
        Ok(security)
    }

    pub const SUPPORTED: &str = "use only \"seccomp=unconfined\" and \"no-new-privileges\"";
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lifecycle {
    pub hook: LifecycleHook,
    pub sidecar: bool,
}

keywords! {
    /// When a task runs, relative to the group's main tasks.
    LifecycleHook { Prestart = "prestart", Poststart = "poststart", Poststop = "poststop" }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RestartPolicy {
    pub attempts: u32,
    pub interval: Duration,
    pub delay: Duration,
    pub mode: RestartMode,
    /// Whether a restart writes templates' files again, though their content is the same.
    #[serde(default)]
    pub render_templates: bool,
}

keywords! {
    /// What happens when a task has used its attempts.
    RestartMode { Fail = "fail", Delay = "delay" }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Resources {
    pub cpu_mhz: u32,
    pub cores: Option<u32>,
    pub memory_mb: u64,
    pub memory_max_mb: Option<u64>,
    pub secrets_mb: u64,
    #[serde(default)]
    pub stated: Stated,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blocks: Vec<OwnedBlock>,
}

/// Which limits the job sets itself. Those must hold, where a default one is only applied if it can be.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Stated {
    pub cpu: bool,
    pub memory: bool,
}

/// Spelling a default out changes nothing that runs, so it must not replace an allocation.
impl PartialEq for Stated {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Logs {
    pub max_files: u32,
    pub max_file_size_mb: u64,
    pub disabled: bool,
    /// Its output is being passed on, so none may be rotated away unread. No job file can set it,
    /// and it is not stored, since the reader ends with the agent.
    #[serde(skip)]
    pub piped: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct VolumeMount {
    pub volume: String,
    pub destination: String,
    pub read_only: bool,
    pub propagation: Propagation,
}

/// Checks where something is to be mounted in a task, and makes the path absolute.
pub fn check_destination(text: &str) -> Result<PathBuf, String> {
    destination_path(text).map(PathBuf::from).map_err(|(cause, fix)| format!("{cause}; {fix}"))
}

/// The error is a cause and its fix.
pub fn destination_path(text: &str) -> Result<String, (String, &'static str)> {
    let parts: Vec<_> = text.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    let (cause, fix) = if parts.contains(&"..") {
        ("contains `..`", "write the path as the task sees it, starting from `/`")
    } else if parts.is_empty() {
        ("is the task's root", "name a directory such as \"/data\"")
    } else if text.contains(char::is_control) {
        ("contains a control character", "remove it")
    } else {
        return Ok(format!("/{}", parts.join("/")));
    };
    Err((format!("the path {} {cause}", quoted(text)), fix))
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CsiPlugin {
    pub id: String,
    pub kind: PluginKind,
    pub mount_dir: String,
    pub stage_publish_base_dir: String,
    pub health_timeout: Duration,
}

keywords! {
    /// Which CSI services a plugin's task offers.
    PluginKind { Node = "node", Controller = "controller", Monolith = "monolith" }
}
