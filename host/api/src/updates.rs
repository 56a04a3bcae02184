//! The one kind of stream that the library returns.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures::stream::{BoxStream, Stream, StreamExt};

/// Values that arrive over time. It is a `futures` stream too, and ends when the agent shuts down.
#[must_use]
pub struct Updates<T>(BoxStream<'static, T>);

impl<T> Updates<T> {
    pub(super) fn new(stream: impl Stream<Item = T> + Send + 'static) -> Self {
        Self(stream.fuse().boxed())
    }

    /// Waits for the next value. Cancelling the wait loses none.
    pub async fn next(&mut self) -> Option<T> {
        self.0.next().await
    }
}

impl<T> std::fmt::Debug for Updates<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Updates").finish_non_exhaustive()
    }
}

impl<T> Stream for Updates<T> {
    type Item = T;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<T>> {
        self.0.poll_next_unpin(context)
    }
}
