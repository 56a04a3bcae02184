//! The library's errors as gRPC statuses.

use tonic::{Code, Status};

use crate::{Error, ErrorKind};

pub fn status(error: Error) -> Status {
    let code = match error.kind() {
        ErrorKind::Invalid => Code::InvalidArgument,
        ErrorKind::NotFound => Code::NotFound,
        ErrorKind::Refused => Code::FailedPrecondition,
        ErrorKind::Unavailable => Code::Unavailable,
        ErrorKind::Internal => Code::Internal,
    };
    // The message travels in a header, whose size clients limit.
    let mut message = error.to_string();
    if message.len() > MAX_MESSAGE_BYTES {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        message.push('…');
    }
    Status::new(code, message)
}

/// Percent-encoding can make it three times as long, and 8 KiB is a common limit.
const MAX_MESSAGE_BYTES: usize = 2500;
