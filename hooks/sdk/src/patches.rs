//! Changes to a job or a launch. They count only if the call succeeds.
//!
//! A path follows the [document](crate::documents). Each function says whether it changed anything.

use serde::Serialize;

use crate::Result;
use crate::bindings::piton::hook::patches as raw;
pub use crate::bindings::piton::hook::patches::Operation;

/// Changes the job, at `mutate`. It needs a `patch_job` grant that covers the path.
pub fn job(operation: Operation, path: &[&str], value: &impl Serialize) -> Result<bool> {
    raw::job(operation, &owned(path), &serde_json::to_string(value)?)
}

/// Changes this start of the task, at `prestart`. `argv`, `rlimits.NAME`, `hostname` and `files.PATH`
/// need the `patch_launch` grant, and `devices.PATH` a `devices` grant that lists the host's file.
pub fn launch(operation: Operation, path: &[&str], value: &impl Serialize) -> Result<bool> {
    raw::launch(operation, &owned(path), &serde_json::to_string(value)?)
}

fn owned(path: &[&str]) -> Vec<String> {
    path.iter().map(|name| (*name).to_owned()).collect()
}
