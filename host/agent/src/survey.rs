//! How a job's allocations stand to one version of it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use piton_lifecycle::{Allocation, Node, Placement, SharedGroup, Verdict};
use piton_spec::id::{AllocId, GroupName};
use piton_spec::job::Group;

use crate::deployment::{Deployment, Progress};
use crate::plan::{Fit, Gate, Health, Holder, Life, Pace, Plan, plan};
use crate::record::JobRecord;
use crate::table::Entry;

pub struct Survey<'a> {
    record: &'a JobRecord,
    /// Those that should run here.
    pub groups: Vec<&'a Group>,
    /// Why each of the others cannot.
    pub unplaced: BTreeMap<GroupName, String>,
    pub shared: Groups,
    /// These three have an item for each allocation that holds a place.
    pub allocs: Vec<Arc<Allocation>>,
    pub holders: Vec<Holder>,
    pub moved: Vec<Option<Placement>>,
}

impl<'a> Survey<'a> {
    pub fn of(node: &Node, entry: &Entry, record: &'a JobRecord) -> Self {
        let (mut groups, mut unplaced) = (Vec::new(), BTreeMap::new());
        for group in record.job.groups.iter().filter(|_| !record.job.is_launcher()) {
            match node.facts.unmet(&record.job, group) {
                Some(why) if group.count > 0 => _ = unplaced.insert(group.name.clone(), why),
                _ => groups.push(group),
            }
        }
        let (mut allocs, shared) = (entry.holders(), shared_groups(entry, record));
        allocs.extend(vacated(entry, record));
        // A mistyped constraint must not take down what runs.
        allocs.retain(|it| !unplaced.contains_key(&it.placement().group().name));
        let failure = |it: &Arc<Allocation>| Some((it.id().clone(), it.state().failure.clone()?));
        let failures: BTreeMap<_, _> = entry.allocs().iter().filter_map(failure).collect();
        let holder = |alloc: &Arc<Allocation>| holder(node, alloc, record, &shared, &failures);
        let mut found: Vec<_> = allocs.iter().map(|alloc| (alloc.clone(), holder(alloc))).collect();
        found.retain(|(_, (it, _))| it.life != Life::Vacated || it.fit == Fit::Differs);
        let (allocs, (holders, moved)) = found.into_iter().unzip();
        Self { record, groups, unplaced, shared, allocs, holders, moved }
    }

    pub fn plan(&self, gate: Gate, now: SystemTime) -> Plan<'a> {
        let JobRecord { job, deployment, .. } = self.record;
        let pace = |group| deployment.as_ref().map_or(Pace::AtOnce, |it| it.pace(job, group));
        let groups: Vec<_> = self.groups.iter().map(|group| (*group, pace(group))).collect();
        plan(&groups, &self.holders, gate, now)
    }
}

/// The last allocation of each place that is empty, where an earlier version is to run on: its
/// successor has failed, or waits for promotion.
pub fn vacated(entry: &Entry, record: &JobRecord) -> Vec<Arc<Allocation>> {
    let is_live = |it: &&Deployment| it.is_update && (it.is_running() || it.has_failed());
    let Some(deployment) = record.deployment.as_ref().filter(is_live) else { return Vec::new() };
    let mut last = BTreeMap::new();
    for alloc in entry.allocs() {
        let placement = alloc.placement();
        let name = &placement.group().name;
        let is_held = deployment.has_failed()
            || deployment.groups.get(name).is_some_and(Progress::awaits_promotion);
        if is_held && !placement.is_canary && placement.lineage == record.lineage {
            // A holder of the place outranks whatever was stopped there.
            let seen = last.entry((name.clone(), placement.index)).or_insert_with(|| alloc.clone());
            if seen.state().stop.is_some() {
                *seen = alloc;
            }
        }
    }
    let is_vacated = |it: &Arc<Allocation>| {
        it.state().stop.is_some() && it.placement().job_version != record.version
    };
    last.into_values().filter(is_vacated).collect()
}

pub type Groups = BTreeMap<GroupName, Arc<SharedGroup>>;

/// The groups of a job's version: those that its allocations have already, and new ones.
fn shared_groups(entry: &Entry, record: &JobRecord) -> Groups {
    let placements = entry.allocs().into_iter().map(|alloc| alloc.placement());
    let current =
        placements.filter(|it| (it.lineage, it.job_version) == (record.lineage, record.version));
    let mut groups: Groups =
        current.map(|it| (it.group().name.clone(), it.shared.clone())).collect();
    for group in &record.job.groups {
        let own = SharedGroup::of(&record.job, group);
        // The groups of an earlier release hold one allocation's names.
        if groups.get(&group.name).is_none_or(|it| it.job != own.job) {
            groups.insert(group.name.clone(), own);
        }
    }
    groups
}

/// How an allocation stands, and the placement that would move it to the job's version.
fn holder(
    node: &Node,
    alloc: &Allocation,
    record: &JobRecord,
    shared: &Groups,
    failures: &BTreeMap<AllocId, String>,
) -> (Holder, Option<Placement>) {
    let placement = alloc.placement();
    let name = &placement.group().name;
    let outdated = placement.job_version != record.version;
    let may_stay = outdated && placement.job_version >= record.run_since_version;
    let resolve = |it| placement.resolve(it, &node.facts, &node.config.node).ok();
    let resolved = shared.get(name).filter(|_| may_stay).and_then(resolve);
    let moved = resolved.filter(|it| placement.runs_same_as(&it.job));
    let moved = moved.map(|it| Placement { job_version: record.version, ..it });
    let fit = match moved {
        _ if !outdated => Fit::Current,
        Some(_) => Fit::Equal,
        None => Fit::Differs,
    };
    let (verdict, state, id) = (alloc.verdict(), alloc.state(), alloc.id().short());
    let (life, health) = match (state.finished, &state.failure, verdict) {
        _ if state.stop.is_some() => (Life::Vacated, Health::Unknown),
        (Some(at), None, _) => (Life::Complete, Health::Healthy(at)),
        (Some(at), Some(_), _) if fit == Fit::Equal => (Life::Failed(at), Health::Unknown),
        (Some(at), Some(why), _) => {
            (Life::Failed(at), Health::Unhealthy(format!("allocation {id} failed: {why}")))
        }
        (None, _, Some(Verdict { at, objection, .. })) if fit != Fit::Equal => {
            let unhealthy = |why| Health::Unhealthy(format!("allocation {id} was {why}"));
            (Life::Live, objection.map_or(Health::Healthy(at), unhealthy))
        }
        (None, ..) => (Life::Live, Health::Unknown),
    };
    let holder = Holder {
        group: name.clone(),
        index: placement.index,
        fit,
        life,
        reschedules: placement.reschedules.clone(),
        is_canary: placement.is_canary,
        has_process: state.has_process(),
        doubted: state.doubted,
        health,
        earlier_failure: placement
            .previous
            .as_ref()
            .filter(|_| !placement.reschedules.is_empty())
            .and_then(|id| failures.get(id).cloned()),
    };
    (holder, moved)
}
