//! What a component exports and imports, read without compiling it.

use std::collections::BTreeMap;
use std::path::Path;

use bytes::Bytes;
use piton_runtime::capability::{NeededGrant, grant_syntax, needed_grants};
use piton_runtime::component::{Description, unversioned};
use piton_runtime::{self as hook, Point};
use piton_spec::blocks::BlockKind;
use serde::Serialize;
use sha2::{Digest, Sha256};
use wasmparser::component_types::ComponentEntityType;
use wasmparser::{Parser, Payload, ValidPayload, Validator, WasmFeatures};

use crate::project::COMPONENT_FILE;
use crate::{AuthorError, Result};

/// A function that each interpreter's core module exports.
const INTERPRETERS: &[(&str, &str)] = &[("Py_Initialize", "Python"), ("check_init", "JavaScript")];

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Inspection {
    /// This and the next two come from its manifest.
    pub name: Option<String>,
    pub version: Option<String>,
    pub summary: Option<String>,
    /// The blocks of job files that it owns.
    pub blocks: Vec<BlockKind>,
    /// The lines of the `grant` block that its manifest asks for.
    pub wants: Vec<String>,
    /// What pins it, if it was read from a registry.
    pub source: Option<String>,
    pub digest: String,
    pub size: u64,
    pub points: Vec<Point>,
    pub grants: Vec<NeededGrant>,
    /// The language of a guest that imports all that its world offers, whatever it calls.
    pub interpreter: Option<&'static str>,
    /// The functions of each interface.
    pub imports: BTreeMap<String, Vec<String>>,
    pub exports: Vec<String>,
}

/// Reads `builtin:NAME`, a file, or what was built in a project's folder.
pub fn read_component(source: &Path) -> Result<Bytes> {
    if let Some(name) = source.to_str().and_then(|text| text.strip_prefix("builtin:")) {
        return hook::builtin_component(name).map_err(AuthorError::Invalid);
    }
    let file = if source.is_dir() { source.join(COMPONENT_FILE) } else { source.into() };
    if source.is_dir() && !file.exists() {
        return Err(AuthorError::NotBuilt(file));
    }
    hook::read_component(&file)
        .map_err(|cause| AuthorError::Invalid(format!("cannot read {file:?}: {cause}")))
}

impl Inspection {
    /// Refuses whatever is not a hook.
    pub fn of(component: &[u8]) -> Result<Self> {
        let refuse = |why: &str| AuthorError::Invalid(format!("this is not a hook: {why}"));
        let Description { points, manifest, .. } =
            Description::of(component, &grant_syntax()).map_err(|why| refuse(&why))?;
        let mut found = Self {
            name: manifest.name,
            version: manifest.version,
            summary: manifest.summary,
            blocks: manifest.blocks,
            wants: manifest.wants.lines(),
            points: points.into_keys().collect(),
            ..Self::read(component).map_err(|error| refuse(&error.to_string()))?
        };
        let imports = found.imports.iter().map(|(name, it)| (unversioned(name), &it[..]));
        found.grants = needed_grants(&imports.collect());
        found.digest = format!("sha256:{}", hex::encode(Sha256::digest(component)));
        found.size = component.len() as u64;
        Ok(found)
    }

    /// Checks the structure, but no function's body.
    fn read(component: &[u8]) -> wasmparser::Result<Self> {
        let mut validator = Validator::new_with_features(WasmFeatures::all());
        let (mut found, mut depth) = (Self::default(), 0);
        for payload in Parser::new(0).parse_all(component) {
            let payload = payload?;
            let checked = validator.payload(&payload)?;
            match payload {
                Payload::Version { .. } => depth += 1,
                Payload::End(_) => depth -= 1,
                Payload::ComponentImportSection(imports) if depth == 1 => {
                    for import in imports {
                        found.imports.insert(import?.name.name.into(), Vec::new());
                    }
                }
                Payload::ComponentExportSection(exports) if depth == 1 => {
                    for export in exports {
                        found.exports.push(export?.name.name.into());
                    }
                }
                Payload::ExportSection(exports) => {
                    for export in exports {
                        let name = export?.name;
                        let known = INTERPRETERS.iter().find(|(function, _)| *function == name);
                        found.interpreter = found.interpreter.or(known.map(|(_, it)| *it));
                    }
                }
                _ => {}
            }
            let (ValidPayload::End(types), 0) = (checked, depth) else { continue };
            for (name, functions) in &mut found.imports {
                let import = types.component_item_for_import(name).map(|item| item.ty);
                let Some(ComponentEntityType::Instance(id)) = import else { continue };
                let items = types[id].exports.iter();
                let items = items.filter(|(_, it)| matches!(it.ty, ComponentEntityType::Func(_)));
                functions.extend(items.map(|(name, _)| name.clone()));
            }
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grants_of(builtin: &str) -> Vec<String> {
        let found = Inspection::of(&hook::builtin_component(builtin).unwrap()).unwrap();
        found.grants.iter().map(|it| it.setting.split(' ').next().unwrap().into()).collect()
    }

    #[test]
    fn grants_follow_from_functions_and_not_from_interfaces() {
        // It imports `task-control` for `restart` alone, and `csi` for a type.
        assert_eq!(grants_of("plugin-supervisor"), ["env", "mounts", "restart", "plugins"]);
        assert_eq!(grants_of("policy"), [""; 0]);
    }

    #[test]
    fn what_is_not_a_hook_is_refused_with_the_reason() {
        let why = |bytes: &[u8]| Inspection::of(bytes).err().unwrap().to_string();
        assert!(why(b"\0asm\x01\0\0\0").contains("core module"));
        assert!(why(b"\0asm\x0d\0\x01\0").contains("exports no point"));
        assert!(why(b"text").contains("not a WebAssembly component"));
        assert!(why(&hook::builtin_component("csi").unwrap()[..999]).contains("end-of-file"));
    }
}
