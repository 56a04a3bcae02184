//! One run of a task, from `poststart` to `exited`.

use std::io;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::allocation::Allocation;
use super::saved::{Kill, SavedTask};
use crate::driver::{Exit, Process};
use crate::hook::{Point, Restart, Subject, TaskScope};
use crate::runner::{TaskPhase, call_poststart, call_pre_kill, describe, history, until_kill};
use crate::sync::Unpoisoned;

pub struct Run {
    /// Nomad's.
    pub id: String,
    pub alloc: Arc<Allocation>,
    pub scope: Arc<TaskScope>,
    pub process: Process,
    stopping: CancellationToken,
    conclusion: watch::Sender<Option<Conclusion>>,
}

/// How a run ended, once hooks have seen it.
#[derive(Clone)]
pub struct Conclusion {
    pub exit: Exit,
    pub problem: Option<String>,
}

impl Run {
    /// Finds the task's latest run, which an earlier driver started, and goes on with it.
    pub async fn adopt(
        alloc: &Arc<Allocation>,
        scope: Arc<TaskScope>,
    ) -> io::Result<Option<Arc<Self>>> {
        let name = &scope.spec.name;
        let process = alloc.node.driver.adopt(&alloc.run_dir(name)).await?;
        let state = alloc.task(name).state;
        let Some(process) = process else {
            if state.phase.has_process() {
                alloc.update_task(name, |task| task.state.phase = TaskPhase::Finished);
            }
            return Ok(None);
        };
        if state.phase == TaskPhase::Pending {
            alloc.update_task(name, |task| task.state.phase = TaskPhase::Started);
        }
        {
            let mut live = scope.live.locked();
            live.hook_env = state.run.hook_env;
            live.ticks = state.ticks.into_iter().map(|hook| (hook, Instant::now())).collect();
        }
        Ok(Some(Self::supervise(alloc, scope, process)))
    }

    /// Lists the run with its allocation, and calls its points as they fall due.
    pub fn supervise(
        alloc: &Arc<Allocation>,
        scope: Arc<TaskScope>,
        process: Process,
    ) -> Arc<Self> {
        let name = scope.spec.name.clone();
        let id = alloc.task(&name).run_id;
        let mut runs = alloc.runs.locked();
        let run = runs.entry(name).or_insert_with(|| {
            let (stopping, conclusion) = Default::default();
            let run =
                Arc::new(Self { id, alloc: alloc.clone(), scope, process, stopping, conclusion });
            alloc.node.spawn(run.clone().live());
            run
        });
        run.clone()
    }

    /// Returns when the run has concluded.
    pub async fn stop(&self, kill: Kill) {
        self.update(|task| task.kill = Some(kill));
        self.stopping.cancel();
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
        let hooks = &self.alloc.node.hooks;
        if self.saved().state.phase.has_process() {
            self.scope.live.locked().process = Some(self.process.clone());
            self.update(|task| task.state.last_exit = None);
            if self.saved().state.phase == TaskPhase::Started {
                let outcome =
                    call_poststart(hooks, &self.scope, &self.process, self.asked_to_end());
                let phase = outcome.await;
                self.update(|task| task.state.phase = phase);
                self.save_ticks();
            }
            let exit = tokio::select! {
                exit = self.await_exit() => exit,
                never = hooks.tick(&self.scope, || self.save_ticks()) => never,
            };
            self.exited(exit);
        }
        if matches!(self.saved().state.phase, TaskPhase::Exited { .. }) {
            hooks.call_all(Point::Exited, &Subject::of_task(&self.scope)).await;
            self.update(|task| task.state.phase = TaskPhase::Finished);
        }
        let (exit, problem) = (self.process.wait().await, self.saved().problem);
        self.conclusion.send_replace(Some(Conclusion { exit, problem }));
    }

    /// Resolves for Nomad's stop, or with the restart that a hook asked for.
    async fn asked_to_end(&self) -> Option<Restart> {
        self.stopping.run_until_cancelled(self.scope.restart_requested()).await
    }

    /// Waits for the process to exit, and makes it do so when that is asked for.
    async fn await_exit(&self) -> Exit {
        let (process, phase) = (&self.process, self.saved().state.phase);
        let steps =
            (self.asked_to_end(), call_pre_kill(&self.alloc.node.hooks, &self.scope, process));
        let save = |phase| self.update(|task| task.state.phase = phase);
        if let Some(exit) = until_kill(process, phase, steps, save, self.alloc.flush()).await {
            return exit;
        }
        let SavedTask { kill, state, .. } = self.saved();
        let Kill { signal, timeout } =
            kill.unwrap_or(Kill { signal: None, timeout: self.scope.spec.kill_timeout });
        let signal = signal.or(state.run.kill_signal).unwrap_or(libc::SIGINT);
        self.process.terminate(signal, timeout).await
    }

    fn exited(&self, exit: Exit) {
        self.scope.forget_process();
        self.update(|task| {
            task.problem = match &task.state.phase {
                TaskPhase::Killing { restart: Some(restart), .. } => Some(restart.reason.clone()),
                _ => exit.lost.then(|| describe(&exit)),
            };
            task.state.note_exit(exit);
        });
    }

    fn save_ticks(&self) {
        let ticks = self.scope.ticking();
        self.update(|task| task.state.ticks = ticks);
    }

    fn saved(&self) -> SavedTask {
        self.alloc.task(&self.scope.spec.name)
    }

    fn update(&self, change: impl FnOnce(&mut SavedTask)) {
        self.alloc.update_task(&self.scope.spec.name, |task| {
            change(task);
            self.scope.live.locked().history = history(&task.state);
        });
    }
}
