//! `task-exec` and `task-control`: commands in the running task, its signals and its restart.

use std::time::Duration;

use wasmtime::component::Resource;

use super::wit::{task_control, task_exec};
use super::{Answer, Error, HookCall};
use crate::driver::{ExecRequest, Process};
use crate::hook::grant::Need;
use crate::hook::limits::MAX_VALUE_BYTES;
use crate::hook::scope::Restart;
use crate::report::EventKind;
use crate::spec::signal;
use crate::spec::units::format_duration;

pub struct CommandOutput {
    code: i32,
    stdout: Vec<u8>,
    stderr: Vec<u8>,
}

impl HookCall {
    fn process(&mut self, need: Need) -> Result<Process, Error> {
        self.require(need)?;
        self.task()?.process().ok_or_else(not_running)
    }

    async fn run_command(
        &mut self,
        argv: Vec<String>,
        timeout: Duration,
    ) -> Result<CommandOutput, Error> {
        let process = self.process(Need::Exec)?;
        let run = async {
            let session = process.exec(ExecRequest { argv, tty: None }).await;
            let session = session.map_err(|error| Error::Failed(error.to_string()))?;
            let (code, stdout, stderr) = (session.output(MAX_VALUE_BYTES as u64).await)
                .map_err(|error| Error::Recoverable(error.to_string()))?;
            Ok(CommandOutput { code, stdout, stderr })
        };
        let late =
            || format!("the command timed out after {}, and was killed", format_duration(timeout));
        tokio::time::timeout(timeout, run).await.map_err(|_| Error::Recoverable(late()))?
    }

    async fn send_signal(&mut self, name: &str) -> Result<(), Error> {
        let process = self.process(Need::Signal)?;
        let number = signal::parse(name).or_else(|why| self.refuse(why))?;
        process.signal(number).await.map_err(|error| Error::Recoverable(error.to_string()))?;
        if self.output.charge(0).is_ok() {
            self.report(EventKind::Signalled, signal::name(number));
        }
        Ok(())
    }

    fn ask_restart(&mut self, reason: &str, failure: bool) -> Result<(), Error> {
        self.require(Need::Restart)?;
        let reason = format!("hook \"{}\": {}", self.hook.name(), self.presentable(reason));
        self.task()?
            .request_restart(Restart { reason, failure })
            .then_some(())
            .ok_or_else(not_running)
    }
}

fn not_running() -> Error {
    Error::Failed("the task is not running".into())
}

impl task_exec::Host for HookCall {
    async fn run(&mut self, argv: Vec<String>, timeout_ms: u32) -> Answer<Resource<CommandOutput>> {
        let output = self.run_command(argv, Duration::from_millis(timeout_ms.into())).await;
        if output.is_ok() {
            self.add_heavy_handle()?;
        }
        self.hand_over(output)
    }
}

impl task_exec::HostOutput for HookCall {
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
        self.table.delete(output)?;
        self.heavy_handles -= 1;
        Ok(())
    }
}

impl task_control::Host for HookCall {
    async fn signal(&mut self, name: String) -> Answer<()> {
        Ok(self.send_signal(&name).await)
    }

    async fn restart(&mut self, reason: String, failure: bool) -> Answer<()> {
        Ok(self.ask_restart(&reason, failure))
    }
}
