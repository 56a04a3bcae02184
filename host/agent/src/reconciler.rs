//! Looks at a job again when something has happened to it, or has fallen due.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use piton_lifecycle::{Error, Result};
use piton_os::sync::backoff;
use piton_spec::id::JobKey;
use piton_state::report::EventKind;
use piton_state::store::Batch;
use tokio::sync::mpsc;

use crate::launches::launch_if_due;
use crate::local::LocalPlugin;
use crate::planner::{self, Planner};
use crate::record::JobRecord;
use crate::review::readmit;
use crate::table::Entry;
use crate::versions;

/// A look at a job takes in all its allocations, and each of those asks for one as it gets healthy.
/// This pause for each allocation lets such requests gather, or their cost would be quadratic.
const PAUSE_PER_ALLOCATION: Duration = Duration::from_micros(100);
/// Other jobs wait for the pause too.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub async fn run(planner: Arc<Planner>, mut asked: mpsc::UnboundedReceiver<JobKey>) {
    let mut keys = Vec::new();
    while asked.recv_many(&mut keys, usize::MAX).await > 0 {
        let keys: BTreeSet<_> = keys.drain(..).collect();
        let sizes = futures::future::join_all(keys.iter().map(|key| advance(&planner, key))).await;
        let allocations = u32::try_from(sizes.iter().sum::<usize>()).unwrap_or(u32::MAX);
        tokio::time::sleep(LONGEST_PAUSE.min(PAUSE_PER_ALLOCATION * allocations)).await;
    }
}

/// Brings a job's allocations in line with its record, and makes no new version or job.
pub async fn settle(planner: &Arc<Planner>, key: &JobKey) {
    let (entry, _changing) = planner.table.lock_entry(key).await;
    let outcome = planner.reconcile(&entry).await;
    retry_if_failed(planner, &entry, outcome);
}

/// Returns how many allocations the job has.
async fn advance(planner: &Arc<Planner>, key: &JobKey) -> usize {
    let (entry, _changing) = planner.table.lock_entry(key).await;
    let outcome = async {
        planner.reconcile(&entry).await?;
        match entry.record.load_full().filter(|it| !it.stopped && !planner.draining.is_on()) {
            Some(record) if record.job.periodic.is_some() => {
                launch_if_due(planner, &entry, &record).await
            }
            Some(record) => revert_if_due(planner, &entry, &record).await,
            None => Ok(()),
        }
    };
    retry_if_failed(planner, &entry, outcome.await);
    entry.allocs.lock().len()
}

fn retry_if_failed(planner: &Planner, entry: &Entry, outcome: Result<()>) {
    if let Err(error) = outcome {
        tracing::warn!(job = &*entry.key.id, %error, "cannot place allocations; trying again soon");
        planner.reconcile_by(entry, SystemTime::now() + backoff(u32::MAX));
    }
}

/// The failure is stored first, with the version to go back to, so a crash loses no revert.
async fn revert_if_due(planner: &Arc<Planner>, entry: &Entry, record: &JobRecord) -> Result<()> {
    let version = record.deployment.as_ref().and_then(|it| it.reverts_to);
    let past = entry.history.lock().iter().find(|it| Some(it.version) == version).cloned();
    let Some(past) = past else { return Ok(()) };
    if let Err(Error::Refused(why)) = readmit(&planner.node, &past.job).await {
        let mut record = record.clone();
        record.deployment.iter_mut().for_each(|it| it.reverts_to = None);
        let news = format!("it cannot go back to version {}: {why}", past.version);
        let event = Some(planner::news(&entry.key, EventKind::JobRefused, &news));
        return planner.commit(entry, Some(Arc::new(record)), Batch::default(), event).await;
    }
    LocalPlugin(planner).start_if_used_by(&past.job).await?;
    versions::fall_back(planner, entry, &past).await
}
