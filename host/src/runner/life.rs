//! An allocation's own steps: prepare, let its tasks run, and release.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tracing::Instrument;

use super::alloc::Alloc;
use super::order::expects_a_start;
use super::state::{AllocState, Stage, TaskPhase};
use super::task::TaskRunner;
use crate::hook::Point;
use crate::report::EventKind;
use crate::spec::units::format_duration;
use crate::sync::{backoff, blocking};
use crate::volumes::InstanceKey;

const POSTSTOP_PATIENCE: Duration = Duration::from_secs(300);

impl Alloc {
    /// Runs it from wherever its state says it is. `earlier` are the allocations that held its
    /// place, oldest first. `ended` is called when its processes are gone, and again if its release
    /// makes it fail.
    pub fn start(self: &Arc<Self>, earlier: Vec<Arc<Self>>, ended: impl Fn() + Send + 'static) {
        let this = self.clone();
        let life = async move {
            if this.state().stage < Stage::Ended {
                Box::pin(this.run(earlier)).await;
            }
            ended();
            if this.state().stage < Stage::Released {
                Box::pin(this.release()).await;
            }
            if this.scope.steps.data_loss.get().is_some() {
                ended();
            }
        };
        let job = self.placement().job.header.id.clone();
        self.node.spawn(life.instrument(
            tracing::info_span!(parent: None, "alloc", id = self.id().short(), job = &*job),
        ));
    }

    async fn run(self: &Arc<Self>, earlier: Vec<Arc<Self>>) {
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

    async fn become_ready(&self, earlier: Vec<Arc<Self>>) {
        if self.state().prepared {
            self.scope.journal.note(None, EventKind::Restored, "the agent restarted");
            // A stop ends the wait, and a failure harms no task: either way, poststop tasks can run.
            let subject = self.subject();
            let restore = self.node.hooks.call_all(Point::Restore, &subject);
            self.scope.journal.unless_held_up(None, self.ending(), restore).await;
            return self.set_ready();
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

    async fn prepare(&self, earlier: Vec<Arc<Self>>) -> Result<(), String> {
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
        let tasks = placement.group().tasks.iter();
        let tasks: Vec<_> = tasks.map(|it| (it.name.clone(), it.resources.secrets_mb)).collect();
        let dir = self.scope.dir.clone();
        let sticky = !data_from.is_empty();
        let making = self.making_dirs.clone().lock_owned().await;
        let make = move || {
            let _making = making;
            dir.create(&tasks)
                .and_then(|()| data_from.iter().try_for_each(|from| dir.inherit(from)))
        };
        blocking(make).await.map_err(|error| error.to_string())?;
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
