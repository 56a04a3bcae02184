//! Why hooks could not be installed.

use std::fmt::Display;

use piton_spec::id::HookName;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct LoadError(String);

impl LoadError {
    pub(crate) fn new(hook: &HookName, cause: impl Display) -> Self {
        Self(format!("cannot load hook \"{hook}\": {cause:#}"))
    }

    pub(crate) fn engine(cause: impl Display) -> Self {
        Self(format!("cannot set up hooks: {cause:#}"))
    }
}
