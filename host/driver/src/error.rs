//! Why a task or a command did not start.

use std::io;

use serde::{Deserialize, Serialize};

/// It holds text rather than causes, because it crosses from one process to another.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum StartError {
    #[error("cannot run {program:?}: {why}")]
    Program { program: String, why: String },
    #[error(
        "there is no {kind} {name:?} in the task's {file}; name one that is there, or give a number"
    )]
    UnknownUser { kind: String, name: String, file: String },
    /// The request can never be met.
    #[error("{0}")]
    Invalid(String),
    /// The machine refused, and may not next time.
    #[error("{0}")]
    System(String),
}

impl StartError {
    /// Whether trying again can help.
    pub fn is_recoverable(&self) -> bool {
        matches!(self, Self::System(_))
    }

    /// Cuts out the middle of a message that quotes a huge input, so that it fits a run's record.
    pub(super) fn shortened(self) -> Self {
        // JSON writes a character in at most six bytes.
        const KEPT_CHARS: usize = 300;
        let text: Vec<char> = self.to_string().chars().collect();
        if text.len() <= 2 * KEPT_CHARS {
            return self;
        }
        let (head, tail) = (&text[..KEPT_CHARS], &text[text.len() - KEPT_CHARS..]);
        let text = head.iter().chain(&['…']).chain(tail).collect();
        if self.is_recoverable() { Self::System(text) } else { Self::Invalid(text) }
    }
}

impl From<io::Error> for StartError {
    fn from(error: io::Error) -> Self {
        Self::System(error.to_string())
    }
}
