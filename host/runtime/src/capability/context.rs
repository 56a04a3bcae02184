//! `context`: the allocation, task or CSI call that a point is called for.

use std::sync::Arc;
use std::time::Duration;

use piton_spec::facts::NodeFacts;
use piton_spec::interpolate::{Room, Vars};
use piton_spec::secret::Secret;
use piton_volumes::{SecretsRequest, StagedVolume};
use wasmtime::component::{Linker, Resource};

use super::spec::JobRef;
use super::{Capability, bindings, getters};
use crate::call::{HookCall, Reply, Scope};
use crate::document::millis;
use crate::limits::MAX_ARGUMENT_BYTES;
use crate::refs::{GroupRef, TaskRef};
use crate::subject::{AllocScope, History, LastExit, TaskScope};
use crate::tape::wire::Wire;

/// CSI's limit on a map.
const MAX_CREDENTIALS_BYTES: usize = 4 << 10;

bindings! {
    context = "import piton:hook/context@1.0.0;",
    imports: { default: trappable },
    with: {
        "piton:hook/types": crate::types::wit,
        "piton:hook/spec": crate::capability::spec::wit,
        "piton:hook/context.allocation": super::Alloc,
        "piton:hook/context.task": super::Task,
        "piton:hook/context.exit": crate::subject::LastExit,
        "piton:hook/context.node": super::Node,
        "piton:hook/context.staged-volume": super::Staged,
        "piton:hook/context.volume-call": super::VolumeCall,
    },
}

pub struct Context;

impl Capability for Context {
    fn link(&self, linker: &mut Linker<HookCall>) -> wasmtime::Result<()> {
        link(linker)
    }
}

pub type Alloc = Arc<AllocScope>;
pub type VolumeCall = Arc<SecretsRequest>;

pub type Node = Arc<NodeFacts>;

pub struct Staged {
    pub volume: Arc<StagedVolume>,
    pub alloc: Alloc,
}

pub struct Task {
    pub scope: Arc<TaskScope>,
    pub history: History,
}

fn expand(facts: &NodeFacts, text: &str, env: &Vars) -> wasmtime::Result<String> {
    // The result is built in the agent's memory, which the guest's limit does not cover.
    let longest = env.values().map(String::len).max().unwrap_or(0);
    if text.matches("${").count().saturating_mul(longest) > MAX_ARGUMENT_BYTES {
        wasmtime::bail!("it asked to expand text that could pass {MAX_ARGUMENT_BYTES} bytes");
    }
    facts.expand(text, env, &mut Room::default()).map_err(wasmtime::Error::msg)
}

fn task_fact<T: Wire>(
    call: &HookCall,
    function: &str,
    task: &Resource<Task>,
    read: fn(&Task) -> T,
) -> wasmtime::Result<T> {
    let task = call.table.get(task)?;
    Ok(call.tape.fact(function, &[("task", &&*task.scope.spec.name)], read(task)))
}

impl wit::Host for HookCall {}

impl wit::HostAllocation for HookCall {
    getters!(Alloc, |alloc| {
    name -> String = alloc.name();
    index -> u32 = alloc.index;
    });

    fn id(&mut self, alloc: Resource<Alloc>) -> wasmtime::Result<String> {
        Ok(self.tape.fact("allocation.id", &[], self.table.get(&alloc)?.id.to_string()))
    }

    fn stopping(&mut self, alloc: Resource<Alloc>) -> wasmtime::Result<bool> {
        Ok(self.tape.fact(
            "allocation.stopping",
            &[],
            self.table.get(&alloc)?.live.condition().stopping,
        ))
    }

    fn replaced(&mut self, alloc: Resource<Alloc>) -> wasmtime::Result<bool> {
        Ok(self.tape.fact(
            "allocation.replaced",
            &[],
            self.table.get(&alloc)?.live.condition().replaced,
        ))
    }

    fn failure(&mut self, alloc: Resource<Alloc>) -> wasmtime::Result<Option<String>> {
        Ok(self.tape.fact(
            "allocation.failure",
            &[],
            self.table.get(&alloc)?.live.condition().failure,
        ))
    }

    fn task(
        &mut self,
        alloc: Resource<Alloc>,
        name: String,
    ) -> wasmtime::Result<Option<Resource<Task>>> {
        let scope =
            self.table.get(&alloc)?.task_scopes().into_iter().find(|it| *it.spec.name == *name);
        Ok(self
            .hand_over_all(scope.map(|scope| Task { history: scope.live.history(), scope }))?
            .pop())
    }

    fn expand(&mut self, alloc: Resource<Alloc>, text: String) -> wasmtime::Result<String> {
        let alloc = self.table.get(&alloc)?;
        let expanded = expand(&alloc.facts, &text, &alloc.live.env())?;
        Ok(match text.contains("${") {
            true => self.tape.fact("allocation.expand", &[("text", &text)], expanded),
            false => expanded,
        })
    }

    fn job(&mut self, alloc: Resource<Alloc>) -> wasmtime::Result<Resource<JobRef>> {
        let job = self.table.get(&alloc)?.live.job();
        Ok(self.table.push(job)?)
    }

    fn group(&mut self, alloc: Resource<Alloc>) -> wasmtime::Result<Resource<GroupRef>> {
        let group = self.table.get(&alloc)?.group();
        Ok(self.table.push(group)?)
    }
}

impl wit::HostTask for HookCall {
    getters!(Task, |task| {
    name -> String = task.scope.spec.name.to_string();
    isolated -> bool = task.scope.spec.driver.is_isolated();
    restarts -> u32 = task.history.restarts;
    });

    fn env(&mut self, task: Resource<Task>) -> wasmtime::Result<Vec<(String, String)>> {
        task_fact(self, "task.env", &task, |task| Vec::from_iter(task.scope.env()))
    }

    fn failure(&mut self, task: Resource<Task>) -> wasmtime::Result<Option<String>> {
        task_fact(self, "task.failure", &task, |task| task.history.failure.clone())
    }

    fn uptime_ms(&mut self, task: Resource<Task>) -> wasmtime::Result<Option<u64>> {
        task_fact(self, "task.uptime-ms", &task, |task| {
            task.scope
                .live
                .process()
                .map(|it| millis(it.started_at().elapsed().unwrap_or_default()))
        })
    }

    fn allocation(&mut self, task: Resource<Task>) -> wasmtime::Result<Resource<Alloc>> {
        let alloc = self.table.get(&task)?.scope.alloc.clone();
        Ok(self.table.push(alloc)?)
    }

    fn spec(&mut self, task: Resource<Task>) -> wasmtime::Result<Resource<TaskRef>> {
        let spec = self.table.get(&task)?.scope.spec.clone();
        Ok(self.table.push(spec)?)
    }

    fn expand(&mut self, task: Resource<Task>, text: String) -> wasmtime::Result<String> {
        let task = &self.table.get(&task)?.scope;
        let expanded = expand(&task.alloc.facts, &text, &task.env())?;
        Ok(match text.contains("${") {
            true => self.tape.fact(
                "task.expand",
                &[("task", &&*task.spec.name), ("text", &text)],
                expanded,
            ),
            false => expanded,
        })
    }

    fn last_exit(&mut self, task: Resource<Task>) -> wasmtime::Result<Option<Resource<LastExit>>> {
        let exit = self.table.get(&task)?.history.last_exit.clone();
        Ok(self.hand_over_all(exit)?.pop())
    }

    fn request_tick(&mut self, _: Resource<Task>, delay_ms: u32) -> wasmtime::Result<()> {
        let after = Some(Duration::from_millis(delay_ms.into()));
        self.effects.ticks.entry(Scope::Task).or_default().after = after;
        Ok(())
    }
}

impl wit::HostExit for HookCall {
    getters!(LastExit, |ended| {
        code -> i32 = ended.exit.code;
        signal -> Option<i32> = ended.exit.signal;
        out_of_memory -> bool = ended.exit.out_of_memory;
        requested -> bool = ended.requested;
    });
}

impl wit::HostNode for HookCall {
    getters!(Node, |_node| {});

    fn id(&mut self, node: Resource<Node>) -> wasmtime::Result<String> {
        let id = self.table.get(&node)?.get("node.unique.id").unwrap_or_default();
        Ok(self.tape.fact("node.id", &[], id.into()))
    }

    fn name(&mut self, node: Resource<Node>) -> wasmtime::Result<String> {
        let name = self.table.get(&node)?.get("node.unique.name").unwrap_or_default();
        Ok(self.tape.fact("node.name", &[], name.into()))
    }
}

impl wit::HostStagedVolume for HookCall {
    getters!(Staged, |it| {
        id -> String = it.volume.key.id.to_string();
        label -> String = it.volume.label.clone();
        plugin -> String = it.volume.plugin.to_string();
        parameters -> Vec<(String, String)> = Vec::from_iter(it.volume.parameters.clone());
    });

    fn allocation(&mut self, volume: Resource<Staged>) -> wasmtime::Result<Resource<Alloc>> {
        let alloc = self.table.get(&volume)?.alloc.clone();
        Ok(self.table.push(alloc)?)
    }
}

impl wit::HostVolumeCall for HookCall {
    getters!(VolumeCall, |call| {
        method -> String = call.method.into();
        volume -> Option<String> = call.volume.as_deref().map(Into::into);
        namespace -> String = call.namespace.to_string();
        plugin -> String = call.plugin.to_string();
        parameters -> Vec<(String, String)> = Vec::from_iter(call.parameters.clone());
    });

    fn supply(&mut self, _: Resource<VolumeCall>, key: String, value: String) -> Reply<()> {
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
