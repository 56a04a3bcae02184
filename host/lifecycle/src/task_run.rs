//! A task's life: start, exit and restart, until it will not run again.
//!
//! [`TaskRun::run`] has one arm for each saved phase, and so holds the order of the task's points.

use std::future::pending;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use piton_driver::{Exit, Fence, Lease, Process};
use piton_runtime::{
    FailureKind, LastExit, LiveTask, Point, Restart, Subject, TaskRef, TaskScope, health, tick,
};
use piton_spec::job::{RestartMode, Vars};
use piton_spec::signal;
use piton_spec::units::format_duration;
use piton_state::report::{Event, EventKind};
use piton_state::store::Batch;
use tokio::time::{sleep, timeout};

use crate::context::Context;
use crate::error::StartFailure;
use crate::node::Node;
use crate::order::{Directive, directive, is_poststop, is_sidecar};
use crate::prepare::{Prepared, prepare};
use crate::restart::{Decision, Outcome, decide};
use crate::site::Provided;
use crate::state::{AllocPhase, Kill, TaskPhase};
use crate::task::Task;

/// How long a stop waits for a start in progress, and how long a supervisor may be silent unnoticed.
const START_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a full disk may delay the kill signal.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
/// How late an exit may be before status shows it.
const EXIT_GRACE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct TaskRun {
    task: Arc<Task>,
    pub scope: Arc<TaskScope>,
    provided: Option<Arc<Provided>>,
}

impl TaskRun {
    pub fn new(alloc: &Context, spec: TaskRef, base_env: Vars, provided: Option<Provided>) -> Self {
        let task = Arc::new(Task::new(alloc.clone(), spec.name.clone()));
        let book = &alloc.node().hooks.services().wake_book;
        let scope = TaskScope::new(&alloc.scope, spec, base_env, book, task.clone());
        Self { task, scope, provided: provided.map(Arc::new) }
    }

    /// Finds the task's process, if an earlier agent started one. If its supervisor does not answer
    /// by the time that the allocation is ending, the run is ended by force.
    pub async fn adopt(&self) {
        let (state, alloc, name) = (self.task.state(), self.alloc(), Some(&self.task.name));
        let is_unstarted = matches!(state.phase, TaskPhase::Pending | TaskPhase::Restarting(_));
        if !state.phase.has_process() && !is_unstarted {
            return;
        }
        let (run_dir, driver) = (self.run_dir(state.restarts), &self.node().driver);
        let give_up = async {
            sleep(START_TIMEOUT).await;
            let wait = alloc.journal().wait(name);
            wait.show("its supervisor does not answer; check its mounts, or stop the job".into());
            alloc.until_ending().await;
        };
        let found = tokio::select! {
            biased;
            found = alloc.journal().retry(name, || driver.adopt(&run_dir)) => Some(found),
            () = give_up => None,
        };
        match found {
            Some(Some(process)) if is_unstarted => {
                // The process proves that `prerun` succeeded. That is repeated only after a reboot,
                // or if the crash lost what it recorded.
                let is_recorded = !state.interrupted && self.has_its_volumes();
                alloc.update(|state| {
                    state.phase = AllocPhase::Running;
                    state.prepared |= is_recorded;
                });
                self.started(process);
            }
            Some(Some(process)) => self.task.set_process(process),
            Some(None) => {}
            None => Box::pin(alloc.journal().retry(name, || driver.end(&run_dir))).await,
        }
    }

    /// Returns when no further run follows by itself. [`TaskRun::finish`] is then owed.
    pub async fn run(&self) {
        loop {
            match self.task.state().phase {
                TaskPhase::Pending => Box::pin(self.start(None)).await,
                TaskPhase::Restarting(at) => Box::pin(self.start(Some(at))).await,
                TaskPhase::Started | TaskPhase::Running | TaskPhase::Killing { .. } => {
                    let exit = match self.task.process() {
                        Some(process) => self.supervise(&process).await,
                        None => Exit::lost(),
                    };
                    if exit.lost {
                        Box::pin(self.clear_lost_run()).await;
                    }
                    self.alloc().together(|| self.exited(exit));
                }
                TaskPhase::Exited { restart } => {
                    Box::pin(self.end_hooks_run()).await;
                    Box::pin(self.call(Point::Exited)).await;
                    self.alloc().together(|| self.conclude_run(restart));
                }
                TaskPhase::Finished | TaskPhase::Dead => return,
            }
        }
    }

    pub async fn finish(&self) {
        if self.task.state().phase == TaskPhase::Finished {
            Box::pin(self.end_hooks_run()).await;
            Box::pin(self.remove_runs(None)).await;
            Box::pin(self.call(Point::Stop)).await;
            self.task.update(|task| {
                task.phase = TaskPhase::Dead;
                task.finished.get_or_insert_with(self.node().clock);
            });
        }
    }

    /// Tells hooks that the task's allocation has moved to another version of its job.
    pub async fn announce_update(&self) {
        if self.task.process().is_some() {
            self.call(Point::TaskUpdate).await;
        }
    }

    pub fn has_run_dir(&self) -> bool {
        self.run_dir(self.task.state().restarts).exists()
    }

    /// Removes the task's runs but one. A run's directory is the only proof of how it went, so it
    /// stays until the state that follows from it is on disk.
    pub async fn remove_runs(&self, keep: Option<u32>) {
        let kept = keep.map(|number| self.run_dir(number));
        let entries = std::fs::read_dir(self.runs_dir()).into_iter().flatten().flatten();
        let runs = entries.map(|entry| entry.path()).filter(|run| run.is_dir());
        let runs: Vec<_> = runs.filter(|run| Some(run) != kept.as_ref()).collect();
        if !runs.is_empty() {
            self.alloc().flush().await;
        }
        for run in runs {
            let destroy = || self.node().driver.destroy(&run);
            self.alloc().journal().retry(Some(&self.task.name), destroy).await;
        }
    }

    async fn start(&self, not_before: Option<SystemTime>) {
        self.remove_runs(Some(self.task.state().restarts)).await;
        let prepared = tokio::select! {
            biased;
            () = self.until(Directive::Stop) => {
                return self.task.update(|task| task.phase = TaskPhase::Finished);
            }
            prepared = self.prepare(not_before) => prepared,
        };
        // Once the process is being made, a stop waits a little, and then finds it to kill.
        let give_up = async {
            self.until(Directive::Stop).await;
            sleep(START_TIMEOUT).await;
            StartFailure::fatal("it was stopped while its start hung; check its mounts")
        };
        let started = tokio::select! {
            biased;
            started = async { prepared?.start(self.node()).await } => started,
            failure = give_up => Err(failure),
        };
        if started.is_err() {
            self.end_hooks_run().await;
        }
        match started {
            Ok(process) => self.started(process),
            Err(failure) if self.provided.is_some() => {
                self.task.update(|task| task.fail_order(failure));
            }
            Err(StartFailure { cause, recoverable }) => {
                self.alloc().together(|| {
                    self.note(EventKind::StartFailed, &cause);
                    let outcome = if recoverable { Outcome::Failed } else { Outcome::Fatal };
                    self.apply_restart_policy(outcome, &cause, None);
                });
            }
        }
    }

    async fn prepare(&self, not_before: Option<SystemTime>) -> Result<Prepared, StartFailure> {
        let (alloc, node, state) = (self.alloc(), self.node(), self.task.state());
        if let Some(delay) = not_before.and_then(|at| at.duration_since((node.clock)()).ok()) {
            sleep(delay).await;
        }
        self.until(Directive::Run).await;
        let (number, spec) = (state.restarts, &*self.scope.spec);
        // An earlier run, or another task, may have removed some of the task's directories.
        if number > 0 || self.scope.spec.group().tasks.len() > 1 {
            alloc.make_dirs(std::slice::from_ref(spec), Vec::new()).await?;
        }
        let limit = state.order.and_then(|order| order.start_limit).unwrap_or_default();
        if number > 0 {
            limit.call(&node.dispatcher, Point::TaskRestart, &alloc.subject()).await?;
        }
        self.task.begin_prestart();
        self.scope.wakes.clear();
        limit.call(&node.dispatcher, Point::Prestart, &Subject::of_task(&self.scope)).await?;
        let (outputs, provided) = (self.task.take_outputs(), self.provided.as_deref());
        let mut prepared =
            prepare(node, &self.scope, provided, outputs, self.run_dir(number)).await?;
        prepared.launch.fence = alloc.placement().is_fenced.then(|| self.fence());
        self.task.update(|task| {
            task.run = prepared.facts.clone();
            task.interrupted = false;
        });
        // After a crash, the run must be looked for under its number, and its image kept.
        if provided.is_some() {
            // Its placer waits for an answer, and goes on after a crash without a second `prerun`.
            node.store.commit(Batch::default()).await.map_err(StartFailure::recoverable)?;
        } else if number > 0 || prepared.facts.image.is_some() {
            alloc.flush().await;
        }
        Ok(prepared)
    }

    /// Ends what hooks keep for one run alone: its ticks and its health. Its debts fall due.
    async fn end_hooks_run(&self) {
        let (alloc, name) = (&self.scope.alloc, Some(&self.task.name));
        self.scope.wakes.clear();
        alloc.resources.remove(name, |key, _| health::reporter(key).is_some()).await;
        self.node().debts().make_due(&alloc.id, name);
    }

    fn started(&self, process: Process) {
        let (pid, started) = (process.pid(), process.started_at());
        self.task.set_process(process);
        self.alloc().together(|| {
            self.note_at(started, EventKind::Started, format!("PID {pid}"));
            self.task.update(|task| {
                task.phase = TaskPhase::Started;
                task.earlier_exit = task.last_exit.take();
                task.pid = Some(pid);
                task.started = Some(started);
            });
        });
    }

    /// Returns when the process has exited.
    async fn supervise(&self, process: &Process) -> Exit {
        let watch = async {
            if self.task.state().phase == TaskPhase::Started {
                Box::pin(self.poststart(process)).await;
            }
            // Ticks go on while the task is being stopped: a plugin may have releases to serve.
            tokio::select! {
                biased;
                exit = self.await_exit(process) => exit,
                never = tick(&self.node().dispatcher, Point::Tick, &self.scope.wakes, || Subject::of_task(&self.scope)) => never,
                never = self.report_dropped_output(process) => never,
            }
        };
        tokio::select! {
            biased;
            () = self.alloc().until(|state| state.forced) => {}
            exit = watch => return exit,
        }
        self.task.update(|task| task.phase = TaskPhase::Killing { restart: None, warned: true });
        self.note(EventKind::Killing, "sent SIGKILL, since the stop is forced");
        self.show_if_late(Duration::ZERO, process.kill()).await
    }

    /// It runs even for a process that has exited already, so that hooks see every start. But a
    /// hook that waits holds up no stop, restart or exit.
    async fn poststart(&self, process: &Process) {
        let give_up = async {
            tokio::select! { biased; _ = self.asked_to_end() => {} _ = process.wait() => {} }
        };
        let subject = Subject::of_task(&self.scope);
        let phase =
            match self.node().dispatcher.call_until(Point::Poststart, &subject, give_up).await {
                Err(failure) if failure.kind != FailureKind::Abandoned => {
                    let restart = Restart { reason: failure.to_string(), failure: true };
                    TaskPhase::Killing { restart: Some(restart), warned: false }
                }
                _ => TaskPhase::Running,
            };
        self.task.update(|task| task.phase = phase);
    }

    async fn report_dropped_output(&self, process: &Process) -> ! {
        loop {
            let known = self.task.state().run.dropped_bytes;
            let dropped = process.dropped_more_than(known).await;
            self.alloc().together(|| self.note_dropped(dropped));
        }
    }

    /// Resolves for a stop, or with the restart that was asked for.
    async fn asked_to_end(&self) -> Option<Restart> {
        tokio::select! {
            biased;
            restart = self.task.restart_requested() => Some(restart),
            () = self.until(Directive::Stop) => None,
        }
    }

    /// Waits for the process to exit, and makes it do so when that is asked for.
    async fn await_exit(&self, process: &Process) -> Exit {
        let (restart, warned) = match self.task.state().phase {
            TaskPhase::Killing { restart, warned } => (restart, warned),
            _ => tokio::select! {
                biased;
                exit = process.wait() => return exit,
                restart = self.asked_to_end() => (restart, false),
            },
        };
        // It is boxed only now, since a task that merely runs should not carry it.
        Box::pin(self.kill(process, restart, warned)).await
    }

    async fn kill(&self, process: &Process, restart: Option<Restart>, warned: bool) -> Exit {
        let spec = &self.latest_spec();
        if !warned {
            let save = |warned| {
                let phase = TaskPhase::Killing { restart: restart.clone(), warned };
                self.task.update(|task| task.phase = phase);
            };
            save(false);
            // A hook may itself make the task exit, so its call may finish. But nothing waits on
            // for a process that is gone.
            let exited = async { _ = process.wait().await };
            let subject = Subject::of_task(&self.scope);
            _ = self.node().dispatcher.call_until(Point::TaskPreKill, &subject, exited).await;
            if !spec.shutdown_delay.is_zero() && !self.alloc().state().is_hurried {
                let delay = format_duration(spec.shutdown_delay);
                self.note(EventKind::Waiting, format!("shutdown_delay of {delay}"));
                _ = timeout(spec.shutdown_delay, process.wait()).await;
            }
            save(true);
        }
        // Save the phase before the signal: after a crash, the exit must still be known as one that
        // was asked for. But a full disk must not keep a task alive.
        _ = timeout(FLUSH_TIMEOUT, self.alloc().flush()).await;

        let state = self.task.state();
        let usual = Kill { signal: None, timeout: spec.kill_timeout };
        let kill = state.order.and_then(|order| order.kill).unwrap_or(usual);
        let number = kill.signal.or(state.run.kill_signal).or(spec.kill_signal);
        let number = number.unwrap_or(libc::SIGINT);
        let (name, grace) = (signal::name(number), format_duration(kill.timeout));
        self.note(EventKind::Killing, format!("sent {name}; SIGKILL follows in {grace}"));
        let exit = self.show_if_late(kill.timeout, process.terminate(number, kill.timeout)).await;
        if exit.timed_out {
            let is_pid_1 =
                spec.config.container.as_ref().is_some_and(|it| !it.init) && !spec.config.host_pid;
            let or_else = if is_pid_1 {
                ", or set `init = true` if it does not handle that signal"
            } else {
                ""
            };
            let why =
                format!("it was killed {grace} after {name}; raise its kill_timeout{or_else}");
            self.note(EventKind::KillTimeout, why);
        }
        exit
    }

    /// Waits for an exit that is due after a time, and says so if it is late.
    async fn show_if_late(&self, due: Duration, exit: impl Future<Output = Exit>) -> Exit {
        let wait = self.alloc().journal().wait(Some(&self.task.name));
        let late = async {
            sleep(due.saturating_add(EXIT_GRACE)).await;
            wait.show("its processes are frozen, or wait for a mount or a device".into());
            pending().await
        };
        tokio::select! { biased; exit = exit => exit, never = late => never }
    }

    async fn clear_lost_run(&self) {
        let run_dir = self.run_dir(self.task.state().restarts);
        let clear = || self.node().driver.clear_cgroup(&run_dir);
        self.alloc().journal().retry(Some(&self.task.name), clear).await;
    }

    fn exited(&self, exit: Exit) {
        self.note_dropped(exit.dropped_bytes);
        if exit.out_of_memory {
            self.note_at(exit.at, EventKind::OutOfMemory, "raise `memory` in the task's resources");
        }
        if exit.out_of_processes {
            let why =
                "it was refused a process or a thread; raise `pids_limit` in the task's config";
            self.note_at(exit.at, EventKind::OutOfProcesses, why);
        }
        let run = Some(Box::new(self.task.state().finished_run(&exit)));
        let event =
            Event { at: exit.at, run, ..Event::new(EventKind::Terminated, exit.to_string()) };
        self.alloc().journal().record(event.of_task(Some(&self.task.name)));
        // The exit is noted first, so that whoever finds no process finds how it ended.
        self.task.update(|task| task.note_exit(exit));
        self.task.forget_process();
    }

    /// `of_run` is all that the current run has dropped so far.
    fn note_dropped(&self, of_run: u64) {
        let new = of_run.saturating_sub(self.task.state().run.dropped_bytes);
        if new > 0 {
            let why =
                format!("{new} bytes did not reach its log; free space for the data directory");
            self.note(EventKind::OutputDropped, why);
            self.task.update(|task| {
                task.run.dropped_bytes = of_run;
                task.dropped_bytes += new;
            });
        }
    }

    /// Decides what follows from the run's end, unless that is for the task's placer to say.
    fn conclude_run(&self, restart: Option<Restart>) {
        let (state, spec) = (self.task.state(), &self.scope.spec);
        let LastExit { exit, requested } =
            state.last_exit.unwrap_or(LastExit { exit: Exit::lost(), requested: false });
        if state.order.is_some() {
            let problem = restart.map(|it| it.reason).or(exit.lost.then(|| exit.to_string()));
            return self.task.update(|task| task.finish_order(problem));
        }
        let finishes = !is_sidecar(spec)
            && (spec.lifecycle.is_some() || spec.job.header.kind.runs_to_completion());
        // An orderly shutdown signals the task first, and its supervisor may record that.
        let signalled = [libc::SIGHUP, libc::SIGKILL, libc::SIGTERM].contains(&(exit.code - 128));
        let cut_short = exit.lost || !finishes || (signalled && !exit.out_of_memory);
        let (outcome, what) = match restart {
            Some(Restart { reason, failure: true }) => (Outcome::Failed, reason),
            Some(Restart { reason, failure: false }) => (Outcome::Blameless, reason),
            None if cut_short && state.interrupted => {
                (Outcome::Blameless, "the host rebooted".into())
            }
            None if requested || (finishes && exit.code == 0 && !exit.lost) => {
                (Outcome::Completed, exit.to_string())
            }
            None => (Outcome::Failed, exit.to_string()),
        };
        self.apply_restart_policy(outcome, &what, Some(exit.at));
    }

    /// Schedules the next run, or ends the task. `what` says how this one went, and `exited`
    /// when its process ended, if it had one.
    fn apply_restart_policy(&self, outcome: Outcome, what: &str, exited: Option<SystemTime>) {
        let (spec, now) = (&self.scope.spec, (self.node().clock)());
        let is_unwanted = directive(spec.group(), &self.alloc().state(), spec) == Directive::Stop;
        let outcome = if is_unwanted { Outcome::Completed } else { outcome };
        let mut policy = self.latest_spec().restart.clone();
        let mut window = self.task.state().window;
        // A stop waits for a poststop task, so its attempts never come back.
        if is_poststop(spec) {
            policy.mode = RestartMode::Fail;
            window.keep_open(now);
        }
        match decide(&policy, &mut window, outcome, now, fastrand::f64()) {
            Decision::Restart(delay) => {
                let shown = Duration::from_millis(delay.as_millis().try_into().unwrap_or(u64::MAX));
                self.note(EventKind::Restarting, format!("in {}: {what}", format_duration(shown)));
                self.task.update(|task| {
                    task.phase = TaskPhase::Restarting(now.checked_add(delay).unwrap_or(now));
                    task.restarts = task.restarts.saturating_add(1);
                    task.window = window;
                });
            }
            Decision::Finish => self.task.update(|task| {
                task.phase = TaskPhase::Finished;
                task.finished = exited;
            }),
            Decision::Fail(why) => {
                self.note(EventKind::NotRestarting, why);
                self.alloc().update(|state| {
                    state.fail_task(&spec.name, what.into());
                    let task = state.tasks.entry(spec.name.clone()).or_default();
                    task.phase = TaskPhase::Finished;
                    task.finished = exited;
                });
            }
        }
    }

    /// A cluster's servers may change how a task is restarted and stopped while it runs.
    fn latest_spec(&self) -> TaskRef {
        let own = &self.scope.spec;
        let latest = self.scope.alloc.group().task_refs().find(|it| it.name == own.name);
        latest.filter(|_| self.provided.is_none()).unwrap_or_else(|| own.clone())
    }

    fn fence(&self) -> Fence {
        let (alloc, Node { catalog, data_dir, .. }) = (&self.scope.alloc, self.node());
        let volumes = alloc
            .csi_volumes()
            .into_iter()
            .flat_map(|(key, _)| catalog.publication(&key, &alloc.id));
        Fence {
            lease: Lease(data_dir.lease(&alloc.id)),
            volumes: volumes.map(|(path, _)| path).collect(),
        }
    }

    fn has_its_volumes(&self) -> bool {
        let (alloc, catalog) = (&self.scope.alloc, &self.node().catalog);
        alloc.csi_volumes().iter().all(|(key, _)| catalog.publication(key, &alloc.id).is_ok())
    }

    async fn until(&self, wanted: Directive) {
        let spec = &self.scope.spec;
        self.alloc().until(|state| directive(spec.group(), state, spec) == wanted).await;
    }

    /// For the points that do not fail.
    async fn call(&self, point: Point) {
        _ = self.node().dispatcher.call(point, &Subject::of_task(&self.scope)).await;
    }

    fn runs_dir(&self) -> PathBuf {
        self.node().data_dir.runs(&self.scope.alloc.id).join(&*self.task.name)
    }

    fn run_dir(&self, number: u32) -> PathBuf {
        self.runs_dir().join(number.to_string())
    }

    fn alloc(&self) -> &Context {
        &self.task.alloc
    }

    fn node(&self) -> &Node {
        self.alloc().node()
    }

    fn note(&self, kind: EventKind, message: impl Into<String>) {
        self.note_at(SystemTime::now(), kind, message);
    }

    fn note_at(&self, at: SystemTime, kind: EventKind, message: impl Into<String>) {
        let event = Event { at, ..Event::new(kind, message) };
        self.alloc().journal().record(event.of_task(Some(&self.task.name)));
    }
}
