//! A task's share of its allocation's state, and what it has only in memory.

use futures::future::BoxFuture;
use parking_lot::Mutex;
use piton_driver::{Process, User};
use piton_runtime::{History, LiveTask, Outputs, Restart, TaskScope, Unknown};
use piton_spec::id::TaskName;
use piton_spec::job::Vars;
use tokio::sync::Notify;

use crate::context::Context;
use crate::error::StartFailure;
use crate::state::TaskState;
use crate::{env, prepare};

pub struct Task {
    pub alloc: Context,
    pub name: TaskName,
    live: Mutex<Live>,
    /// Told of each new request for a restart.
    requested: Notify,
}

#[derive(Default)]
struct Live {
    process: Option<Process>,
    /// Collected during `prestart`, and used up by the start.
    outputs: Outputs,
    hook_env: Vars,
    restart: Option<Restart>,
}

impl Task {
    pub fn new(alloc: Context, name: TaskName) -> Self {
        let hook_env = alloc.state().task(&name).run.hook_env;
        let live = Mutex::new(Live { hook_env, ..Live::default() });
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

    /// Drops the process that has exited, with the restart that was meant for it.
    pub fn forget_process(&self) {
        let mut live = self.live.lock();
        *live = Live { hook_env: std::mem::take(&mut live.hook_env), ..Live::default() };
    }

    pub async fn restart_requested(&self) -> Restart {
        loop {
            let requested = self.requested.notified();
            if let Some(restart) = self.live.lock().restart.clone() {
                return restart;
            }
            requested.await;
        }
    }
}

impl LiveTask for Task {
    fn user_in_image<'a>(&'a self, task: &'a TaskScope) -> BoxFuture<'a, Result<User, Unknown>> {
        Box::pin(async {
            let user = prepare::user_in_image(self.alloc.node(), task, self.outputs()).await;
            user.map_err(|StartFailure { cause, recoverable }| Unknown { cause, recoverable })
        })
    }

    fn process(&self) -> Option<Process> {
        self.live.lock().process.clone()
    }

    fn history(&self) -> History {
        let TaskState { restarts, started, last_exit, failure, .. } = self.state();
        History { restarts, started, last_exit, failure }
    }

    fn hook_env(&self) -> Vars {
        self.live.lock().hook_env.clone()
    }

    fn default_env(&self, spec: &piton_spec::job::Task) -> Vars {
        let mut vars = env::of_user(spec);
        vars.extend(env::base(spec, &self.alloc.node().config.tasks));
        vars
    }

    fn outputs(&self) -> Outputs {
        self.live.lock().outputs.clone()
    }

    fn set_outputs(&self, outputs: Outputs) {
        let mut live = self.live.lock();
        live.hook_env = outputs.plain_env();
        live.outputs = outputs;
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
