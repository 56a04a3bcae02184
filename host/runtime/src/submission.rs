//! What hooks are called for before a job is stored: the checking of a block, and the job's patching.

use std::sync::Arc;

use parking_lot::Mutex;
use piton_os::sync::blocking;
use piton_parser::{JobDraft, JobText, Owned};
use piton_spec::job::Job;
use piton_spec::patch::Change;

/// A hook's config or one of its blocks, with what the hook has said of it.
pub struct Validation {
    /// A job, and a place in its [`Job::blocks`].
    pub block: Option<(Arc<Job>, usize)>,
    pub owned: Owned,
    pub findings: Mutex<Findings>,
}

/// Paths lead into the block.
#[derive(Default)]
pub struct Findings {
    pub error_path: Vec<String>,
    pub errors: Vec<(Vec<String>, String)>,
    /// What this node lacks.
    pub lacks: Vec<(Vec<String>, String)>,
    pub warnings: Vec<(Vec<String>, String)>,
}

impl Validation {
    pub fn of_config(owned: Owned) -> Self {
        Self { block: None, owned, findings: Mutex::default() }
    }
}

/// A job as the patches so far have left it.
pub struct Mutation(Mutex<(JobDraft, Vec<Change>)>);

/// What one call has made of a job's text.
pub struct JobPatch {
    pub text: JobText,
    pub changes: Vec<Change>,
}

impl Mutation {
    pub fn new(draft: JobDraft) -> Arc<Self> {
        Arc::new(Self(Mutex::new((draft, Vec::new()))))
    }

    pub fn job(&self) -> Arc<Job> {
        self.0.lock().0.job.clone()
    }

    pub fn draft(&self) -> JobDraft {
        self.0.lock().0.clone()
    }

    pub fn changes(&self) -> Vec<Change> {
        self.0.lock().1.clone()
    }

    /// Takes all of a patch, or none if its result is not a valid job.
    pub(crate) async fn accept(&self, JobPatch { text, changes }: JobPatch) -> Result<(), String> {
        let owned = self.0.lock().0.owned.clone();
        let draft = blocking(move || text.read(owned)).await.map_err(|error| {
            format!("its patch makes the job invalid: {}; {}", error.cause, error.fix)
        })?;
        if draft.job.header.key() != self.job().header.key() {
            return Err("a patch may not change a job's id or namespace".into());
        }
        let (current, earlier) = &mut *self.0.lock();
        *current = draft;
        earlier.extend(changes);
        Ok(())
    }
}
