//! One template: its text, its result and its file.

use std::fs::File;
use std::io::Read;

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
}

fn read(path: &str) -> Result<String> {
    let mut bytes = Vec::new();
    let length = File::open(path)?.take(MAX_SOURCE_BYTES + 1).read_to_end(&mut bytes)?;
    if length as u64 > MAX_SOURCE_BYTES {
        return Err(format!("it is longer than {MAX_SOURCE_BYTES} bytes").into());
    }
    Ok(String::from_utf8(bytes)?)
}
