//! The text of an allocation's job document, which each tick of a hook may ask for again.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use piton_spec::job::Job;

#[derive(Default)]
pub struct JobDocument(Mutex<(Weak<Job>, String)>);

impl JobDocument {
    /// `write` is called only if `job` is another than the last time.
    pub(crate) fn of(&self, job: &Arc<Job>, write: impl FnOnce() -> String) -> String {
        let (made_from, text) = &mut *self.0.lock();
        if made_from.as_ptr() != Arc::as_ptr(job) {
            *made_from = Arc::downgrade(job);
            *text = write();
        }
        text.clone()
    }
}
