//! A case's `job_document`: a job as hooks saw it on an agent.

use std::sync::Arc;

use piton_spec::blocks::{BlockKind, Level};
use serde_json::Value;

use super::json;
use crate::draft::{JobDraft, JobText};
use crate::error::{Problem, Result, refuse};
use crate::parse::Owned;
use crate::parse::block::Block;
use crate::parse::owned::is_reserved;

pub fn job(block: &mut Block) -> Result<Option<JobDraft>> {
    let Some(document) = json(block, "job_document")? else { return Ok(None) };
    let (at, owned) =
        (block.place("job_document"), Owned::Only(blocks_in(&document).into_iter().collect()));
    let Value::Object(mut fields) = document else {
        refuse!(at, "`job_document` is not a map", "write it as `piton hook capture` does");
    };
    // No file can hold it.
    let payload = fields.remove("payload").and_then(|it| it.as_str().map(String::from));
    let draft = JobText::from_json(fields).read_here(owned).and_then(JobDraft::whole);
    let mut draft = draft.map_err(|error| Problem::new(at, &error.cause, &error.fix))?;
    if draft.job.groups.len() != 1 {
        refuse!(at, "a case has one allocation, so its job has one group", "keep one");
    }
    Arc::make_mut(&mut draft.job).header.payload = payload;
    Ok(Some(draft))
}

/// The hooks that own them need not be part of the case.
fn blocks_in(job: &Value) -> Vec<BlockKind> {
    fn values(map: &Value) -> impl Iterator<Item = &Value> {
        map.as_object().into_iter().flat_map(|map| map.values())
    }
    let mut parents = vec![(Level::Job, job)];
    for group in values(&job["group"]) {
        parents.push((Level::Group, group));
        parents.extend(
            values(&group["task"])
                .flat_map(|task| [(Level::Task, task), (Level::Resources, &task["resources"])]),
        );
    }
    let mut kinds = Vec::new();
    for (level, parent) in parents {
        let fields = parent.as_object().into_iter().flatten();
        let blocks = fields.filter(|(name, value)| value.is_array() && !is_reserved(level, name));
        kinds.extend(blocks.map(|(name, _)| BlockKind { level, name: name.clone() }));
    }
    kinds
}
