//! One template: its text, its result and its file.

use std::fs::File;
use std::io::{Read, Write};

use piton_hook::{Result, Task, documents};
use piton_hook_common::file::{self, Access};
use piton_hook_common::paths;

use crate::language::{self, Options, World};
use crate::sources::Sources;

const MAX_SOURCE_BYTES: u64 = 1 << 20;
/// Stands for a cause, which may quote the source.
const SECRET_CAUSE: &str = "it cannot be rendered, and the cause is hidden since the source is under \
    secrets/; check that line's actions, or choose delimiters that it does not hold";

pub struct Template {
    pub block: documents::Template,
    /// As this hook sees it.
    pub path: String,
    access: Access,
    is_strict: bool,
}

pub struct Rendered {
    pub bytes: Vec<u8>,
    pub is_secret: bool,
    /// A digest of what it read that can change, if it read any such thing.
    pub inputs: Option<String>,
}

impl Template {
    pub fn all(task: &Task) -> Result<Vec<Self>> {
        let both = documents::blocks::<documents::Template>("template")?
            .into_iter()
            .zip(task.spec().templates());
        let one =
            |(block, spec): (documents::Block<documents::Template>, piton_hook::spec::Template)| {
                let path = paths::resolve(&block.body.destination, |text| task.expand(text))?;
                let access = Access { mode: spec.perms(), uid: spec.uid(), gid: spec.gid() };
                Ok(Self { block: block.body, path, access, is_strict: spec.error_on_missing_key() })
            };
        both.map(one).collect()
    }

    /// Says which template an error is about.
    pub fn blamed<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome
            .map_err(|error| error.context(format_args!("template {:?}", self.block.destination)))
    }

    /// If a source lacks something or is down, the answer is `retry`.
    pub fn render(&self, task: &Task, sources: &Sources) -> Result<Rendered> {
        let source = self
            .block
            .source
            .as_ref()
            .map(|it| paths::resolve(it, |text| task.expand(text)))
            .transpose()?;
        let text = match &source {
            Some(path) => {
                read(path).map_err(|error| error.context(format_args!("cannot read {path}")))?
            }
            None => self.block.data.clone().unwrap_or_default(),
        };
        let has_secret_text = source.is_some_and(|path| path.starts_with("/secrets/"));
        let (open, close, reader) =
            (&self.block.left_delimiter, &self.block.right_delimiter, sources.reader());
        let bytes = language::render(
            &text,
            &Options { open, close, strict: self.is_strict, world: &reader },
        );
        let bytes = bytes.map_err(|error| match has_secret_text {
            true => reader.error(format!("line {}: {SECRET_CAUSE}", error.line)),
            false => reader.error(error.to_string()),
        })?;
        Ok(Rendered {
            bytes,
            is_secret: has_secret_text || reader.has_given_secret(),
            inputs: reader.digest(),
        })
    }

    pub fn write(&self, bytes: &[u8]) -> Result {
        file::replace(&self.path, bytes, self.access)
    }

    /// A container that binds this very file would keep seeing one that had been replaced.
    pub fn rewrite(&self, task: &Task, bytes: &[u8]) -> Result {
        let groups = documents::job()?.group.into_values();
        let binds = groups.flat_map(|it| it.task).filter(|(name, _)| *name == task.name());
        let is_it = |source: &str| {
            paths::resolve(source, |it| task.expand(it)).is_ok_and(|it| it == self.path)
        };
        let is_bound = binds.flat_map(|(_, it)| it.config.mount).any(|it| is_it(&it.source));
        if !is_bound || !std::fs::symlink_metadata(&self.path).is_ok_and(|it| it.is_file()) {
            return self.write(bytes);
        }
        let mut file = File::options().write(true).open(&self.path)?;
        file.write_all(bytes)?;
        Ok(file.set_len(bytes.len() as u64)?)
    }
}

fn read(path: &str) -> Result<String> {
    let mut bytes = Vec::new();
    let file = File::open(path).map_err(|error| error.kind().to_string())?;
    let length = file.take(MAX_SOURCE_BYTES + 1).read_to_end(&mut bytes)?;
    if length as u64 > MAX_SOURCE_BYTES {
        return Err(format!("it is longer than {MAX_SOURCE_BYTES} bytes").into());
    }
    Ok(String::from_utf8(bytes).map_err(|_| "it is not UTF-8; save it so")?)
}
