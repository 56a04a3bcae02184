//! A file that appears whole or not at all, in a directory that only the agent's user can enter.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

pub struct Draft {
    file: NamedTempFile,
    path: PathBuf,
}

impl Draft {
    pub fn new(path: &Path) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(dir_of(path))?;
        Ok(Self { file: NamedTempFile::new_in(dir_of(path))?, path: path.to_owned() })
    }

    pub fn file(&self) -> &File {
        self.file.as_file()
    }

    /// Gives the file its name, durably.
    pub fn finish(self) -> io::Result<()> {
        self.file().sync_all()?;
        self.file.persist(&self.path)?;
        File::open(dir_of(&self.path))?.sync_all()
    }
}

fn dir_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}
