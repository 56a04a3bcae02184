//! How long hooks may keep a start waiting.

use std::time::Duration;

use piton_runtime::{Dispatcher, FailureKind, Point, Subject};
use piton_spec::units::format_duration;
use tokio::time::Instant;

use crate::error::StartFailure;

/// A placer that cannot cancel a start sets one. By default there is none, and a stop ends the wait.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct StartLimit(Option<(Instant, Duration)>);

impl StartLimit {
    pub fn from_now(limit: Duration) -> Self {
        Self(Some((Instant::now(), limit)))
    }

    pub fn has_passed(self) -> bool {
        self.0.is_some_and(|(began, limit)| began.elapsed() >= limit)
    }

    /// Calls a setup point, and fails if a hook is still waiting at the limit.
    pub async fn call(
        self,
        dispatcher: &std::sync::Arc<Dispatcher>,
        point: Point,
        subject: &Subject,
    ) -> Result<(), StartFailure> {
        let Some((began, limit)) = self.0 else {
            return Ok(dispatcher.call(point, subject).await?);
        };
        let give_up = tokio::time::sleep(limit.saturating_sub(began.elapsed()));
        dispatcher.call_until(point, subject, give_up).await.map_err(|failure| match failure.kind {
            FailureKind::Abandoned => StartFailure::recoverable(format_args!(
                "still waiting after {} for {}",
                format_duration(limit),
                failure.cause
            )),
            _ => failure.into(),
        })
    }
}
