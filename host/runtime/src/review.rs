//! Has hooks check a job's blocks, and patch the job.

use std::sync::Arc;

use piton_parser::JobDraft;

use crate::attempt::Failure;
use crate::dispatcher::Dispatcher;
use crate::point::Point;
use crate::registry::Registry;
use crate::subject::Subject;
use crate::submission::{Mutation, Validation};

/// So that a huge job still gets a readable answer.
const MAX_REMARKS: usize = 20;

/// What was found in a job's blocks. Each remark starts with its file and line.
#[derive(Default)]
pub struct Remarks {
    pub errors: Vec<String>,
    /// About blocks that no hook of this node will act on.
    pub unserved: Vec<String>,
    pub warnings: Vec<String>,
}

pub async fn check_blocks(registry: &Registry, draft: &JobDraft) -> Remarks {
    let (owners, mut remarks) = (registry.owners(), Remarks::default());
    for (at, placed) in draft.job.blocks().into_iter().enumerate() {
        let serving = owners.serving(&draft.job, placed).unwrap_or_else(|why| {
            remarks.unserved.push(draft.remark(at, &[], &why.to_string()));
            Vec::new()
        });
        for hook in registry.list().iter().filter(|hook| serving.contains(&hook.name())) {
            let block = Some((draft.job.clone(), at));
            let validation =
                Arc::new(Validation { block, ..Validation::of_config(draft.owned.clone()) });
            let outcome = hook.validate(validation.clone()).await;
            let findings = validation.findings.lock();
            if let Err(cause) = outcome {
                let text = format!("invalid `{}`: {cause}", placed.block.name);
                remarks.errors.push(draft.remark(at, &findings.error_path, &text));
            }
            remarks
                .warnings
                .extend(findings.warnings.iter().map(|(path, it)| draft.remark(at, path, it)));
        }
        remarks.warnings.truncate(MAX_REMARKS);
        if remarks.errors.len() + remarks.unserved.len() >= MAX_REMARKS {
            break;
        }
    }
    remarks
}

/// Each hook is selected by the job as the earlier ones have left it.
pub async fn mutate(dispatcher: &Arc<Dispatcher>, mutation: &Arc<Mutation>) -> Result<(), Failure> {
    let subject = Subject::Mutation(mutation.clone());
    for hook in dispatcher.registry.list() {
        if hook.applies(Point::Mutate, &subject) {
            dispatcher
                .call_these(vec![hook], Point::Mutate, &subject, Box::pin(std::future::pending()))
                .await?;
        }
    }
    Ok(())
}
