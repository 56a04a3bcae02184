//! What hooks call: one module for each WIT interface.
//!
//! A function's outer result traps the guest, and is for broken limits and bad handles. Its inner
//! result is the guest's answer, and is where refusals go.

mod call;
mod context;
mod control;
mod csi;
mod env;
mod exec;
pub mod files;
pub mod http;
mod mounts;
pub mod output;
mod ownership;
mod plugins;
mod resources;
mod spec;
pub mod wasi;

use std::sync::Arc;

use wasmtime::component::{HasSelf, Linker};

use self::bindings::piton::hook as wit;
pub use self::bindings::piton::hook::types::Error;
use super::call::HookCall;
use super::scope::{AllocScope, History, TaskScope};
use crate::spec::job::Vars;
use crate::volumes::SecretsRequest;

pub type Alloc = Arc<AllocScope>;
pub type Task = (Arc<TaskScope>, History);
pub type VolumeCall = Arc<SecretsRequest>;

/// What a host function gives the guest, unless it traps.
type Answer<T, E = Error> = wasmtime::Result<Result<T, E>>;

mod bindings {
    wasmtime::component::bindgen!({
        path: "wit",
        world: "imports",
        imports: {
            "piton:hook/call.secret": async | trappable,
            "piton:hook/hook-resources.commit": async | trappable,
            "piton:hook/hook-resources.compare-and-swap": async | trappable,
            "piton:hook/task-exec.run": async | trappable,
            "piton:hook/task-control": async | trappable,
            "piton:hook/ownership": async | trappable,
            "piton:hook/csi": async | trappable,
            "piton:hook/plugins": async | trappable,
            default: trappable,
        },
        with: {
            "piton:hook/spec.job": super::spec::JobRef,
            "piton:hook/spec.group": crate::hook::refs::GroupRef,
            "piton:hook/spec.volume-request": super::spec::LabelledRequest,
            "piton:hook/spec.task-spec": crate::hook::refs::TaskRef,
            "piton:hook/spec.volume-mount": crate::spec::job::VolumeMount,
            "piton:hook/spec.csi-plugin": crate::spec::job::CsiPlugin,
            "piton:hook/spec.template": super::spec::TemplateRef,
            "piton:hook/context.allocation": super::Alloc,
            "piton:hook/context.task": super::Task,
            "piton:hook/context.exit": crate::hook::scope::Ended,
            "piton:hook/context.volume-call": super::VolumeCall,
            "piton:hook/hook-resources.snapshot": super::resources::Snapshot,
            "piton:hook/task-mounts.source": super::mounts::Source,
            "piton:hook/task-exec.output": super::exec::CommandOutput,
            "piton:hook/csi.volume": super::csi::LockedVolume,
            "piton:hook/plugins.instance": super::plugins::PluginTask,
        },
    });
}

pub fn add_to_linker(linker: &mut Linker<HookCall>) -> wasmtime::Result<()> {
    wasmtime_wasi::p2::add_to_linker_async(linker)?;
    wasmtime_wasi_http::p2::add_only_http_to_linker_async(linker)?;
    bindings::Imports::add_to_linker::<_, HasSelf<_>>(linker, |call| call)
}

impl wit::types::Host for HookCall {}

fn pairs(vars: Vars) -> Vec<(String, String)> {
    vars.into_iter().collect()
}

fn millis(duration: std::time::Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

impl HookCall {
    /// Gives the guest a handle to what a function made, or the function's error.
    fn hand_over<T: Send + 'static, E>(
        &mut self,
        made: Result<T, E>,
    ) -> Answer<wasmtime::component::Resource<T>, E> {
        Ok(match made {
            Ok(value) => Ok(self.table.push(value)?),
            Err(error) => Err(error),
        })
    }

    fn hand_over_all<T: Send + 'static>(
        &mut self,
        values: impl IntoIterator<Item = T>,
    ) -> wasmtime::Result<Vec<wasmtime::component::Resource<T>>> {
        Ok(values.into_iter().map(|value| self.table.push(value)).collect::<Result<_, _>>()?)
    }
}

/// Writes the methods of a resource that only read it, and its `drop`.
macro_rules! getters {
    ($resource:ty, |$it:ident| { $($method:ident -> $result:ty = $value:expr;)* }) => {
        $(fn $method(&mut self, handle: Resource<$resource>) -> wasmtime::Result<$result> {
            let $it = self.table.get(&handle)?;
            Ok($value)
        })*

        fn drop(&mut self, handle: Resource<$resource>) -> wasmtime::Result<()> {
            Ok(self.table.delete(handle).map(drop)?)
        }
    };
}

use getters;
