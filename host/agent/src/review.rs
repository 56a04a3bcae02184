//! From a job's file to the job that is stored: it is checked against the node, and hooks patch it.

use std::sync::Arc;

use piton_lifecycle::{Error, Node, Result, SharedGroup, unserved_block};
use piton_parser::{JobDraft, MAX_PROBLEMS};
use piton_runtime::{Failure, Mutation, Point, Remarks, Subject, check_blocks, mutate};
use piton_spec::job::{Group, Job, Task};
use piton_spec::patch::Change;

use crate::checks::check;

pub struct Reviewed {
    pub job: Arc<Job>,
    pub changes: Vec<Change>,
    pub warnings: Vec<String>,
}

/// Checks a job, changes nothing, and returns its warnings. The error has each problem on a line.
///
/// What the node lacks is only a warning unless it `is_known`, or if a hook may yet patch the job.
pub async fn validate(node: &Node, draft: &JobDraft, is_known: bool) -> Result<Vec<String>> {
    verdict(remarks(node, draft).await, is_known && !may_be_patched(node, draft))
}

/// `refused` makes the error for a hook that fails.
pub async fn review(
    node: &Node,
    draft: JobDraft,
    refused: impl FnOnce(Failure) -> Error,
) -> Result<Reviewed> {
    let warnings = validate(node, &draft, true).await?;
    if !may_be_patched(node, &draft) {
        return Ok(Reviewed { job: draft.job, changes: Vec::new(), warnings });
    }
    let mutation = Mutation::new(draft);
    mutate(&node.dispatcher, &mutation).await.map_err(refused)?;
    let warnings = verdict(remarks(node, &mutation.draft()).await, true)?;
    Ok(Reviewed { job: mutation.job(), changes: mutation.changes(), warnings })
}

fn may_be_patched(node: &Node, draft: &JobDraft) -> bool {
    !node.hooks.hooks_for(Point::Mutate, &Subject::Job(draft.job.clone())).is_empty()
}

async fn remarks(node: &Node, draft: &JobDraft) -> Remarks {
    let mut remarks = check_blocks(&node.hooks, draft).await;
    for group in &draft.job.groups {
        let found = check(node, &draft.job, group);
        // A part that could not be read may be the cause.
        let error = found.error.filter(|_| draft.problems.is_empty());
        remarks.errors.extend(error.map(|why| draft.remark_on(Some(group), None, &why)));
        let lacks = found.lacks.iter().take(MAX_PROBLEMS.saturating_sub(remarks.lacks.len()));
        remarks.lacks.extend(lacks.map(|(task, why)| draft.remark_on(Some(group), *task, why)));
        remarks.warnings.extend(found.warnings);
    }
    remarks
}

fn verdict(
    Remarks { mut errors, lacks, mut warnings }: Remarks,
    refuses_lacks: bool,
) -> Result<Vec<String>> {
    let kind = if errors.is_empty() { Error::Refused } else { Error::Invalid };
    match refuses_lacks {
        true => errors.extend(lacks),
        false => warnings.extend(lacks.iter().map(ToString::to_string)),
    }
    errors.sort_by_key(|error| (error.line, error.column));
    errors.dedup();
    let lines: Vec<_> = errors.iter().map(ToString::to_string).collect();
    if lines.is_empty() { Ok(warnings) } else { Err(kind(lines.join("\n"))) }
}

pub fn refused_by(failure: Failure) -> Error {
    Error::Refused(format!("hook \"{}\" refused the job: {}", failure.hook, failure.cause))
}

/// Checks a job that was reviewed earlier, since the node and its hooks may have changed.
pub async fn readmit(node: &Node, job: &Arc<Job>) -> Result<()> {
    match job.groups.iter().find_map(|group| refusal(node, job, group)) {
        Some(why) => Err(Error::Refused(why)),
        None => node.admit(job.clone()).await.map_err(refused_by),
    }
}

pub fn refusal(node: &Node, job: &Job, group: &Group) -> Option<String> {
    let found = check(node, job, group);
    let alone = SharedGroup::of(job, group);
    let unserved = |task: &Task| {
        Some(format!("task {:?} {}", &*task.name, unserved_block(node, &alone.job, task).err()?))
    };
    found
        .error
        .or(found.lacks.into_iter().next().map(|(_, why)| why))
        .or_else(|| group.tasks.iter().find_map(unserved))
}
