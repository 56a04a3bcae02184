//! Runs a hook's test cases in the agent's own runtime, with no agent and no process.

mod allocation;
mod call;
mod compare;
mod staged;

use std::path::Path;
use std::pin::pin;
use std::sync::Arc;

use piton_lifecycle::Node;
use piton_parser::cases::{Case, CaseJob, Outcome, Syntax};
use piton_parser::{JobDraft, Parsed, SourceFile, parse_cases};
use piton_runtime::capability::grant_syntax;
use piton_runtime::tape::{Stubs, stub_syntax};
use piton_runtime::{Engine, Point, check_blocks};
use piton_spec::config::Config;
use piton_spec::hook::Source;
use piton_state::report::Delivery;
use serde::Serialize;
use strum::VariantNames;

use self::allocation::Allocation;
use self::compare::Difference;
use super::{AuthorError, CASES_FILE, Result};
use crate::offline::{Offline, only};

/// Reads a file of cases, or the one in a project's folder.
pub fn read_cases(path: &Path) -> Result<Parsed<Vec<Case>>> {
    let file = if path.is_dir() { path.join(CASES_FILE) } else { path.into() };
    let absolute = std::path::absolute(&file)?;
    let syntax = Syntax { points: Point::VARIANTS, grants: &grant_syntax(), stubs: &stub_syntax() };
    Ok(parse_cases(&SourceFile::read(&file)?, absolute.parent().unwrap_or(&absolute), &syntax)?)
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Verdict {
    pub name: String,
    pub passed: bool,
    /// The first call that went wrong.
    pub failure: Option<Mismatch>,
    /// The median time of the last call in nanoseconds, if it was timed.
    pub median_nanos: Option<i64>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Mismatch {
    /// Counted from 1.
    pub call: usize,
    pub point: String,
    pub differences: Vec<Difference>,
    /// With the guest's stderr and backtrace.
    pub error: Option<String>,
}

/// Keeps the compiled hooks from one case to the next.
pub struct Tester(Arc<Engine>);

impl Tester {
    pub fn new() -> Result<Self> {
        Ok(Self(Arc::new(Engine::new(&[])?)))
    }

    /// Runs a case on a new node. If it passes, its last call is timed `repeats` times more.
    /// `progress` is told of a long compile.
    pub async fn run(&self, case: &Case, repeats: u32, progress: impl Fn(&str)) -> Result<Verdict> {
        let offline =
            Offline::on(self.0.clone(), Config { hooks: only(&[]), ..Config::default() }).await?;
        let verdict = run(&offline.node, case, repeats, progress).await;
        offline.close().await;
        verdict
    }
}

async fn run(node: &Node, case: &Case, repeats: u32, progress: impl Fn(&str)) -> Result<Verdict> {
    let verdict = |failure: Option<Mismatch>, median_nanos| {
        Ok(Verdict { name: case.name.clone(), passed: failure.is_none(), failure, median_nanos })
    };
    for hook in &case.hooks {
        if let Some(Source::File(path)) = &hook.source
            && !path.exists()
        {
            return Err(AuthorError::NotBuilt(path.clone()));
        }
    }
    let stubs = node.hooks.services().stubs.get_or_init(Arc::<Stubs>::default);
    stubs.begin_case(&case.stubs);
    if case.calls[0].point == "validate" {
        stubs.begin_call(&case.calls[0].stubs);
    }
    // Every case begins as `validate` does, and one that calls it first may expect a refusal.
    let draft = match (install_and_read(node, case, progress).await, &case.calls[0]) {
        (Ok(draft), _) => draft,
        (Err(error), first) if first.point == "validate" => {
            let (point, error) = (first.point.clone(), Some(error.to_string()));
            let differences = compare::of_answer(&first.expect, Outcome::Failed, error.as_ref());
            let is_wrong = !differences.is_empty();
            return verdict(
                is_wrong.then_some(Mismatch { call: 1, point, differences, error }),
                None,
            );
        }
        (Err(error), _) => return Err(error),
    };
    stubs.begin_case(&case.stubs);
    let mut allocation = Allocation::new(node, case, draft).await?;
    let numbered = case.calls.iter().zip(1..);
    let repeated = numbered.clone().last().into_iter().cycle().take(repeats as usize);
    let mut times = Vec::new();
    for (call, number) in numbered.chain(repeated) {
        stubs.begin_call(&call.stubs);
        let mut seen = call::make(node, &allocation, call).await?;
        if let Some(patched) = seen.patched.take() {
            allocation = Allocation::new(node, case, patched).await?;
        }
        let mut differences = compare::of_stubs(&call.expect, stubs.end_call());
        differences.extend(compare::differences(node, &call.expect, &seen, &allocation)?);
        if !differences.is_empty() {
            let (point, error) = (call.point.clone(), seen.error);
            return verdict(Some(Mismatch { call: number, point, differences, error }), None);
        }
        times.push(seen.took);
    }
    let times = &mut times[case.calls.len()..];
    times.sort();
    verdict(None, times.get(times.len() / 2).and_then(|it| it.as_nanos().try_into().ok()))
}

/// Installs the case's hooks and no others, and has them check their configs and the job's blocks.
async fn install_and_read(node: &Node, case: &Case, progress: impl Fn(&str)) -> Result<JobDraft> {
    let (blocks, mut events) = (only(&case.hooks), node.bus.live());
    let mut installing = pin!(async {
        node.hooks.install(&blocks, None).await?;
        node.hooks.check_all().await
    });
    loop {
        tokio::select! {
            outcome = &mut installing => break outcome?,
            Some(Delivery::Event { event, .. }) = events.next() => progress(&event.message),
        }
    }
    let draft = match case.job.clone() {
        CaseJob::Written(text) => text.read(node.hooks.owners().owned())?,
        CaseJob::Captured(draft) => return Ok(draft),
    };
    let remarks = check_blocks(&node.hooks, &draft).await;
    match Vec::from_iter(remarks.errors.iter().chain(&remarks.lacks).map(ToString::to_string)) {
        errors if errors.is_empty() => Ok(draft),
        errors => Err(AuthorError::Invalid(errors.join("\n"))),
    }
}
