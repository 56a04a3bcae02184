//! Why a command failed, and the exit code that says so.

use std::io;
use std::path::PathBuf;

use piton_author::AuthorError;
use piton_parser::FileError;
use piton_spec::id::InvalidId;
use tonic::Code;

/// The exit codes of `docs/cli.md`. Commands that run a task exit with its code instead.
pub mod exit {
    pub const FAILED: u8 = 1;
    pub const USAGE: u8 = 2;
    pub const NOT_FOUND: u8 = 3;
    pub const NO_AGENT: u8 = 4;
    pub const NOT_STARTED: u8 = 5;
    pub const NOT_DEPLOYED: u8 = 6;
    /// What a shell reports for SIGPIPE.
    pub const CLOSED_PIPE: u8 = 141;

    /// A process's status as our own. One that does not fit must still read as a failure.
    pub fn of_task(code: i32) -> u8 {
        u8::try_from(code).unwrap_or(FAILED)
    }
}

pub type Outcome<T = ()> = Result<T, Failure>;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Usage(String),
    #[error("cannot reach an agent at {socket:?}: {cause}. {fix}")]
    NoAgent { socket: PathBuf, cause: io::Error, fix: &'static str },
    #[error("the connection to the agent was lost")]
    Disconnected,
    #[error("{}", .0.message())]
    Refused(Box<tonic::Status>),
    /// A job could not be placed, or failed before it started.
    #[error("{0}")]
    NotStarted(String),
    #[error("{0}")]
    NotDeployed(String),
    #[error("cannot write the output: {0}")]
    Output(io::Error),
    #[error("{0}")]
    Other(String),
    /// Everything has been said; only the code is left.
    #[error("exit code {0}")]
    Exit(u8),
}

impl Failure {
    pub fn other(cause: impl std::fmt::Display) -> Self {
        Self::Other(cause.to_string())
    }

    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Usage(_) => exit::USAGE,
            Self::NoAgent { .. } | Self::Disconnected => exit::NO_AGENT,
            Self::Refused(status) if status.code() == Code::NotFound => exit::NOT_FOUND,
            Self::NotStarted(_) => exit::NOT_STARTED,
            Self::NotDeployed(_) => exit::NOT_DEPLOYED,
            Self::Exit(code) => *code,
            Self::Refused(_) | Self::Output(_) | Self::Other(_) => exit::FAILED,
        }
    }

    pub fn from_output(cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::BrokenPipe => Self::Exit(exit::CLOSED_PIPE),
            _ => Self::Output(cause),
        }
    }

    /// Succeeds only if a task did.
    pub fn unless_zero(code: i32) -> Outcome {
        if code == 0 { Ok(()) } else { Err(Self::Exit(exit::of_task(code))) }
    }
}

impl From<InvalidId> for Failure {
    fn from(error: InvalidId) -> Self {
        Self::Usage(error.to_string())
    }
}

impl From<FileError> for Failure {
    fn from(error: FileError) -> Self {
        Self::other(error)
    }
}

impl From<AuthorError> for Failure {
    fn from(error: AuthorError) -> Self {
        Self::other(error)
    }
}

impl From<piton_api::Error> for Failure {
    fn from(error: piton_api::Error) -> Self {
        Self::other(error)
    }
}

impl From<tonic::Status> for Failure {
    fn from(status: tonic::Status) -> Self {
        // Only a status that was made on this side, from a transport error, has a source.
        match std::error::Error::source(&status) {
            Some(_) => Self::Disconnected,
            None => Self::Refused(Box::new(status)),
        }
    }
}
