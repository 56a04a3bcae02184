//! Runs a hook's test cases in the agent's own runtime, with no agent and no process.

mod allocation;
mod cache;
mod call;
mod compare;

use std::path::Path;
use std::pin::pin;
use std::sync::Arc;

use serde::Serialize;
use tempfile::TempDir;

use self::allocation::Allocation;
use self::compare::Difference;
use super::{AuthorError, CASES_FILE, Result};
use crate::data_dir::DataDir;
use crate::hook::{Hooks, Point, Services, default_hooks};
use crate::image::Images;
use crate::os::Context;
use crate::report::Bus;
use crate::spec::cases::Case;
use crate::spec::config::Config;
use crate::spec::facts::NodeFacts;
use crate::spec::hook::{HookSpec, Source};
use crate::spec::id::NodeId;
use crate::spec::{Keyword, Parsed, SourceFile, parse_cases};
use crate::store::Store;
use crate::volumes::Catalog;

/// Reads a file of cases, or the one in a project's folder.
pub fn read_cases(path: &Path) -> Result<Parsed<Vec<Case>>> {
    let file = if path.is_dir() { path.join(CASES_FILE) } else { path.into() };
    let points: Vec<_> = Point::ALL.iter().map(|point| point.as_str()).collect();
    let absolute = std::path::absolute(&file)?;
    Ok(parse_cases(&SourceFile::read(&file)?, absolute.parent().unwrap_or(&absolute), &points)?)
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

/// The services that hooks need, in a temporary directory.
pub struct Tester {
    hooks: Arc<Hooks>,
    store: Store,
    bus: Bus,
    config: Config,
    facts: Arc<NodeFacts>,
    dir: TempDir,
}

impl Tester {
    pub fn new() -> Result<Self> {
        let dir = TempDir::with_prefix("piton-hook-test-").context("make a temporary directory")?;
        let (config, node, bus) = (Config::default(), NodeId::random(), Bus::default());
        let data_dir = DataDir::at(dir.path());
        let store = Store::open(&data_dir.state_file()).map_err(AuthorError::invalid)?;
        let facts = Arc::new(NodeFacts::detect(&config, &node));
        let (csi, no_records) = (config.csi.clone(), Default::default());
        let services = Services {
            store: store.clone(),
            catalog: Catalog::new(store.clone(), node, data_dir.csi(), csi, no_records),
            images: Arc::new(Images::new(data_dir.images(), config.images.clone())),
            bus: bus.clone(),
            components_dir: data_dir.hooks(),
            cache_dir: cache::directory().unwrap_or_else(|| data_dir.hooks()),
        };
        Ok(Self { hooks: Hooks::new(services, &[])?, store, bus, config, facts, dir })
    }

    /// Runs a case on a new allocation. If it passes, its last call is timed `repeats` times more.
    /// `progress` is told of a long compile.
    pub async fn run(&self, case: &Case, repeats: u32, progress: impl Fn(&str)) -> Result<Verdict> {
        self.install(case, progress).await?;
        let allocation = Allocation::new(self, case).await?;
        let numbered = case.calls.iter().zip(1..);
        let repeated = numbered.clone().last().into_iter().cycle().take(repeats as usize);
        let (name, mut times) = (case.name.clone(), Vec::new());
        for (call, number) in numbered.chain(repeated) {
            let seen = self.call(&allocation, call).await?;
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
        let unnamed = |it: &HookSpec| case.hooks.iter().all(|hook| hook.name != it.name);
        let off = default_hooks().into_iter().filter(unnamed);
        let off = off.map(|hook| HookSpec { enabled: false, ..hook });
        let blocks: Vec<_> = off.chain(case.hooks.clone()).collect();
        let (mut events, mut installing) = (self.bus.events(), pin!(self.hooks.install(&blocks)));
        loop {
            tokio::select! {
                outcome = &mut installing => return Ok(outcome?),
                Ok(event) = events.recv() => progress(&event.message),
            }
        }
    }

    pub async fn close(self) {
        self.store.close().await;
    }
}
