//! A task's life: start, exit, restart, until it will not run again.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::alloc::Alloc;
use super::order::{Directive, directive, is_poststop, is_sidecar};
use super::prepare::{StartFailure, hopeless, prepare};
use super::restart::{Decision, Outcome, decide};
use super::state::{Stage, TaskPhase, TaskState};
use crate::driver::{Exit, Process};
use crate::hook::{Ended, History, Point, Restart, Subject, TaskScope};
use crate::report::{Event, EventKind};
use crate::spec::job::RestartMode;
use crate::spec::signal;
use crate::spec::units::format_duration;
use crate::sync::Unpoisoned;

const START_PATIENCE: Duration = Duration::from_secs(5);

pub struct TaskRunner<'a> {
    pub(super) alloc: &'a Alloc,
    pub(super) scope: &'a Arc<TaskScope>,
}

impl<'a> TaskRunner<'a> {
    /// Finds the task's process, if an earlier agent started one.
    pub async fn adopt(alloc: &'a Alloc, scope: &'a Arc<TaskScope>) -> Self {
        let this = Self { alloc, scope };
        let state = this.state();
        {
            let mut live = scope.live.locked();
            (live.history, live.hook_env) = (history(&state), state.run.hook_env);
            live.ticks = state.ticks.into_iter().map(|hook| (hook, Instant::now())).collect();
        }
        let unstarted = matches!(state.phase, TaskPhase::Pending | TaskPhase::Restarting(_));
        let run_dir = this.run_dir(state.restarts);
        if !state.phase.has_process() && !unstarted {
            return this;
        }
        let (journal, driver) = (&alloc.scope.journal, &alloc.node.driver);
        let name = Some(&scope.spec.name);
        let given_up = async {
            tokio::time::sleep(START_PATIENCE).await;
            let wait = journal.wait(name);
            wait.show("its supervisor does not answer; check its mounts, or stop the job".into());
            alloc.ending().await;
        };
        let found = tokio::select! {
            biased;
            found = journal.insist(name, || driver.adopt(&run_dir)) => Some(found),
            () = given_up => None,
        };
        if found.is_none() {
            Box::pin(journal.insist(name, || driver.end(&run_dir))).await;
        }
        match found.flatten() {
            Some(process) if unstarted => {
                // The process proves that `prerun` succeeded. It is repeated only after a reboot, or
                // if the crash lost what it recorded.
                let recorded = !state.interrupted && is_published(alloc);
                alloc.update(|it| {
                    (it.stage, it.prepared) = (Stage::Running, it.prepared || recorded)
                });
                this.started(process);
            }
            Some(process) => scope.live.locked().process = Some(process),
            None => {}
        }
        this
    }

    pub async fn run(self) {
        let hooks = &self.alloc.node.hooks;
        loop {
            match self.state().phase {
                TaskPhase::Pending => Box::pin(self.start(None)).await,
                TaskPhase::Restarting(at) => Box::pin(self.start(Some(at))).await,
                TaskPhase::Started | TaskPhase::Running | TaskPhase::Killing { .. } => {
                    let exit = match self.scope.process() {
                        Some(process) => self.supervise(&process).await,
                        None => Exit::lost(),
                    };
                    if exit.lost {
                        Box::pin(self.clear_lost_run()).await;
                    }
                    self.exited(exit);
                }
                TaskPhase::Exited { restart } => {
                    Box::pin(hooks.call_all(Point::Exited, &self.subject())).await;
                    let (outcome, what) = self.judge(restart);
                    self.conclude(outcome, &what, self.state().last_exit.map(|it| it.exit.at));
                }
                TaskPhase::Finished => {
                    self.remove_runs(None).await;
                    Box::pin(hooks.call_all(Point::Stop, &self.subject())).await;
                    self.update(|task| {
                        task.phase = TaskPhase::Dead;
                        task.finished.get_or_insert_with(SystemTime::now);
                    });
                }
                TaskPhase::Dead => return,
            }
        }
    }

    async fn clear_lost_run(&self) {
        let run_dir = self.run_dir(self.state().restarts);
        let clear = || self.alloc.node.driver.clear_cgroup(&run_dir);
        self.alloc.scope.journal.insist(Some(&self.scope.spec.name), clear).await;
    }

    async fn start(&self, not_before: Option<SystemTime>) {
        let (node, number) = (&self.alloc.node, self.state().restarts);
        self.remove_runs(Some(number)).await;
        let preparing = async {
            if let Some(delay) = not_before.and_then(|at| at.duration_since(SystemTime::now()).ok())
            {
                tokio::time::sleep(delay).await;
            }
            self.told(Directive::Run).await;
            // An earlier run, or another task, may have removed some.
            if number > 0 || self.alloc.tasks.len() > 1 {
                self.alloc.make_dirs([&*self.scope.spec], Vec::new()).await?;
            }
            if number > 0 {
                node.hooks.setup(Point::TaskRestart, &self.alloc.subject()).await?;
            }
            let prepared = prepare(node, self.scope, self.run_dir(number)).await?;
            self.update(|task| (task.run, task.interrupted) = (prepared.facts.clone(), false));
            // After a crash, the run must be looked for under its number, and its image kept.
            if number > 0 || prepared.facts.image.is_some() {
                self.alloc.flush().await;
            }
            Ok::<_, StartFailure>(prepared)
        };
        let prepared = tokio::select! {
            biased;
            () = self.told(Directive::Stop) => return self.update(|task| task.phase = TaskPhase::Finished),
            prepared = preparing => prepared,
        };
        // From here a stop waits a little, and then finds a process to kill.
        let given_up = async {
            self.told(Directive::Stop).await;
            tokio::time::sleep(START_PATIENCE).await;
        };
        let started = tokio::select! {
            biased;
            started = async { prepared?.start(node).await } => started,
            () = given_up => Err(hopeless("it was stopped while its start hung; check its mounts")),
        };
        match started {
            Ok(process) => self.started(process),
            Err(StartFailure { cause, recoverable }) => {
                self.note(EventKind::StartFailed, &cause);
                self.conclude(
                    if recoverable { Outcome::Failed } else { Outcome::Hopeless },
                    &cause,
                    None,
                );
            }
        }
    }

    fn started(&self, process: Process) {
        let (pid, started) = (process.pid(), process.started_at());
        self.scope.live.locked().process = Some(process);
        self.note_at(started, EventKind::Started, format!("PID {pid}"));
        self.update(|task| {
            (task.phase, task.last_exit) = (TaskPhase::Started, None);
            (task.pid, task.started) = (Some(pid), Some(started));
        });
    }

    fn exited(&self, exit: Exit) {
        self.scope.forget_process();
        self.note_dropped(exit.dropped_bytes);
        if exit.out_of_memory {
            self.note_at(exit.at, EventKind::OutOfMemory, "raise `memory` in the task's resources");
        }
        if exit.out_of_processes {
            let why =
                "it was refused a process or a thread; raise `pids_limit` in the task's config";
            self.note_at(exit.at, EventKind::OutOfProcesses, why);
        }
        self.note_at(exit.at, EventKind::Terminated, describe(&exit));
        self.update(|task| task.note_exit(exit));
    }

    /// `of_run` is all that the current run has dropped so far.
    pub(super) fn note_dropped(&self, of_run: u64) {
        let new = of_run.saturating_sub(self.state().run.dropped_bytes);
        if new > 0 {
            let why =
                format!("{new} bytes did not reach its log; free space for the data directory");
            self.note(EventKind::OutputDropped, why);
            self.update(|task| {
                task.run.dropped_bytes = of_run;
                task.dropped_bytes += new;
            });
        }
    }

    /// What the run's end means for the restart policy, and the words for it.
    fn judge(&self, restart: Option<Restart>) -> (Outcome, String) {
        let (state, task) = (self.state(), &self.scope.spec);
        let Ended { exit, requested } =
            state.last_exit.unwrap_or(Ended { exit: Exit::lost(), requested: false });
        let finishes = !is_sidecar(task)
            && (task.lifecycle.is_some() || task.job.header.kind.runs_to_completion());
        // An orderly shutdown signals the task first, and its supervisor may record that.
        let signalled = [libc::SIGHUP, libc::SIGKILL, libc::SIGTERM].contains(&(exit.code - 128));
        let cut_short = exit.lost || !finishes || (signalled && !exit.out_of_memory);
        match restart {
            Some(Restart { reason, failure: true }) => (Outcome::Failed, reason),
            Some(Restart { reason, failure: false }) => (Outcome::Blameless, reason),
            None if cut_short && state.interrupted => {
                (Outcome::Blameless, "the host rebooted".into())
            }
            None if requested || (finishes && exit.code == 0 && !exit.lost) => {
                (Outcome::Completed, describe(&exit))
            }
            None => (Outcome::Failed, describe(&exit)),
        }
    }

    /// Schedules the next run, or ends the task. `what` says how this one went, and `exited`
    /// when its process ended, if it had one.
    fn conclude(&self, outcome: Outcome, what: &str, exited: Option<SystemTime>) {
        let (now, mut window) = (SystemTime::now(), self.state().window);
        let unwanted = self.directive_now() == Directive::Stop;
        let outcome = if unwanted { Outcome::Completed } else { outcome };
        let mut policy = self.scope.spec.restart.clone();
        // A stop waits for it, so its attempts never come back.
        if is_poststop(&self.scope.spec) {
            policy.mode = RestartMode::Fail;
            window.keep_open(now);
        }
        match decide(&policy, &mut window, outcome, now, fastrand::f64()) {
            Decision::Restart(delay) => {
                let shown = Duration::from_millis(delay.as_millis().try_into().unwrap_or(u64::MAX));
                self.note(EventKind::Restarting, format!("in {}: {what}", format_duration(shown)));
                self.update(|task| {
                    task.phase = TaskPhase::Restarting(now.checked_add(delay).unwrap_or(now));
                    (task.restarts, task.window) = (task.restarts.saturating_add(1), window);
                });
            }
            Decision::Finish => self.update(|task| {
                task.phase = TaskPhase::Finished;
                task.finished = exited;
            }),
            Decision::Fail(why) => {
                self.note(EventKind::NotRestarting, why);
                let name = &self.scope.spec.name;
                self.alloc.update(|state| {
                    state
                        .failure
                        .get_or_insert_with(|| format!("task {:?} failed: {what}", &**name));
                    let task = state.tasks.entry(name.clone()).or_default();
                    (task.phase, task.failure) = (TaskPhase::Finished, Some(what.into()));
                    task.finished = exited;
                    self.scope.live.locked().history = history(task);
                });
            }
        }
    }

    /// Removes the task's runs but one. A run's directory is the only proof of how it went, so it
    /// stays until the state that follows from it is on disk.
    async fn remove_runs(&self, keep: Option<u32>) {
        let kept = keep.map(|number| self.run_dir(number));
        let runs =
            std::fs::read_dir(self.runs_dir()).into_iter().flatten().flatten().map(|it| it.path());
        let runs: Vec<_> = runs.filter(|run| Some(run) != kept.as_ref()).collect();
        if !runs.is_empty() {
            self.alloc.flush().await;
        }
        for run in runs {
            let destroy = || self.alloc.node.driver.destroy(&run);
            self.alloc.scope.journal.insist(Some(&self.scope.spec.name), destroy).await;
        }
    }

    fn runs_dir(&self) -> PathBuf {
        self.alloc.node.data_dir.runs(self.alloc.id()).join(&*self.scope.spec.name)
    }

    fn run_dir(&self, number: u32) -> PathBuf {
        self.runs_dir().join(number.to_string())
    }

    fn directive_now(&self) -> Directive {
        let task = &self.scope.spec;
        directive(task.group(), &self.alloc.state(), task, self.alloc.is_ready())
    }

    pub(super) async fn told(&self, wanted: Directive) {
        let (task, alloc) = (&self.scope.spec, self.alloc);
        alloc.until(|state| directive(task.group(), state, task, alloc.is_ready()) == wanted).await;
    }

    pub(super) fn state(&self) -> TaskState {
        self.alloc.state().tasks.get(&self.scope.spec.name).cloned().unwrap_or_default()
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut TaskState)) {
        self.alloc.update(|state| {
            let task = state.tasks.entry(self.scope.spec.name.clone()).or_default();
            change(task);
            self.scope.live.locked().history = history(task);
        });
    }

    pub(super) fn subject(&self) -> Subject {
        Subject::of_task(self.scope)
    }

    pub(super) fn note(&self, kind: EventKind, message: impl Into<String>) {
        self.note_at(SystemTime::now(), kind, message);
    }

    fn note_at(&self, at: SystemTime, kind: EventKind, message: impl Into<String>) {
        let event = Event { at, ..Event::new(kind, message) };
        self.alloc.scope.journal.record(event.of_task(Some(&self.scope.spec.name)));
    }
}

fn is_published(alloc: &Alloc) -> bool {
    let volumes = alloc.scope.csi_volumes();
    volumes.iter().all(|(key, _)| alloc.node.catalog.publication(key, alloc.id()).is_ok())
}

pub fn history(task: &TaskState) -> History {
    History {
        restarts: task.restarts,
        last_exit: task.last_exit.clone(),
        failure: task.failure.clone(),
    }
}

pub fn describe(exit: &Exit) -> String {
    match exit.signal {
        _ if exit.lost => "lost: its supervisor is gone, so its exit code is unknown".into(),
        _ if exit.out_of_memory => {
            format!("killed for running out of memory, exit code {}", exit.code)
        }
        _ if exit.timed_out => format!("killed at its kill_timeout, exit code {}", exit.code),
        Some(number) => format!("killed by {}, exit code {}", signal::name(number), exit.code),
        None => format!("exit code {}", exit.code),
    }
}
