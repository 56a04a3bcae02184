//! Why the plugin cannot start or refuses a call, and the gRPC code for each reason.

use std::io::{self, ErrorKind};

use tonic::{Code, Status};

pub(super) type Result<T> = std::result::Result<T, Error>;

/// A failure of the bundled plugin.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An option or a request is wrong in itself.
    #[error("{0}")]
    Invalid(String),
    /// A volume, snapshot or node is unknown.
    #[error("{0}")]
    NotFound(String),
    /// A call is repeated with other arguments.
    #[error("{0}")]
    Conflict(String),
    /// Something else has to happen first.
    #[error("{0}")]
    Precondition(String),
    /// The same call will succeed later.
    #[error("{0}")]
    NotYet(String),
    /// Writes that had been accepted are gone.
    #[error("{0}")]
    DataLoss(String),
    /// No size satisfies a request.
    #[error("{0}")]
    Capacity(String),
    /// Another call works on the volume or snapshot with this id.
    #[error("another call is working on {0}; try again")]
    Busy(String),
    /// A listing cannot continue from this token.
    #[error("{0:?} is not a token of this listing; start again without one")]
    Token(String),
    /// A system call failed. The message names the action and the path.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match &error {
            Error::Invalid(_) => Code::InvalidArgument,
            Error::NotFound(_) => Code::NotFound,
            Error::Conflict(_) => Code::AlreadyExists,
            Error::Precondition(_) => Code::FailedPrecondition,
            Error::NotYet(_) => Code::Unavailable,
            Error::DataLoss(_) => Code::DataLoss,
            Error::Capacity(_) => Code::OutOfRange,
            Error::Busy(_) | Error::Token(_) => Code::Aborted,
            Error::Io(cause) => match cause.kind() {
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Code::ResourceExhausted,
                _ => Code::Internal,
            },
        };
        Self::new(code, error.to_string())
    }
}
