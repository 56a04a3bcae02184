//! An embedder's own WIT interfaces.
//!
//! Values cross by way of serde, so that no type of wasmtime's is part of the library's API.

mod handles;
mod values;

use std::sync::Weak;

use futures::future::BoxFuture;
use piton_spec::hook::{GrantForm, Grants};
use serde_json::{Value, json};
use wasmtime::component::{Linker, Val, types};
use wasmtime::{StoreContextMut, bail, format_err};

pub use self::handles::{Resolved, ResolvedTask, ResolvedVolume};
use super::{Capability, Imports, NeededGrant};
use crate::call::HookCall;
use crate::component::{is_foreign, unversioned};
use crate::grant::Grant;
use crate::point::Point;
use crate::subject::Subject;
use crate::tape::BAD_STUB;
use crate::tape::wire::{Outcome, ToJson};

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
        let with_functions = imports.iter().filter(|(_, functions)| !functions.is_empty());
        let foreign = with_functions.map(|(name, _)| name).filter(|name| is_foreign(name));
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

/// It takes its arguments as one array, or null if there are none. The error is a mismatch of types.
pub type Function =
    dyn Fn(Caller, Value) -> BoxFuture<'static, Result<Value, String>> + Send + Sync;

/// An interface that an embedder offers.
#[derive(Clone)]
pub struct Extension {
    pub name: String,
    /// The embedder's side owns them, so that one which holds the agent makes no cycle.
    pub functions: Vec<(String, Weak<Function>)>,
}

/// Which call of which hook is calling.
pub struct Caller {
    pub hook: String,
    pub point: Point,
    pub namespace: Option<String>,
    pub job: Option<String>,
    pub allocation: Option<String>,
    pub task: Option<String>,
}

impl Caller {
    fn of(call: &HookCall) -> Self {
        let (subject, job) = (call.subject(), call.subject().job());
        let namespace = match subject {
            Subject::VolumeCall(request, _) => Some(&request.namespace),
            _ => job.as_ref().map(|job| &job.header.namespace),
        };
        Self {
            hook: call.hook.name.to_string(),
            point: call.request.point,
            namespace: namespace.map(ToString::to_string),
            job: job.map(|job| job.header.id.to_string()),
            allocation: subject.alloc().map(|alloc| alloc.id.to_string()),
            task: subject.task_name().map(ToString::to_string),
        }
    }
}

impl Extension {
    /// One that has nothing behind its functions.
    pub(crate) fn of_stubs(name: &str, functions: &[String]) -> Self {
        let nothing = Weak::<fn(Caller, Value) -> BoxFuture<'static, Result<Value, String>>>::new;
        Self {
            name: name.into(),
            functions: functions.iter().map(|it| (it.clone(), nothing() as _)).collect(),
        }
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
            let stub = format!("{}.{name}", unversioned(&self.name));
            instance.func_new_async(name, move |store, signature, arguments, results| {
                let (path, stub, function) = (path.clone(), stub.clone(), function.upgrade());
                Box::new(async move {
                    let is_test = store.data().tape.is_test();
                    if function.is_none() && !is_test {
                        bail!("the agent has shut down");
                    }
                    let called =
                        call(function.as_deref(), &stub, store, signature, arguments, results)
                            .await;
                    called.map_err(|why| match is_test {
                        true => format_err!("{path}: {why}"),
                        false => format_err!("its type for {path} is not the host's: {why}"),
                    })
                })
            })?;
        }
        Ok(())
    }
}

/// A hook imports what the program that runs it does not offer.
#[derive(Debug, thiserror::Error)]
#[error(
    "it imports {0}; offer that with `Builder::interface`, or remove the hook, or set `on_failure = \"ignore\"` in its block"
)]
pub struct NotOffered(String);

impl NotOffered {
    /// For an import with these functions that could not be linked.
    pub(crate) fn new(import: &str, functions: &[String], offered: &[Extension]) -> Self {
        let Some(nearest) = offered.iter().find(|it| unversioned(&it.name) == unversioned(import))
        else {
            return Self(format!("{import}, which this program does not offer"));
        };
        let is_offered = |name: &&String| nearest.functions.iter().any(|(it, _)| it == *name);
        Self(match functions.iter().find(|name| !is_offered(name)) {
            Some(function) => {
                format!("the function {function} of {import}, which this program does not offer")
            }
            None => format!("{import}, and this program offers {}", nearest.name),
        })
    }
}

/// Without a `function`, the stub of this `name` answers.
async fn call(
    function: Option<&Function>,
    name: &str,
    mut store: StoreContextMut<'_, HookCall>,
    signature: types::ComponentFunc,
    arguments: &[Val],
    results: &mut [Val],
) -> wasmtime::Result<()> {
    let mut resolved = Vec::new();
    for handle in values::handles(arguments) {
        resolved.push(serde_json::to_value(handles::resolve(&mut store, handle).await?)?);
    }
    let arguments = match arguments {
        [] => Value::Null,
        _ => values::all_to_json(arguments, &mut resolved.into_iter())?,
    };
    let named = signature.params().zip(arguments.as_array().into_iter().flatten());
    let named: Vec<(_, &dyn ToJson)> = named.map(|((name, _), value)| (name, value as _)).collect();
    let exchange = store.data().tape.begin(name, &named);
    exchange.hang_if_asked().await;

    let kind = signature.results().next();
    let can_fail = matches!(kind, Some(types::Type::Result(_)));
    let result = match function {
        Some(function) => {
            let output = function(Caller::of(store.data()), arguments)
                .await
                .map_err(wasmtime::Error::msg)?;
            exchange.record(|| match (output.get("Ok"), output.get("Err")) {
                (Some(value), _) if can_fail => Ok(value.clone()),
                (_, Some(error)) if can_fail => Err(error.clone()),
                _ => Ok(output.clone()),
            });
            values::payload_from_json(&output, kind)?
        }
        None => {
            let read = |outcome: Outcome| {
                let output = match outcome {
                    _ if can_fail => json!(outcome),
                    Ok(value) => value,
                    Err(_) => return Err("this function cannot fail".into()),
                };
                values::payload_from_json(&output, kind).map_err(|why| why.to_string())
            };
            exchange.read_stub(read).ok_or_else(|| format_err!(BAD_STUB))?
        }
    };
    result.into_iter().for_each(|result| results.fill(*result));
    Ok(())
}
