//! An embedder's own WIT interfaces.
//!
//! Values cross by way of serde, so that no type of wasmtime's is part of the library's API.

mod values;

use std::any::type_name;
use std::sync::Arc;

use futures::future::BoxFuture;
use piton_spec::hook::{GrantForm, Grants};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use wasmtime::component::{Linker, Val, types};
use wasmtime::{bail, format_err};

use super::{Capability, Imports, NeededGrant};
use crate::call::HookCall;
use crate::component::is_foreign;
use crate::grant::Grant;

const GRANT: Grant = Grant {
    name: "interfaces",
    form: GrantForm::Names { example: "NAME", check: |_| Ok(()) },
    allows: "import that interface",
    needed: "to load at all, in a program that offers it",
    imports: &[],
};

pub struct Extensions;

impl Capability for Extensions {
    fn grants(&self) -> &'static [Grant] {
        &[GRANT]
    }

    fn needed_by(&self, imports: &Imports<'_>) -> Vec<NeededGrant> {
        let foreign = imports.keys().filter(|name| is_foreign(name));
        let settings = foreign.map(|name| format!("{} = [{name:?}]", GRANT.name));
        settings.map(|setting| NeededGrant { setting, needed: GRANT.needed }).collect()
    }

    fn check_import(&self, interface: &str, grants: &Grants) -> Result<(), String> {
        match is_foreign(interface) {
            true => GRANT.check_entry(grants, interface, |granted| granted == interface),
            false => Ok(()),
        }
    }
}

type Function =
    dyn Fn(HookContext, Value) -> BoxFuture<'static, wasmtime::Result<Value>> + Send + Sync;

/// A WIT interface of your own, through which hooks call your program.
///
/// Only a hook whose block grants it, by its name without the version, may import it.
/// `docs/embedding.md` has an example.
///
/// | WIT | Rust, through serde |
/// |---|---|
/// | Numbers, `bool`, `char`, `string`, `list`, `tuple`, `option`, `result` | Their like. Within an option, `none` and a float that is not finite become `None`. |
/// | `record`; `variant` and `enum` | A struct; an enum. Give either `#[serde(rename_all = "kebab-case")]`. |
/// | `flags` | A `Vec` of the names that are set |
///
/// Resources cannot cross. A call's arguments hold up to 8 MiB, in which each element of a list
/// counts as about 50 bytes. A value that does not fit fails the hook's call, with the reason.
#[derive(Clone)]
#[must_use]
pub struct Interface {
    name: String,
    functions: Vec<(String, Arc<Function>)>,
}

/// Which call of which hook is calling an [`Interface`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct HookContext {
    /// The label of the hook's block.
    pub hook: String,
    /// The id of the allocation that the call is for, if it is for one.
    pub allocation: Option<String>,
    /// The task that the call is for, if it is for one.
    pub task: Option<String>,
}

impl Interface {
    /// `name` is the one that hooks import, as in `acme:inventory/lookup@1.0.0`.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), functions: Vec::new() }
    }

    /// Adds a function, which takes its arguments as one tuple.
    ///
    /// Its future runs on the agent's runtime, so it must not block. It is dropped if the hook's
    /// call ends first, as at the hook's timeout.
    pub fn function<Arguments, Output>(
        mut self,
        name: impl Into<String>,
        function: impl Fn(HookContext, Arguments) -> Output + Send + Sync + 'static,
    ) -> Self
    where
        Arguments: DeserializeOwned,
        Output: Future<Output: Serialize> + Send + 'static,
    {
        let untyped = move |context, arguments| -> BoxFuture<'static, _> {
            let called = serde_json::from_value(arguments).map(|it| function(context, it));
            // Serde's own message would quote the argument, which may be a secret.
            let called =
                called.map_err(|_| format_err!("the host takes {}", type_name::<Arguments>()));
            Box::pin(async move { Ok(serde_json::to_value(called?.await)?) })
        };
        self.functions.push((name.into(), Arc::new(untyped)));
        self
    }

    pub(crate) fn add_to_linker(&self, linker: &mut Linker<HookCall>) -> wasmtime::Result<()> {
        if !is_foreign(&self.name) {
            bail!(
                "no grant would guard the interface {:?}; put it in a package of your own, as in \
                 acme:inventory/lookup@1.0.0",
                self.name
            );
        }
        let mut instance = linker.instance(&self.name)?;
        for (name, function) in &self.functions {
            let (path, function) = (format!("{name} in {}", self.name), function.clone());
            instance.func_new_async(name, move |store, signature, arguments, results| {
                let (path, function, context) =
                    (path.clone(), function.clone(), HookContext::of(store.data()));
                Box::new(async move {
                    let called = call(&*function, context, signature, arguments, results).await;
                    called
                        .map_err(|why| format_err!("its type for {path} is not the host's: {why}"))
                })
            })?;
        }
        Ok(())
    }
}

impl HookContext {
    fn of(call: &HookCall) -> Self {
        Self {
            hook: call.hook.name.to_string(),
            allocation: call.subject().alloc().map(|alloc| alloc.id.to_string()),
            task: call.subject().task_name().map(ToString::to_string),
        }
    }
}

async fn call(
    function: &Function,
    context: HookContext,
    signature: types::ComponentFunc,
    arguments: &[Val],
    results: &mut [Val],
) -> wasmtime::Result<()> {
    let arguments = match arguments {
        [] => Value::Null,
        _ => values::all_to_json(arguments)?,
    };
    let output = function(context, arguments).await?;
    if let Some(result) = values::payload_from_json(&output, signature.results().next())? {
        results.fill(*result);
    }
    Ok(())
}
