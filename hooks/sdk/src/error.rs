//! What a point answers when it does not succeed.

use std::fmt;
use std::time::Duration;

use crate::Retry;
use crate::csi::StepError;

/// What a point returns, and most host functions.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// The agent calls again as soon as the obstacle may be gone, so this timer is only a fallback.
const BUSY_DELAY: Duration = Duration::from_secs(2);

/// Why a point or a host function did not succeed.
///
/// `?` turns text and the common I/O and parsing errors into [`Error::Failed`], but a full disk, a timeout
/// or a broken connection into [`Error::Recoverable`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Error {
    /// Trying again cannot help. A refused host function gives this.
    Failed(String),
    /// This attempt failed. A task is started again under its restart policy.
    Recoverable(String),
    /// Nothing failed, but the hook must wait. It is called again on a fresh instance.
    Retry(Retry),
}

impl Error {
    /// Trying again cannot help.
    pub fn failed(message: impl fmt::Display) -> Self {
        Self::Failed(message.to_string())
    }

    /// This attempt failed, and a later one may not.
    pub fn recoverable(message: impl fmt::Display) -> Self {
        Self::Recoverable(message.to_string())
    }

    /// Asks to be called again within `delay`. `piton alloc status` shows the reason.
    pub fn retry(reason: impl fmt::Display, delay: Duration) -> Self {
        let delay_ms = u32::try_from(delay.as_millis()).unwrap_or(u32::MAX);
        Self::Retry(Retry { reason: reason.to_string(), delay_ms })
    }

    /// Puts `subject: ` before the message, and keeps the kind.
    #[must_use]
    pub fn context(mut self, subject: impl fmt::Display) -> Self {
        let (Self::Failed(text)
        | Self::Recoverable(text)
        | Self::Retry(Retry { reason: text, .. })) = &mut self;
        *text = format!("{subject}: {text}");
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Failed(text)
        | Self::Recoverable(text)
        | Self::Retry(Retry { reason: text, .. })) = self;
        f.write_str(text)
    }
}

impl std::error::Error for Error {}

macro_rules! fails_with {
    ($($cause:ty),*) => {$(
        impl From<$cause> for Error {
            fn from(cause: $cause) -> Self {
                Self::failed(cause)
            }
        }
    )*};
}

fails_with!(
    &str,
    String,
    serde_json::Error,
    std::num::ParseIntError,
    std::str::Utf8Error,
    std::string::FromUtf8Error
);

/// A lack of space is recoverable, and so is EIO, which is all that WASI says of a failed write.
impl From<std::io::Error> for Error {
    fn from(cause: std::io::Error) -> Self {
        use std::io::ErrorKind::{ConnectionAborted, QuotaExceeded, StorageFull, TimedOut};
        const WASI_EIO: i32 = 29;
        if matches!(cause.kind(), StorageFull | QuotaExceeded) {
            Self::recoverable("no space is left; free some, or raise `secrets` for /secrets")
        } else if cause.raw_os_error() == Some(WASI_EIO) {
            Self::recoverable(
                "no space is left, or the disk has failed; free some, or raise `secrets` for /secrets",
            )
        } else if matches!(cause.kind(), ConnectionAborted | TimedOut) {
            Self::recoverable(cause)
        } else {
            Self::failed(cause)
        }
    }
}

/// A refusal fails, `busy` waits, and a plugin's error is recoverable.
impl From<StepError> for Error {
    fn from(error: StepError) -> Self {
        match error {
            StepError::Refused(reason) => Self::Failed(reason),
            StepError::Busy(reason) => Self::retry(reason, BUSY_DELAY),
            StepError::Plugin(status) => Self::Recoverable(status.message),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn context_keeps_the_kind_and_the_delay() {
        let busy = Error::from(StepError::Busy("in use".into())).context("data");
        assert_eq!(busy, Error::retry("data: in use", BUSY_DELAY));
        assert_eq!(Error::recoverable("b").context("a"), Error::recoverable("a: b"));
    }
}
