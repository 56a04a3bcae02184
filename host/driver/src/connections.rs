//! Keeps the connections to supervisors within the agent's limit on open files, so that an agent
//! with more tasks than descriptors still serves, and can stop them.

use std::sync::{LazyLock, Once};

use rustix::process::{Resource, getrlimit};
use tokio::sync::{Semaphore, SemaphorePermit};

/// For the state file, sockets, logs and the runtime itself.
const KEPT_FREE: u64 = 64;

pub type Permit = SemaphorePermit<'static>;

struct Shares {
    /// Each lasts for one request, which takes up to four descriptors.
    requests: Semaphore,
    /// Each lasts as long as its task.
    watches: Semaphore,
}

static SHARES: LazyLock<Shares> = LazyLock::new(|| {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 24);
    let usable = usize::try_from(limit.saturating_sub(KEPT_FREE)).unwrap_or_default();
    Shares { requests: Semaphore::new(usable / 16 + 2), watches: Semaphore::new(usable / 2) }
});

pub async fn for_request() -> Option<Permit> {
    SHARES.requests.acquire().await.ok()
}

/// Without one, a task is looked at from time to time.
pub fn for_watch() -> Option<Permit> {
    static SAID: Once = Once::new();
    let permit = SHARES.watches.try_acquire().ok();
    if permit.is_none() {
        SAID.call_once(|| {
            tracing::warn!(
                "the agent has too few file descriptors to watch every task, and notices exits \
                 late; raise LimitNOFILE in its unit, or `ulimit -n`"
            );
        });
    }
    permit
}
