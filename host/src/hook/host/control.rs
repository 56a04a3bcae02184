//! `task-control`: the running task's signals and its restart.

use super::wit::task_control as wit;
use super::{Answer, Error, HookCall};
use crate::driver::Process;
use crate::hook::grant::Need;
use crate::hook::scope::Restart;
use crate::report::EventKind;
use crate::spec::signal;

impl HookCall {
    pub(super) fn process(&mut self, need: Need) -> Result<Process, Error> {
        self.require(need)?;
        self.task()?.process().ok_or_else(not_running)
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

impl wit::Host for HookCall {
    async fn signal(&mut self, name: String) -> Answer<()> {
        Ok(self.send_signal(&name).await)
    }

    async fn restart(&mut self, reason: String, failure: bool) -> Answer<()> {
        Ok(self.ask_restart(&reason, failure))
    }
}
