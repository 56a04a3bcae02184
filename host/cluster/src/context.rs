//! What the parts of a member share.

use std::sync::Arc;
use std::time::Duration;

use piton_lifecycle::Node;
use piton_spec::config::ClusterConfig;
use tokio::sync::{Notify, watch};

use crate::roster::Roster;
use crate::rpc::Servers;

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
    /// The same, of those that followed a report of every allocation in their spell.
    pub heard_in_full: Option<Duration>,
    pub ttl: Duration,
    /// Counts the unbroken runs of heartbeats. In between, servers may have given the node up.
    pub spell: u64,
    /// The latest spell in which every allocation was reported.
    pub reported_spell: u64,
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
        let (spell, delay) = (self.standing().spell, piton_os::sync::backoff(*failures));
        *failures = failures.saturating_add(1);
        _ = tokio::time::timeout(delay, self.until(|it| it.spell != spell)).await;
    }

    /// How long after a heartbeat a writer may run. The rest of the servers' patience is for its
    /// death and for unmounting.
    pub fn lease_time(&self) -> Duration {
        self.config.down_after / 4 * 3
    }
}
