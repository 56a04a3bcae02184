//! Tools for whoever writes a hook: start a project, build it, test it and look inside it.

mod build;
mod cache;
mod inspect;
mod offline;
mod project;
mod testing;

use std::path::PathBuf;

pub use build::{build, newer_source};
pub use inspect::{Inspection, read_component};
pub use offline::Offline;
pub use project::{CASES_FILE, Language, create};
pub use testing::{Tester, Verdict, read_cases};

type Result<T = (), E = AuthorError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum AuthorError {
    #[error("{0:?} exists already; choose another name, or remove it")]
    Exists(PathBuf),
    #[error(
        "{0:?} is not a hook's folder, which holds Cargo.toml, hook.py, hook.js, hook.ts, \
         go.mod, hook.c or core.wasm; make one with `piton hook new`"
    )]
    NotAProject(PathBuf),
    #[error("{0:?} does not exist; make it with `piton hook build`")]
    NotBuilt(PathBuf),
    #[error("{what} is not installed; to get it: {install}")]
    Missing { what: &'static str, install: &'static str },
    #[error("{program} failed ({status})")]
    ToolFailed { program: &'static str, status: std::process::ExitStatus },
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Cases(#[from] piton_parser::FileError),
    #[error(transparent)]
    Load(#[from] piton_runtime::LoadError),
}

impl AuthorError {
    fn invalid(cause: impl std::fmt::Display) -> Self {
        Self::Invalid(cause.to_string())
    }
}
