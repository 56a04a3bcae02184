//! An allocation's life: prepare, let its tasks run, and release.
//!
//! [`Allocation::live`] and what it calls hold the order of the allocation's points.

use std::os::unix::fs::MetadataExt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use parking_lot::Mutex;
use piton_driver::Process;
use piton_os::sync::{backoff, blocking};
use piton_runtime::{
    AllocScope, DebtStatus, Pause, Point, Restart, SavedResources, TaskScope, repeat_until_settled,
    tick,
};
use piton_spec::id::{AllocId, TaskName, VolumeKey};
use piton_spec::signal;
use piton_spec::units::format_duration;
use piton_spec::update::UpdatePolicy;
use piton_state::report::EventKind;
use piton_state::store::Batch;
use piton_volumes::{Claim, InstanceKey};
use tokio::sync::{oneshot, watch};
use tracing::Instrument;

use crate::context::Context;
use crate::error::{Result, StartFailure};
use crate::node::Node;
use crate::order::expects_a_start;
use crate::placement::{Lineage, Placement, SavedPlacement};
use crate::prepare::host_uid;
use crate::saved::SavedAllocation;
use crate::state::{AllocPhase, AllocState, SavedState, Stop, TaskPhase, Verdict};
use crate::task_run::TaskRun;
use crate::{env, health, launch};

/// How long a stopped allocation is prepared again for the sake of its poststop tasks.
const POSTSTOP_TIMEOUT: Duration = Duration::from_secs(300);
const BACKGROUND_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Allocation {
    pub(crate) context: Context,
    /// By name. A managed allocation has none here, since its placer orders each run.
    tasks: Vec<TaskRun>,
    /// The allocations that held its place, oldest first, for as long as it needs them.
    predecessors: Mutex<Vec<Arc<Self>>>,
    /// Each reader of its logs holds a clone.
    readers: Arc<()>,
    /// Dropping it ends the calls about an update, once a later one has come.
    updating: Mutex<Option<oneshot::Sender<()>>>,
    /// The version of its job that it is being judged for. Dropping the sender ends that.
    judging: Mutex<Option<(u64, oneshot::Sender<()>)>>,
}

/// What a placer does with it.
impl Allocation {
    /// Nothing runs until [`Allocation::start`]. Its hook resources exist from this moment.
    pub fn new(node: &Arc<Node>, saved: impl Into<SavedAllocation>) -> Arc<Self> {
        let context = Context::new(node, saved.into());
        let (placement, scope) = (context.placement(), &context.scope);
        let shared = placement.env(&node.facts, &node.config.node);
        let specs = scope.group().task_refs().filter(|_| !placement.is_managed());
        let tasks = specs.map(|spec| {
            let env = shared.clone();
            let env = env.and_then(|it| {
                env::of_task(it, spec.group(), &spec, Some(&scope.dir), &node.facts)
            });
            // Only a job that an earlier release stored can fail here.
            let env = env.unwrap_or_else(|why| {
                context.update(|state| state.fail_at_once(why));
                Default::default()
            });
            TaskRun::new(&context, spec, env, None)
        });
        let mut tasks: Vec<_> = tasks.collect();
        tasks.sort_by(|one, other| one.scope.spec.name.cmp(&other.scope.spec.name));
        let (predecessors, readers, updating, judging) = Default::default();
        Arc::new(Self { context, tasks, predecessors, readers, updating, judging })
    }

    /// Runs it from wherever its state says it is. `predecessors` held its place, oldest first.
    /// `ended` is called when its processes are gone, and again if its release makes it fail.
    pub fn start(
        self: &Arc<Self>,
        predecessors: Vec<Arc<Self>>,
        ended: impl Fn() + Send + Sync + 'static,
    ) {
        *self.predecessors.lock() = predecessors;
        self.node().debts().attach(self.scope());
        let this = self.clone();
        let life = async move {
            // After a panic it goes on from its state, as after a crash.
            for panics in 0.. {
                if AssertUnwindSafe(this.live(&ended)).catch_unwind().await.is_ok() {
                    return;
                }
                let why = "the agent met a fault of its own, and goes on; its log has the panic";
                this.note(EventKind::Waiting, why);
                tokio::time::sleep(backoff(panics)).await;
            }
        };
        let job = self.placement().job.header.id.clone();
        let span = tracing::info_span!(parent: None, "alloc", id = self.id().short(), job = &*job);
        self.node().spawn(life.instrument(span));
    }

    /// Tells it to end, unless it has been told. The placer's record is what makes this durable.
    pub fn stop(&self, stop: Stop) {
        if self.state().stop.is_some() {
            return;
        }
        self.context.together(|| {
            if !self.has_ended() {
                self.note(EventKind::Stopping, &stop.reason);
            }
            self.context.update(|state| _ = state.stop.get_or_insert(stop));
        });
    }

    /// Has a stopped allocation's tasks killed at once. It is stored with the next commit.
    pub fn force(&self) {
        if self.state().stop.is_some() && !self.has_ended() {
            self.context.update(|state| state.forced = true);
        }
    }

    /// Has its tasks killed at once, and counts it as failed.
    pub fn fail(&self, why: String) {
        if !self.has_ended() {
            self.context.update(|state| state.fail_at_once(why));
        }
    }

    /// Has a stop that is yet to come skip every `shutdown_delay`.
    pub fn hurry(&self) {
        self.context.update(|state| state.is_hurried = true);
    }

    /// Moves it to a stored version of its job, in which its tasks are launched the same.
    pub fn move_to(self: &Arc<Self>, placement: Placement) {
        let message = match self.placement().is_canary {
            true => "the canary is promoted".into(),
            false => format!("now at job version {}", placement.job_version),
        };
        self.context.set_placement(placement);
        self.note(EventKind::Updated, message);
        let this = self.clone();
        let (latest, outdated) = oneshot::channel();
        *self.updating.lock() = Some(latest);
        self.node().spawn(async move {
            let update = async {
                this.context.until(|state| state.is_ready).await;
                this.call(Point::AllocUpdate).await;
                for task in &this.tasks {
                    task.announce_update().await;
                }
            };
            let ending = this.context.until_ending();
            tokio::select! { biased; () = ending => {} _ = outdated => {} () = update => {} }
        });
    }

    /// Has it judged for its job's version, until this is called with no policy. `judged` is called
    /// whenever its verdict changes.
    pub fn judge(&self, policy: Option<UpdatePolicy>, judged: impl Fn() + Send + 'static) {
        let (version, mut judging) = (self.placement().job_version, self.judging.lock());
        let Some(policy) = policy else { return *judging = None };
        if judging.as_ref().is_some_and(|(of, _)| *of == version) {
            return;
        }
        let (latest, outdated) = oneshot::channel();
        *judging = Some((version, latest));
        let context = self.context.clone();
        self.node().spawn(async move {
            tokio::select! {
                biased;
                () = context.until_ending() => {}
                _ = outdated => {}
                () = health::keep_judging(&context, &policy, judged) => {}
            }
        });
    }

    /// Has the bundled plugin restarted if it is still an earlier executable, before that can
    /// serve another call. It comes before [`Allocation::start`].
    pub fn renew_bundled_plugin(&self) {
        let identity = |process: &str| {
            let file = std::fs::metadata(format!("/proc/{process}/exe")).ok()?;
            Some((file.dev(), file.ino()))
        };
        for TaskScope { spec, wakes, .. } in
            self.scopes().map(Arc::as_ref).filter(|it| it.spec.config.bundled)
        {
            let task = self.state().task(&spec.name);
            let running =
                task.pid.filter(|_| !task.interrupted).and_then(|pid| identity(&pid.to_string()));
            if running.is_none() || running == identity("self") {
                continue;
            }
            let key = InstanceKey { alloc: self.id().clone(), task: spec.name.clone() };
            self.node().catalog.plugins.remove_instances(|instance| *instance == key);
            wakes.clear();
            self.context.update(|state| {
                let task = state.tasks.entry(spec.name.clone()).or_default();
                if !matches!(task.phase, TaskPhase::Killing { .. }) {
                    let restart = Restart { reason: "Piton was upgraded".into(), failure: false };
                    task.phase = TaskPhase::Killing { restart: Some(restart), warned: true };
                }
            });
        }
    }

    /// Tells hooks that the agent is going, and leaves the allocation running. It follows
    /// [`Node::halt`].
    pub async fn announce_shutdown(&self) {
        if !self.has_ended() {
            self.call(Point::Shutdown).await;
        }
    }

    /// Tells hooks, once, that a released allocation is about to be destroyed.
    pub async fn announce_destruction(&self) {
        let mut was_announced = true;
        self.context.update_unsaved(|it| {
            was_announced = std::mem::replace(&mut it.is_being_destroyed, true)
        });
        if !was_announced {
            self.call(Point::Destroy).await;
        }
    }

    /// Waits briefly for the hooks that still run in the background, since they may want its files.
    /// If one goes on, or has left a debt, the allocation stays until the next collection.
    pub async fn is_free_to_destroy(&self) -> bool {
        let idle = tokio::time::timeout(BACKGROUND_TIMEOUT, self.scope().background.idle());
        idle.await.is_ok() && self.debts().is_empty()
    }

    /// Removes its directories, and then its records in one commit with the placer's `batch`.
    pub async fn destroy(&self, batch: Batch) -> Result<()> {
        let (id, dir) = (self.id(), self.context.own_dir());
        let data_dir = &self.node().data_dir;
        let (runs, namespaces, memos) =
            (data_dir.runs(id), data_dir.namespaces(id), data_dir.memos(id));
        blocking(move || {
            namespaces.remove()?;
            memos.remove()?;
            dir.iter().try_for_each(|dir| dir.remove())?;
            piton_os::remove_tree(&runs)
        })
        .await?;
        let batch = batch.delete::<SavedPlacement>(id).delete::<SavedState>(id);
        Ok(self.node().store.commit(batch.delete::<SavedResources>(id)).await?)
    }
}

/// What can be read of it, and what an operator does with its tasks.
impl Allocation {
    pub fn id(&self) -> &AllocId {
        &self.scope().id
    }

    /// Its directory, journal and hook resources.
    pub fn scope(&self) -> &Arc<AllocScope> {
        &self.context.scope
    }

    pub fn placement(&self) -> Arc<Placement> {
        self.context.placement()
    }

    /// Holds up the allocation for as long as it is kept, so keep it briefly.
    pub fn state(&self) -> watch::Ref<'_, AllocState> {
        self.context.state()
    }

    /// Whether it is on its way out, or past that: stopped, failed, or with its work done.
    pub fn is_ending(&self) -> bool {
        self.scope().live.condition().stopping
    }

    /// Whether each task that should be running is.
    pub fn is_up(&self) -> bool {
        !self.has_ended() && health::lacking_task(self.placement().group(), &self.state()).is_none()
    }

    /// For the version of its job that it runs.
    pub fn verdict(&self) -> Option<Verdict> {
        self.state().verdict.clone().filter(|it| it.job_version == self.placement().job_version)
    }

    /// Whether all its processes have exited for good.
    pub fn has_ended(&self) -> bool {
        self.state().phase >= AllocPhase::Ended
    }

    pub async fn until_ending(&self) {
        self.context.until_ending().await;
    }

    /// Resolves once the task will not run again.
    pub async fn until_task_has_ended(&self, name: &TaskName) {
        let has_ended = |state: &AllocState| {
            state.phase >= AllocPhase::Ended
                || state.tasks.get(name).is_none_or(|task| task.phase == TaskPhase::Dead)
        };
        self.context.until(has_ended).await;
    }

    pub async fn reached(&self, phase: AllocPhase) {
        self.context.until(|state| state.phase >= phase).await;
    }

    /// Of the allocations that held one place, oldest first, those that have its disk: the newest
    /// that took it whole, and any that began to take it since.
    pub fn holding_disk<'a>(
        allocs: impl DoubleEndedIterator<Item = &'a Arc<Self>>,
        lineage: Lineage,
    ) -> Vec<&'a Arc<Self>> {
        let mut holders = Vec::new();
        for alloc in allocs.rev() {
            if alloc.placement().lineage == lineage && alloc.scope().dir.shared().exists() {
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
        let user = |task: &Arc<TaskScope>| {
            host_uid(&launch::expanded(&task.spec, &task.env(), &self.node().facts).ok()?)
        };
        self.scopes().filter(|_| !self.has_ended()).filter_map(user).collect()
    }

    /// Its record stays until it has none.
    pub fn debts(&self) -> Vec<DebtStatus> {
        self.node().debts().of(self.id())
    }

    /// The claims that its release has yet to free, each with its volume.
    pub fn claims_owed(&self) -> Vec<(VolumeKey, Claim)> {
        let volumes = if self.has_ended() { self.scope().csi_volumes() } else { Vec::new() };
        let claim = |key: &_| self.node().catalog.get(key)?.claim(self.id()).cloned();
        volumes.into_iter().filter_map(|(key, _)| Some((key.clone(), claim(&key)?))).collect()
    }

    /// Keeps its logs from GC for as long as the result lives.
    pub fn hold_logs(&self) -> impl Send + use<> {
        self.readers.clone()
    }

    pub fn is_being_read(&self) -> bool {
        Arc::strong_count(&self.readers) > 1
    }

    /// The task of this name, or the only one.
    pub fn task(&self, name: Option<&str>) -> Result<&Arc<TaskScope>, String> {
        let names = || Vec::from_iter(self.scopes().map(|task| &*task.spec.name)).join(", ");
        match (name, &self.tasks[..]) {
            (None, [only]) => Ok(&only.scope),
            (None, _) => Err(format!("the allocation has several tasks; name one of {}", names())),
            (Some(name), _) => {
                self.scopes().find(|task| *task.spec.name == *name).ok_or_else(|| {
                    format!("the allocation has no task {name:?}; name one of {}", names())
                })
            }
        }
    }

    /// The running process of the task of this name, or of the only one.
    pub fn process(&self, name: Option<&str>) -> Result<Process, String> {
        let task = self.task(name)?;
        task.live.process().ok_or_else(|| format!("task {:?} is not running", &*task.spec.name))
    }

    /// Signals one task, or all that run.
    pub async fn signal(&self, task: Option<&str>, number: i32) -> Result<(), String> {
        for task in self.running(task)? {
            let Some(process) = task.live.process() else { continue };
            process.signal(number).await.map_err(|error| error.to_string())?;
            let (journal, name) = (self.context.journal(), Some(&task.spec.name));
            journal.note(name, EventKind::Signalled, signal::name(number));
        }
        Ok(())
    }

    /// Restarts one task, or all that run. It does not count against their restart policy.
    pub fn restart(&self, task: Option<&str>) -> Result<(), String> {
        if self.is_ending() {
            return Err(
                "the allocation is stopping or has finished; run its job again instead".into()
            );
        }
        for task in self.running(task)? {
            let reason = "the operator asked for it".into();
            task.live.request_restart(Restart { reason, failure: false });
        }
        Ok(())
    }

    fn running(&self, name: Option<&str>) -> Result<Vec<&Arc<TaskScope>>, String> {
        let mut tasks = match name {
            Some(_) => vec![self.task(name)?],
            None => self.scopes().collect(),
        };
        tasks.retain(|task| task.live.process().is_some());
        if tasks.is_empty() { Err("the task is not running".into()) } else { Ok(tasks) }
    }

    fn scopes(&self) -> impl Iterator<Item = &Arc<TaskScope>> {
        self.tasks.iter().map(|task| &task.scope)
    }
}

/// The order of its points, from its placement to its release.
impl Allocation {
    async fn live(&self, ended: &(impl Fn() + Sync)) {
        loop {
            if !self.has_ended() {
                Box::pin(self.run()).await;
            }
            self.predecessors.lock().clear();
            ended();
            if self.state().phase < AllocPhase::Released || !self.claimed().is_empty() {
                Box::pin(self.release()).await;
            }
            if self.context.steps().data_loss.get().is_some() {
                ended();
            }
            // The placer of a managed allocation may order another run after all.
            let is_final = |state: &AllocState| !state.is_managed || state.is_being_destroyed;
            self.context.until(|state| is_final(state) || state.stop.is_none()).await;
            if is_final(&self.state()) {
                return;
            }
        }
    }

    async fn run(&self) {
        // Processes are found before anything is decided, or one could be left without an owner.
        join_all(self.tasks.iter().map(TaskRun::adopt)).await;
        let tasks = async {
            join_all(self.tasks.iter().map(async |task| (task.run().await, task.finish().await)))
                .await;
            if self.placement().is_managed() {
                Box::pin(self.finish_managed_tasks()).await;
            }
        };
        let beside = async {
            let (dispatcher, wakes) = (&self.node().dispatcher, &self.scope().wakes);
            let ticks = async {
                Box::pin(self.become_ready()).await;
                tick(dispatcher, Point::AllocTick, wakes, || self.context.subject()).await;
            };
            futures::join!(ticks, self.before_kill());
        };
        tokio::select! { biased; () = tasks => {} () = beside => {} }
        self.context.finish_making_dirs().await;
        let failure = self.state().failure.clone();
        self.context.together(|| {
            failure.into_iter().for_each(|failure| self.note(EventKind::Failed, failure));
            self.context.update(|state| {
                state.phase = AllocPhase::Ended;
                // Its work ended earlier than now if no agent was there to see it.
                let last_finish = state.tasks.values().filter_map(|task| task.finished).max();
                state.finished = Some(last_finish.unwrap_or_else(self.node().clock));
            });
        });
    }

    /// Their variables were the placer's, and are gone by now.
    async fn finish_managed_tasks(&self) {
        self.context.until_ending().await;
        let mut specs: Vec<_> = self.scope().group().task_refs().collect();
        specs.retain(|spec| self.state().tasks.contains_key(&spec.name));
        specs.sort_by(|one, other| one.name.cmp(&other.name));
        for spec in specs {
            let task = TaskRun::new(&self.context, spec, Default::default(), None);
            task.adopt().await;
            task.run().await;
            task.finish().await;
        }
    }

    /// Calls `restore` if `prerun`'s effects are in place, and otherwise `prerun` once a task is to
    /// start. No task starts before either.
    async fn become_ready(&self) {
        if self.state().prepared {
            return self.restore().await;
        }
        let is_needed = |state: &AllocState| expects_a_start(self.placement().group(), state);
        loop {
            self.context.until(is_needed).await;
            let outcome = tokio::select! {
                biased;
                () = self.context.until(|state| !is_needed(state)) => continue,
                outcome = self.prepare() => outcome,
                failure = self.poststop_timeout() => Err(failure),
            };
            match outcome {
                Ok(()) => return self.context.update(AllocState::note_prepared),
                Err(failure) => self.context.update(|state| state.fail_prerun(failure)),
            }
        }
    }

    /// A hook that waits holds up no start, and one that fails harms no task.
    async fn restore(&self) {
        self.note(EventKind::Restored, "the agent restarted");
        let set_ready = || self.context.update_unsaved(|state| state.is_ready = true);
        let give_up = async {
            set_ready();
            self.context.until_ending().await;
        };
        let subject = self.context.subject();
        _ = self.node().dispatcher.call_until(Point::Restore, &subject, give_up).await;
        set_ready();
    }

    async fn poststop_timeout(&self) -> StartFailure {
        self.context.until(|state| state.stop.is_some()).await;
        tokio::time::sleep(POSTSTOP_TIMEOUT).await;
        let waited = format_duration(POSTSTOP_TIMEOUT);
        let why = self.context.journal().waiting(None).unwrap_or("prerun has not finished".into());
        StartFailure::fatal(format!(
            "its poststop tasks were skipped after waiting {waited}: {why}"
        ))
    }

    async fn prepare(&self) -> Result<(), StartFailure> {
        let (placement, is_new) = (self.placement(), self.state().phase == AllocPhase::Placed);
        let predecessors = if is_new { self.predecessors.lock().clone() } else { Vec::new() };
        for alloc in predecessors.iter().filter(|alloc| !alloc.has_ended()) {
            let wait = self.context.journal().wait(None);
            wait.show(format!("allocation {} has yet to stop", alloc.id().short()));
            alloc.reached(AllocPhase::Ended).await;
        }
        // What still forwards one of its ports would take this allocation's connections.
        let shares_a_port = |other: &&Arc<Self>| {
            other
                .placement()
                .ports
                .values()
                .any(|port| placement.ports.values().any(|own| own == port))
        };
        for alloc in predecessors
            .iter()
            .filter(shares_a_port)
            .filter(|it| self.node().debts().has_any(it.id()))
        {
            let wait = self.context.journal().wait(None);
            wait.show(format!("allocation {} has yet to give up its ports", alloc.id().short()));
            alloc.reached(AllocPhase::CleanedUp).await;
            self.node().debts().await_cleanups(alloc.scope()).await;
        }
        let sticky = predecessors.iter().filter(|_| placement.group().ephemeral_disk.sticky);
        let holders = Self::holding_disk(sticky, placement.lineage);
        let data_from: Vec<_> = holders.iter().map(|alloc| alloc.scope().dir.clone()).collect();
        let inherits = !data_from.is_empty();
        self.context.make_dirs(&placement.group().tasks, data_from).await?;
        self.predecessors.lock().clear();
        drop(predecessors);
        if is_new {
            self.context.together(|| {
                self.context.update(|state| {
                    state.phase = AllocPhase::Preparing;
                    state.awaits_disk = false;
                });
                self.note(EventKind::Received, format!("job version {}", placement.job_version));
            });
        }
        if inherits {
            self.context.flush().await;
        }
        let limit = self.state().tasks.values().filter_map(|task| task.start_limit()).min();
        let subject = self.context.subject();
        limit.unwrap_or_default().call(&self.node().dispatcher, Point::Prerun, &subject).await
    }

    /// Gives hooks their say, and waits out the group's delay, before any task is signalled.
    async fn before_kill(&self) {
        self.context.until_ending().await;
        if self.state().may_kill {
            return;
        }
        if self.state().has_process() {
            self.call(Point::AllocPreKill).await;
            let delay = self.placement().group().shutdown_delay;
            if !delay.is_zero() && !self.state().is_hurried {
                self.note(
                    EventKind::Waiting,
                    format!("shutdown_delay of {}", format_duration(delay)),
                );
                let exited = self.context.until(|state| !state.has_process());
                _ = tokio::time::timeout(delay, exited).await;
            }
        }
        self.context.update(|state| state.may_kill = true);
    }

    async fn release(&self) {
        debug_assert!(self.state().tasks.values().all(|task| task.phase == TaskPhase::Dead));
        // Wait for the steps in flight before judging what is claimed: otherwise a claim that is
        // still being made would outlive the release.
        self.context.steps().close().await;
        let (services, needs_postrun) =
            (self.node().hooks.services(), self.state().phase < AllocPhase::CleanedUp);
        if needs_postrun {
            // Save the phase before any cleanup: otherwise a crash could let a task start after its
            // setup was undone.
            self.context.flush().await;
        }
        self.scope().wakes.clear();
        services.wake_book.forget(self.id());
        services.debts.make_due(self.id(), None);
        if needs_postrun {
            self.call(Point::Postrun).await;
        }
        self.context.update(|state| state.phase = AllocPhase::CleanedUp);
        services.node_resources.end_leases(|holder| holder == self.id()).await;
        self.release_claims().await;
        services.debts.await_cleanups(self.scope()).await;
        if let Some(why) = self.context.steps().data_loss.get() {
            self.note(EventKind::Failed, why);
            self.context.update(|state| _ = state.failure.get_or_insert(why.into()));
        }
        let context = self.context.clone();
        if let Err(error) = blocking(move || remove_leftovers(&context)).await {
            tracing::warn!(%error, "GC will try again");
        }
        self.context.together(|| {
            self.note(EventKind::Released, "nothing of it is running, mounted or claimed");
            self.context.update(|state| state.phase = AllocPhase::Released);
        });
    }

    /// Repeats `postrun` until no claim is left.
    async fn release_claims(&self) {
        let Node { catalog, dispatcher, .. } = &**self.node();
        let wait = self.context.journal().wait(None);
        let attempt = async |rounds| {
            let changed = catalog.next_change();
            let Some(label) = self.claimed().pop() else { return Ok(()) };
            if !dispatcher.repeat_release(&self.context.subject()).await {
                wait.show(format!("no hook has the csi grant to release volume {label:?}"));
            }
            match self.claimed().is_empty() {
                true => Ok(()),
                false => Err(Pause { delay: backoff(rounds), wakes: vec![changed] }),
            }
        };
        repeat_until_settled(attempt).await;
    }

    fn claimed(&self) -> Vec<String> {
        self.scope().claimed(&self.node().catalog)
    }

    /// For the points that do not fail.
    async fn call(&self, point: Point) {
        _ = self.node().dispatcher.call(point, &self.context.subject()).await;
    }

    fn note(&self, kind: EventKind, message: impl Into<String>) {
        self.context.journal().note(None, kind, message);
    }

    fn node(&self) -> &Arc<Node> {
        self.context.node()
    }
}

fn remove_leftovers(alloc: &Context) -> std::io::Result<()> {
    let (node, id) = (alloc.node(), &alloc.scope.id);
    for task in alloc.placement().group().tasks.iter().filter(|task| task.csi_plugin.is_some()) {
        node.catalog
            .forget_instance(&InstanceKey { alloc: id.clone(), task: task.name.clone() })?;
    }
    alloc.own_dir().iter().try_for_each(|dir| dir.release())?;
    node.data_dir.memos(id).remove()?;
    if !node.debts().has_any(id) {
        node.data_dir.namespaces(id).remove()?;
    }
    piton_os::remove_tree(&node.data_dir.runs(id))
}
