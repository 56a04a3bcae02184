//! Why a request to a node, or the start of a task, failed.

use piton_runtime::{Failure, FailureKind, LoadError};
use piton_state::data_dir::DataDirError;
use piton_state::store::StoreError;
use piton_volumes::VolumeError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request is wrong in itself.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    /// A hook, the config or the agent's state does not allow it.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Volume(#[from] VolumeError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Hooks(#[from] LoadError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl From<DataDirError> for Error {
    fn from(error: DataDirError) -> Self {
        match error {
            DataDirError::Io(error) => Self::Io(error),
            DataDirError::NotText(_) => Self::Invalid(error.to_string()),
            DataDirError::InUse(_) | DataDirError::Foreign(_) => Self::Refused(error.to_string()),
        }
    }
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{cause}")]
pub struct StartFailure {
    pub cause: String,
    pub recoverable: bool,
}

impl StartFailure {
    /// Trying again cannot help.
    pub fn fatal(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), recoverable: false }
    }

    pub fn recoverable(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), recoverable: true }
    }
}

impl From<Failure> for StartFailure {
    fn from(failure: Failure) -> Self {
        Self { cause: failure.to_string(), recoverable: failure.kind != FailureKind::Fatal }
    }
}

impl From<std::io::Error> for StartFailure {
    fn from(error: std::io::Error) -> Self {
        Self::recoverable(error)
    }
}
