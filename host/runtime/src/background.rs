//! The calls about one allocation that nobody waits for. Each hook's are made in order.

use std::collections::BTreeMap;

use piton_spec::id::HookName;
use tokio::sync::{oneshot, watch};

use crate::limits::MAX_QUEUED_CALLS;
use crate::point::Point;

#[derive(Default)]
struct Queue {
    length: usize,
    dropped: u64,
    /// Closed at the end of the latest call.
    latest: Option<oneshot::Receiver<()>>,
}

#[derive(Default)]
pub struct Background(watch::Sender<BTreeMap<HookName, Queue>>);

/// A place in a hook's queue. Dropping it lets the next call go.
pub struct Place {
    queues: watch::Sender<BTreeMap<HookName, Queue>>,
    hook: HookName,
    earlier: Option<oneshot::Receiver<()>>,
    _done: oneshot::Sender<()>,
}

impl Background {
    /// A full queue takes only the points that come once. The error counts the calls that it has
    /// dropped since it was last empty.
    pub fn join(&self, hook: &HookName, point: Point) -> Result<Place, u64> {
        let mut place = Err(0);
        self.0.send_modify(|queues| {
            let queue = queues.entry(hook.clone()).or_default();
            let comes_once =
                matches!(point, Point::Stop | Point::Postrun | Point::Destroy | Point::Settle);
            place = if queue.length >= MAX_QUEUED_CALLS && !comes_once {
                queue.dropped += 1;
                Err(queue.dropped)
            } else {
                let (done, after_this) = oneshot::channel();
                queue.length += 1;
                let (queues, earlier) = (self.0.clone(), queue.latest.replace(after_this));
                Ok(Place { queues, hook: hook.clone(), earlier, _done: done })
            };
        });
        place
    }

    pub async fn idle(&self) {
        _ = self.0.subscribe().wait_for(BTreeMap::is_empty).await;
    }
}

impl Place {
    pub async fn turn(&mut self) {
        if let Some(earlier) = self.earlier.take() {
            _ = earlier.await;
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.queues.send_modify(|queues| {
            queues.entry(self.hook.clone()).and_modify(|queue| queue.length -= 1);
            queues.retain(|_, queue| queue.length > 0);
        });
    }
}
