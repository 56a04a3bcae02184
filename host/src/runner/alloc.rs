//! An allocation, as the agent holds it: its saved state, and what can be asked of it.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use arc_swap::ArcSwap;
use tokio::sync::{oneshot, watch};

use super::order::is_ending;
use super::placement::{Lineage, Placement, SavedPlacement};
use super::prepare::host_uid;
use super::state::{AllocState, SavedAlloc, Stage, Stop, TaskPhase};
use super::{Node, env, launch};
use crate::driver::Process;
use crate::hook::{
    AllocScope, Condition, Point, Resources, Restart, SavedResources, Subject, TaskScope,
};
use crate::os;
use crate::report::{EventKind, Journal};
use crate::spec::id::{AllocId, TaskName};
use crate::spec::signal;
use crate::store::Batch;
use crate::sync::{Unpoisoned, blocking};
use crate::volumes::InstanceKey;

pub struct Alloc {
    /// Its id, directory, journal and hook resources.
    pub scope: Arc<AllocScope>,
    pub(super) node: Arc<Node>,
    pub(super) tasks: BTreeMap<TaskName, Arc<TaskScope>>,
    /// Held by the thread that makes the directories, which a stop cannot cancel.
    pub(super) making_dirs: Arc<tokio::sync::Mutex<()>>,
    /// Each reader of its logs holds a clone.
    readers: Arc<()>,
    /// Dropping it ends the calls about an update, once a later one has come.
    updating: Mutex<Option<oneshot::Sender<()>>>,
    /// Whether `destroy` has been called.
    doomed: AtomicBool,
    placement: ArcSwap<Placement>,
    state: watch::Sender<AllocState>,
    /// Whether `prerun` or `restore` has run since this agent started. No task starts before.
    ready: AtomicBool,
}

impl Alloc {
    /// Nothing runs until [`Alloc::start`]. Its hook resources exist from this moment.
    pub fn new(
        node: &Arc<Node>,
        placement: Placement,
        saved: Option<SavedAlloc>,
        resources: Option<SavedResources>,
    ) -> Arc<Self> {
        let (id, job) = (&placement.id, &placement.job);
        let SavedAlloc { mut state, events, .. } =
            saved.unwrap_or_else(|| SavedAlloc::new(&placement));
        let scope = Arc::new(AllocScope {
            id: id.clone(),
            index: placement.index,
            generation: placement.generation,
            job: ArcSwap::new(job.clone()),
            dir: node.data_dir.alloc(id),
            host_volumes: ArcSwap::from_pointee(node.config.host_volumes.clone()),
            facts: node.facts.clone(),
            resources: Resources::new(node.store.clone(), id.clone(), resources),
            journal: Journal::new(node.bus.clone(), job.header.key(), id.clone(), events),
            condition: Mutex::default(),
            steps: Default::default(),
            background: Default::default(),
        });
        let shared = placement.shared.check_weight().and_then(|()| {
            let job = (&job.header, placement.group());
            env::of_alloc(&placement, job, &node.facts, &node.config.node)
        });
        let tasks = scope.group().task_refs().map(|task| {
            let env = shared.clone();
            let env = env.and_then(|it| env::of_task(it, &task, Some(&scope.dir), &node.facts));
            // Only a job that an earlier release stored gets here.
            let env = env.unwrap_or_else(|why| {
                state.forced = true;
                state.failure.get_or_insert(why);
                Default::default()
            });
            (task.name.clone(), TaskScope::new(scope.clone(), task, env))
        });
        let alloc = Self {
            tasks: tasks.collect(),
            scope,
            node: node.clone(),
            placement: ArcSwap::from_pointee(placement),
            state: watch::Sender::new(state),
            making_dirs: Arc::default(),
            readers: Arc::default(),
            updating: Mutex::default(),
            doomed: AtomicBool::new(false),
            ready: AtomicBool::new(false),
        };
        alloc.share(&alloc.state());
        Arc::new(alloc)
    }

    pub fn id(&self) -> &AllocId {
        &self.scope.id
    }

    pub fn placement(&self) -> Arc<Placement> {
        self.placement.load_full()
    }

    /// Holds up the allocation for as long as it is kept, so keep it briefly.
    pub fn state(&self) -> watch::Ref<'_, AllocState> {
        self.state.borrow()
    }

    /// Of the allocations that held one place, oldest first, those that have its disk: the newest
    /// that took it whole, and any that began to take it since.
    pub fn holding_disk<'a>(
        allocs: impl DoubleEndedIterator<Item = &'a Arc<Self>>,
        lineage: Lineage,
    ) -> Vec<&'a Arc<Self>> {
        let mut holders = Vec::new();
        for alloc in allocs.rev() {
            if alloc.placement.load().lineage == lineage && alloc.scope.dir.shared().exists() {
                holders.push(alloc);
                if !alloc.state().awaits_disk {
                    break;
                }
            }
        }
        holders
    }

    /// The users who must pass the gate of its directory.
    pub fn host_users(&self) -> Vec<u32> {
        let state = self.state();
        let user = |task: &Arc<TaskScope>| {
            let mut env = task.base_env.clone();
            env.extend(state.tasks.get(&task.spec.name)?.run.hook_env.clone());
            host_uid(&launch::expanded(&task.spec, &env, &self.node.facts).ok()?)
        };
        self.tasks.values().filter(|_| state.stage < Stage::Ended).filter_map(user).collect()
    }

    /// Has the bundled plugin restarted if it is still an earlier executable, before that can
    /// serve another call. It comes before [`Alloc::start`].
    pub fn renew_bundled_plugin(&self) {
        let identity = |process: &str| {
            let file = std::fs::metadata(format!("/proc/{process}/exe")).ok()?;
            Some((file.dev(), file.ino()))
        };
        for name in self.tasks.values().filter(|it| it.spec.config.bundled).map(|it| &it.spec.name)
        {
            let task = self.state().tasks.get(name).cloned().unwrap_or_default();
            let running =
                task.pid.filter(|_| !task.interrupted).and_then(|pid| identity(&pid.to_string()));
            if running.is_none() || running == identity("self") {
                continue;
            }
            let key = InstanceKey { alloc: self.id().clone(), task: name.clone() };
            self.node.catalog.plugins.remove_instances(|instance| *instance == key);
            self.update(|state| {
                let task = state.tasks.entry(name.clone()).or_default();
                if !matches!(task.phase, TaskPhase::Killing { .. }) {
                    let restart = Restart { reason: "Piton was upgraded".into(), failure: false };
                    task.phase = TaskPhase::Killing { restart: Some(restart), warned: true };
                    task.ticks.clear();
                }
            });
        }
    }

    /// Keeps its logs from GC for as long as the result lives.
    pub fn hold_logs(&self) -> impl Send + use<> {
        self.readers.clone()
    }

    pub fn is_being_read(&self) -> bool {
        Arc::strong_count(&self.readers) > 1
    }

    pub async fn reached(&self, stage: Stage) {
        self.until(|state| state.stage >= stage).await;
    }

    /// Tells it to end, unless it has been told. The job's record is what makes this durable.
    pub fn stop(&self, stop: Stop) {
        if self.state().stop.is_some() {
            return;
        }
        if self.state().stage < Stage::Ended {
            self.scope.journal.note(None, EventKind::Stopping, &stop.reason);
        }
        self.update(|state| _ = state.stop.get_or_insert(stop));
    }

    /// Has a stopped allocation's tasks killed at once. It is stored with the next commit.
    pub fn force(&self) {
        if self.state().stop.is_some() && self.state().stage < Stage::Ended {
            self.update(|state| state.forced = true);
        }
    }

    /// Moves it to a stored version of its job, in which its tasks are the same.
    pub fn move_to(self: &Arc<Self>, placement: Placement) {
        let message = format!("now at job version {}", placement.job_version);
        self.scope.job.store(placement.job.clone());
        self.placement.store(Arc::new(placement));
        self.scope.journal.note(None, EventKind::Updated, message);
        let (this, (latest, outdated)) = (self.clone(), oneshot::channel());
        *self.updating.locked() = Some(latest);
        self.node.spawn(async move {
            let update = async {
                this.until(|_| this.is_ready()).await;
                this.node.hooks.call_all(Point::AllocUpdate, &this.subject()).await;
                for task in this.tasks.values().filter(|task| task.process().is_some()) {
                    this.node.hooks.call_all(Point::TaskUpdate, &Subject::of_task(task)).await;
                }
            };
            tokio::select! { biased; () = this.ending() => {} _ = outdated => {} () = update => {} }
        });
    }

    /// The task of this name, or the only one.
    pub fn task(&self, name: Option<&str>) -> Result<&Arc<TaskScope>, String> {
        let names = || self.tasks.keys().map(|name| &**name).collect::<Vec<_>>().join(", ");
        match (name, self.tasks.values().next()) {
            (None, Some(only)) if self.tasks.len() == 1 => Ok(only),
            (None, _) => Err(format!("the allocation has several tasks; name one of {}", names())),
            (Some(name), _) => self.tasks.get(name).ok_or_else(|| {
                format!("the allocation has no task {name:?}; name one of {}", names())
            }),
        }
    }

    /// The running process of the task of this name, or of the only one.
    pub fn process(&self, name: Option<&str>) -> Result<Process, String> {
        let task = self.task(name)?;
        task.process().ok_or_else(|| format!("task {:?} is not running", &*task.spec.name))
    }

    /// Signals one task, or all that run.
    pub async fn signal(&self, task: Option<&str>, number: i32) -> Result<(), String> {
        for task in self.running(task)? {
            let Some(process) = task.process() else { continue };
            process.signal(number).await.map_err(|error| error.to_string())?;
            self.scope.journal.note(
                Some(&task.spec.name),
                EventKind::Signalled,
                signal::name(number),
            );
        }
        Ok(())
    }

    /// Restarts one task, or all that run. It does not count against their restart policy.
    pub fn restart(&self, task: Option<&str>) -> Result<(), String> {
        if self.scope.condition.locked().stopping {
            return Err(
                "the allocation is stopping or has finished; run its job again instead".into()
            );
        }
        for task in self.running(task)? {
            task.request_restart(Restart {
                reason: "the operator asked for it".into(),
                failure: false,
            });
        }
        Ok(())
    }

    fn running(&self, name: Option<&str>) -> Result<Vec<&Arc<TaskScope>>, String> {
        let mut tasks = match name {
            Some(_) => vec![self.task(name)?],
            None => self.tasks.values().collect(),
        };
        tasks.retain(|task| task.process().is_some());
        if tasks.is_empty() { Err("the task is not running".into()) } else { Ok(tasks) }
    }

    /// Tells hooks, once, that it is about to be destroyed.
    pub async fn doom(&self) {
        if !self.doomed.swap(true, Ordering::AcqRel) {
            self.node.hooks.call_all(Point::Destroy, &self.subject()).await;
        }
    }

    /// Removes a doomed allocation's directories, and then its records.
    pub async fn destroy(&self) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let (dir, runs) = (self.scope.dir.clone(), self.node.data_dir.runs(self.id()));
        blocking(move || dir.remove().and_then(|()| os::remove_tree(&runs))).await?;
        let id = self.id();
        let batch = Batch::default().delete::<SavedPlacement>(id).delete::<SavedAlloc>(id);
        Ok(self.node.store.commit(batch.delete::<SavedResources>(id)).await?)
    }

    pub fn subject(&self) -> Subject {
        Subject::Alloc(self.scope.clone())
    }

    /// Changes the state at once, and stores it with the next commit.
    pub(super) fn update(&self, change: impl FnOnce(&mut AllocState)) {
        // Queued under the state's lock, so that the store gets versions in order.
        self.state.send_modify(|state| {
            change(state);
            self.share(state);
            let (id, state, events) =
                (self.id().clone(), state.clone(), self.scope.journal.events());
            self.node.store.commit_later(Batch::of(&SavedAlloc { id, state, events }));
        });
        self.scope.journal.changed();
    }

    /// Returns once every update so far is on disk, however long a full disk takes to clear.
    pub(super) async fn flush(&self) {
        self.scope.journal.insist(None, || self.node.store.commit(Batch::default())).await;
    }

    /// Shows hooks and the catalog the part of the state that they go by.
    fn share(&self, state: &AllocState) {
        let stopping = is_ending(self.placement.load().group(), state);
        *self.scope.condition.locked() = Condition {
            stopping,
            replaced: state.stop.as_ref().is_some_and(|stop| stop.next.is_some()),
            failure: state.failure.clone(),
            ended: state.stage >= Stage::Ended,
        };
        self.node.catalog.set_leaving(self.id(), stopping && state.stage < Stage::Released);
    }

    pub(super) async fn until(&self, holds: impl FnMut(&AllocState) -> bool) {
        _ = self.state.subscribe().wait_for(holds).await;
    }

    pub(super) async fn ending(&self) {
        self.until(|state| is_ending(self.placement.load().group(), state)).await;
    }

    pub(super) fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Acquire)
    }

    pub(super) fn set_ready(&self) {
        self.ready.store(true, Ordering::Release);
        self.state.send_modify(|_| ());
    }
}
