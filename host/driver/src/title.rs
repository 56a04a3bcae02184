//! The names under which `ps` shows a run's helper processes.

use std::path::Path;

/// Room for the run directory that a supervisor shows in `ps`.
pub const MAX_TITLE_BYTES: usize = 512;

pub const SUPERVISOR_NAME: &str = "piton-supervisor";
pub const GUARD_NAME: &str = "piton-guard";

/// What follows the name of a run's supervisor and guard. Of a long path, the end tells runs apart.
pub fn title_of(run_dir: &Path) -> String {
    let path = run_dir.to_string_lossy();
    path[path.ceil_char_boundary(path.len().saturating_sub(MAX_TITLE_BYTES))..].to_owned()
}
