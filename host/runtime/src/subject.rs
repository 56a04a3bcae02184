//! The jobs, allocations and tasks that hooks are called for.
//!
//! What changes as they run belongs to their owner, and is reached through [`LiveAllocation`] and
//! [`LiveTask`]. The lifecycle implements those, and so does `piton hook test`.

use std::sync::Arc;
use std::time::Duration;

use piton_driver::{Exit, Process};
use piton_spec::config::HostVolume;
use piton_spec::facts::NodeFacts;
use piton_spec::id::{AllocId, HookName, TaskName, VolumeKey};
use piton_spec::job::{Job, Vars};
use piton_state::data_dir::AllocDir;
use piton_state::report::{Bus, Event, Journal};
use piton_volumes::{Catalog, SecretsRequest, Steps};
use serde::{Deserialize, Serialize};

use crate::background::Background;
use crate::outputs::Outputs;
use crate::refs::{GroupRef, TaskRef};
use crate::resources::Resources;

/// Each method may be called at any moment of a hook's call, and must not block.
pub trait LiveAllocation: Send + Sync {
    /// The job, with only this allocation's group, and with volume sources expanded.
    fn job(&self) -> Arc<Job>;

    fn condition(&self) -> Condition;

    fn host_volume(&self, source: &str) -> Option<HostVolume>;

    fn steps(&self) -> &Steps;
}

/// Each method may be called at any moment of a hook's call, and must not block.
pub trait LiveTask: Send + Sync {
    fn process(&self) -> Option<Process>;

    fn history(&self) -> History;

    /// The variables that hooks set for the latest start, without secrets.
    fn hook_env(&self) -> Vars;

    /// What the hooks of this `prestart` have given the task so far.
    fn outputs(&self) -> Outputs;

    /// Called once a hook has succeeded, with its outputs added to the earlier ones.
    fn set_outputs(&self, outputs: Outputs);

    /// Called once a hook that asked for a tick has succeeded.
    fn request_tick(&self, hook: &HookName, delay: Duration);

    /// Asks for the running process to be restarted, and says whether there is one.
    fn request_restart(&self, restart: Restart) -> bool;
}

#[derive(Debug, Clone, Default)]
pub struct Condition {
    pub stopping: bool,
    pub replaced: bool,
    pub failure: Option<String>,
    /// Whether all its processes have exited for good. Until then, no volume is released.
    pub ended: bool,
}

#[derive(Debug, Clone, Default)]
pub struct History {
    pub restarts: u32,
    pub last_exit: Option<LastExit>,
    pub failure: Option<String>,
}

/// How a process ended, and whether the agent had told it to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LastExit {
    pub exit: Exit,
    pub requested: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Restart {
    pub reason: String,
    /// Whether it counts against the restart policy.
    pub failure: bool,
}

/// An allocation, as hooks know it.
pub struct AllocScope {
    pub id: AllocId,
    pub index: u32,
    /// The registry's generation when the allocation began.
    pub generation: u64,
    pub dir: AllocDir,
    pub facts: Arc<NodeFacts>,
    pub resources: Arc<Resources>,
    pub journal: Journal,
    pub background: Background,
    pub live: Arc<dyn LiveAllocation>,
}

impl AllocScope {
    pub fn group(&self) -> GroupRef {
        GroupRef::only(self.live.job())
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
        let holds = |key: &_| catalog.get(key).is_some_and(|it| it.claim(&self.id).is_some());
        let volumes = self.csi_volumes().into_iter();
        volumes.filter_map(|(key, label)| holds(&key).then_some(label)).collect()
    }
}

/// A task, as hooks know it.
pub struct TaskScope {
    pub alloc: Arc<AllocScope>,
    pub spec: TaskRef,
    /// The `NOMAD_*` variables and the task's `env` block.
    pub base_env: Vars,
    pub live: Arc<dyn LiveTask>,
}

impl TaskScope {
    /// The task's variables, without secrets.
    pub fn env(&self) -> Vars {
        let mut env = self.base_env.clone();
        env.extend(self.live.hook_env());
        env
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
        Self::Task(task.clone(), task.live.history())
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

    /// Files a hook's event with the allocation, or with the agent if there is none.
    pub(crate) fn report(&self, bus: &Bus, hook: &HookName, event: Event) {
        let mut event = Event { hook: Some(hook.clone()), ..event.of_task(self.task_name()) };
        match (self.alloc(), self) {
            (Some(alloc), _) => return alloc.journal.record(event),
            (None, Self::Job(job)) => event.job = Some(job.header.key()),
            (None, _) => {}
        }
        bus.publish(Arc::new(event));
    }
}
