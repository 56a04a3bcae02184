//! `context`: the allocation, task or CSI call that a point is called for.

use std::time::Duration;

use wasmtime::component::Resource;

use super::spec::JobRef;
use super::wit::context as wit;
use super::{Alloc, Answer, HookCall, Task, VolumeCall, getters, millis, pairs};
use crate::hook::limits::{MAX_ARGUMENT_BYTES, MAX_CREDENTIALS_BYTES};
use crate::hook::refs::{GroupRef, TaskRef};
use crate::hook::scope::Ended;
use crate::spec::secret::Secret;
use crate::sync::Unpoisoned;

impl wit::Host for HookCall {}

impl wit::HostAllocation for HookCall {
    getters!(Alloc, |alloc| {
        id -> String = alloc.id.to_string();
        name -> String = alloc.name();
        index -> u32 = alloc.index;
        stopping -> bool = alloc.condition.locked().stopping;
        replaced -> bool = alloc.condition.locked().replaced;
        failure -> Option<String> = alloc.condition.locked().failure.clone();
    });

    fn job(&mut self, alloc: Resource<Alloc>) -> wasmtime::Result<Resource<JobRef>> {
        let job = self.table.get(&alloc)?.job();
        Ok(self.table.push(job)?)
    }

    fn group(&mut self, alloc: Resource<Alloc>) -> wasmtime::Result<Resource<GroupRef>> {
        let group = self.table.get(&alloc)?.group();
        Ok(self.table.push(group)?)
    }
}

impl wit::HostTask for HookCall {
    getters!(Task, |task| {
        name -> String = task.0.spec.name.to_string();
        env -> Vec<(String, String)> = pairs(task.0.env());
        isolated -> bool = task.0.spec.driver.is_isolated();
        restarts -> u32 = task.1.restarts;
        failure -> Option<String> = task.1.failure.clone();
        uptime_ms -> Option<u64> =
            task.0.process().map(|it| millis(it.started_at().elapsed().unwrap_or_default()));
    });

    fn allocation(&mut self, task: Resource<Task>) -> wasmtime::Result<Resource<Alloc>> {
        let alloc = self.table.get(&task)?.0.alloc.clone();
        Ok(self.table.push(alloc)?)
    }

    fn spec(&mut self, task: Resource<Task>) -> wasmtime::Result<Resource<TaskRef>> {
        let spec = self.table.get(&task)?.0.spec.clone();
        Ok(self.table.push(spec)?)
    }

    fn expand(&mut self, task: Resource<Task>, text: String) -> wasmtime::Result<String> {
        let (task, _) = self.table.get(&task)?;
        let env = task.env();
        // The result is built in the agent's memory, which the guest's limit does not cover.
        let longest = env.values().map(String::len).max().unwrap_or(0);
        if text.matches("${").count().saturating_mul(longest) > MAX_ARGUMENT_BYTES {
            wasmtime::bail!("it asked to expand text that could pass {MAX_ARGUMENT_BYTES} bytes");
        }
        task.expand(&text, &env).map_err(wasmtime::Error::msg)
    }

    fn last_exit(&mut self, task: Resource<Task>) -> wasmtime::Result<Option<Resource<Ended>>> {
        let exit = self.table.get(&task)?.1.last_exit.clone();
        Ok(self.hand_over_all(exit)?.pop())
    }

    fn request_tick(&mut self, _: Resource<Task>, delay_ms: u32) -> wasmtime::Result<()> {
        self.effects.tick = Some(Duration::from_millis(delay_ms.into()));
        Ok(())
    }
}

impl wit::HostExit for HookCall {
    getters!(Ended, |ended| {
        code -> i32 = ended.exit.code;
        signal -> Option<i32> = ended.exit.signal;
        out_of_memory -> bool = ended.exit.out_of_memory;
        requested -> bool = ended.requested;
    });
}

impl wit::HostVolumeCall for HookCall {
    getters!(VolumeCall, |call| {
        method -> String = call.method.into();
        volume -> Option<String> = call.volume.as_deref().map(Into::into);
        namespace -> String = call.namespace.to_string();
        plugin -> String = call.plugin.to_string();
        parameters -> Vec<(String, String)> = pairs(call.parameters.clone());
    });

    fn supply(&mut self, _: Resource<VolumeCall>, key: String, value: String) -> Answer<()> {
        self.hide(&value)?;
        if key.is_empty() || !key.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
            return Ok(self.refuse("a secret's key holds only letters, digits, '-', '_' and '.'"));
        }
        let others = self.effects.credentials.iter().filter(|(other, _)| **other != key);
        let bytes: usize = others.map(|(key, value)| key.len() + value.expose().len()).sum();
        if bytes + key.len() + value.len() > MAX_CREDENTIALS_BYTES {
            return Ok(
                self.refuse(format_args!("CSI secrets hold at most {MAX_CREDENTIALS_BYTES} bytes"))
            );
        }
        self.effects.credentials.insert(key, Secret::new(value));
        Ok(Ok(()))
    }
}
