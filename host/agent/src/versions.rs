//! Makes a job's next version, or says what that would do.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use piton_lifecycle::{Allocation, Error, Node, Result};
use piton_spec::id::GroupName;
use piton_spec::job::Job;
use piton_spec::patch::Change;
use piton_state::report::EventKind;
use piton_state::store::Batch;

use crate::{canary, ports};

use crate::checks::first_allocation;
use crate::deployment::Deployment;
use crate::plan::{Gate, Pace, plan};
use crate::planner::{self, Planner};
use crate::record::JobRecord;
use crate::survey::Survey;
use crate::table::Entry;

pub struct Submitted {
    pub version: u64,
    pub changed: bool,
    pub warnings: Vec<String>,
}

/// What submitting a job would do.
pub struct SubmitPreview {
    pub before: Option<Arc<JobRecord>>,
    pub job: Arc<Job>,
    pub groups: BTreeMap<GroupName, Updates>,
}

/// Numbers of a group's allocations, by what becomes of them in the end.
#[derive(Default)]
pub struct Updates {
    pub place: u32,
    pub stop: u32,
    pub move_in_place: u32,
    pub replace: u32,
    pub canary: u32,
    pub ignore: u32,
    pub unplaced: Option<String>,
}

/// Makes a new version, unless the job is the same, has not finished and has nothing failed.
pub async fn store(
    planner: &Arc<Planner>,
    job: Arc<Job>,
    changes: Vec<Change>,
) -> Result<Submitted> {
    let (entry, _changing) = planner.table.lock_entry(&job.header.key()).await;
    let Some(record) = next_record(&planner.node, &entry, job, changes) else {
        let version = entry.record.load().as_ref().map_or(0, |it| it.version);
        return Ok(Submitted { version, changed: false, warnings: Vec::new() });
    };
    check(&planner.node, &entry, &record)?;
    let version = record.version;
    commit(planner, &entry, record, "").await?;
    Ok(Submitted { version, changed: true, warnings: Vec::new() })
}

/// Goes back to a version that has worked, so it needs no canary. The caller holds the job's lock.
pub async fn fall_back(planner: &Arc<Planner>, entry: &Entry, past: &JobRecord) -> Result<()> {
    let Some(mut record) =
        next_record(&planner.node, entry, past.job.clone(), past.changes.clone())
    else {
        return Ok(());
    };
    record
        .deployment
        .iter_mut()
        .flat_map(|it| it.groups.values_mut())
        .for_each(|it| it.canaries = 0);
    commit(planner, entry, record, &format!(", which reverts to version {}", past.version)).await
}

async fn commit(
    planner: &Arc<Planner>,
    entry: &Entry,
    record: JobRecord,
    remark: &str,
) -> Result<()> {
    let (news, is_periodic) =
        (format!("version {}{remark}", record.version), record.job.periodic.is_some());
    let event = Some(planner::news(&entry.key, EventKind::JobSubmitted, &news));
    planner.commit(entry, Some(Arc::new(record)), Batch::default(), event).await?;
    if is_periodic {
        planner.ask_to_reconcile(&entry.key);
    }
    Ok(())
}

fn next_record(
    node: &Node,
    entry: &Entry,
    job: Arc<Job>,
    changes: Vec<Change>,
) -> Option<JobRecord> {
    let (holders, now) = (entry.holders(), SystemTime::now());
    let mut record = JobRecord::first(job, changes, now);
    if let Some(before) = entry.record.load_full() {
        let has_failed =
            |alloc: &Arc<Allocation>| alloc.has_ended() && alloc.state().failure.is_some();
        let has_finished = !holders.is_empty() && holders.iter().all(|it| it.has_ended());
        let is_in_order =
            !has_finished && !holders.iter().any(has_failed) && !entry.pending.lock().is_stuck;
        if before.job == record.job && !before.stopped && is_in_order {
            return None;
        }
        record.version = before.version + 1;
        record.run_since_version =
            if has_finished { record.version } else { before.run_since_version };
        record.lineage = before.lineage;
        if before.job.periodic == record.job.periodic && !before.stopped {
            record.launched_until = before.launched_until;
        }
    }
    record.deployment =
        Deployment::begin(&record.job, &Survey::of(node, entry, &record).holders, now);
    Some(record)
}

/// Refuses a version that could not take over from what runs.
fn check(node: &Node, entry: &Entry, record: &JobRecord) -> Result<()> {
    let mut live = entry.holders();
    live.retain(|alloc| !alloc.has_ended() && !alloc.placement().is_canary);
    if record.job.is_launcher() && !live.is_empty() {
        let why = "a job that is running cannot become periodic or parameterized; stop it first";
        return Err(Error::Refused(why.into()));
    }
    if let Some(port) = ports::taken_by_the_host(&record.job, &live).filter(|_| !live.is_empty()) {
        return Err(Error::Refused(format!(
            "port {port} is in use on the host; free it, or choose another"
        )));
    }
    for group in &record.job.groups {
        let progress = record.deployment.as_ref().and_then(|it| it.groups.get(&group.name));
        let Some(count) = progress.map(|it| it.canaries).filter(|count| *count > 0) else {
            continue;
        };
        let first = first_allocation(node, &record.job, group).map_err(Error::Invalid)?;
        let others = live.iter().map(|alloc| alloc.placement());
        let mut others = others.filter(|it| it.group().name == group.name);
        let among_canaries = || canary::obstacle(&first, &first).filter(|_| count > 1);
        if let Some((why, fix)) =
            others.find_map(|it| canary::obstacle(&first, &it)).or_else(among_canaries)
        {
            let group = &*group.name;
            return Err(Error::Refused(format!(
                "group {group:?} cannot be updated, since {why}; {fix}"
            )));
        }
    }
    Ok(())
}

pub fn outlook(planner: &Planner, job: Arc<Job>) -> Result<SubmitPreview> {
    let (node, key) = (&planner.node, job.header.key());
    let entry = planner.table.0.lock().get(&key).cloned();
    let entry = entry.unwrap_or_else(|| Arc::new(Entry::new(key)));
    let before = entry.record.load_full();
    let mut groups = BTreeMap::<_, Updates>::new();
    for alloc in entry.holders() {
        groups.entry(alloc.placement().group().name.clone()).or_default().ignore += 1;
    }
    let Some(record) = next_record(node, &entry, job.clone(), Vec::new()) else {
        return Ok(SubmitPreview { before, job, groups });
    };
    check(node, &entry, &record)?;

    let survey = Survey::of(node, &entry, &record);
    let at_once: Vec<_> = survey.groups.iter().map(|group| (*group, Pace::AtOnce)).collect();
    let plan = plan(&at_once, &survey.holders, Gate::Open, SystemTime::now());
    let mut change = |at: &usize, count: fn(&mut Updates) -> &mut u32| {
        let updates = groups.entry(survey.holders[*at].group.clone()).or_default();
        updates.ignore = updates.ignore.saturating_sub(1);
        *count(updates) += 1;
    };
    plan.stop.iter().for_each(|at| change(at, |it| &mut it.stop));
    plan.update.iter().for_each(|at| change(at, |it| &mut it.move_in_place));
    plan.place.iter().filter_map(|it| it.replaces).for_each(|at| change(&at, |it| &mut it.replace));
    for place in plan.place.iter().filter(|place| place.replaces.is_none()) {
        groups.entry(place.group.name.clone()).or_default().place += 1;
    }
    for (name, progress) in record.deployment.iter().flat_map(|it| &it.groups) {
        groups.entry(name.clone()).or_default().canary = progress.canaries;
    }
    for (name, why) in survey.unplaced {
        groups.entry(name).or_default().unplaced = Some(why);
    }
    Ok(SubmitPreview { before, job, groups })
}
