//! A variable's file, as `nomad var init` writes one.

use piton_spec::id::Namespace;
use piton_spec::variable::Variable;

use super::block::read_file;
use crate::SourceFile;
use crate::error::FileError;
use crate::lang::{self, loose};

/// Reads HCL or JSON. The path is empty if the file has none, and nothing is checked yet.
pub fn parse_variable(file: &SourceFile, namespace: &Namespace) -> Result<Variable, FileError> {
    file.guarded(|file| {
        let parse = if lang::is_json(&file.text) { loose::parse } else { lang::constants };
        let mut items = parse(&file.text).map_err(|problem| file.error(problem))?;
        items.iter_mut().for_each(|item| item.name.make_ascii_lowercase());
        let parsed = read_file(file, items, |block| {
            // What `var get` adds.
            for name in [
                "createindex",
                "modifyindex",
                "createtime",
                "modifytime",
                "create_index",
                "modify_index",
                "create_time",
                "modify_time",
            ] {
                block.take(name);
            }
            let written = block.get("namespace")?;
            Ok(Variable {
                namespace: written.unwrap_or_else(|| namespace.clone()),
                path: block.or_default("path")?,
                items: block.map("items")?,
            })
        });
        Ok(parsed?.value)
    })
}
