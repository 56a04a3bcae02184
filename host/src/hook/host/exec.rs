//! `task-exec`: commands in the running task.

use std::time::Duration;

use wasmtime::component::Resource;

use super::wit::task_exec as wit;
use super::{Answer, Error, HookCall};
use crate::driver::ExecRequest;
use crate::hook::grant::Need;
use crate::hook::limits::MAX_VALUE_BYTES;
use crate::spec::units::format_duration;

pub struct CommandOutput {
    code: i32,
    stdout: Vec<u8>,
    stderr: Vec<u8>,
}

impl HookCall {
    async fn run_command(
        &mut self,
        argv: Vec<String>,
        timeout: Duration,
    ) -> Result<CommandOutput, Error> {
        let process = self.process(Need::Exec)?;
        self.ran_command = true;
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
}

impl wit::Host for HookCall {
    async fn run(&mut self, argv: Vec<String>, timeout_ms: u32) -> Answer<Resource<CommandOutput>> {
        let output = self.run_command(argv, Duration::from_millis(timeout_ms.into())).await;
        if output.is_ok() {
            self.add_heavy_handle()?;
        }
        self.hand_over(output)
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
        self.table.delete(output)?;
        self.heavy_handles -= 1;
        Ok(())
    }
}
