//! The allocations that the node holds, and those that it has turned down.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::SystemTime;

use parking_lot::Mutex;
use piton_lifecycle::Allocation;
use piton_spec::id::AllocId;
use piton_spec::secret::Secrets;

use crate::assignment::Assignment;

pub struct Held {
    pub alloc: Arc<Allocation>,
    pub assignment: Mutex<Assignment>,
    /// By task. They are never stored.
    pub tokens: Mutex<Secrets>,
    /// Why the latest update in place was not made.
    pub objection: Mutex<Option<(SystemTime, String)>>,
    /// Whether the servers know that it has finished.
    pub is_reported: AtomicBool,
    /// Whether the servers no longer have it.
    pub has_vanished: AtomicBool,
}

/// An allocation that never ran here.
#[derive(Clone)]
pub struct Declined {
    pub tasks: Vec<String>,
    pub at: SystemTime,
    /// `None` if it was stopped before it came.
    pub failure: Option<String>,
}

#[derive(Default)]
pub struct Roster {
    pub held: Mutex<BTreeMap<AllocId, Arc<Held>>>,
    /// Until the servers have been told.
    pub declined: Mutex<BTreeMap<AllocId, Declined>>,
    /// The keys of the groups that may be stored. It is held while allocations are stored or removed.
    pub groups: tokio::sync::Mutex<BTreeSet<String>>,
}

impl Roster {
    pub fn add(&self, alloc: Arc<Allocation>, assignment: Assignment) -> Arc<Held> {
        let (tokens, objection, is_reported, has_vanished) = Default::default();
        let held = Arc::new(Held {
            alloc,
            assignment: assignment.into(),
            tokens,
            objection,
            is_reported,
            has_vanished,
        });
        self.held.lock().insert(held.alloc.id().clone(), held.clone());
        held
    }

    pub fn get(&self, id: &str) -> Option<Arc<Held>> {
        self.held.lock().get(id).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Held>> {
        self.held.lock().values().cloned().collect()
    }

    /// By job, and then oldest first.
    pub fn allocs(&self) -> Vec<Arc<Allocation>> {
        let mut allocs: Vec<_> = self.all().iter().map(|held| held.alloc.clone()).collect();
        allocs.sort_by_cached_key(|it| (it.placement().job.header.key(), it.placement().created));
        allocs
    }
}
