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

/// Where a project has the SDK of any language but Rust. Each build writes it anew.
pub const SDK_DIR: &str = "generated/piton";
/// What a compiler for any other language has made.
pub const CORE_MODULE: &str = "core.wasm";

/// Names with their text.
pub type Files = &'static [(&'static str, &'static str)];

/// Cargo leaves a folder that holds a `Cargo.toml` out of a package, so some are stored under
/// another name.
macro_rules! embed {
    ($dir:literal: $($name:literal $(+ $suffix:literal)?),*) => {
        &[$(($name, include_str!(concat!($dir, "/", $name $(, $suffix)?)))),*]
    };
}

pub const WIT: Files = embed!("../../../wit":
    "context.wit", "csi.wit", "debts.wit", "documents.schema.json", "documents.wit", "effects.wit", "network.wit",
    "points.wit", "resources.wit", "spec.wit", "task.wit", "world.wit");
const RUST_SDK: Files = embed!("../../../hooks/sdk/src":
    "debts.rs", "document_types.rs", "documents.rs", "error.rs", "hook_resources.rs", "http.rs",
    "http_body.rs", "lib.rs", "patches.rs", "points.rs", "settings.rs");
const PYTHON_SDK: Files = embed!("../../../sdk/python/piton":
    "__init__.py", "_arguments.py", "_clients.py", "_config.py", "_errors.py", "_handles.py", "_host.py", "_points.py",
    "_preload.py", "http.py", "py.typed", "resources.py");
const TYPESCRIPT_SDK: Files = embed!("../../../sdk/typescript":
    "bindings.d.ts", "config.ts", "errors.ts", "fetch.ts", "handles.ts", "host.ts", "index.ts", "places.ts",
    "points.ts", "resources.ts");
const GO_SDK: Files = embed!("../../../sdk/go":
    "convert.go", "errors.go", "go.mod", "host.go", "internal/places/places.go", "internal/points/points.go",
    "piton.go", "resources.go", "transport/transport.go");
const TSCONFIG: Files = embed!("templates/js": "tsconfig.json");
const COMMON: Files = embed!("templates": "manifest.hcl", "tests.hcl", ".gitignore" + ".in");
const WORLD: Files = embed!("templates": "world.wit");

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum Language {
    Rust,
    Python,
    #[value(alias = "javascript")]
    Js,
    Ts,
    Go,
    C,
    #[value(skip)]
    Other,
}

impl Language {
    /// The language of the project in a folder.
    pub fn of(dir: &Path) -> Result<Self> {
        // A compiled hook.js may lie beside hook.ts.
        let marks = [
            ("Cargo.toml", Self::Rust),
            ("hook.py", Self::Python),
            ("hook.ts", Self::Ts),
            ("hook.js", Self::Js),
            ("go.mod", Self::Go),
            ("hook.c", Self::C),
            (CORE_MODULE, Self::Other),
        ];
        let found = marks.into_iter().find(|(name, _)| dir.join(name).is_file());
        found.map(|(_, language)| language).ok_or_else(|| AuthorError::NotAProject(dir.into()))
    }

    fn starter(self) -> Files {
        match self {
            Self::Rust => {
                embed!("templates/rust": "Cargo.toml" + ".in", "src/lib.rs", "sdk/Cargo.toml" + ".in")
            }
            Self::Python => {
                embed!("templates/python": "hook.py", "pyproject.toml", "requirements.txt")
            }
            Self::Js => embed!("templates/js": "hook.js", "package.json"),
            Self::Ts => embed!("templates/ts": "hook.ts", "package.json"),
            Self::Go => embed!("templates/go": "go.mod", "hook.go"),
            Self::C => embed!("templates/c": "hook.c"),
            Self::Other => &[],
        }
    }

    /// What belongs in the SDK's directory.
    pub fn sdk(self) -> Files {
        match self {
            Self::Python => PYTHON_SDK,
            Self::Js | Self::Ts => TYPESCRIPT_SDK,
            Self::Go => GO_SDK,
            Self::Rust | Self::C | Self::Other => &[],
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
    write(dir, language.starter())?;
    write(&dir.join(SDK_DIR), language.sdk())?;
    match language {
        Language::Rust => {
            write(&dir.join("sdk/src"), RUST_SDK)?;
            write_wit(&dir.join("sdk/wit"))
        }
        Language::C | Language::Other => {
            write(&dir.join("wit"), WORLD)?;
            write_wit(&dir.join(WIT_DEPENDENCY))
        }
        Language::Js | Language::Ts => write(dir, TSCONFIG),
        Language::Python | Language::Go => Ok(()),
    }
}

pub fn write_wit(dir: &Path) -> io::Result<()> {
    write(dir, WIT)
}

pub fn write(dir: &Path, files: &[(&str, &str)]) -> io::Result<()> {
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

    fn files_beneath(root: &Path, dir: &Path) -> Vec<String> {
        let paths =
            fs::read_dir(root.join(dir)).unwrap().map(|entry| dir.join(entry.unwrap().file_name()));
        let each = |path: std::path::PathBuf| match root.join(&path).is_dir() {
            true => files_beneath(root, &path),
            false => vec![path.display().to_string()],
        };
        paths.flat_map(each).collect()
    }

    #[test]
    fn every_file_of_the_wit_and_the_sdks_is_embedded() {
        for (dir, files) in [
            ("wit", WIT),
            ("hooks/sdk/src", RUST_SDK),
            ("sdk/python/piton", PYTHON_SDK),
            ("sdk/typescript", TYPESCRIPT_SDK),
            ("sdk/go", GO_SDK),
        ] {
            let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(dir);
            let mut names = files_beneath(&root, Path::new(""));
            names.sort();
            assert_eq!(names, files.iter().map(|(name, _)| *name).collect::<Vec<_>>());
        }
    }
}
