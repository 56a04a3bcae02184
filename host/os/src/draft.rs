//! Files that appear whole or not at all.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// A file that only its owner can read, under a name that starts with a dot until it is finished.
pub struct Draft {
    file: NamedTempFile,
    path: PathBuf,
}

impl Draft {
    /// Makes the directory too, if it is missing.
    pub fn new(path: &Path) -> io::Result<Self> {
        Self::within(dir_of(path), path)
    }

    /// Keeps the draft in another directory of the same file system, such as one that is cleared
    /// after a crash.
    pub fn within(dir: &Path, path: &Path) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        Ok(Self { file: NamedTempFile::new_in(dir)?, path: path.to_owned() })
    }

    pub fn file(&self) -> &File {
        self.file.as_file()
    }

    pub fn with(self, bytes: &[u8]) -> io::Result<Self> {
        self.file().write_all(bytes).map(|()| self)
    }

    /// Gives the file its name, so that it outlasts a power cut.
    pub fn finish(self) -> io::Result<()> {
        self.file().sync_all()?;
        self.file.persist(&self.path)?;
        sync_dir(dir_of(&self.path))
    }

    /// Gives the file its name, so that it outlasts the process.
    pub fn finish_unsynced(self) -> io::Result<()> {
        Ok(self.file.persist(&self.path).map(drop)?)
    }
}

pub fn sync_dir(dir: &Path) -> io::Result<()> {
    File::open(dir)?.sync_all()
}

fn dir_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}
