//! A job as an embedder submits it.

use std::path::Path;

use piton_parser::{JobInputs, SourceFile};

use crate::error::{Error, Result};

/// A job file's text, with values for its variables. Plain text converts into one.
#[derive(Debug, Clone)]
pub struct JobSource {
    pub(super) file: SourceFile,
    pub(super) inputs: JobInputs,
}

impl JobSource {
    /// Reads a job file. Its `file()` calls may read other files, relative to its directory.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let inputs = JobInputs { base_dir: path.parent().map(Into::into), ..JobInputs::default() };
        Ok(Self { file: SourceFile::read(path).map_err(Error::of)?, inputs })
    }

    /// Sets a variable, as `--var` does. A string stays text: a `${…}` in it is never filled in.
    #[must_use]
    pub fn var(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.inputs.vars.push((name.into(), value.into()));
        self
    }

    /// Reads variables from a file, as `--var-file` does. A later file wins, and [`JobSource::var`] wins over all.
    pub fn var_file(mut self, path: impl AsRef<Path>) -> Result<Self> {
        self.inputs.var_files.push(SourceFile::read(path.as_ref()).map_err(Error::of)?);
        Ok(self)
    }
}

/// A job that is given as text cannot read files.
impl From<String> for JobSource {
    fn from(text: String) -> Self {
        Self { file: SourceFile::new("<job>", text), inputs: JobInputs::default() }
    }
}

impl From<&str> for JobSource {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}
