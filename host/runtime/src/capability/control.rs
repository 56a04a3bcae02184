//! `task-control`: the running task's signals and its restart.

use piton_spec::hook::GrantForm;
use piton_spec::signal;
use piton_state::report::EventKind;
use wasmtime::component::Linker;

use super::{Capability, bindings};
use crate::call::{HookCall, Reply, not_running};
use crate::grant::Grant;
use crate::subject::Restart;
use crate::types::Error;

const SIGNAL: Grant = Grant {
    name: "signal",
    form: GrantForm::Flag,
    allows: "signal the task",
    needed: "to signal the task",
    imports: &[("piton:hook/task-control", &["signal"])],
};

const RESTART: Grant = Grant {
    name: "restart",
    form: GrantForm::Flag,
    allows: "restart the task",
    needed: "to restart the task",
    imports: &[("piton:hook/task-control", &["restart", "restart-task"])],
};

bindings! {
    task_control = "import piton:hook/task-control@1.0.0;",
    imports: { default: async | trappable },
    with: { "piton:hook/types": crate::types::wit },
}

pub struct Control;

impl Capability for Control {
    fn grants(&self) -> &'static [Grant] {
        &[SIGNAL, RESTART]
    }

    fn link(&self, linker: &mut Linker<HookCall>) -> wasmtime::Result<()> {
        link(linker)
    }
}

async fn send_signal(call: &mut HookCall, name: &str) -> Result<(), Error> {
    call.require(&SIGNAL)?;
    let task = call.task()?;
    let number = signal::parse(name).or_else(|why| call.refuse(why))?;
    let send = async {
        let process = task.live.process().ok_or_else(not_running)?;
        process.signal(number).await.map_err(|error| Error::Recoverable(error.to_string()))
    };
    call.tape.begin("task-control.signal", &[("name", &signal::name(number))]).or(send).await?;
    if call.output.charge(0).is_ok() {
        call.report(EventKind::Signalled, signal::name(number));
    }
    Ok(())
}

fn ask_restart(
    call: &mut HookCall,
    task: Option<&str>,
    reason: &str,
    failure: bool,
) -> Result<(), Error> {
    call.require(&RESTART)?;
    let reason = format!("hook \"{}\": {}", call.hook.name, call.presentable(reason));
    let task = match task {
        Some(name) => call.task_named(name)?,
        None => call.task()?,
    };
    call.tape
        .begin(
            "task-control.restart",
            &[("task", &&*task.spec.name), ("reason", &reason), ("failure", &failure)],
        )
        .or_else(|| {
            task.live
                .request_restart(Restart { reason, failure })
                .then_some(())
                .ok_or_else(not_running)
        })
}

impl wit::Host for HookCall {
    async fn signal(&mut self, name: String) -> Reply<()> {
        Ok(send_signal(self, &name).await)
    }

    async fn restart(&mut self, reason: String, failure: bool) -> Reply<()> {
        Ok(ask_restart(self, None, &reason, failure))
    }

    async fn restart_task(&mut self, task: String, reason: String, failure: bool) -> Reply<()> {
        Ok(ask_restart(self, Some(&task), &reason, failure))
    }
}
