//! `call`: the hook's own config, secrets, log and private state.

use super::wit::call as wit;
use super::{Answer, Error, HookCall};
use crate::hook::limits::{MAX_TOTAL_VALUE_BYTES, MAX_VALUE_BYTES, MAX_VALUES};
use crate::report::EventKind;
use crate::spec::hook::SecretSource;
use crate::spec::secret::{Secret, redact};

impl HookCall {
    /// Keeps this text out of whatever the call reports from now on.
    pub(super) fn hide(&mut self, text: &str) -> wasmtime::Result<()> {
        if self.hidden.iter().all(|hidden| hidden.expose() != text) {
            self.hidden.push(Secret::new(text));
        }
        let bytes: usize = self.hidden.iter().map(|hidden| hidden.expose().len()).sum();
        if self.hidden.len() > 2 * MAX_VALUES || bytes > 2 * MAX_TOTAL_VALUE_BYTES {
            self.hidden.truncate(2 * MAX_VALUES);
            wasmtime::bail!("it marked more text as secret than one call may");
        }
        Ok(())
    }

    /// Whether these bytes hold anything that is hidden so far.
    pub(super) fn reveals_secret(&self, bytes: &[u8]) -> bool {
        !self.hidden.is_empty() && {
            let text = String::from_utf8_lossy(bytes);
            redact(&text, &self.hidden) != text
        }
    }

    pub(super) fn check_storable(&mut self, bytes: &[u8]) -> Result<(), Error> {
        // What is longer is refused for its size, and searching it would take long.
        if bytes.len() <= MAX_VALUE_BYTES && self.reveals_secret(bytes) {
            return self.refuse("it may not store a secret; fetch it again in each call");
        }
        Ok(())
    }
}

impl wit::Host for HookCall {
    fn name(&mut self) -> wasmtime::Result<String> {
        Ok(self.hook.name().to_string())
    }

    fn config(&mut self) -> wasmtime::Result<String> {
        Ok(self.hook.definition.config.clone())
    }

    async fn secret(&mut self, name: String) -> Answer<String> {
        let value = match self.hook.definition.secrets.get(&name) {
            Some(SecretSource::File(path)) => tokio::fs::read_to_string(path)
                .await
                .map(|text| text.trim_end_matches(['\r', '\n']).to_owned())
                .map_err(|error| format!("cannot read {}: {error}", path.display())),
            Some(SecretSource::Env(variable)) => std::env::var(variable)
                .map_err(|_| format!("{variable} is not set in the agent's environment")),
            None => {
                let block = format!("secret {name:?} {{ file = \"PATH\" }}");
                return Ok(self.refuse(format_args!(
                    "it has no such secret; add to its hook block: {block}"
                )));
            }
        };
        value.iter().try_for_each(|value| self.hide(value))?;
        Ok(value.map_err(|cause| Error::Recoverable(format!("secret {name:?}: {cause}"))))
    }

    fn mark_secret(&mut self, value: String) -> wasmtime::Result<()> {
        self.hide(&value)
    }

    fn attempt(&mut self) -> wasmtime::Result<u32> {
        Ok(self.attempt)
    }

    fn log(&mut self, level: wit::Level, message: String) -> wasmtime::Result<()> {
        self.output.charge(message.len())?;
        // As a quoted field, the text cannot forge a log line.
        let text = self.presentable(&message);
        match level {
            wit::Level::Debug => tracing::debug!(text, "hook log"),
            wit::Level::Info => tracing::info!(text, "hook log"),
            wit::Level::Warn => tracing::warn!(text, "hook log"),
            wit::Level::Error => tracing::error!(text, "hook log"),
        }
        Ok(())
    }

    fn event(&mut self, message: String) -> wasmtime::Result<()> {
        self.output.charge(message.len())?;
        self.report(EventKind::HookMessage, self.presentable(&message));
        Ok(())
    }

    fn state(&mut self) -> wasmtime::Result<Option<Vec<u8>>> {
        let saved =
            || self.subject.alloc()?.resources.state(self.hook.name(), self.subject.task_name());
        Ok(self.effects.state.clone().unwrap_or_else(saved).map(Vec::from))
    }

    fn set_state(&mut self, state: Option<Vec<u8>>) -> Answer<()> {
        if state.as_ref().is_some_and(|state| state.len() > MAX_VALUE_BYTES) {
            return Ok(
                self.refuse(format_args!("private state holds at most {MAX_VALUE_BYTES} bytes"))
            );
        }
        let storable = self.check_storable(state.as_deref().unwrap_or_default());
        Ok(storable
            .and_then(|()| self.alloc())
            .map(|_| self.effects.state = Some(state.map(Into::into))))
    }
}
