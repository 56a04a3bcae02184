//! The allocations and tasks that hooks are called for, as the runner shares them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};

use arc_swap::ArcSwap;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, RwLock};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::background::Background;
use super::outputs::Outputs;
use super::refs::{GroupRef, TaskRef};
use super::resources::Resources;
use crate::data_dir::AllocDir;
use crate::driver::{Exit, Process};
use crate::report::Journal;
use crate::spec::config::HostVolume;
use crate::spec::facts::NodeFacts;
use crate::spec::id::{AllocId, HookName, TaskName, VolumeKey};
use crate::spec::interpolate::Room;
use crate::spec::job::{Job, Vars};
use crate::sync::Unpoisoned;
use crate::volumes::{Catalog, SecretsRequest};

pub struct AllocScope {
    pub id: AllocId,
    pub index: u32,
    /// The registry's generation when the allocation began.
    pub generation: u64,
    /// The job, with only this allocation's group, and with volume sources expanded.
    pub job: ArcSwap<Job>,
    pub dir: AllocDir,
    /// By source.
    pub host_volumes: ArcSwap<BTreeMap<String, HostVolume>>,
    pub facts: Arc<NodeFacts>,
    pub resources: Arc<Resources>,
    pub journal: Journal,
    pub condition: Mutex<Condition>,
    pub steps: Steps,
    pub background: Background,
}

#[derive(Debug, Clone, Default)]
pub struct Condition {
    pub stopping: bool,
    pub replaced: bool,
    pub failure: Option<String>,
    /// Whether all its processes have exited for good. Until then, no volume is released.
    pub ended: bool,
}

/// What the allocation must know of its CSI steps, which outlive the calls that began them.
#[derive(Default)]
pub struct Steps {
    /// The words of a plugin that could not keep what the tasks wrote.
    pub data_loss: OnceLock<String>,
    /// Shared by the claims that are being saved.
    pub(super) claiming: RwLock<()>,
    /// Ends the wait of a step that has not reached its plugin.
    pub(super) unwanted: CancellationToken,
}

impl Steps {
    /// For an allocation that has ended. When this returns, it has all the claims it will ever have,
    /// and each other step in flight holds the lock of a volume that it has claimed.
    pub async fn close(&self) {
        self.unwanted.cancel();
        drop(self.claiming.write().await);
    }
}

impl AllocScope {
    pub fn job(&self) -> Arc<Job> {
        self.job.load_full()
    }

    pub fn group(&self) -> GroupRef {
        GroupRef::only(self.job())
    }

    /// `job.group[index]`
    pub fn name(&self) -> String {
        let group = self.group();
        group.job.header.alloc_name(&group, self.index)
    }

    /// The group's CSI volumes with their labels, in the order in which they are claimed.
    pub fn csi_volumes(&self) -> Vec<(VolumeKey, String)> {
        let group = self.group();
        let keyed = |(label, request): (&String, _)| {
            Some((group.job.header.csi_volume(request)?, label.clone()))
        };
        let mut volumes: Vec<_> = group.volumes.iter().filter_map(keyed).collect();
        volumes.sort();
        volumes
    }

    /// The labels for which it holds a claim, in claim order.
    pub fn claimed(&self, catalog: &Catalog) -> Vec<String> {
        let holds =
            |key: &VolumeKey| catalog.get(key).is_some_and(|it| it.claim(&self.id).is_some());
        self.csi_volumes().into_iter().filter(|(key, _)| holds(key)).map(|it| it.1).collect()
    }
}

pub struct TaskScope {
    pub alloc: Arc<AllocScope>,
    pub spec: TaskRef,
    /// The `NOMAD_*` variables and the task's `env` block.
    pub base_env: Vars,
    pub live: Mutex<Live>,
    /// Told when `live` has a new tick or restart request.
    pub requested: Notify,
}

/// What changes as a task runs.
#[derive(Default)]
pub struct Live {
    pub process: Option<Process>,
    pub history: History,
    /// Collected during `prestart`, and used up by the start.
    pub outputs: Outputs,
    /// What hooks set for the latest start, without secrets.
    pub hook_env: Vars,
    pub ticks: BTreeMap<HookName, Instant>,
    pub restart: Option<Restart>,
}

#[derive(Debug, Clone, Default)]
pub struct History {
    pub restarts: u32,
    pub last_exit: Option<Ended>,
    pub failure: Option<String>,
}

/// How a process ended, and whether the agent had told it to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Ended {
    pub exit: Exit,
    pub requested: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Restart {
    pub reason: String,
    /// Whether it counts against the restart policy.
    pub failure: bool,
}

impl TaskScope {
    pub fn new(alloc: Arc<AllocScope>, spec: TaskRef, base_env: Vars) -> Arc<Self> {
        Arc::new(Self { alloc, spec, base_env, live: Mutex::default(), requested: Notify::new() })
    }

    pub fn process(&self) -> Option<Process> {
        self.live.locked().process.clone()
    }

    /// Drops the process that has exited, with the ticks and the restart that were meant for it.
    pub fn forget_process(&self) {
        let mut live = self.live.locked();
        (live.process, live.restart) = (None, None);
        live.ticks.clear();
    }

    /// The hooks that wait for a tick.
    pub fn ticking(&self) -> Vec<HookName> {
        self.live.locked().ticks.keys().cloned().collect()
    }

    /// The task's variables, without secrets.
    pub fn env(&self) -> Vars {
        let mut env = self.base_env.clone();
        env.extend(self.live.locked().hook_env.clone());
        env
    }

    /// Expands `${…}` from these variables and the node's facts.
    pub fn expand(&self, text: &str, env: &Vars) -> Result<String, String> {
        self.alloc.facts.expand(text, env, &mut Room::default())
    }

    /// Resolves once a restart has been asked for.
    pub async fn restart_requested(&self) -> Restart {
        loop {
            let requested = self.requested.notified();
            if let Some(restart) = self.live.locked().restart.clone() {
                return restart;
            }
            requested.await;
        }
    }

    /// Asks for the running process to be restarted, and says whether there is one.
    pub fn request_restart(&self, restart: Restart) -> bool {
        let mut live = self.live.locked();
        if live.process.is_some() {
            live.restart.get_or_insert(restart);
            self.requested.notify_waiters();
        }
        live.process.is_some()
    }
}

/// What a point is called for.
#[derive(Clone)]
pub enum Subject {
    /// A component is being tried out as it is loaded.
    None,
    Job(Arc<Job>),
    Alloc(Arc<AllocScope>),
    /// With its history at the moment of the point, which a background call may see late.
    Task(Arc<TaskScope>, History),
    VolumeCall(Arc<SecretsRequest>, Option<Arc<AllocScope>>),
}

impl Subject {
    pub fn of_task(task: &Arc<TaskScope>) -> Self {
        Self::Task(task.clone(), task.live.locked().history.clone())
    }

    pub fn alloc(&self) -> Option<&Arc<AllocScope>> {
        match self {
            Self::None | Self::Job(_) => None,
            Self::Alloc(alloc) => Some(alloc),
            Self::Task(task, _) => Some(&task.alloc),
            Self::VolumeCall(_, alloc) => alloc.as_ref(),
        }
    }

    pub fn task(&self) -> Option<&Arc<TaskScope>> {
        match self {
            Self::Task(task, _) => Some(task),
            _ => None,
        }
    }

    pub fn task_name(&self) -> Option<&TaskName> {
        self.task().map(|task| &task.spec.name)
    }
}
