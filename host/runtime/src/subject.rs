//! The jobs, allocations and tasks that hooks are called for.
//!
//! What changes as they run belongs to their owner, and is reached through [`LiveAllocation`] and
//! [`LiveTask`]. The lifecycle implements those, and so does `piton hook test`.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use piton_driver::{Exit, Process, User};
use piton_spec::config::HostVolume;
use piton_spec::facts::NodeFacts;
use piton_spec::id::{AllocId, HookName, TaskName, VolumeKey};
use piton_spec::job::{Job, Task, Vars};
use piton_state::data_dir::AllocDir;
use piton_state::report::{Bus, Event, Journal};
use piton_volumes::{Catalog, SecretsRequest, StagedVolume, Steps};
use serde::{Deserialize, Serialize};

use crate::background::Background;
use crate::debt::Debt;
use crate::job_document::JobDocument;
use crate::outputs::Outputs;
use crate::refs::{GroupRef, TaskRef};
use crate::resources::Resources;
use crate::submission::{Mutation, Validation};
use crate::wakes::{WakeBook, Wakes};

/// Each method may be called at any moment of a hook's call, and must not block.
pub trait LiveAllocation: Send + Sync {
    /// The job, with only this allocation's group, and with volume sources expanded.
    fn job(&self) -> Arc<Job>;

    fn placement(&self) -> PlacementFacts;

    fn condition(&self) -> Condition;

    fn host_volume(&self, source: &str) -> Option<HostVolume>;

    /// The directory that a test case has in place of a CSI volume.
    fn stand_in(&self, _source: &str) -> Option<HostVolume> {
        None
    }
    fn steps(&self) -> &Steps;
    /// The variables that all its tasks share.
    fn env(&self) -> Vars;
}

/// Each method may be called at any moment of a hook's call, and must not block.
pub trait LiveTask: Send + Sync {
    /// The user that a container will run as, which only its image tells. It fetches that.
    fn user_in_image<'a>(&'a self, _task: &'a TaskScope) -> BoxFuture<'a, Result<User, Unknown>> {
        Box::pin(async {
            Err(Unknown { cause: "the task has no image here".into(), recoverable: false })
        })
    }
    fn process(&self) -> Option<Process>;

    fn history(&self) -> History;

    /// The variables that hooks set for the latest start, without secrets.
    fn hook_env(&self) -> Vars;
    /// What lies beneath the variables of this task, given as it is about to start.
    fn default_env(&self, spec: &Task) -> Vars;

    /// What the hooks of this `prestart` have given the task so far.
    fn outputs(&self) -> Outputs;

    /// Called once a hook has succeeded, with its outputs added to the earlier ones.
    fn set_outputs(&self, outputs: Outputs);

    /// Asks for the running process to be restarted, and says whether there is one.
    fn request_restart(&self, restart: Restart) -> bool;
}

/// Why a task's user is not known.
pub struct Unknown {
    pub cause: String,
    pub recoverable: bool,
}

#[derive(Debug, Clone)]
pub struct PlacementFacts {
    pub job_version: u64,
    /// What all the versions of its job share, until that is purged.
    pub lineage: String,
    /// On the host, by label.
    pub ports: BTreeMap<String, u16>,
    /// Of the ports that are published on one address alone.
    pub addresses: BTreeMap<String, IpAddr>,
    pub previous: Option<Predecessor>,
    /// Whether it is a canary that has not been promoted.
    pub is_canary: bool,

    pub created: SystemTime,
}

/// The allocation that held a place before.
#[derive(Debug, Clone)]
pub struct Predecessor {
    pub id: AllocId,
    pub job_version: Option<u64>,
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
    /// When its latest process started.
    pub started: Option<SystemTime>,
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
    pub wakes: Wakes,
    /// The latest scope of each task that has one.
    pub tasks: Mutex<BTreeMap<TaskName, Weak<TaskScope>>>,
    pub journal: Journal,
    pub background: Background,
    /// Told when a hook may have changed what it says of its health.
    pub health_changes: tokio::sync::watch::Sender<()>,
    pub job_document: JobDocument,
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

    pub fn task_scopes(&self) -> Vec<Arc<TaskScope>> {
        self.tasks.lock().values().filter_map(Weak::upgrade).collect()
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
    pub wakes: Wakes,
    pub live: Arc<dyn LiveTask>,
}

impl TaskScope {
    pub fn new(
        alloc: &Arc<AllocScope>,
        spec: TaskRef,
        base_env: Vars,
        book: &Arc<WakeBook>,
        live: Arc<dyn LiveTask>,
    ) -> Arc<Self> {
        let wakes = book.of_task(&alloc.id, &spec.name);
        let task = Arc::new(Self { alloc: alloc.clone(), spec, base_env, wakes, live });
        alloc.tasks.lock().insert(task.spec.name.clone(), Arc::downgrade(&task));
        task
    }

    /// The task's variables, without secrets.
    pub fn env(&self) -> Vars {
        let (base, facts) = (self.base_env.clone(), &self.alloc.facts);
        // What cannot be expanded fails the start.
        crate::hooked_env::with_hooks(base, &self.spec, self.live.hook_env(), facts)
            .unwrap_or_else(|_| self.base_env.clone())
    }
}

/// What a point is called for.
#[derive(Clone)]
pub enum Subject {
    /// A component is being tried out as it is loaded.
    None,
    Node,
    Validation(Arc<Validation>),
    /// A job that can be patched.
    Mutation(Arc<Mutation>),
    Job(Arc<Job>),
    Alloc(Arc<AllocScope>),
    /// With its history at the moment of the point, which a background call may see late.
    Task(Arc<TaskScope>, History),
    VolumeCall(Arc<SecretsRequest>, Option<Arc<AllocScope>>),
    Staged(Arc<StagedVolume>, Arc<AllocScope>),
    Debt(Arc<Debt>, Option<Arc<AllocScope>>),
}

impl Subject {
    pub fn of_task(task: &Arc<TaskScope>) -> Self {
        Self::Task(task.clone(), task.live.history())
    }

    pub fn alloc(&self) -> Option<&Arc<AllocScope>> {
        match self {
            Self::None | Self::Node | Self::Validation(_) | Self::Mutation(_) | Self::Job(_) => {
                None
            }
            Self::Alloc(alloc) | Self::Staged(_, alloc) => Some(alloc),
            Self::Task(task, _) => Some(&task.alloc),
            Self::VolumeCall(_, alloc) | Self::Debt(_, alloc) => alloc.as_ref(),
        }
    }

    pub fn job(&self) -> Option<Arc<Job>> {
        match self {
            Self::Validation(validation) => Some(validation.block.as_ref()?.0.clone()),
            Self::Mutation(mutation) => Some(mutation.job()),
            Self::Job(job) => Some(job.clone()),
            _ => Some(self.alloc()?.live.job()),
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
        if let Some(alloc) = self.alloc() {
            return alloc.journal.record(event);
        }
        event.job = self.job().map(|job| job.header.key());
        bus.publish(Arc::new(event));
    }
}
