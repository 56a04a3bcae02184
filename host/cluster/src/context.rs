//! What the parts of a member share.

use std::sync::Arc;
use std::time::Duration;

use piton_lifecycle::Node;
use piton_spec::config::ClusterConfig;
use tokio::sync::{Notify, watch};

use crate::roster::Roster;
use crate::rpc::Servers;

/// The shortest time to the next heartbeat that servers give by default.
pub const USUAL_TTL: Duration = Duration::from_secs(10);
const USUAL_GRACE: Duration = Duration::from_secs(10);

pub struct Context {
    pub node: Arc<Node>,
    pub config: ClusterConfig,
    pub servers: Arc<Servers>,
    pub roster: Roster,
    pub standing: watch::Sender<Standing>,
    /// Has the next heartbeat sent at once.
    pub beat_now: Notify,
}

/// How the node stands with the servers. Times are by [`Lease::now`](piton_driver::Lease::now).
#[derive(Clone, Copy, Default)]
pub struct Standing {
    /// When the latest heartbeat that was answered was sent.
    pub heard: Option<Duration>,
    /// The same, of those that followed a report of every allocation in their contact.
    pub heard_after_report: Option<Duration>,
    pub ttl: Duration,
    /// The least `ttl` so far, since servers lengthen each one at random.
    pub shortest_ttl: Option<Duration>,
    /// Counts the unbroken runs of heartbeats. In between, servers may have given the node up.
    pub contact: u64,
    /// The latest contact in which every allocation was reported.
    pub reported_contact: u64,
    /// Whether the leader's list has been followed since the agent started.
    pub is_synced: bool,
}

impl Context {
    pub fn standing(&self) -> Standing {
        *self.standing.borrow()
    }

    pub async fn until(&self, holds: impl FnMut(&Standing) -> bool) {
        _ = self.standing.subscribe().wait_for(holds).await;
    }

    /// Waits after failed calls, but no longer than until the servers answer again.
    pub async fn pause(&self, failures: &mut u32) {
        let (contact, delay) = (self.standing().contact, piton_os::sync::backoff(*failures));
        *failures = failures.saturating_add(1);
        _ = tokio::time::timeout(delay, self.until(|it| it.contact != contact)).await;
    }

    /// How long after a heartbeat a writer may run. The rest of the servers' patience is for its
    /// death and for unmounting.
    pub fn lease_time(&self) -> Duration {
        down_after(self.config.down_after, self.standing().shortest_ttl) / 4 * 3
    }
}

/// A short `ttl` shows that the servers lack their defaults. Unless the config has been told, their
/// grace is then taken to be nothing.
fn down_after(configured: Option<Duration>, ttl: Option<Duration>) -> Duration {
    configured.or(ttl.filter(|ttl| *ttl < USUAL_TTL)).unwrap_or(USUAL_TTL + USUAL_GRACE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn servers_with_a_short_ttl_shorten_the_default_lease() {
        let seconds = |configured: Option<u64>, ttl: Option<u64>| {
            down_after(configured.map(Duration::from_secs), ttl.map(Duration::from_secs)).as_secs()
        };
        assert_eq!([None, Some(10), Some(4)].map(|ttl| seconds(None, ttl)), [20, 20, 4]);
        assert_eq!(seconds(Some(20), Some(4)), 20);
    }
}
