//! Keeps a hook that computes without end from taking the agent's threads.

use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};
use tokio::time::Instant;

/// The processor time that a call gets without queueing.
const ALLOWANCE: Duration = Duration::from_millis(20);

/// One hook's queue of time slices. Its calls that have used their allowance share one core.
#[derive(Default)]
pub struct Throttle {
    booked_until: Mutex<Option<Instant>>,
}

impl Throttle {
    /// Runs a guest, which yields at the end of each time slice.
    pub async fn run<T>(&self, guest: impl Future<Output = T>) -> T {
        let mut guest = pin!(guest);
        let mut used = Duration::ZERO;
        loop {
            let slice = std::future::poll_fn(|context| {
                let start = thread_time();
                let poll = guest.as_mut().poll(context);
                let slice = thread_time().saturating_sub(start);
                used += slice;
                match poll {
                    Poll::Ready(output) => Poll::Ready(Ok(output)),
                    Poll::Pending if used > ALLOWANCE => Poll::Ready(Err(slice)),
                    Poll::Pending => Poll::Pending,
                }
            });
            match slice.await {
                Ok(output) => return output,
                Err(slice) => {
                    tokio::time::sleep_until(self.book(slice)).await;
                    // The guest may be waiting for the host, and must then not be polled in a loop.
                    used = ALLOWANCE - Duration::from_millis(1);
                }
            }
        }
    }

    /// When a call that has just run for `slice` may go on.
    fn book(&self, slice: Duration) -> Instant {
        let mut booked_until = self.booked_until.lock();
        let now = Instant::now();
        let start = booked_until.map_or(now, |until| until.max(now));
        *booked_until = Some(start + slice);
        start
    }
}

/// Not the wall clock, or a busy machine would make every hook look greedy.
fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
