//! Why hooks could not be installed.

use std::fmt::Display;

use piton_spec::id::HookName;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct LoadError {
    message: String,
    /// Whether all that is wrong is an interface that the embedder does not offer.
    pub(crate) lacks_interface: bool,
}

impl LoadError {
    pub(crate) fn new(hook: &HookName, cause: impl Display) -> Self {
        Self { message: format!("cannot load hook \"{hook}\": {cause:#}"), lacks_interface: false }
    }

    pub(crate) fn engine(cause: impl Display) -> Self {
        Self { message: format!("cannot set up hooks: {cause:#}"), lacks_interface: false }
    }
}
