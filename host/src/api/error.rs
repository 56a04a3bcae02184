//! The one error that callers see, whichever layer it came from.

use crate::agent::AgentError;
use crate::spec::FileError;
use crate::spec::id::InvalidId;
use crate::store::StoreError;
use crate::volumes::VolumeError;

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

macro_rules! kinds {
    ($($error:ty => $kind:ident,)*) => {$(
        #[doc(hidden)]
        impl From<$error> for Error {
            fn from(error: $error) -> Self {
                ErrorKind::$kind.because(error)
            }
        }
    )*};
}

kinds! {
    FileError => Invalid,
    InvalidId => Invalid,
    std::io::Error => Internal,
}

#[doc(hidden)]
impl From<AgentError> for Error {
    fn from(error: AgentError) -> Self {
        let kind = match error {
            AgentError::Volume(error) => return error.into(),
            AgentError::Invalid(_) | AgentError::Hooks(_) => ErrorKind::Invalid,
            AgentError::NotFound(_) => ErrorKind::NotFound,
            AgentError::Refused(_) => ErrorKind::Refused,
            AgentError::Store(StoreError::Closed) => ErrorKind::Unavailable,
            AgentError::Store(_) | AgentError::Io(_) => ErrorKind::Internal,
        };
        kind.because(error)
    }
}

#[doc(hidden)]
impl From<VolumeError> for Error {
    fn from(error: VolumeError) -> Self {
        use tonic::Code;
        let kind = match &error {
            VolumeError::Refused(_) => ErrorKind::Refused,
            VolumeError::NotFound(_) => ErrorKind::NotFound,
            VolumeError::Busy(..) => ErrorKind::Unavailable,
            VolumeError::Plugin { code, .. } => match code {
                Code::InvalidArgument | Code::OutOfRange => ErrorKind::Invalid,
                Code::NotFound => ErrorKind::NotFound,
                Code::Unavailable | Code::Aborted | Code::DeadlineExceeded => {
                    ErrorKind::Unavailable
                }
                _ => ErrorKind::Refused,
            },
            VolumeError::Store(_) | VolumeError::Io(_) => ErrorKind::Internal,
        };
        kind.because(error)
    }
}
