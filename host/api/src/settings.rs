//! Where an agent's config comes from, at its start and at each reload.

use std::collections::BTreeMap;
use std::path::PathBuf;

use piton_parser::{Parsed, SourceFile, parse_config, read_config};
use piton_runtime::capability::grant_syntax;
use piton_spec::config::Config;
use piton_spec::hook::{HookSpec, Source};
use piton_spec::id::HookName;

use crate::error::{Error, ErrorKind, Result};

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

impl Settings {
    pub fn load(&self) -> Result<Config> {
        let Parsed { value: mut config, warnings } = match &self.origin {
            Origin::Defaults => Parsed { value: Config::default(), warnings: Vec::new() },
            Origin::Text(text) => {
                let dir = std::env::current_dir().unwrap_or_else(|_| ".".into());
                parse_config(&SourceFile::new("<config>", text), &dir, &grant_syntax())
                    .map_err(Error::of)?
            }
            Origin::File(path) => read_config(path, &grant_syntax()).map_err(Error::of)?,
        };
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        for (name, source) in &self.components {
            let (name, source) = (HookName::new(name).map_err(Error::of)?, Some(source.clone()));
            match config.hooks.iter_mut().find(|block| block.name == name) {
                Some(block) if block.source.is_some() => {
                    return Err(ErrorKind::Invalid.because(format!(
        "hook \"{name}\" has a component from the program and a `source` in the config; remove one of them"
    )));
                }
                Some(block) => block.source = source,
                None => config.hooks.push(HookSpec { source, ..HookSpec::named(name) }),
            }
        }
        Ok(config)
    }
}
