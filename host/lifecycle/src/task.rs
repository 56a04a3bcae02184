//! A task's share of its allocation's state, and what it has only in memory.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use piton_driver::Process;
use piton_runtime::{History, LiveTask, Outputs, Restart};
use piton_spec::id::{HookName, TaskName};
use piton_spec::job::Vars;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;
use tokio::time::Instant;

use crate::context::Context;
use crate::state::TaskState;

pub struct Task {
    pub alloc: Context,
    pub name: TaskName,
    live: Mutex<Live>,
    /// Told of each new request for a tick or a restart.
    requested: Notify,
}

#[derive(Default)]
struct Live {
    process: Option<Process>,
    /// Collected during `prestart`, and used up by the start.
    outputs: Outputs,
    hook_env: Vars,
    ticks: BTreeMap<HookName, Instant>,
    restart: Option<Restart>,
}

impl Task {
    /// The ticks that its saved state asks for are due at once.
    pub fn new(alloc: Context, name: TaskName) -> Self {
        let TaskState { run, ticks, .. } = alloc.state().task(&name);
        let ticks = ticks.into_iter().map(|hook| (hook, Instant::now())).collect();
        let live = Mutex::new(Live { hook_env: run.hook_env, ticks, ..Live::default() });
        Self { alloc, name, live, requested: Notify::new() }
    }

    pub fn state(&self) -> TaskState {
        self.alloc.state().task(&self.name)
    }

    pub fn update(&self, change: impl FnOnce(&mut TaskState)) {
        self.alloc.update(|state| change(state.tasks.entry(self.name.clone()).or_default()));
    }

    /// Forgets all that hooks gave the run before.
    pub fn begin_prestart(&self) {
        *self.live.lock() = Live::default();
    }

    pub fn take_outputs(&self) -> Outputs {
        std::mem::take(&mut self.live.lock().outputs)
    }

    pub fn set_process(&self, process: Process) {
        self.live.lock().process = Some(process);
    }

    /// Drops the process that has exited, with the ticks and the restart that were meant for it.
    pub fn forget_process(&self) {
        let mut live = self.live.lock();
        *live = Live { hook_env: std::mem::take(&mut live.hook_env), ..Live::default() };
    }

    /// When each hook wants its tick.
    pub fn ticks(&self) -> BTreeMap<HookName, Instant> {
        self.live.lock().ticks.clone()
    }

    /// Ends or postpones the tick that was `due`, unless its hook has asked for another since.
    pub fn finish_tick(&self, hook: &HookName, due: Instant, again_after: Option<Duration>) {
        let ticks = &mut self.live.lock().ticks;
        if ticks.get(hook) == Some(&due) {
            match again_after {
                Some(delay) => ticks.insert(hook.clone(), Instant::now() + delay),
                None => ticks.remove(hook),
            };
        }
    }

    pub fn next_request(&self) -> Notified<'_> {
        self.requested.notified()
    }

    pub async fn restart_requested(&self) -> Restart {
        loop {
            let requested = self.next_request();
            if let Some(restart) = self.live.lock().restart.clone() {
                return restart;
            }
            requested.await;
        }
    }
}

impl LiveTask for Task {
    fn process(&self) -> Option<Process> {
        self.live.lock().process.clone()
    }

    fn history(&self) -> History {
        let TaskState { restarts, last_exit, failure, .. } = self.state();
        History { restarts, last_exit, failure }
    }

    fn hook_env(&self) -> Vars {
        self.live.lock().hook_env.clone()
    }

    fn outputs(&self) -> Outputs {
        self.live.lock().outputs.clone()
    }

    fn set_outputs(&self, outputs: Outputs) {
        let mut live = self.live.lock();
        live.hook_env = outputs.plain_env();
        live.outputs = outputs;
    }

    fn request_tick(&self, hook: &HookName, delay: Duration) {
        self.live.lock().ticks.insert(hook.clone(), Instant::now() + delay);
        self.requested.notify_waiters();
    }

    fn request_restart(&self, restart: Restart) -> bool {
        let mut live = self.live.lock();
        if live.process.is_some() {
            live.restart.get_or_insert(restart);
            self.requested.notify_waiters();
        }
        live.process.is_some()
    }
}
