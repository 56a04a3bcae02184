//! One run of a task, from `poststart` to `exited`.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::allocation::Allocation;
use super::saved::{Kill, SavedTask};
use crate::driver::{Exit, Process};
use crate::hook::{Ended, Point, Restart, Subject, TaskScope};
use crate::runner::{TaskPhase, call_poststart, call_pre_kill, describe, history};
use crate::sync::Unpoisoned;

/// How long the kill signal waits for the state to reach the disk.
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);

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
        let (restart, warned) = match self.saved().state.phase {
            TaskPhase::Killing { restart, warned } => (restart, warned),
            _ => tokio::select! {
                biased;
                exit = self.process.wait() => return exit,
                restart = self.asked_to_end() => (restart, false),
            },
        };
        let killing = |warned| {
            let phase = TaskPhase::Killing { restart: restart.clone(), warned };
            self.update(|task| task.state.phase = phase);
        };
        if !warned {
            killing(false);
            call_pre_kill(&self.alloc.node.hooks, &self.scope, &self.process).await;
            killing(true);
        }
        // The next driver must know that the exit was asked for, unless the disk is full.
        _ = tokio::time::timeout(FLUSH_PATIENCE, self.alloc.flush()).await;
        let SavedTask { kill, state, .. } = self.saved();
        let Kill { signal, timeout } =
            kill.unwrap_or(Kill { signal: None, timeout: self.scope.spec.kill_timeout });
        let signal = signal.or(state.run.kill_signal).unwrap_or(libc::SIGINT);
        self.process.terminate(signal, timeout).await
    }

    fn exited(&self, exit: Exit) {
        {
            let mut live = self.scope.live.locked();
            (live.process, live.restart) = (None, None);
            live.ticks.clear();
        }
        self.update(|task| {
            let (requested, restart) = match task.state.phase.clone() {
                TaskPhase::Killing { restart, .. } => (true, restart),
                _ => (false, None),
            };
            task.problem = restart.map(|it| it.reason).or(exit.lost.then(|| describe(&exit)));
            task.state.phase = TaskPhase::Exited { restart: None };
            (task.state.last_exit, task.state.ticks) =
                (Some(Ended { exit, requested }), Vec::new());
        });
    }

    fn save_ticks(&self) {
        let ticks = self.scope.live.locked().ticks.keys().cloned().collect();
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
