//! What was written for the task's earlier starts, so that a restart keeps the task's own edits.

use piton_hook::{Result, Task, call};
use sha2::{Digest, Sha256};

const DIGEST_BYTES: usize = 16;

/// The private state is one digest for each template that is noted, in their order.
pub struct Written {
    before: Option<Vec<u8>>,
    now: Vec<u8>,
    /// Whether a process has had the chance to edit a file, and the job lets it keep that.
    keeps_edits: bool,
}

impl Written {
    pub fn load(task: &Task) -> Self {
        let keeps_edits = task.last_exit().is_some() && !task.spec().render_templates();
        Self {
            before: call::state().map(|state| not_text(&state).collect()),
            now: Vec::new(),
            keeps_edits,
        }
    }

    /// Takes the next template's result, and says whether its file may stay as it is.
    pub fn note(&mut self, result: &[u8]) -> bool {
        let at = self.now.len();
        self.now.extend(not_text(&Sha256::digest(result)[..DIGEST_BYTES]));
        let is_same = |before: &Vec<u8>| before.get(at..self.now.len()) == Some(&self.now[at..]);
        self.keeps_edits && self.before.as_ref().is_some_and(is_same)
    }

    pub fn save(self) -> Result {
        if self.before.unwrap_or_default() == self.now {
            return Ok(());
        }
        call::set_state(Some(&self.now))
    }
}

/// The agent refuses state in which it finds a secret, and a short one could be there by chance.
fn not_text(digest: &[u8]) -> impl Iterator<Item = u8> {
    digest.iter().map(|byte| byte | 0x80)
}
