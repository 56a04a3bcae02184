//! Has hooks check a job's blocks, and patch the job.

use std::sync::Arc;

use piton_parser::{Diagnostic, JobDraft, MAX_PROBLEMS};

use crate::attempt::Failure;
use crate::dispatcher::Dispatcher;
use crate::point::Point;
use crate::registry::Registry;
use crate::subject::Subject;
use crate::submission::{Findings, Mutation, Validation};

/// What was found in a job.
#[derive(Default)]
pub struct Remarks {
    /// What is wrong with the file itself.
    pub errors: Vec<Diagnostic>,
    /// What this node does not offer or allow, and another may.
    pub lacks: Vec<Diagnostic>,
    pub warnings: Vec<String>,
}

/// Adds what hooks say of their blocks to the parser's own remarks.
pub async fn check_blocks(registry: &Registry, draft: &JobDraft) -> Remarks {
    let owners = registry.owners();
    let mut remarks = Remarks {
        errors: draft.problems.clone(),
        warnings: draft.warnings.clone(),
        ..Remarks::default()
    };
    for (at, placed) in draft.job.blocks().into_iter().enumerate() {
        if remarks.errors.len() >= MAX_PROBLEMS {
            break;
        }
        let mut found = Findings::default();
        let serving = owners.serving(&draft.job, placed).unwrap_or_else(|why| {
            found.lacks.push((Vec::new(), why.to_string()));
            Vec::new()
        });
        for hook in registry.list().iter().filter(|hook| serving.contains(&hook.name())) {
            let block = Some((draft.job.clone(), at));
            let validation =
                Arc::new(Validation { block, ..Validation::of_config(draft.owned.clone()) });
            let outcome = hook.validate(validation.clone()).await;
            let Findings { error_path, errors, lacks, warnings } =
                std::mem::take(&mut *validation.findings.lock());
            found
                .errors
                .extend(errors.into_iter().chain(outcome.err().map(|cause| (error_path, cause))));
            found.lacks.extend(lacks);
            found.warnings.extend(warnings);
        }
        let located = |(path, text): &(Vec<String>, String)| draft.remark(at, path, text);
        let invalid =
            |(path, cause)| located(&(path, format!("invalid `{}`: {cause}", placed.name())));
        remarks.errors.extend(found.errors.into_iter().map(invalid));
        remarks.lacks.extend(
            found.lacks.iter().take(MAX_PROBLEMS.saturating_sub(remarks.lacks.len())).map(located),
        );
        let room = (draft.warnings.len() + MAX_PROBLEMS).saturating_sub(remarks.warnings.len());
        remarks.warnings.extend(found.warnings.iter().take(room).map(|it| located(it).to_string()));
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
