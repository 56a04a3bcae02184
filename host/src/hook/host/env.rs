//! `task-env`: the variables of the task that is about to start.

use super::wit::task_env as wit;
use super::{Answer, Error, HookCall};
use crate::hook::grant::Need;
use crate::hook::limits::{MAX_KEY_BYTES, MAX_TOTAL_VALUE_BYTES, MAX_VALUE_BYTES, MAX_VALUES};
use crate::hook::outputs::EnvValue;
use crate::spec::secret::Secret;

impl HookCall {
    fn check_variable(&mut self, name: &str, text: &str) -> Result<(), Error> {
        self.require(Need::Env)?;
        self.starting_task()?;
        let env = &self.effects.outputs.env;
        let bytes: usize = env.values().map(|(_, value)| value.expose().len()).sum();
        if name.is_empty() || name.len() > MAX_KEY_BYTES || name.contains(['=', '\0']) {
            self.refuse(format_args!(
                "a variable's name has 1 to {MAX_KEY_BYTES} bytes, without '=' or NUL"
            ))
        } else if text.len() > MAX_VALUE_BYTES || text.contains('\0') {
            self.refuse(format_args!(
                "the value of {name:?} has a NUL, or over {MAX_VALUE_BYTES} bytes"
            ))
        } else if env.len() >= MAX_VALUES || bytes + text.len() > MAX_TOTAL_VALUE_BYTES {
            self.refuse(format_args!(
                "a call sets at most {MAX_VALUES} variables and {MAX_TOTAL_VALUE_BYTES} bytes"
            ))
        } else {
            Ok(())
        }
    }

    fn set_variable(&mut self, name: String, text: String, is_secret: bool) -> Answer<()> {
        if let Err(refusal) = self.check_variable(&name, &text) {
            return Ok(Err(refusal));
        }
        // A value with a marked secret in it is itself one.
        let value = if is_secret || self.reveals_secret(text.as_bytes()) {
            self.hide(&text)?;
            EnvValue::Secret(Secret::new(text))
        } else {
            EnvValue::Plain(text)
        };
        self.effects.outputs.env.insert(name, (self.hook.name().clone(), value));
        Ok(Ok(()))
    }
}

impl wit::Host for HookCall {
    fn set(&mut self, name: String, value: String) -> Answer<()> {
        self.set_variable(name, value, false)
    }

    fn set_secret(&mut self, name: String, value: String) -> Answer<()> {
        self.hide(&value)?;
        self.set_variable(name, value, true)
    }
}
