//! The one error that callers see, whichever layer it came from.

use piton_parser::FileError;
use piton_spec::id::InvalidId;
use piton_state::store::StoreError;
use piton_volumes::{Code, VolumeError};

/// Why a call failed. It displays as the cause and, where there is one, the fix.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What a caller can do about an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file, an id or an argument is wrong.
    Invalid,
    /// There is no such job, allocation, task, volume or plugin.
    NotFound,
    /// A hook, a plugin, the config or the current state does not allow it.
    Refused,
    /// Something that it needs is not ready. Trying again later may work.
    Unavailable,
    /// The disk or the system failed.
    Internal,
}

/// What the agent's calls return.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// What can be done about it.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl ErrorKind {
    pub(super) fn because(self, cause: impl std::fmt::Display) -> Error {
        Error { kind: self, message: cause.to_string() }
    }
}

impl Error {
    pub(crate) fn of(cause: impl Cause) -> Self {
        cause.kind().because(cause)
    }
}

/// An error of a lower layer. A `From` would make its type part of the library's API.
pub(crate) trait Cause: std::fmt::Display {
    fn kind(&self) -> ErrorKind;
}

impl Cause for FileError {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Invalid
    }
}

impl Cause for InvalidId {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Invalid
    }
}

impl Cause for std::io::Error {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Internal
    }
}

impl Cause for piton_lifecycle::Error {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::Invalid(_) | Self::Hooks(_) => ErrorKind::Invalid,
            Self::NotFound(_) | Self::Volume(VolumeError::NotFound(_)) => ErrorKind::NotFound,
            Self::Refused(_) | Self::Volume(VolumeError::Refused(_)) => ErrorKind::Refused,
            Self::Store(StoreError::Closed) | Self::Volume(VolumeError::Busy(..)) => {
                ErrorKind::Unavailable
            }
            Self::Volume(VolumeError::Plugin { code, .. }) => match code {
                Code::InvalidArgument | Code::OutOfRange => ErrorKind::Invalid,
                Code::NotFound => ErrorKind::NotFound,
                Code::Unavailable | Code::Aborted | Code::DeadlineExceeded => {
                    ErrorKind::Unavailable
                }
                _ => ErrorKind::Refused,
            },
            Self::Store(_) | Self::Io(_) | Self::Volume(_) => ErrorKind::Internal,
        }
    }
}
