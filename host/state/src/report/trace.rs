//! Timings of hook calls, and of the calls made inside them.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use piton_spec::id::{HookName, TaskName};

const MAX_CHILDREN: usize = 64;

#[derive(Debug, Clone)]
pub struct Span {
    /// A point such as `prerun`, or a CSI call such as `NodeStageVolume`.
    pub name: &'static str,
    /// `None` for a CSI call.
    pub hook: Option<HookName>,
    pub task: Option<TaskName>,
    pub start: SystemTime,
    pub duration: Duration,
    /// `ok`, `retry` or `failed`.
    pub outcome: &'static str,
    pub children: Vec<Span>,
}

impl Span {
    /// Whether this span says all that an earlier one did.
    pub(super) fn repeats(&self, earlier: &Self) -> bool {
        (self.name, &self.hook, &self.task) == (earlier.name, &earlier.hook, &earlier.task)
            && self.children.len() >= earlier.children.len()
    }
}

/// Collects the children of a span that is still open.
#[derive(Clone, Default)]
pub struct Spans(Arc<Mutex<Vec<Span>>>);

impl Spans {
    pub fn push(&self, span: Span) {
        let mut spans = self.0.lock();
        if spans.len() < MAX_CHILDREN {
            spans.push(span);
        }
    }

    pub fn take(&self) -> Vec<Span> {
        std::mem::take(&mut self.0.lock())
    }
}
