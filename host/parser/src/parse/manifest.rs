//! A hook's manifest.

use std::path::Path;

use piton_spec::blocks::{BlockKind, Level, is_parsers};
use piton_spec::hook::GrantSyntax;
use piton_spec::manifest::{Manifest, StorageBlock};

use super::block::{Block, read_file};
use super::checked::{period, size};
use super::convert::Keyword;
use super::{hook, owned};
use crate::SourceFile;
use crate::error::{FileError, Result, quoted, refuse};
use crate::lang::loose;

impl Keyword for Level {}

/// Reads a manifest in HCL without expressions, or in JSON.
pub fn parse_manifest(file: &SourceFile, grants: &[GrantSyntax]) -> Result<Manifest, FileError> {
    let file = file.normalised()?;
    let items = loose::parse(&file.text).map_err(|problem| file.error(problem))?;
    Ok(read_file(&file, items, |block| manifest(block, grants))?.value)
}

fn manifest(block: &mut Block, grants: &[GrantSyntax]) -> Result<Manifest> {
    let wants = block.one("wants", |block| hook::grants(block, Path::new(""), grants))?;
    let manifest = Manifest {
        name: Some(block.require("name")?),
        version: block.get("version")?,
        summary: block.get("summary")?,
        order: block.number("order", i32::MIN..=i32::MAX)?,
        on_failure: block.get("on_failure")?,
        timeout: period(block, "timeout")?,
        cleanup_wait: block.get("cleanup_wait")?,
        memory_bytes: size(block, "memory")?,
        wants: wants.unwrap_or_default(),
        blocks: block.labelled("block", kinds)?.concat(),
        only_with: block.or_default("only_with")?,
    };
    block.finish()?;
    let is_known = |name: &&String| {
        name.parse::<StorageBlock>().is_ok() || manifest.blocks.iter().any(|it| it.name == **name)
    };
    if let Some(name) = manifest.only_with.iter().find(|name| !is_known(name)) {
        let shown = quoted(name);
        refuse!(
            block.place("only_with"),
            "the hook does not own the block {shown}",
            "name one that it owns, or volume, volume_mount or csi_plugin"
        );
    }
    Ok(manifest)
}

fn kinds(name: String, block: &mut Block) -> Result<Vec<BlockKind>> {
    let (shown, at) = (quoted(&name), block.at);
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
    if !name.starts_with(|c: char| c.is_ascii_lowercase()) || !name.chars().all(is_plain) {
        refuse!(
            at,
            "{shown} is not a block's name",
            "use a-z, 0-9 and `_`, and start with a letter"
        );
    }
    let mut levels: Vec<Level> = block.require("levels")?;
    levels.sort();
    levels.dedup();
    if levels.is_empty() {
        refuse!(block.place("levels"), "`levels` is empty", "name one, such as \"group\"");
    }
    if let Some(level) = levels
        .iter()
        .find(|level| owned::is_reserved(**level, &name) && !is_parsers(**level, &name))
    {
        refuse!(at, "Piton itself reads {shown} in a {level} block", "choose another name");
    }
    Ok(levels.into_iter().map(|level| BlockKind { name: name.clone(), level }).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_with_names_an_own_block_or_one_about_storage() {
        let read = |names: &str| {
            let text = format!(
                "name = \"a\"\nblock \"own\" {{ levels = [\"task\"] }}\nonly_with = {names}"
            );
            parse_manifest(&SourceFile::new("manifest.hcl", &text), &[])
        };
        let manifest = read(r#"["own", "csi_plugin"]"#).unwrap();
        assert_eq!(Vec::from_iter(manifest.storage_blocks()), [StorageBlock::CsiPlugin]);
        let error = read(r#"["service"]"#).unwrap_err().to_string();
        assert!(
            error.starts_with(r#"manifest.hcl:3:1: the hook does not own the block "service""#),
            "{error}"
        );
    }
}
