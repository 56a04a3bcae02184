//! One Nomad allocation: what its tasks share, and the points at its beginning and its end.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arc_swap::ArcSwap;

use super::run::Run;
use super::saved::{Saved, SavedTask, Stage, without_secrets};
use super::translate::Order;
use crate::data_dir::AllocDir;
use crate::hook::{
    AllocScope, Condition, Failure, Point, Resources, SavedResources, Subject, TaskScope,
};
use crate::os;
use crate::report::Journal;
use crate::runner::{Node, TaskPhase, describe, history};
use crate::spec::config::HostVolume;
use crate::spec::id::TaskName;
use crate::spec::job::{Job, Vars};
use crate::store::Batch;
use crate::sync::{Unpoisoned, blocking};

/// Nomad makes this in a task's directory before the first run, and keeps it through restarts.
const TASK_SOCKET: &str = "secrets/api.sock";

pub struct Allocation {
    pub node: Arc<Node>,
    pub scope: Arc<AllocScope>,
    pub saved: Mutex<Saved>,
    /// The runs that Nomad has started or recovered, until it destroys them.
    pub runs: Mutex<BTreeMap<TaskName, Arc<Run>>>,
    /// Shared by starts and `restore`, and held alone while the allocation ends.
    pub gate: Arc<tokio::sync::RwLock<()>>,
    /// Held during `prerun` and `restore`, which every start waits for.
    preparing: Arc<tokio::sync::Mutex<()>>,
}

/// How far Nomad is with an allocation. It never tells a driver, so its directory has to.
#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    InUse,
    Finished,
    Collected,
}

impl Allocation {
    pub fn new(node: &Arc<Node>, saved: Saved, resources: Option<SavedResources>) -> Arc<Self> {
        let id = &saved.id;
        let scope = Arc::new(AllocScope {
            id: id.clone(),
            index: saved.index,
            generation: saved.generation,
            job: ArcSwap::from_pointee(saved.job.clone()),
            dir: AllocDir::new(saved.dir.clone()),
            host_volumes: ArcSwap::from_pointee(host_volumes(&saved.job)),
            facts: node.facts.clone(),
            resources: Resources::new(node.store.clone(), id.clone(), resources),
            journal: Journal::new(node.bus.clone(), saved.job.header.key(), id.clone(), Vec::new()),
            condition: Mutex::default(),
            steps: Default::default(),
            background: Default::default(),
        });
        let (runs, gate, preparing) = Default::default();
        Arc::new(Self { node: node.clone(), scope, saved: saved.into(), runs, gate, preparing })
    }

    pub fn subject(&self) -> Subject {
        Subject::Alloc(self.scope.clone())
    }

    /// Adds the order's task to the job that hooks see.
    pub fn enlist(&self, order: &Order) -> Option<Arc<TaskScope>> {
        let has_socket = self.scope.dir.task(&order.task.name).root().join(TASK_SOCKET).exists();
        self.update(|saved| {
            let job = order.job(Some(&self.scope.job()));
            self.scope.host_volumes.store(Arc::new(host_volumes(&job)));
            self.scope.job.store(Arc::new(job.clone()));
            saved.job = without_secrets(job);
            saved.had_socket |= has_socket;
        });
        self.task_scope(&order.task.name, order.given.env.clone())
    }

    /// The task as it was saved, with these variables.
    pub fn task_scope(&self, name: &TaskName, env: Vars) -> Option<Arc<TaskScope>> {
        let spec = self.scope.group().task_refs().find(|task| task.name == *name)?;
        let scope = TaskScope::new(self.scope.clone(), spec, env);
        scope.live.locked().history = history(&self.task(name).state);
        Some(scope)
    }

    fn is_prepared(&self) -> bool {
        self.saved.locked().stage == Stage::Prepared(os::boot_epoch())
    }

    /// Calls `prerun`, unless its effects are in place.
    pub async fn prepare(&self) -> Result<(), Failure> {
        let _preparing = self.preparing.lock().await;
        if !self.is_prepared() {
            *self.scope.condition.locked() = Condition::default();
            self.node.hooks.setup(Point::Prerun, &self.subject()).await?;
            self.update(|saved| saved.stage = Stage::Prepared(os::boot_epoch()));
        }
        Ok(())
    }

    /// Begins `restore`, if `prerun`'s effects are in place. Starts wait for it, so a hook that
    /// answers "retry" is given up after `patience`.
    pub async fn begin_restore(self: Arc<Self>, patience: Duration) {
        if !self.is_prepared() {
            return;
        }
        let open = self.gate.clone().read_owned().await;
        let preparing = self.preparing.clone().lock_owned().await;
        self.node.clone().spawn(async move {
            let subject = self.subject();
            let call = self.node.hooks.call_all(Point::Restore, &subject);
            self.scope.journal.unless_held_up(None, tokio::time::sleep(patience), call).await;
            drop((open, preparing));
        });
    }

    /// Blocks.
    pub fn progress(&self) -> Progress {
        let root = self.scope.dir.root();
        let is_missing = |path: &Path| matches!(os::if_found(path.symlink_metadata()), Ok(None));
        if is_missing(root) {
            return Progress::Collected;
        }
        let is_idle = {
            let saved = self.saved.locked();
            let has_process = saved.tasks.values().any(|task| task.state.phase.has_process());
            saved.stage != Stage::Ended && saved.had_socket && !has_process
        };
        // The tasks of other drivers count too: one of Piton's may come after them.
        let sockets_are_gone = || {
            let gone = |task: io::Result<std::fs::DirEntry>| {
                task.is_ok_and(|task| !task.path().join(TASK_SOCKET).exists())
            };
            std::fs::read_dir(root).is_ok_and(|mut tasks| tasks.all(gone))
        };
        if is_idle && self.runs.locked().is_empty() && sockets_are_gone() {
            Progress::Finished
        } else {
            Progress::InUse
        }
    }

    /// Ends what is left of each task, and calls `stop` and `postrun`.
    pub async fn end(self: &Arc<Self>) -> io::Result<()> {
        if self.saved.locked().stage == Stage::Ended {
            return Ok(());
        }
        self.scope.condition.locked().stopping = true;
        // Or a crash could let a task start after its setup was undone.
        self.update(|saved| saved.stage = Stage::Preparing);
        self.flush().await?;
        let names: Vec<_> = self.saved.locked().tasks.keys().cloned().collect();
        for name in &names {
            self.clear_run(name).await?;
        }
        let mut failure = None;
        for name in &names {
            let task = self.task(name);
            let why = failure_of(&task);
            failure = failure.or(why.as_ref().map(|it| format!("task {:?} failed: {it}", &**name)));
            self.update_task(name, |task| task.state.failure = why);
            let scope = self.task_scope(name, Vars::new());
            if let Some(scope) = scope.filter(|_| task.state.phase != TaskPhase::Dead) {
                self.node.hooks.call_all(Point::Stop, &Subject::of_task(&scope)).await;
                self.update_task(name, |task| task.state.phase = TaskPhase::Dead);
            }
        }
        *self.scope.condition.locked() =
            Condition { stopping: true, replaced: false, failure, ended: true };
        self.node.hooks.call_all(Point::Postrun, &self.subject()).await;
        let runs = self.node.data_dir.runs(&self.scope.id);
        blocking(move || os::remove_tree(&runs)).await?;
        self.update(|saved| saved.stage = Stage::Ended);
        self.flush().await
    }

    /// Follows [`Allocation::end`].
    pub async fn destroy(&self) -> io::Result<()> {
        self.node.hooks.call_all(Point::Destroy, &self.subject()).await;
        self.scope.background.idle().await;
        let id = &self.scope.id;
        let batch = Batch::default().delete::<Saved>(id).delete::<SavedResources>(id);
        self.node.store.commit(batch).await.map_err(io::Error::other)
    }

    /// Kills the task's latest run if it still goes on, lets hooks see its exit, and removes it.
    pub async fn clear_run(self: &Arc<Self>, name: &TaskName) -> io::Result<()> {
        let known = self.runs.locked().get(name).cloned();
        let run = match (known, self.task_scope(name, Vars::new())) {
            (None, Some(scope)) => Run::adopt(self, scope).await?,
            (known, _) => known,
        };
        if let Some(run) = run {
            run.process.kill().await;
            run.concluded().await;
            // The directory is the only proof of how the run went, until the state is on disk.
            self.flush().await?;
        }
        self.node.driver.destroy(&self.run_dir(name)).await?;
        self.runs.locked().remove(name);
        Ok(())
    }

    /// Of the task's latest run.
    pub fn run_dir(&self, name: &TaskName) -> PathBuf {
        let number = self.task(name).state.restarts.to_string();
        self.node.data_dir.runs(&self.scope.id).join(&**name).join(number)
    }

    pub fn task(&self, name: &TaskName) -> SavedTask {
        self.saved.locked().tasks.get(name).cloned().unwrap_or_default()
    }

    pub fn update_task(&self, name: &TaskName, change: impl FnOnce(&mut SavedTask)) {
        self.update(|saved| change(saved.tasks.entry(name.clone()).or_default()));
    }

    /// Changes the state at once, and stores it with the next commit.
    pub fn update(&self, change: impl FnOnce(&mut Saved)) {
        let mut saved = self.saved.locked();
        change(&mut saved);
        self.node.store.commit_later(Batch::of(&*saved));
    }

    pub async fn flush(&self) -> io::Result<()> {
        self.node.store.commit(Batch::default()).await.map_err(io::Error::other)
    }
}

/// A volume's source is its path.
fn host_volumes(job: &Job) -> BTreeMap<String, HostVolume> {
    let requests = job.groups.iter().flat_map(|group| group.volumes.values());
    let volume = |path: &String| (path.clone(), HostVolume { path: path.into(), read_only: false });
    requests.map(|request| volume(&request.source)).collect()
}

/// Nomad keeps its verdict to itself, so a task counts as failed if its last run did.
fn failure_of(task: &SavedTask) -> Option<String> {
    let failed = task.state.last_exit.as_ref().filter(|it| !it.requested && it.exit.code != 0);
    task.problem.clone().or(failed.map(|ended| describe(&ended.exit)))
}
