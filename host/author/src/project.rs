//! The files that a new hook starts with.

use std::path::Path;
use std::{fs, io};

use piton_os::Context;

use crate::{AuthorError, Result};

/// What `piton hook build` leaves in a project.
pub const COMPONENT_FILE: &str = "hook.wasm";
pub const MANIFEST_FILE: &str = "manifest.hcl";
pub const CASES_FILE: &str = "tests.hcl";

/// Where WIT tools look for the package that a project's world uses.
pub const WIT_DEPENDENCY: &str = "wit/deps/piton-hook";

/// Names with their text.
type Files = &'static [(&'static str, &'static str)];

/// Cargo leaves a folder that holds a `Cargo.toml` out of a package, so some are stored under
/// another name.
macro_rules! embed {
    ($dir:literal: $($name:literal $(+ $suffix:literal)?),*) => {
        &[$(($name, include_str!(concat!($dir, "/", $name $(, $suffix)?)))),*]
    };
}

const WIT: Files = embed!("../../../wit":
    "context.wit", "csi.wit", "debts.wit", "documents.schema.json", "documents.wit", "effects.wit", "network.wit",
    "points.wit", "resources.wit", "spec.wit", "task.wit", "world.wit");
const SDK: Files = embed!("../../../hooks/sdk/src":
    "debts.rs", "document_types.rs", "documents.rs", "error.rs", "hook_resources.rs", "http.rs",
    "http_body.rs", "lib.rs", "patches.rs", "points.rs", "settings.rs");
const COMMON: Files = embed!("templates": "manifest.hcl", "tests.hcl", ".gitignore" + ".in");
const WORLD: Files = embed!("templates": "world.wit");

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum Language {
    Rust,
    Python,
    #[value(alias = "javascript")]
    Js,
    C,
}

impl Language {
    /// The language of the project in a folder.
    pub fn of(dir: &Path) -> Result<Self> {
        let is_used = |language: &Self| {
            language.files().first().is_some_and(|(name, _)| dir.join(name).is_file())
        };
        let found = <Self as clap::ValueEnum>::value_variants().iter().copied().find(is_used);
        found.ok_or_else(|| AuthorError::NotAProject(dir.into()))
    }

    /// The first one marks a project in this language.
    fn files(self) -> Files {
        match self {
            Self::Rust => {
                embed!("templates/rust": "Cargo.toml" + ".in", "src/lib.rs", "sdk/Cargo.toml" + ".in")
            }
            Self::Python => embed!("templates/python": "hook.py"),
            Self::Js => embed!("templates/js": "hook.js"),
            Self::C => embed!("templates/c": "hook.c"),
        }
    }
}

/// Makes a project in a new folder, whole or not at all.
pub fn create(dir: &Path, language: Language) -> Result {
    match fs::create_dir(dir) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            return Err(AuthorError::Exists(dir.into()));
        }
        created => created.context(format_args!("create {dir:?}"))?,
    }
    Ok(fill(dir, language).inspect_err(|_| _ = fs::remove_dir_all(dir))?)
}

fn fill(dir: &Path, language: Language) -> io::Result<()> {
    write(dir, COMMON)?;
    write(dir, language.files())?;
    if let Language::Rust = language {
        write(&dir.join("sdk/src"), SDK)?;
        write_wit(&dir.join("sdk/wit"))
    } else {
        write(&dir.join("wit"), WORLD)?;
        write_wit(&dir.join(WIT_DEPENDENCY))
    }
}

pub fn write_wit(dir: &Path) -> io::Result<()> {
    write(dir, WIT)
}

fn write(dir: &Path, files: Files) -> io::Result<()> {
    files.iter().try_for_each(|(name, text)| {
        let path = dir.join(name);
        let write = || {
            path.parent().map(fs::create_dir_all).transpose()?;
            fs::write(&path, text)
        };
        write().context(format_args!("write {path:?}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_of_the_wit_and_the_sdk_is_embedded() {
        for (dir, files) in [("../../wit", WIT), ("../../hooks/sdk/src", SDK)] {
            let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(dir)).unwrap();
            let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name()).collect();
            names.sort();
            assert_eq!(names, files.iter().map(|(name, _)| *name).collect::<Vec<_>>());
        }
    }
}
