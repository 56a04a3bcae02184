//! Why an image or a hook artifact could not be had.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// It is `Clone` because everyone who waited for one pull gets that pull's error.
#[derive(Debug, Clone, thiserror::Error)]
pub enum ImageError {
    #[error("{reference}: {cause}")]
    About { reference: String, cause: Box<ImageError> },
    #[error("invalid reference: {0}; write [REGISTRY/]NAME[:TAG][@sha256:DIGEST]")]
    Reference(String),
    #[error(
        "a hook from a registry must be pinned by digest; write oci://REGISTRY/NAME@sha256:DIGEST, \
         as `piton hook push` prints it"
    )]
    Unpinned,
    #[error("the registry has no {what}{detail}; check the name, and the tag or digest")]
    NotFound { what: String, detail: String },
    #[error("{registry} denied access{detail}; {advice}")]
    Denied { registry: String, detail: String, advice: String },
    #[error("the registry answered with status {status}{detail}")]
    Status { status: u16, detail: String, retry_after: Option<std::time::Duration> },
    #[error("the connection to {registry} failed: {cause}")]
    Connection { registry: String, cause: String },
    #[error(
        "refusing plain HTTP to {0}; if that is intended, list it in `images {{ insecure_registries }}`"
    )]
    PlainHttp(String),
    #[error(
        "wrong digest: expected {expected}, but the content has {actual}; it is damaged at its \
         source or was changed on the way"
    )]
    WrongDigest { expected: String, actual: String },
    #[error("there is no image for {wanted}, only for: {offered}")]
    Platform { wanted: String, offered: String },
    #[error("{0}")]
    Invalid(String),
    #[error("a layer unpacks to more than {0} bytes; raise `images {{ max_layer_bytes }}`")]
    TooLarge(u64),
    #[error("cannot unpack layer {layer}: {cause}")]
    Unpack { layer: String, cause: Arc<io::Error> },
    #[error("cannot {action} {}: {cause}", path.display())]
    File { action: &'static str, path: PathBuf, cause: Arc<io::Error> },
    #[error("the pull took longer than the task's image_pull_timeout; raise that")]
    Timeout,
    #[error("the work was interrupted")]
    Interrupted,
}

impl ImageError {
    /// Whether the same request may succeed later, with no change to the job or the config.
    pub fn is_recoverable(&self) -> bool {
        use io::ErrorKind::{NotFound, PermissionDenied, QuotaExceeded, StorageFull};
        match self {
            Self::About { cause, .. } => cause.is_recoverable(),
            Self::Connection { .. }
            | Self::WrongDigest { .. }
            | Self::Interrupted
            | Self::Timeout => true,
            Self::Status { status, .. } => matches!(status, 408 | 429 | 500..),
            Self::Unpack { cause, .. } => matches!(cause.kind(), StorageFull | QuotaExceeded),
            Self::File { cause, .. } => !matches!(cause.kind(), NotFound | PermissionDenied),
            Self::Reference(_)
            | Self::Unpinned
            | Self::NotFound { .. }
            | Self::Denied { .. }
            | Self::PlainHttp(_)
            | Self::Platform { .. }
            | Self::Invalid(_)
            | Self::TooLarge(_) => false,
        }
    }

    /// Names the image, leaving out any `user:password@` that was written into the name.
    pub(super) fn about(self, reference: &str) -> Self {
        let login = reference.rmatch_indices('@').find(|(at, _)| reference[*at..].contains('/'));
        let shown = login.map_or(reference, |(at, _)| &reference[at + 1..]);
        Self::About { reference: printable(shown), cause: Box::new(self) }
    }

    /// For `map_err`.
    pub(super) fn file<E: Into<io::Error>>(
        action: &'static str,
        path: &Path,
    ) -> impl Fn(E) -> Self {
        move |cause| Self::File { action, path: path.into(), cause: Arc::new(cause.into()) }
    }
}

/// Makes text from a registry or an image safe for one line of a terminal.
pub fn printable(text: &str) -> String {
    const MAX_CHARS: usize = 400;
    text.chars().take(MAX_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
