//! Made from `documents.schema.json` by `scripts/build-hooks`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A job, as `documents.job` gives it. Each block that a hook owns is a list under its name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Job {
    /// The job's id, or that of the job that launched it.
    pub id: String,
    /// What it was dispatched with, in base64.
    pub payload: Option<String>,
    /// The id, unless the file sets another.
    pub name: String,
    /// Keeps jobs of one id apart.
    pub namespace: String,
    /// `service`, `batch`, `system` or `sysbatch`.
    pub r#type: String,
    /// From 1 to 100.
    pub priority: i64,
    /// Patterns for where it may run.
    pub datacenters: Vec<String>,
    /// The job's own.
    pub meta: BTreeMap<String, String>,
    /// The job's own.
    pub constraint: Vec<Constraint>,
    /// By name. In an allocation there is one.
    pub group: BTreeMap<String, Group>,
    /// Hooks' blocks, and whatever a later release has added.
    #[serde(flatten)]
    pub others: BTreeMap<String, serde_json::Value>,
}

/// A `constraint` block.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Constraint {
    /// What is judged.
    pub attribute: String,
    /// How it is compared.
    pub operator: String,
    /// What it is compared with.
    pub value: String,
}

/// A `group` block. Each block that a hook owns is a list under its name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Group {
    /// How many allocations it asks for.
    pub count: i64,
    /// The group's own.
    pub meta: BTreeMap<String, String>,
    /// The group's own.
    pub constraint: Vec<Constraint>,
    /// A duration, as in `1m30s`.
    pub shutdown_delay: String,
    /// Its allocations' directories.
    pub ephemeral_disk: EphemeralDisk,
    /// How a failed allocation is replaced.
    pub reschedule: Reschedule,
    /// Its network and ports.
    pub network: Network,
    /// By label.
    pub volume: BTreeMap<String, Volume>,
    /// By name.
    pub task: BTreeMap<String, Task>,
    /// Hooks' blocks, and whatever a later release has added.
    #[serde(flatten)]
    pub others: BTreeMap<String, serde_json::Value>,
}

/// An `ephemeral_disk` block.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EphemeralDisk {
    /// In MB.
    pub size: i64,
    /// Whether a replacement inherits the data.
    pub sticky: bool,
}

/// A `reschedule` block.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reschedule {
    /// Within one interval.
    pub attempts: i64,
    /// A duration.
    pub interval: String,
    /// A duration.
    pub delay: String,
    /// `constant`, `exponential` or `fibonacci`.
    pub delay_function: String,
    /// A duration.
    pub max_delay: String,
    /// Whether it never gives up.
    pub unlimited: bool,
}

/// A `network` block.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Network {
    /// By label.
    pub port: BTreeMap<String, Port>,
    /// `host`, `bridge`, `none` or `cni/NAME`.
    pub mode: String,
    /// As written, with references.
    pub hostname: Option<String>,
    /// In place of the host's.
    pub dns: Dns,
    /// For CNI plugins.
    pub cni: Cni,
}

/// A `dns` block. An empty list leaves the host's setting.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Dns {
    /// IP addresses.
    pub servers: Vec<String>,
    /// Domains.
    pub searches: Vec<String>,
    /// As in `ndots:2`.
    pub options: Vec<String>,
}

/// A `cni` block.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cni {
    /// Added to `CNI_ARGS`.
    pub args: BTreeMap<String, String>,
}

/// All that is said of one task's network: the body of a `network` block at the task's level.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TaskNetwork {
    /// Whose network it is in: `host`, `group` or `own`.
    pub attachment: String,
    /// That network's mode.
    pub mode: String,
    /// The labels of the ports that a container publishes.
    pub ports: Vec<String>,
    /// A container's own.
    pub hostname: Option<String>,
    /// A container's own.
    pub dns: Dns,
    /// Each as `NAME:ADDRESS`.
    pub extra_hosts: Vec<String>,
}

/// A `port` block.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Port {
    /// The number, unless the agent chooses one.
    pub r#static: Option<i64>,
    /// Whether other allocations may have it too.
    pub ignore_collision: bool,
    /// The port within a network other than the host's.
    pub to: Option<i64>,
    /// The host network that it is published on.
    pub host_network: Option<String>,
    /// The task whose `resources` declare it.
    pub task: Option<String>,
    /// What that task calls it.
    pub task_label: Option<String>,
}

/// A `volume` block, without its mount options.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Volume {
    /// `csi` or `host`.
    pub r#type: String,
    /// The volume's id. In an allocation, references and `per_alloc` are applied.
    pub source: String,
    /// Whether the whole group only reads it.
    pub read_only: bool,
    /// Whether each allocation has its own.
    pub per_alloc: bool,
    /// For a CSI volume.
    pub access_mode: Option<String>,
    /// For a CSI volume.
    pub attachment_mode: Option<String>,
}

/// A `task` block. Each block that a hook owns is a list under its name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Task {
    /// `raw_exec`, `exec`, `docker`, `podman` or `oci`.
    pub driver: String,
    /// What it runs.
    pub config: Config,
    /// As the file sets it.
    pub user: Option<String>,
    /// Whether its end stops the other tasks.
    pub leader: bool,
    /// As written, with references.
    pub env: BTreeMap<String, String>,
    /// The task's own.
    pub meta: BTreeMap<String, String>,
    /// Unless it is a main task.
    pub lifecycle: Option<Lifecycle>,
    /// The task's own.
    pub constraint: Vec<Constraint>,
    /// With what it inherits from its group.
    pub restart: Restart,
    /// A duration.
    pub kill_timeout: String,
    /// As in `SIGTERM`.
    pub kill_signal: Option<String>,
    /// A duration.
    pub shutdown_delay: String,
    /// Its limits.
    pub resources: Resources,
    /// How its output is kept.
    pub logs: Logs,
    /// Its volumes.
    pub volume_mount: Vec<VolumeMount>,
    /// If it runs one.
    pub csi_plugin: Option<CsiPlugin>,
    /// The files that are rendered for it.
    pub template: Vec<Template>,
    /// Hooks' blocks, and whatever a later release has added.
    #[serde(flatten)]
    pub others: BTreeMap<String, serde_json::Value>,
}

/// A task's `config` block, without its `auth`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Config {
    /// A task with an image may have none.
    pub command: Option<String>,
    /// As written, with references.
    pub args: Vec<String>,
    /// As the file sets it.
    pub work_dir: Option<String>,
    /// Capabilities beyond the default ones.
    pub cap_add: Vec<String>,
    /// Default capabilities that it lacks.
    pub cap_drop: Vec<String>,
    /// The options that have an effect.
    pub security_opt: Vec<String>,
    /// As the file sets it, with -1 for no limit.
    pub pids_limit: Option<i64>,
    /// For the drivers that take one.
    pub image: Option<String>,
    /// In place of the image's.
    pub entrypoint: Option<Vec<String>>,
    /// Whether it has the host's rights.
    pub privileged: bool,
    /// Whether it cannot write to its root.
    pub readonly_rootfs: bool,
    /// Its bind mounts, from both `mount` and `volumes`.
    pub mount: Vec<Mount>,
    /// The host's devices that it asks for.
    pub devices: Vec<Device>,
    /// As the file sets it.
    pub network_mode: Option<String>,
    /// `private` or `host`.
    pub pid_mode: String,
    /// `private` or `host`.
    pub ipc_mode: String,
    /// The labels of the ports that it publishes.
    pub ports: Vec<String>,
    /// Whether a container has an init as PID 1.
    pub init: bool,
    /// By name.
    pub sysctl: BTreeMap<String, String>,
}

/// A bind mount.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Mount {
    /// Always `bind`.
    pub r#type: String,
    /// On the host, or relative to the task's directory.
    pub source: String,
    /// In the task.
    pub target: String,
    /// Whether the task only reads it.
    pub readonly: bool,
}

/// One of a container's `devices`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Device {
    /// On the host.
    pub host_path: String,
    /// In the task.
    pub container_path: String,
}

/// A `lifecycle` block.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Lifecycle {
    /// `prestart`, `poststart` or `poststop`.
    pub hook: String,
    /// Whether it keeps running.
    pub sidecar: bool,
}

/// A `restart` block.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Restart {
    /// Within one interval.
    pub attempts: i64,
    /// A duration.
    pub interval: String,
    /// A duration.
    pub delay: String,
    /// `fail` or `delay`.
    pub mode: String,
}

/// A `resources` block. Each block that a hook owns is a list under its name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Resources {
    /// In MHz, unless it has `cores`.
    pub cpu: Option<i64>,
    /// In place of `cpu`.
    pub cores: Option<i64>,
    /// In MB.
    pub memory: i64,
    /// In MB.
    pub memory_max: Option<i64>,
    /// The size of `/secrets`, in MB.
    pub secrets: i64,
    /// Hooks' blocks, and whatever a later release has added.
    #[serde(flatten)]
    pub others: BTreeMap<String, serde_json::Value>,
}

/// A `logs` block.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Logs {
    /// For each stream.
    pub max_files: i64,
    /// In MB.
    pub max_file_size: i64,
    /// Whether output is discarded.
    pub disabled: bool,
}

/// A `volume_mount` block.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct VolumeMount {
    /// The label of the group's `volume` block.
    pub volume: String,
    /// In the task.
    pub destination: String,
    /// The block's own setting.
    pub read_only: bool,
    /// `private`, `host-to-task` or `bidirectional`.
    pub propagation_mode: String,
}

/// A `csi_plugin` block.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CsiPlugin {
    /// What volumes name as their `plugin_id`.
    pub id: String,
    /// `node`, `controller` or `monolith`.
    pub r#type: String,
}

/// A `template` block.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Template {
    /// The text, unless it has a `source`.
    pub data: Option<String>,
    /// The file that holds the text.
    pub source: Option<String>,
    /// The file to write.
    pub destination: String,
    /// Whether the result sets variables.
    pub env: bool,
    /// `noop`, `restart`, `signal` or `script`.
    pub change_mode: String,
    /// As in `SIGHUP`.
    pub change_signal: Option<String>,
    /// For the mode `script`.
    pub change_script: Option<ChangeScript>,
    /// A duration.
    pub splay: String,
    /// The pause before a change is written.
    pub wait: Wait,
    /// Whether it is rendered only for a start.
    pub once: bool,
    /// What opens an action.
    pub left_delimiter: String,
    /// What closes an action.
    pub right_delimiter: String,
}

/// A `change_script` block.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ChangeScript {
    /// As written, with references.
    pub command: String,
    /// As written, with references.
    pub args: Vec<String>,
    /// A duration.
    pub timeout: String,
    /// Whether its failure fails the task.
    pub fail_on_error: bool,
    /// Whether it also runs after a start.
    pub run_on_first_render: bool,
}

/// A `wait` block.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Wait {
    /// A duration.
    pub min: String,
}

/// An allocation, as `documents.allocation` gives it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Allocation {
    /// A UUID.
    pub id: String,
    /// `job.group[index]`.
    pub name: String,
    /// Its place among the group's allocations, from 0.
    pub index: i64,
    /// The group's name.
    pub group: String,
    /// From 0.
    pub job_version: i64,
    /// What all the versions of its job share, until the job is purged.
    pub job_lineage: String,
    /// When it was placed, in milliseconds since 1970.
    pub created_ms: i64,
    /// The IP address at which its ports are reached.
    pub address: String,
    /// Its ports on the host, by label.
    pub ports: BTreeMap<String, i64>,
    /// The allocation that it replaced.
    pub previous: Option<Predecessor>,
    /// Whether it is a canary that has not been promoted.
    pub canary: bool,
    /// Whether it is ending, for whatever reason.
    pub stopping: bool,
    /// Why it failed, if it did.
    pub failure: Option<String>,
    /// By name.
    pub tasks: BTreeMap<String, Runs>,
    /// By label, for the ports that are published on one address and not on all.
    pub port_addresses: BTreeMap<String, String>,
}

/// The allocation that held a place before.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Predecessor {
    /// A UUID.
    pub id: String,
    /// Equal to its successor's after a reschedule, and lower after an upgrade.
    pub job_version: Option<i64>,
}

/// How a task has run so far.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Runs {
    /// Whether it has a process.
    pub running: bool,
    /// How often it has been started again.
    pub restarts: i64,
    /// When its latest process started, in milliseconds since 1970.
    pub started_ms: Option<i64>,
    /// How its last process ended, until the next one starts.
    pub last_exit: Option<Exit>,
    /// Why it failed for good, if it did.
    pub failure: Option<String>,
}

/// How a process ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Exit {
    /// The exit code, or 128 plus the signal's number.
    pub code: i64,
    /// The signal that ended it.
    pub signal: Option<i64>,
    /// Whether it was killed for passing its memory limit.
    pub out_of_memory: bool,
    /// Whether the agent had told it to end.
    pub requested: bool,
    /// When it ended, in milliseconds since 1970, even if no agent was running then.
    pub time_ms: i64,
    /// The processor time of all the run's processes, unless the run was lost.
    pub cpu_ms: Option<i64>,
    /// The most that they used at once, with their file cache.
    pub peak_memory_bytes: Option<i64>,
}

/// What `documents.usage` gives.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// The tasks that are running, by name.
    pub tasks: BTreeMap<String, TaskUsage>,
}

/// What a running task uses.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TaskUsage {
    /// Processor time since its process started.
    pub cpu_ms: i64,
    /// In use now, without the file cache that the kernel can drop.
    pub memory_bytes: i64,
}

/// This machine, as `documents.node` gives it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Node {
    /// A UUID.
    pub id: String,
    /// From the config, or else the host name.
    pub name: String,
    /// From the config.
    pub datacenter: String,
    /// From the config.
    pub region: String,
    /// From the config.
    pub class: String,
    /// From the config.
    pub pool: String,
    /// The IP address at which ports are reached.
    pub address: String,
    /// What constraints know as `attr.NAME`.
    pub attr: BTreeMap<String, String>,
    /// From the config.
    pub meta: BTreeMap<String, String>,
}

/// One start of a task, as `documents.launch` gives it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Launch {
    /// The job's command line. What an image adds to it comes later, inside what hooks prepend and append.
    pub argv: Vec<String>,
    /// Those that hooks have set, by names such as `nofile`.
    pub rlimits: BTreeMap<String, Rlimit>,
    /// The host's devices that hooks have added, by their paths in the task.
    pub devices: BTreeMap<String, String>,
    /// Unless it has the host's name.
    pub hostname: Option<String>,
    /// Texts by path, in place of what the task's root has there.
    pub files: BTreeMap<String, String>,
}

/// A limit on each process. Null stands for none.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rlimit {
    /// What applies at first.
    pub soft: Option<i64>,
    /// How far a process may raise it.
    pub hard: Option<i64>,
}
