//! An allocation's own steps: prepare, let its tasks run, and release.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use tracing::Instrument;

use super::alloc::Alloc;
use super::order::expects_a_start;
use super::state::{AllocState, Stage, TaskPhase};
use super::task::TaskRunner;
use crate::data_dir::AllocDir;
use crate::hook::Point;
use crate::report::EventKind;
use crate::spec::job::Task;
use crate::spec::units::format_duration;
use crate::sync::{Unpoisoned, backoff, blocking};
use crate::volumes::InstanceKey;

const POSTSTOP_PATIENCE: Duration = Duration::from_secs(300);

/// The allocations that held its place, for as long as it needs them.
type Earlier = Mutex<Vec<Arc<Alloc>>>;

impl Alloc {
    /// Runs it from wherever its state says it is. `earlier` are the allocations that held its
    /// place, oldest first. `ended` is called when its processes are gone, and again if its release
    /// makes it fail.
    pub fn start(
        self: &Arc<Self>,
        earlier: Vec<Arc<Self>>,
        ended: impl Fn() + Send + Sync + 'static,
    ) {
        let (this, earlier) = (self.clone(), Mutex::new(earlier));
        let life = async move {
            // It goes on from its state, as after a crash.
            for panics in 0.. {
                if AssertUnwindSafe(this.live(&earlier, &ended)).catch_unwind().await.is_ok() {
                    return;
                }
                let why = "the agent met a fault of its own, and goes on; its log has the panic";
                this.scope.journal.note(None, EventKind::Waiting, why);
                tokio::time::sleep(backoff(panics)).await;
            }
        };
        let job = self.placement().job.header.id.clone();
        self.node.spawn(life.instrument(
            tracing::info_span!(parent: None, "alloc", id = self.id().short(), job = &*job),
        ));
    }

    async fn live(self: &Arc<Self>, earlier: &Earlier, ended: &(impl Fn() + Sync)) {
        if self.state().stage < Stage::Ended {
            Box::pin(self.run(earlier)).await;
        }
        earlier.locked().clear();
        ended();
        if self.state().stage == Stage::Released {
            if self.scope.claimed(&self.node.catalog).is_empty() {
                return;
            }
            self.update(|state| state.stage = Stage::CleanedUp);
        }
        Box::pin(self.release()).await;
        if self.scope.steps.data_loss.get().is_some() {
            ended();
        }
    }

    async fn run(self: &Arc<Self>, earlier: &Earlier) {
        // Processes are found before anything is decided, or one could be left without an owner.
        let tasks = join_all(self.tasks.values().map(|task| TaskRunner::adopt(self, task))).await;
        let tasks = join_all(tasks.into_iter().map(TaskRunner::run));
        let beside = async {
            tokio::join!(Box::pin(self.become_ready(earlier)), self.before_kill());
            std::future::pending().await
        };
        tokio::select! { _ = tasks => {} () = beside => {} }
        drop(self.making_dirs.lock().await);
        if let Some(failure) = self.state().failure.clone() {
            self.scope.journal.note(None, EventKind::Failed, failure);
        }
        self.update(|state| {
            (state.stage, state.finished) = (Stage::Ended, Some(state.last_finish()))
        });
    }

    async fn restore(&self) {
        let (journal, subject) = (&self.scope.journal, self.subject());
        journal.note(None, EventKind::Restored, "the agent restarted");
        let mut restore = pin!(self.node.hooks.call_all(Point::Restore, &subject));
        // A hook that waits holds up no start, and one that fails harms no task.
        let is_done = journal.unless_held_up(None, async {}, &mut restore).await.is_some();
        self.set_ready();
        if !is_done {
            journal.unless_held_up(None, self.ending(), restore).await;
        }
    }

    async fn become_ready(&self, earlier: &Earlier) {
        if self.state().prepared {
            return self.restore().await;
        }
        let placement = self.placement();
        let outcome = tokio::select! {
            biased;
            () = self.until(|state| !expects_a_start(placement.group(), state)) => return,
            outcome = self.prepare(earlier) => outcome,
            why = self.out_of_patience() => Err(why),
        };
        match outcome {
            Ok(()) => {
                self.update(|state| (state.stage, state.prepared) = (Stage::Running, true));
                self.set_ready();
            }
            // Going back tells poststop tasks that they have nothing to wait for.
            Err(why) => self.update(|state| {
                state.stage = Stage::Preparing;
                state.failure.get_or_insert(why);
            }),
        }
    }

    /// Bounds how long a stopped allocation is prepared again for the sake of its poststop tasks.
    async fn out_of_patience(&self) -> String {
        self.until(|state| state.stop.is_some()).await;
        tokio::time::sleep(POSTSTOP_PATIENCE).await;
        let waited = format_duration(POSTSTOP_PATIENCE);
        let why = self.scope.journal.waiting(None).unwrap_or("prerun has not finished".into());
        format!("its poststop tasks were skipped after waiting {waited}: {why}")
    }

    async fn prepare(&self, held: &Earlier) -> Result<(), String> {
        let earlier = held.locked().clone();
        let (journal, placement) = (&self.scope.journal, self.placement());
        let first_time = self.state().stage == Stage::Placed;
        for alloc in earlier.iter().filter(|it| first_time && it.state().stage < Stage::Ended) {
            let wait = journal.wait(None);
            wait.show(format!("allocation {} has yet to stop", alloc.id().short()));
            alloc.reached(Stage::Ended).await;
        }
        let inherits = first_time && placement.group().ephemeral_disk.sticky;
        let holders = Self::holding_disk(earlier.iter().filter(|_| inherits), placement.lineage);
        let data_from: Vec<_> = holders.iter().map(|alloc| alloc.scope.dir.clone()).collect();
        let sticky = !data_from.is_empty();
        self.make_dirs(&placement.group().tasks, data_from).await.map_err(|it| it.to_string())?;
        drop((std::mem::take(&mut *held.locked()), earlier));
        if first_time {
            self.update(|state| (state.stage, state.awaits_disk) = (Stage::Preparing, false));
            journal.note(
                None,
                EventKind::Received,
                format!("job version {}", placement.job_version),
            );
        }
        if sticky {
            self.flush().await;
        }
        self.node.hooks.setup(Point::Prerun, &self.subject()).await.map_err(|it| it.to_string())
    }

    pub(super) fn make_dirs<'a>(
        &self,
        tasks: impl IntoIterator<Item = &'a Task>,
        data_from: Vec<AllocDir>,
    ) -> impl Future<Output = std::io::Result<()>> + Send + 'static {
        let tasks = tasks.into_iter().map(|it| (it.name.clone(), it.resources.secrets_mb));
        let (tasks, dir): (Vec<_>, _) = (tasks.collect(), self.scope.dir.clone());
        let is_bundled = self.tasks.values().any(|task| task.spec.config.bundled);
        if is_bundled && self.node.store.check_space().is_err() {
            self.node.data_dir.spend_reserve();
        }
        let making = self.making_dirs.clone().lock_owned();
        async move {
            let making = making.await;
            blocking(move || {
                let _making = making;
                dir.create(&tasks)?;
                data_from.iter().try_for_each(|from| dir.inherit(from))
            })
            .await
        }
    }

    /// Gives hooks their say, and waits out the group's delay, before any task is signalled.
    async fn before_kill(&self) {
        self.ending().await;
        let has_process =
            |state: &AllocState| state.tasks.values().any(|it| it.phase.has_process());
        if self.state().may_kill {
            return;
        }
        if has_process(&self.state()) {
            self.node.hooks.call_all(Point::AllocPreKill, &self.subject()).await;
            let delay = self.placement().group().shutdown_delay;
            if !delay.is_zero() {
                let message = format!("shutdown_delay of {}", format_duration(delay));
                self.scope.journal.note(None, EventKind::Waiting, message);
                _ = tokio::time::timeout(delay, self.until(|state| !has_process(state))).await;
            }
        }
        self.update(|state| state.may_kill = true);
    }

    async fn release(self: &Arc<Self>) {
        debug_assert!(self.state().tasks.values().all(|task| task.phase == TaskPhase::Dead));
        let (hooks, journal, subject) = (&self.node.hooks, &self.scope.journal, self.subject());
        self.scope.steps.close().await;
        if self.state().stage < Stage::CleanedUp {
            // Or a crash could let a task start after its setup was undone.
            self.flush().await;
            hooks.call_all(Point::Postrun, &subject).await;
            self.update(|state| state.stage = Stage::CleanedUp);
        }
        let (wait, mut rounds) = (journal.wait(None), 0);
        let mut changed = self.node.catalog.next_change();
        while let Some(label) = self.scope.claimed(&self.node.catalog).pop() {
            if !hooks.repeat_release(&subject).await {
                wait.show(format!("no hook has the csi grant to release volume {label:?}"));
            }
            if !self.scope.claimed(&self.node.catalog).is_empty() {
                _ = tokio::time::timeout(backoff(rounds), changed).await;
                changed = self.node.catalog.next_change();
                rounds += 1;
            }
        }
        drop(wait);
        if let Some(why) = self.scope.steps.data_loss.get() {
            journal.note(None, EventKind::Failed, why);
            self.update(|state| _ = state.failure.get_or_insert(why.clone()));
        }

        let this = self.clone();
        if let Err(error) = blocking(move || this.remove_leftovers()).await {
            tracing::warn!(%error, "GC will try again");
        }
        journal.note(None, EventKind::Released, "nothing of it is running, mounted or claimed");
        self.update(|state| state.stage = Stage::Released);
    }

    fn remove_leftovers(&self) -> std::io::Result<()> {
        for task in self.tasks.values().filter(|task| task.spec.csi_plugin.is_some()) {
            let key = InstanceKey { alloc: self.id().clone(), task: task.spec.name.clone() };
            self.node.catalog.forget_instance(&key)?;
        }
        self.scope.dir.release()?;
        crate::os::remove_tree(&self.node.data_dir.runs(self.id()))
    }
}
