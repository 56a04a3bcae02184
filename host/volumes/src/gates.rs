//! What limits the calls to one plugin, so that calls which hang hold up the others little.

use std::sync::Arc;

use tokio::sync::{Notify, Semaphore, SemaphorePermit};

/// How many of one plugin's volumes hooks may have locked at once, in each lane. Each lock can keep
/// a hook's instance waiting, so this is what stops a slow plugin from using them all up.
const MAX_LOCKED_VOLUMES: usize = 16;

/// Setups that hang leave releases their own locks.
#[derive(Clone, Copy)]
pub enum Lane {
    Setup,
    Release,
}

/// Attach and detach calls take turns, in this order of precedence.
#[derive(Clone, Copy)]
pub enum Rank {
    Detach,
    /// After one that failed.
    DetachAgain,
    Attach,
    AttachAgain,
}

pub struct Locks {
    pub free: Arc<Semaphore>,
    pub ended: Arc<Notify>,
}

pub struct Gates {
    lanes: [Locks; 2],
    /// By rank. A call passes its own and each before it, so few of a later rank are in its way.
    turns: [Semaphore; 4],
    /// Held from counting the node's volumes until the next one is recorded.
    pub volume_limit: tokio::sync::Mutex<()>,
}

impl Gates {
    pub fn new(attach_concurrency: usize) -> Self {
        let locks =
            |_| Locks { free: Arc::new(Semaphore::new(MAX_LOCKED_VOLUMES)), ended: Arc::default() };
        Self {
            lanes: std::array::from_fn(locks),
            turns: std::array::from_fn(|_| Semaphore::new(attach_concurrency)),
            volume_limit: tokio::sync::Mutex::default(),
        }
    }

    pub fn locks(&self, lane: Lane) -> &Locks {
        &self.lanes[lane as usize]
    }

    pub async fn turn(&self, rank: Rank) -> Vec<SemaphorePermit<'_>> {
        let mut held = Vec::new();
        for gate in self.turns[..=rank as usize].iter().rev() {
            // The last one is given back first.
            held.splice(0..0, gate.acquire().await);
        }
        held
    }
}
