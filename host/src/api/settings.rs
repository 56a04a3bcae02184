//! Where an agent's config comes from, at its start and at each reload.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::error::Result;
use crate::spec::config::Config;
use crate::spec::hook::{HookSpec, Source};
use crate::spec::id::HookName;
use crate::spec::{FileError, Parsed, SourceFile, parse_config};

#[derive(Default)]
pub enum Origin {
    #[default]
    Defaults,
    Text(String),
    File(PathBuf),
}

#[derive(Default)]
pub struct Settings {
    pub origin: Origin,
    /// An embedder's components, by the name of their hook.
    pub components: BTreeMap<String, Source>,
}

/// Relative paths in the file start from its directory.
pub fn read_config(path: &Path) -> Result<Parsed<Config>, FileError> {
    let mut parsed =
        parse_config(&SourceFile::read(path)?, &absolute(path.parent().unwrap_or(path)))?;
    parsed.value.file = Some(absolute(path));
    Ok(parsed)
}

fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(Path::new(".").join(path)).unwrap_or_else(|_| path.into())
}

impl Settings {
    pub fn load(&self) -> Result<Config> {
        let Parsed { value: mut config, warnings } = match &self.origin {
            Origin::Defaults => Parsed { value: Config::default(), warnings: Vec::new() },
            Origin::Text(text) => {
                parse_config(&SourceFile::new("<config>", text), &absolute(Path::new(".")))?
            }
            Origin::File(path) => read_config(path)?,
        };
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        for (name, source) in &self.components {
            let (name, source) = (HookName::new(name)?, Some(source.clone()));
            match config.hooks.iter_mut().find(|block| block.name == name) {
                Some(block) => block.source = source,
                None => config.hooks.push(HookSpec { source, ..HookSpec::named(name) }),
            }
        }
        Ok(config)
    }
}
