//! Small tools for tasks and waiting.

use std::cell::Cell;
use std::time::Duration;

use tracing::Instrument;

thread_local! {
    /// Makes [`blocking`] run its work at once, so that other threads have no say in a simulation.
    pub static BLOCK_IN_PLACE: Cell<bool> = const { Cell::new(false) };
}

/// Runs work to its end even if the caller is dropped, for changes that must not stop half way.
pub async fn uninterrupted<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    joined(tokio::spawn(work.in_current_span()).await).await
}

/// Runs work that may block, off the async threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    if BLOCK_IN_PLACE.get() {
        return work();
    }
    joined(tokio::task::spawn_blocking(work).await).await
}

async fn joined<T>(outcome: Result<T, tokio::task::JoinError>) -> T {
    match outcome.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// The pause after `failures` failures in a row: from 100 ms, doubling up to 4 s.
pub fn backoff(failures: u32) -> Duration {
    Duration::from_millis(100 << failures.min(6)).min(Duration::from_secs(4))
}
