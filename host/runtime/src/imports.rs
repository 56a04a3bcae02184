//! Joins a compiled component's imports to the host's functions, or says why it cannot.

use std::borrow::Cow;

use piton_spec::hook::Grants;
use wasmtime::component::types::ComponentItem;
use wasmtime::component::{Component, InstancePre};
use wasmtime::format_err;

use crate::call::HookCall;
use crate::capability;
use crate::capability::extension::{Extension, NotOffered};
use crate::component::{is_foreign, unversioned};
use crate::engine::Engine;

/// Each import with the names of its functions. One that holds only types is left out.
pub fn with_functions(component: &Component) -> Vec<(String, Vec<String>)> {
    let (engine, kind) = (component.engine(), component.component_type());
    let imports = kind.imports(engine).filter_map(|(name, import)| {
        let functions: Vec<_> = match import.ty {
            ComponentItem::ComponentInstance(instance) => {
                let exports = instance.exports(engine);
                let functions =
                    exports.filter(|(_, it)| matches!(it.ty, ComponentItem::ComponentFunc(_)));
                functions.map(|(name, _)| name.to_owned()).collect()
            }
            _ => Vec::new(),
        };
        (!functions.is_empty()).then(|| (name.to_owned(), functions))
    });
    imports.collect()
}

/// In a test case, stubs answer for an embedder's interfaces.
pub fn link(
    engine: &Engine,
    component: &Component,
    grants: &Grants,
    is_test: bool,
) -> wasmtime::Result<InstancePre<HookCall>> {
    let imports = with_functions(component);
    let mut linker = Cow::Borrowed(&engine.linker);
    for (name, functions) in imports.iter().filter(|(name, _)| is_test && is_foreign(name)) {
        Extension::of_stubs(name, functions).add_to_linker(linker.to_mut())?;
    }
    let instance = linker.instantiate_pre(component).map_err(|error| {
        let said = error.to_string();
        match imports.iter().find(|(name, _)| said.contains(name)) {
            Some((name, functions)) if is_foreign(name) => {
                NotOffered::new(name, functions, &engine.extensions).into()
            }
            Some((name, _)) => format_err!(
                "it needs a newer Piton: it imports more of {name} than this one offers ({})",
                error.chain().nth(1).map(ToString::to_string).unwrap_or_default()
            ),
            None => error,
        }
    })?;
    for (name, _) in &imports {
        let mut capabilities = capability::ALL.iter();
        capabilities
            .try_for_each(|it| it.check_import(unversioned(name), grants))
            .map_err(wasmtime::Error::msg)?;
    }
    Ok(instance)
}
