//! Runs a hook's test cases in the agent's own runtime, with no agent and no process.

mod allocation;
mod cache;
mod call;
mod compare;
mod staged;

use std::path::Path;
use std::pin::pin;
use std::sync::Arc;

use piton_lifecycle::{Node, Parts, Saved};
use piton_os::Context;
use piton_parser::cases::Case;
use piton_parser::{Parsed, SourceFile, parse_cases};
use piton_runtime::capability::grant_syntax;
use piton_runtime::{Engine, Point, default_hooks};
use piton_spec::config::Config;
use piton_spec::hook::{HookSpec, Source};
use piton_state::data_dir::DataDir;
use piton_state::store::Store;
use serde::Serialize;
use strum::VariantNames;
use tempfile::TempDir;

use self::allocation::Allocation;
use self::compare::Difference;
use super::{AuthorError, CASES_FILE, Result};

/// Reads a file of cases, or the one in a project's folder.
pub fn read_cases(path: &Path) -> Result<Parsed<Vec<Case>>> {
    let file = if path.is_dir() { path.join(CASES_FILE) } else { path.into() };
    let absolute = std::path::absolute(&file)?;
    Ok(parse_cases(
        &SourceFile::read(&file)?,
        absolute.parent().unwrap_or(&absolute),
        Point::VARIANTS,
        &grant_syntax(),
    )?)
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

/// A node in a temporary directory.
pub struct Tester {
    node: Arc<Node>,
    _dir: TempDir,
}

impl Tester {
    pub async fn new() -> Result<Self> {
        let dir = TempDir::with_prefix("piton-hook-test-").context("make a temporary directory")?;
        let data_dir = DataDir::at(dir.path());
        let store = Store::open(&data_dir.state_file()).map_err(AuthorError::invalid)?;
        let config = Config { hooks: only(&[]), ..Config::default() };
        let mut parts = Parts::new(data_dir, config, store, Engine::new(&[])?);
        parts.cache_dir = cache::directory().unwrap_or(parts.cache_dir);
        let (node, _) =
            Node::assemble(parts, Saved::default()).await.map_err(AuthorError::invalid)?;
        Ok(Self { node, _dir: dir })
    }

    /// Runs a case on a new allocation. If it passes, its last call is timed `repeats` times more.
    /// `progress` is told of a long compile.
    pub async fn run(&self, case: &Case, repeats: u32, progress: impl Fn(&str)) -> Result<Verdict> {
        self.install(case, progress).await?;
        let allocation = Allocation::new(&self.node, case).await?;
        let numbered = case.calls.iter().zip(1..);
        let repeated = numbered.clone().last().into_iter().cycle().take(repeats as usize);
        let (name, mut times) = (case.name.clone(), Vec::new());
        for (call, number) in numbered.chain(repeated) {
            let seen = call::make(&self.node, &allocation, call).await?;
            let differences = compare::differences(&call.expect, &seen, &allocation)?;
            if !differences.is_empty() {
                let (point, error) = (call.point.clone(), seen.error);
                let failure = Some(Mismatch { call: number, point, differences, error });
                return Ok(Verdict { name, passed: false, failure, median_nanos: None });
            }
            times.push(seen.took);
        }
        let times = &mut times[case.calls.len()..];
        times.sort();
        let median_nanos = times.get(times.len() / 2).and_then(|it| it.as_nanos().try_into().ok());
        Ok(Verdict { name, passed: true, failure: None, median_nanos })
    }

    /// Installs the case's hooks, and no others.
    async fn install(&self, case: &Case, progress: impl Fn(&str)) -> Result {
        for hook in &case.hooks {
            if let Some(Source::File(path)) = &hook.source
                && !path.exists()
            {
                return Err(AuthorError::NotBuilt(path.clone()));
            }
        }
        let (blocks, mut events) = (only(&case.hooks), self.node.bus.events());
        let mut installing = pin!(self.node.hooks.install(&blocks, None));
        loop {
            tokio::select! {
                outcome = &mut installing => return Ok(outcome?),
                Ok(event) = events.recv() => progress(&event.message),
            }
        }
    }

    pub async fn close(self) {
        self.node.close().await;
    }
}

/// These blocks, with those that turn every other default hook off.
fn only(blocks: &[HookSpec]) -> Vec<HookSpec> {
    let unnamed = |it: &HookSpec| blocks.iter().all(|block| block.name != it.name);
    let off = default_hooks().into_iter().filter(unnamed);
    off.map(|hook| HookSpec { enabled: false, ..hook }).chain(blocks.iter().cloned()).collect()
}
