//! What happens while a task's process runs: `poststart`, ticks, and its end when one is asked for.

use std::sync::Arc;
use std::time::Duration;

use super::order::Directive;
use super::state::TaskPhase;
use super::task::TaskRunner;
use crate::driver::{Exit, Process};
use crate::hook::{Hooks, Point, Restart, Subject, TaskScope};
use crate::report::EventKind;
use crate::spec::signal;
use crate::spec::units::format_duration;

const FLUSH_PATIENCE: Duration = Duration::from_secs(2);
const KILL_PATIENCE: Duration = Duration::from_secs(5);

impl TaskRunner<'_> {
    /// Returns when the process has exited.
    pub(super) async fn supervise(&self, process: &Process) -> Exit {
        tokio::select! {
            biased;
            () = self.alloc.until(|state| state.forced) => {}
            exit = self.attend(process) => return exit,
        }
        self.update(|task| task.phase = TaskPhase::Killing { restart: None, warned: true });
        self.note(EventKind::Killing, "sent SIGKILL, since the stop is forced");
        self.showing_delay(Duration::ZERO, Box::pin(process.kill())).await
    }

    /// Waits for an exit that is due after a time, and says so if it is late.
    async fn showing_delay(&self, due: Duration, exit: impl Future<Output = Exit>) -> Exit {
        let wait = self.alloc.scope.journal.wait(Some(&self.scope.spec.name));
        let late = async {
            tokio::time::sleep(due.saturating_add(KILL_PATIENCE)).await;
            wait.show("its processes are frozen, or wait for a mount or a device".into());
            std::future::pending().await
        };
        tokio::select! { exit = exit => exit, never = late => never }
    }

    async fn attend(&self, process: &Process) -> Exit {
        if self.state().phase == TaskPhase::Started {
            Box::pin(self.poststart(process)).await;
        }
        let hooks = &self.alloc.node.hooks;
        let save_ticks = || {
            let ticks = self.scope.ticking();
            self.update(|task| task.ticks = ticks);
        };
        // Ticks go on while the task is being stopped: a plugin may have releases to serve first.
        tokio::select! {
            exit = self.await_exit(process) => exit,
            never = hooks.tick(self.scope, save_ticks) => never,
            never = self.report_dropped_output(process) => never,
        }
    }

    async fn report_dropped_output(&self, process: &Process) -> ! {
        loop {
            self.note_dropped(process.dropped_more_than(self.state().run.dropped_bytes).await);
        }
    }

    async fn poststart(&self, process: &Process) {
        let hooks = &self.alloc.node.hooks;
        let phase = call_poststart(hooks, self.scope, process, self.asked_to_end()).await;
        let ticks = self.scope.ticking();
        self.update(|task| (task.phase, task.ticks) = (phase, ticks));
    }

    /// Resolves for a stop, or with the restart that was asked for.
    async fn asked_to_end(&self) -> Option<Restart> {
        tokio::select! {
            biased;
            restart = self.scope.restart_requested() => Some(restart),
            () = self.told(Directive::Stop) => None,
        }
    }

    /// Waits for the process to exit, and makes it do so when that is asked for.
    async fn await_exit(&self, process: &Process) -> Exit {
        let task = &self.scope.spec;
        let save = |phase| self.update(|task| task.phase = phase);
        // Boxed when they are due, since a task that only runs should not carry them.
        let warn = async { Box::pin(self.warn(process)).await };
        let flush = async { Box::pin(self.alloc.flush()).await };
        let steps = (self.asked_to_end(), warn);
        if let Some(exit) = until_kill(process, self.state().phase, steps, save, flush).await {
            return exit;
        }
        let number = self.state().run.kill_signal.or(task.kill_signal).unwrap_or(libc::SIGINT);
        let (name, patience) = (signal::name(number), format_duration(task.kill_timeout));
        self.note(EventKind::Killing, format!("sent {name}; SIGKILL follows in {patience}"));
        let exit = Box::pin(process.terminate(number, task.kill_timeout));
        let exit = self.showing_delay(task.kill_timeout, exit).await;
        if exit.timed_out {
            let why = format!("it was killed {patience} after {name}; raise its kill_timeout");
            self.note(EventKind::KillTimeout, why);
        }
        exit
    }

    /// Calls `task-pre-kill` and waits out the task's delay.
    async fn warn(&self, process: &Process) {
        call_pre_kill(&self.alloc.node.hooks, self.scope, process).await;
        let delay = self.scope.spec.shutdown_delay;
        if !delay.is_zero() {
            self.note(EventKind::Waiting, format!("shutdown_delay of {}", format_duration(delay)));
            _ = tokio::time::timeout(delay, process.wait()).await;
        }
    }
}

/// Returns the exit of a process that ends unasked, or else `None` once its kill signal is due:
/// when it was `asked` to end, `warn` is over, and both are on disk.
pub async fn until_kill(
    process: &Process,
    phase: TaskPhase,
    (asked, warn): (impl Future<Output = Option<Restart>>, impl Future),
    save: impl Fn(TaskPhase),
    flush: impl Future,
) -> Option<Exit> {
    let (restart, warned) = match phase {
        TaskPhase::Killing { restart, warned } => (restart, warned),
        _ => tokio::select! {
            biased;
            exit = process.wait() => return Some(exit),
            restart = asked => (restart, false),
        },
    };
    if !warned {
        save(TaskPhase::Killing { restart: restart.clone(), warned: false });
        warn.await;
        save(TaskPhase::Killing { restart, warned: true });
    }
    // After a crash, the exit must still be known as one that was asked for. But a full disk must
    // not keep a task alive.
    _ = tokio::time::timeout(FLUSH_PATIENCE, flush).await;
    None
}

/// Returns the task's next phase. It runs even for a process that has exited already, so that
/// hooks see every start, but a hook that waits holds up no stop, restart or exit.
pub async fn call_poststart(
    hooks: &Arc<Hooks>,
    task: &Arc<TaskScope>,
    process: &Process,
    asked_to_end: impl Future,
) -> TaskPhase {
    let subject = Subject::of_task(task);
    let ending = async {
        tokio::select! { _ = asked_to_end => {} _ = process.wait() => {} }
    };
    let call = hooks.setup(Point::Poststart, &subject);
    match task.alloc.journal.unless_held_up(subject.task_name(), ending, call).await {
        Some(Err(failure)) => {
            let restart = Restart { reason: failure.to_string(), failure: true };
            TaskPhase::Killing { restart: Some(restart), warned: false }
        }
        Some(Ok(())) | None => TaskPhase::Running,
    }
}

/// A hook may itself make the task exit, so its call may finish, but nothing waits on for a
/// process that is gone.
pub async fn call_pre_kill(hooks: &Arc<Hooks>, task: &Arc<TaskScope>, process: &Process) {
    let subject = Subject::of_task(task);
    let call = hooks.call_all(Point::TaskPreKill, &subject);
    task.alloc.journal.unless_held_up(subject.task_name(), process.wait(), call).await;
}
