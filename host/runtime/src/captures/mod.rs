//! The latest calls that failed, kept in memory until an operator asks for one as a test case.

mod case;
mod hcl;
mod job;

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use piton_spec::id::AllocId;
use serde_json::{Map, Value};

pub use self::job::as_written;
use crate::definition::Definition;
use crate::point::Point;

const MAX_CAPTURES: usize = 32;

/// A call's inputs, and what it was answered. It holds no marked secret.
pub struct Capture {
    pub hook: Arc<Definition>,
    pub alloc: AllocId,
    pub point: Point,
    pub cause: String,
    pub inputs: Inputs,
    pub answers: Vec<Recorded>,
    /// Whether the call asked for more than is recorded.
    pub is_cut: bool,
}

/// The settings of each block of a case.
#[derive(Default)]
pub struct Inputs {
    pub hook: Map<String, Value>,
    pub grants: Map<String, Value>,
    /// Those that hold nothing but what hooks may store.
    pub stored: Map<String, Value>,
    pub case: Map<String, Value>,
    pub call: Map<String, Value>,
    pub files: Map<String, Value>,
}

pub struct Recorded {
    pub function: String,
    pub when: Map<String, Value>,
    /// `None` if the call ended first.
    pub outcome: Option<Result<Value, Value>>,
}

#[derive(Default)]
pub struct Captures(Mutex<VecDeque<Arc<Capture>>>);

impl Captures {
    /// It replaces the hook's earlier one for that allocation.
    pub(crate) fn keep(&self, new: Capture) {
        let mut all = self.0.lock();
        all.retain(|old| old.alloc != new.alloc || old.hook.name != new.hook.name);
        all.push_front(new.into());
        all.truncate(MAX_CAPTURES);
    }

    pub fn latest(&self, alloc: &AllocId, hook: Option<&str>) -> Option<Arc<Capture>> {
        let is_meant = |it: &&Arc<Capture>| {
            it.alloc == *alloc && hook.is_none_or(|name| *it.hook.name == *name)
        };
        self.0.lock().iter().find(is_meant).cloned()
    }
}
