//! `call`: the hook's own config, secrets, log, private state and memos.

use piton_spec::hook::SecretSource;
use piton_state::report::EventKind;
use wasmtime::component::Linker;

use super::{Capability, bindings};
use crate::call::{HookCall, Reply};
use crate::resources::MAX_VALUE_BYTES;
use crate::types::Error;

const MAX_MEMO_BYTES: usize = 4 << 20;

bindings! {
    call = "import piton:hook/call@1.0.0;",
    imports: { "piton:hook/call.secret": async | trappable, default: trappable },
    with: { "piton:hook/types": crate::types::wit },
}

pub struct Own;

impl Capability for Own {
    fn link(&self, linker: &mut Linker<HookCall>) -> wasmtime::Result<()> {
        link(linker)
    }
}

async fn read_secret(call: &mut HookCall, name: &str) -> Result<String, Error> {
    let value = match call.hook.secrets.get(name) {
        Some(SecretSource::File(path)) => tokio::fs::read_to_string(path)
            .await
            .map(|text| text.trim_end_matches(['\r', '\n']).to_owned())
            .map_err(|error| format!("cannot read {}: {error}", path.display())),
        Some(SecretSource::Env(variable)) => std::env::var(variable)
            .map_err(|_| format!("{variable} is not set in the agent's environment")),
        None => {
            let block = format!("secret {name:?} {{ file = \"PATH\" }}");
            return call
                .refuse(format_args!("it has no such secret; add to its hook block: {block}"));
        }
    };
    value.map_err(|cause| Error::Recoverable(format!("secret {name:?}: {cause}")))
}

impl wit::Host for HookCall {
    fn name(&mut self) -> wasmtime::Result<String> {
        Ok(self.hook.name.to_string())
    }

    fn config(&mut self) -> wasmtime::Result<String> {
        Ok(self.hook.config.clone())
    }

    fn script(&mut self) -> wasmtime::Result<Option<String>> {
        Ok(self.description.script.as_ref().map(|script| script.text.clone()))
    }

    async fn secret(&mut self, name: String) -> Reply<String> {
        let value =
            self.tape.begin("call.secret", &[("name", &name)]).or(read_secret(self, &name)).await;
        value.iter().try_for_each(|value| self.hide(value))?;
        Ok(value)
    }

    fn mark_secret(&mut self, value: String) -> wasmtime::Result<()> {
        self.hide(&value)
    }

    fn attempt(&mut self) -> wasmtime::Result<u32> {
        Ok(self.tape.fact("call.attempt", &[], self.request.attempt))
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
        if let Some(set) = &self.effects.state {
            return Ok(set.clone().map(Vec::from));
        }
        let alloc = self.subject().alloc();
        let saved =
            alloc.and_then(|it| it.resources.state(&self.hook.name, self.subject().task_name()));
        Ok(self.tape.fact("call.state", &[], saved.map(Vec::from)))
    }

    fn memo(&mut self, name: String) -> Reply<Option<Vec<u8>>> {
        Ok(self.alloc().and_then(|alloc| {
            let memos = self.services.data_dir.memos(&alloc.id);
            let memo = memos
                .read(&self.hook.name, &name)
                .map_err(|error| Error::Recoverable(error.to_string()));
            self.tape.fact("call.memo", &[("name", &name)], memo)
        }))
    }

    fn set_memo(&mut self, name: String, value: Option<Vec<u8>>) -> Reply<()> {
        if value.as_ref().is_some_and(|value| value.len() > MAX_MEMO_BYTES) {
            return Ok(self.refuse(format_args!("a memo holds at most {MAX_MEMO_BYTES} bytes")));
        }
        Ok(self.alloc().and_then(|alloc| {
            if alloc.live.condition().ended {
                return Ok(());
            }
            let memos = self.services.data_dir.memos(&alloc.id);
            let written =
                memos.write(&self.hook.name, &name, value.as_deref(), !self.services.is_offline);
            written.map_err(|error| Error::Recoverable(format!("cannot keep a memo: {error}")))
        }))
    }

    fn set_state(&mut self, state: Option<Vec<u8>>) -> Reply<()> {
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
