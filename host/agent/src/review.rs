//! From a job's file to the job that is stored: hooks check their blocks, and patch it.

use std::sync::Arc;

use piton_lifecycle::{Error, Node, Result};
use piton_parser::JobDraft;
use piton_runtime::{Failure, Mutation, check_blocks, mutate};
use piton_spec::job::Job;
use piton_spec::patch::Change;

pub struct Reviewed {
    pub job: Arc<Job>,
    pub changes: Vec<Change>,
    pub warnings: Vec<String>,
}

/// Has each block checked by its hook, and returns all the file's warnings.
pub async fn validate(node: &Node, draft: &JobDraft) -> Result<Vec<String>> {
    let remarks = check_blocks(&node.hooks, draft).await;
    if !remarks.errors.is_empty() {
        return Err(Error::Invalid([remarks.errors, remarks.unserved].concat().join("\n")));
    } else if !remarks.unserved.is_empty() {
        return Err(Error::Refused(remarks.unserved.join("\n")));
    }
    Ok([&draft.warnings[..], &remarks.warnings].concat())
}

/// `refused` makes the error for a hook that fails.
pub async fn review(
    node: &Node,
    draft: JobDraft,
    refused: impl FnOnce(Failure) -> Error,
) -> Result<Reviewed> {
    let mut warnings = validate(node, &draft).await?;
    let mutation = Mutation::new(draft);
    mutate(&node.dispatcher, &mutation).await.map_err(refused)?;
    let changes = mutation.changes();
    if !changes.is_empty() {
        warnings = validate(node, &mutation.draft()).await?;
    }
    Ok(Reviewed { job: mutation.job(), changes, warnings })
}
