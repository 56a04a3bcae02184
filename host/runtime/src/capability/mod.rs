//! What hooks can call back. Each module is one capability: its grants with their syntax and
//! refusals, its limits, its state within a call, its WIT bindings and their linking.

mod connections;
mod context;
mod control;
pub mod csi;
mod debts;
mod documents;
mod env;
mod exec;
pub mod extension;
mod fetch;
mod files;
mod gate;
mod http;
pub mod mounts;
mod networks;
mod opening;
pub(crate) mod overrides;
mod own;
mod ownership;
mod patches;
pub mod plugins;
mod programs;
mod questions;
mod resources;
mod sockets;
mod spec;
mod storage;
mod validations;
mod variables;
mod wake;

use std::collections::BTreeMap;

use piton_spec::hook::{GrantSyntax, Grants};
use serde::Serialize;
use wasmtime::component::Linker;

pub(crate) use self::context::{Staged as StagedHandle, Task as TaskHandle};

use crate::call::HookCall;
use crate::captures::Inputs;
use crate::grant::Grant;
use crate::limits::MAX_CALLS_PER_HOOK;

/// In the order in which `piton hook inspect` lists their grants.
pub(crate) const ALL: &[&dyn Capability] = &[
    &own::Own,
    &spec::Spec,
    &context::Context,
    &documents::Documents,
    &validations::Validations,
    &patches::Patches,
    &env::Env,
    &mounts::Mounts,
    &overrides::Overrides,
    &files::Files,
    &opening::Opening,
    &sockets::Sockets,
    &ownership::Ownership,
    &http::Http,
    &fetch::Fetch,
    &connections::Connections,
    &exec::Exec,
    &control::Control,
    &resources::HookResources,
    &variables::Variables,
    &questions::Questions,
    &wake::Waking,
    &debts::Debts,
    &csi::Csi,
    &plugins::Plugins,
    &storage::Storage,
    &programs::Programs,
    &networks::Networks,
    &extension::Extensions,
];

/// The functions that a component imports, by the name of their interface without its version.
pub type Imports<'a> = BTreeMap<&'a str, &'a [String]>;

#[async_trait::async_trait]
pub(crate) trait Capability: Sync {
    fn grants(&self) -> &'static [Grant] {
        &[]
    }

    /// Adds the host's functions. Called once for each engine.
    fn link(&self, _linker: &mut Linker<HookCall>) -> wasmtime::Result<()> {
        Ok(())
    }

    /// The grants that a component may need. Called by `piton hook inspect`.
    fn needed_by(&self, imports: &Imports<'_>) -> Vec<NeededGrant> {
        let is_imported = |(interface, wanted): &(&str, &[&str])| {
            let mut functions = imports.get(interface).into_iter().copied().flatten();
            functions.any(|function| wanted.is_empty() || wanted.contains(&function.as_str()))
        };
        let grants = self.grants().iter().filter(|grant| grant.imports.iter().any(is_imported));
        grants.map(|grant| NeededGrant { setting: grant.example(), needed: grant.needed }).collect()
    }

    /// Judges one interface that a hook imports. Called as the hook is loaded.
    fn check_import(&self, _interface: &str, _grants: &Grants) -> Result<(), String> {
        Ok(())
    }

    /// How many calls of a hook may be in flight. The highest answer counts.
    fn max_calls(&self, _grants: &Grants) -> usize {
        MAX_CALLS_PER_HOOK
    }

    /// Called before each call, within its timeout.
    async fn prepare(&self, _call: &mut HookCall) -> wasmtime::Result<()> {
        Ok(())
    }

    /// Called after each call, however it ended.
    fn finish(&self, _call: &mut HookCall) {}

    /// Adds what the call has read that no stub stands for. Called after each call that fails.
    async fn capture(&self, _call: &mut HookCall, _inputs: &mut Inputs) {}

    /// A remark for a failure with this cause and stderr. Called after each call that fails.
    fn explain(&self, _call: &mut HookCall, _cause: &str, _stderr: &str) -> Option<String> {
        None
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct NeededGrant {
    /// As in a `grant` block.
    pub setting: String,
    pub needed: &'static str,
}

pub fn needed_grants(imports: &Imports<'_>) -> Vec<NeededGrant> {
    ALL.iter().flat_map(|capability| capability.needed_by(imports)).collect()
}

/// The settings of a `grant` block, for the config's parser.
pub fn grant_syntax() -> Vec<GrantSyntax> {
    let grants = ALL.iter().flat_map(|capability| capability.grants());
    grants.map(|grant| GrantSyntax { name: grant.name, form: grant.form }).collect()
}

/// Generates the bindings of one interface of `piton:hook` as the module `wit`. The settings after
/// its names are those of wasmtime's `bindgen!`.
macro_rules! bindings {
    ($module:ident = $import:tt, $($settings:tt)*) => {
        mod generated {
            wasmtime::component::bindgen!({ path: "../../wit", interfaces: $import, $($settings)* });
        }
        pub use generated::piton::hook::$module as wit;

        fn link(linker: &mut wasmtime::component::Linker<HookCall>) -> wasmtime::Result<()> {
            wit::add_to_linker::<_, wasmtime::component::HasSelf<_>>(linker, |call| call)
        }
    };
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

use bindings;
use getters;
