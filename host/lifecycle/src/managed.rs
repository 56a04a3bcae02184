//! An allocation whose placer orders each run of each task, as Nomad's client does.
//!
//! Restarts, the order of tasks and the directories are then the placer's. Orders only change the
//! saved state, and [`Allocation`] and [`TaskRun`] call the points that follow from it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::FutureExt;
use parking_lot::Mutex;
use piton_driver::{Exit, Process};
use piton_spec::id::TaskName;
use piton_spec::job::{Job, Vars};
use piton_state::store::Batch;
use tokio::sync::watch;

use crate::allocation::Allocation;
use crate::context::Context;
use crate::error::{Result, StartFailure};
use crate::node::Node;
use crate::placement::SharedGroup;
use crate::saved::SavedAllocation;
use crate::site::Provided;
use crate::start_limit::StartLimit;
use crate::state::{AllocPhase, AllocState, Kill, Order, Stop, TaskPhase, TaskState};
use crate::task_run::TaskRun;

/// How long the placer is kept waiting for a supervisor that cannot be reached, or for a full disk.
const ADOPT_TIMEOUT: Duration = Duration::from_secs(30);

/// One run of one task. Its variables and arguments may hold secrets, so they are never stored, and
/// the placer gives them again after a restart.
pub struct RunOrder {
    /// The placer's name for the run.
    pub id: String,
    pub task: TaskName,
    /// Gives the job with this task added or replaced. Nothing in the task is expanded again.
    pub add_task: Box<dyn Fn(&Job) -> Job + Send + Sync>,
    pub env: Vars,
    pub provided: Provided,
}

/// How a run ended, once hooks have seen it.
#[derive(Clone)]
pub struct Conclusion {
    pub exit: Exit,
    /// Why a hook ended it, or why its exit code is unknown.
    pub problem: Option<String>,
}

pub struct Managed {
    pub allocation: Arc<Allocation>,
    /// The runs that the placer has started or resumed, until it clears them.
    runs: Mutex<BTreeMap<TaskName, Arc<ManagedRun>>>,
    /// Keeps two callers from adopting one run.
    adopting: tokio::sync::Mutex<()>,
}

impl Managed {
    /// Starts the allocation's life, which calls `restore` if `prerun`'s effects are in place.
    pub fn new(node: &Arc<Node>, saved: impl Into<SavedAllocation>) -> Self {
        let allocation = Allocation::new(node, saved);
        allocation.start(Vec::new(), || ());
        Self { allocation, runs: Mutex::default(), adopting: Default::default() }
    }

    pub fn runs(&self) -> Vec<Arc<ManagedRun>> {
        self.runs.lock().values().cloned().collect()
    }

    /// Returns once the task's process runs. `max_wait` is how long hooks may keep it waiting.
    pub async fn start(&self, order: &RunOrder, max_wait: Duration) -> Result<(), StartFailure> {
        let (context, name) = (self.context(), &order.task);
        // The placer asks again if the agent died before it could answer.
        if self.resume(order).await? {
            return Ok(());
        }
        self.clear(name).await?;
        if context.state().stop.is_some() {
            // Another task's start may reopen it first.
            context
                .until(|state| state.phase == AllocPhase::Released || state.stop.is_none())
                .await;
            context.update(AllocState::reopen);
        }
        self.set_job(order);
        let task = TaskState {
            order: Some(Order { id: order.id.clone(), ..Order::default() }),
            ..context.state().tasks.get(name).map(TaskState::next_run).unwrap_or_default()
        };
        // Save the task before any hook acts: otherwise a crash would leave nobody to clean up.
        context.update(|state| _ = state.tasks.insert(name.clone(), task));
        context.node().store.commit(Batch::default()).await.map_err(StartFailure::recoverable)?;
        let task = self.task_run(name, Some(order))?;
        context.update_unsaved(|state| {
            let order = state.order_mut(name).into_iter();
            order.for_each(|order| order.start_limit = Some(StartLimit::from_now(max_wait)));
        });
        let run = self.supervise(task);

        let is_replaced = |task: &TaskState| task.order.as_ref().is_none_or(|it| it.id != order.id);
        let is_over = |task: TaskState| task.phase != TaskPhase::Pending || is_replaced(&task);
        context.until(|state| is_over(state.task(name))).await;
        let state = context.state().task(name);
        if is_replaced(&state) {
            return Err(StartFailure::fatal("a later start of the task replaced this one"));
        } else if state.started.is_some() {
            return Ok(());
        }
        self.clear_run(&run).await?;
        let Order { problem, recoverable, .. } = state.order.unwrap_or_default();
        Err(StartFailure { cause: problem.unwrap_or("it was stopped".into()), recoverable })
    }

    /// Goes on with a run that was ordered before a restart, and says whether its exit can be known.
    pub async fn resume(&self, order: &RunOrder) -> Result<bool, StartFailure> {
        let state = || self.context().state().task(&order.task);
        if state().order.is_none_or(|latest| latest.id != order.id) {
            return Ok(false);
        }
        self.set_job(order);
        let run = self.adopt(&order.task, Some(order)).await?;
        // A run that was cleared has no directory, and its placer has heard of its exit already.
        if state().started.is_none() || (run.process().is_none() && !run.task.has_run_dir()) {
            return self.clear(&order.task).await.map(|()| false);
        }
        Ok(match run.process() {
            Some(process) => process.wait().now_or_never().is_none_or(|exit| !exit.lost),
            None => state().last_exit.is_some_and(|last| !last.exit.lost),
        })
    }

    /// Kills the task's latest run if it still goes on, lets hooks see its exit, and removes it.
    pub async fn clear(&self, name: &TaskName) -> Result<(), StartFailure> {
        if !self.context().state().tasks.contains_key(name) {
            return Ok(());
        }
        self.clear_run(&self.adopt(name, None).await?).await
    }

    async fn clear_run(&self, run: &Arc<ManagedRun>) -> Result<(), StartFailure> {
        match run.process() {
            Some(process) => _ = process.kill().await,
            // Its start may still be under way.
            None => run.stop(Kill { signal: Some(libc::SIGKILL), timeout: Duration::ZERO }).await,
        }
        run.concluded().await;
        let is_listed =
            || self.runs.lock().get(run.task_name()).is_some_and(|it| Arc::ptr_eq(it, run));
        if is_listed() {
            tokio::time::timeout(ADOPT_TIMEOUT, run.task.remove_runs(None)).await.map_err(
                |_| {
                    let why = self.context().journal().waiting(None);
                    StartFailure::recoverable(
                        why.unwrap_or("cannot remove the task's last run".into()),
                    )
                },
            )?;
            self.runs.lock().retain(|_, listed| !Arc::ptr_eq(listed, run));
        }
        Ok(())
    }

    /// Clears every run, and returns when the allocation is released. A task counts as failed if its
    /// last run did, since the placer keeps its own verdict to itself.
    pub async fn end(&self) -> Result<(), StartFailure> {
        let context = self.context();
        if context.state().stop.is_none() {
            let names: Vec<_> = context.state().tasks.keys().cloned().collect();
            for name in &names {
                self.clear(name).await?;
            }
            context.update(|state| {
                for name in &names {
                    let failure = state.task(name).last_runs_failure();
                    failure.into_iter().for_each(|why| state.fail_task(name, why));
                }
                state.stop = Some(Stop { reason: "its placer is done with it".into(), next: None });
            });
        }
        self.allocation.reached(AllocPhase::Released).await;
        Ok(())
    }

    /// Follows [`Managed::end`]. The placer's `batch` is stored in the same commit.
    pub async fn destroy(&self, batch: Batch) -> Result<()> {
        let allocation = &self.allocation;
        allocation.announce_destruction().await;
        allocation.scope().background.idle().await;
        self.context().node().debts().await_none(allocation.id()).await;
        allocation.destroy(batch.delete::<SharedGroup>(&allocation.placement().shared.key)).await
    }

    fn set_job(&self, order: &RunOrder) {
        let context = self.context();
        // The state's lock keeps tasks that start together from losing each other.
        context.update_unsaved(|_| {
            let before = context.placement();
            let placement = before.with_managed_job((order.add_task)(&before.job));
            context.node().store.commit_later(placement.put(Batch::of(&*placement.shared)));
            context.set_placement(placement);
        });
    }

    fn task_run(&self, name: &TaskName, order: Option<&RunOrder>) -> Result<TaskRun, StartFailure> {
        let spec = self.allocation.scope().group().task_refs().find(|task| task.name == *name);
        let spec = spec.ok_or_else(|| StartFailure::fatal("the job lacks the task"))?;
        let (env, provided) = order.map(|it| (it.env.clone(), it.provided.clone())).unzip();
        Ok(TaskRun::new(self.context(), spec, env.unwrap_or_default(), provided))
    }

    /// The task's latest run, which is looked for if it is not known yet.
    async fn adopt(
        &self,
        name: &TaskName,
        order: Option<&RunOrder>,
    ) -> Result<Arc<ManagedRun>, StartFailure> {
        let _adopting = self.adopting.lock().await;
        if let Some(run) = self.runs.lock().get(name) {
            return Ok(run.clone());
        }
        let (task, context) = (self.task_run(name, order)?, self.context());
        tokio::select! {
            () = task.adopt() => {}
            () = tokio::time::sleep(ADOPT_TIMEOUT) => {
                return Err(StartFailure::recoverable("cannot reach the task's supervisor"));
            }
        }
        // A start that a crash cut short is not made again unless the placer orders it.
        context.update(|state| {
            let task = state.tasks.get_mut(name).filter(|task| task.phase == TaskPhase::Pending);
            task.into_iter().for_each(|task| task.phase = TaskPhase::Finished);
        });
        Ok(self.supervise(task))
    }

    fn supervise(&self, task: TaskRun) -> Arc<ManagedRun> {
        let (context, name) = (self.context().clone(), task.scope.spec.name.clone());
        let id = context.state().task(&name).order.unwrap_or_default().id;
        let run = Arc::new(ManagedRun { id, context, task, conclusion: Default::default() });
        self.runs.lock().insert(name, run.clone());
        self.context().node().spawn(run.clone().live());
        run
    }

    fn context(&self) -> &Context {
        &self.allocation.context
    }
}

pub struct ManagedRun {
    /// The placer's name for it.
    pub id: String,
    context: Context,
    task: TaskRun,
    conclusion: watch::Sender<Option<Conclusion>>,
}

impl ManagedRun {
    pub fn task_name(&self) -> &TaskName {
        &self.task.scope.spec.name
    }

    /// `None` once it has exited.
    pub fn process(&self) -> Option<Process> {
        self.task.scope.live.process()
    }

    pub fn started(&self) -> Option<SystemTime> {
        self.process().map(|it| it.started_at()).or_else(|| self.state().started)
    }

    /// Returns when the run has concluded.
    pub async fn stop(&self, kill: Kill) {
        self.context.update(|state| {
            if let Some(order) = state.order_mut(self.task_name()).filter(|it| it.id == self.id) {
                order.kill = Some(kill);
            }
        });
        self.concluded().await;
    }

    pub fn conclusion(&self) -> Option<Conclusion> {
        self.conclusion.borrow().clone()
    }

    pub async fn concluded(&self) -> Conclusion {
        let mut changes = self.conclusion.subscribe();
        loop {
            if let Some(conclusion) = self.conclusion() {
                return conclusion;
            }
            _ = changes.changed().await;
        }
    }

    async fn live(self: Arc<Self>) {
        self.task.run().await;
        let TaskState { last_exit, order, .. } = self.state();
        let exit = last_exit.map_or_else(Exit::lost, |last| last.exit);
        let problem = order.and_then(|order| order.problem);
        self.conclusion.send_replace(Some(Conclusion { exit, problem }));
    }

    fn state(&self) -> TaskState {
        self.context.state().task(self.task_name())
    }
}
