//! `task-exec`: commands in the running task.

use std::time::Duration;

use piton_driver::ExecRequest;
use piton_spec::hook::GrantForm;
use piton_spec::units::format_duration;
use wasmtime::component::{Linker, Resource};

use super::{Capability, bindings};
use crate::call::{HookCall, Reply, not_running};
use crate::grant::Grant;
use crate::tape::wire::record;
use crate::types::Error;

const GRANT: Grant = Grant {
    name: "exec",
    form: GrantForm::Flag,
    allows: "run commands in the task",
    needed: "to run commands in the task",
    imports: &[("piton:hook/task-exec", &["run", "run-in"])],
};

/// What is kept of each of a command's streams.
const MAX_OUTPUT_BYTES: u64 = 64 << 10;

bindings! {
    task_exec = "import piton:hook/task-exec@1.0.0;",
    imports: { "piton:hook/task-exec.run": async | trappable, "piton:hook/task-exec.run-in": async | trappable, default: trappable },
    with: {
        "piton:hook/types": crate::types::wit,
        "piton:hook/task-exec.output": super::CommandOutput,
    },
}

pub struct Exec;

impl Capability for Exec {
    fn grants(&self) -> &'static [Grant] {
        &[GRANT]
    }

    fn link(&self, linker: &mut Linker<HookCall>) -> wasmtime::Result<()> {
        link(linker)
    }
}

/// Present in a call's state once it has run a command.
#[derive(Default)]
pub struct RanCommand;

pub struct CommandOutput {
    code: i32,
    stdout: Vec<u8>,
    stderr: Vec<u8>,
}

record!(CommandOutput { code, stdout, stderr });

async fn run_command(
    call: &mut HookCall,
    task: Option<String>,
    argv: Vec<String>,
    timeout: Duration,
) -> Result<CommandOutput, Error> {
    call.require(&GRANT)?;
    let task = match task {
        Some(name) => call.task_named(&name)?,
        None => call.task()?,
    };
    call.states.get::<RanCommand>();
    let exchange =
        call.tape.begin("task-exec.run", &[("task", &&*task.spec.name), ("argv", &argv)]);
    let run = async {
        let process = task.live.process().ok_or_else(not_running)?;
        let session = process.exec(ExecRequest { argv, tty: None }).await;
        let session = session.map_err(|error| Error::Failed(error.to_string()))?;
        let (code, stdout, stderr) = (session.output(MAX_OUTPUT_BYTES).await)
            .map_err(|error| Error::Recoverable(error.to_string()))?;
        Ok(CommandOutput { code, stdout, stderr })
    };
    let late =
        || format!("the command timed out after {}, and was killed", format_duration(timeout));
    exchange
        .or(async {
            tokio::time::timeout(timeout, run).await.map_err(|_| Error::Recoverable(late()))?
        })
        .await
}

impl wit::Host for HookCall {
    async fn run(&mut self, argv: Vec<String>, timeout_ms: u32) -> Reply<Resource<CommandOutput>> {
        let output = run_command(self, None, argv, Duration::from_millis(timeout_ms.into())).await;
        self.hand_over_heavy(output)
    }

    async fn run_in(
        &mut self,
        task: String,
        argv: Vec<String>,
        timeout_ms: u32,
    ) -> Reply<Resource<CommandOutput>> {
        let output =
            run_command(self, Some(task), argv, Duration::from_millis(timeout_ms.into())).await;
        self.hand_over_heavy(output)
    }
}

impl wit::HostOutput for HookCall {
    fn code(&mut self, output: Resource<CommandOutput>) -> wasmtime::Result<i32> {
        Ok(self.table.get(&output)?.code)
    }

    fn stdout(&mut self, output: Resource<CommandOutput>) -> wasmtime::Result<Vec<u8>> {
        Ok(self.table.get(&output)?.stdout.clone())
    }

    fn stderr(&mut self, output: Resource<CommandOutput>) -> wasmtime::Result<Vec<u8>> {
        Ok(self.table.get(&output)?.stderr.clone())
    }

    fn drop(&mut self, output: Resource<CommandOutput>) -> wasmtime::Result<()> {
        self.drop_heavy(output)
    }
}
