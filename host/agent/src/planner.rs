//! Carries out a job's plan: stores and starts new allocations, and stops old ones.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use piton_lifecycle::{Allocation, Lineage, Node, Placement, Result, SharedGroup, Stop};
use piton_os::sync::backoff;
use piton_spec::id::{GroupName, JobKey};
use piton_spec::job::Job;
use piton_spec::patch::Change;
use piton_spec::units::format_duration;
use piton_state::report::{Event, EventKind};
use piton_state::store::Batch;
use tokio::sync::mpsc;

use crate::draining::Draining;
use crate::plan::{Fit, Holder, Life, Place, plan};
use crate::plugins::{self, plugins};
use crate::ports::{self, PortsInUse, is_in_the_way};
use crate::table::{Entry, JobRecord, JobTable, Pending};

pub struct Submitted {
    pub version: u64,
    pub changed: bool,
    pub warnings: Vec<String>,
}

/// What is to be stored, and then done.
#[derive(Default)]
struct Changes {
    stop: Vec<(Arc<Allocation>, Stop)>,
    update: Vec<(Arc<Allocation>, Placement)>,
    place: Vec<Placement>,
    pending: Pending,
}

type Groups = BTreeMap<GroupName, Arc<SharedGroup>>;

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

pub struct Planner {
    pub node: Arc<Node>,
    pub table: Arc<JobTable>,
    pub draining: Draining,
    to_reconcile: mpsc::UnboundedSender<JobKey>,
    /// Held from choosing ports until the allocation that has them is listed.
    ports: tokio::sync::Mutex<()>,
}

impl Planner {
    /// The receiver is for [`Planner::reconcile_when_asked`].
    pub fn new(node: Arc<Node>, is_draining: bool) -> (Arc<Self>, mpsc::UnboundedReceiver<JobKey>) {
        let (to_reconcile, asked) = mpsc::unbounded_channel();
        let draining = Draining { store: node.store.clone(), is_on: is_draining.into() };
        let (table, ports) = Default::default();
        (Arc::new(Self { node, table, draining, to_reconcile, ports }), asked)
    }

    /// Makes a new version, unless the job is the same, has not finished and has nothing failed.
    pub async fn store_job(
        self: &Arc<Self>,
        job: Arc<Job>,
        changes: Vec<Change>,
    ) -> Result<Submitted> {
        let key = job.header.key();
        let (entry, _changing) = self.table.lock_entry(&key).await;
        let has_failed = |alloc: &Arc<Allocation>| alloc.state().word() == "failed";
        let (before, mut holders) = (entry.record.load_full(), entry.allocs());
        holders.retain(|alloc| alloc.state().stop.is_none());
        let has_finished = !holders.is_empty() && holders.iter().all(|it| it.has_ended());
        if let Some(before) = before.as_ref().filter(|it| it.job == job && !it.stopped)
            && !has_finished
            && !holders.iter().any(has_failed)
        {
            return Ok(Submitted { version: before.version, changed: false, warnings: Vec::new() });
        }
        let (version, now) = (before.as_ref().map_or(0, |it| it.version + 1), SystemTime::now());
        let record = JobRecord {
            job,
            changes,
            version,
            run_since_version: match &before {
                Some(before) if !has_finished => before.run_since_version,
                _ => version,
            },
            lineage: before.map_or_else(Lineage::random, |before| before.lineage),
            stopped: false,
            submitted: now,
            modified: now,
        };
        let announce =
            || self.announce(&key, EventKind::JobSubmitted, &format!("version {version}"));
        self.commit(&entry, Some(Arc::new(record)), announce).await?;
        Ok(Submitted { version, changed: true, warnings: Vec::new() })
    }

    pub fn announce(&self, job: &JobKey, kind: EventKind, message: &str) {
        self.node
            .bus
            .publish(Arc::new(Event { job: Some(job.clone()), ..Event::new(kind, message) }));
    }

    /// Stores a job's record, or its removal, in one commit with the allocations that follow from
    /// it. `stored` is called before any of them acts. The caller holds the job's lock.
    pub async fn commit(
        self: &Arc<Self>,
        entry: &Entry,
        record: Option<Arc<JobRecord>>,
        stored: impl FnOnce(),
    ) -> Result<()> {
        let before = entry.record.load_full();
        let groups = || record.iter().flat_map(|record| &record.job.groups);
        let has_ports = groups().any(|group| !group.ports.is_empty());
        let _ports = if has_ports { Some(self.ports.lock().await) } else { None };
        let changes = self.changes(entry, record.as_deref());

        let is_new = before.as_ref().map(Arc::as_ptr) != record.as_ref().map(Arc::as_ptr);
        let batch = match &record {
            _ if !is_new => Batch::default(),
            Some(record) => Batch::of(&**record),
            None => Batch::default().delete::<JobRecord>(&entry.key),
        };
        let placements =
            changes.update.iter().map(|(_, placement)| placement).chain(&changes.place);
        if is_new || placements.clone().next().is_some() {
            self.node.store.commit(entry.store(batch, placements)).await?;
        }
        let placed = changes.place.into_iter().map(|it| Allocation::new(&self.node, it));
        let placed: Vec<_> = placed.map(|alloc| (entry.add(&alloc), alloc)).collect();
        changes.stop.into_iter().for_each(|(alloc, stop)| alloc.stop(stop));
        self.set_pending(entry, changes.pending);
        entry.record.store(record.clone());
        stored();
        if before.iter().chain(&record).any(|record| plugins(&record.job).next().is_some()) {
            plugins::expect(&self.node, &self.table);
        }
        changes.update.into_iter().for_each(|(alloc, placement)| alloc.move_to(placement));
        placed.into_iter().for_each(|(earlier, alloc)| self.start(&alloc, earlier));
        self.node.bus.changed();
        Ok(())
    }

    fn changes(&self, entry: &Entry, record: Option<&JobRecord>) -> Changes {
        let mut changes = Changes::default();
        let mut allocs = entry.allocs();
        allocs.retain(|alloc| alloc.state().stop.is_none());
        let stop = |alloc: &Arc<Allocation>, reason: &str, next| {
            (alloc.clone(), Stop { reason: reason.into(), next })
        };
        let Some(record) = record.filter(|record| !record.stopped) else {
            changes.stop =
                allocs.iter().map(|alloc| stop(alloc, "its job was stopped", None)).collect();
            return changes;
        };
        let mut groups = Vec::new();
        for group in &record.job.groups {
            match self.node.facts.unmet(&record.job, group) {
                Some(why) if group.count > 0 => {
                    _ = changes.pending.unplaced.insert(group.name.clone(), why)
                }
                _ => groups.push(group),
            }
        }
        // A mistyped constraint must not take down what runs.
        allocs.retain(|it| !changes.pending.unplaced.contains_key(&it.placement().group().name));
        let shared = shared_groups(entry, record);
        let (holders, mut moved): (Vec<_>, Vec<_>) =
            allocs.iter().map(|it| self.holder(it, record, &shared)).unzip();
        let failed =
            holders.iter().zip(&allocs).filter(|(it, _)| matches!(it.life, Life::Failed(_)));
        changes.pending.judged = failed.map(|(_, alloc)| alloc.id().clone()).collect();

        let plan = plan(&groups, &holders, SystemTime::now());
        changes.stop.extend(
            plan.stop.iter().map(|at| stop(&allocs[*at], "its job no longer wants it", None)),
        );
        changes.update.extend(
            plan.update.iter().filter_map(|at| Some((allocs[*at].clone(), moved[*at].take()?))),
        );
        changes.pending.reschedules =
            plan.later.iter().map(|(at, due)| (allocs[*at].id().clone(), *due)).collect();
        let mut ports = None;
        for place in plan.place {
            let (name, previous) = (place.group.name.clone(), place.replaces.map(|at| &allocs[at]));
            let reason = if place.reschedules.is_empty() {
                "a new version replaces it"
            } else {
                "it is rescheduled"
            };
            match self.placement(record, &shared[&name], place, previous, &mut ports) {
                Ok(placement) => {
                    changes
                        .stop
                        .extend(previous.map(|it| stop(it, reason, Some(placement.id.clone()))));
                    changes.place.push(placement);
                }
                Err(why) => {
                    changes.pending.blocked = true;
                    let in_the_way =
                        previous.filter(|it| is_in_the_way(&it.placement(), &record.job));
                    changes.stop.extend(in_the_way.map(|it| stop(it, reason, None)));
                    changes.pending.unplaced.insert(name, why);
                }
            }
        }
        changes
    }

    /// How an allocation stands, and the placement that would move it to the job's version.
    fn holder(
        &self,
        alloc: &Allocation,
        record: &JobRecord,
        shared: &Groups,
    ) -> (Holder, Option<Placement>) {
        let placement = alloc.placement();
        let name = &placement.group().name;
        let outdated = placement.job_version != record.version;
        let may_stay = outdated && placement.job_version >= record.run_since_version;
        let resolve = |it| placement.resolve(it, &self.node.facts, &self.node.config.node).ok();
        let resolved = shared.get(name).filter(|_| may_stay).and_then(resolve);
        let moved = resolved.filter(|it| placement.runs_same_as(&it.job));
        let moved = moved.map(|it| Placement { job_version: record.version, ..it });
        let fit = match moved {
            _ if !outdated => Fit::Current,
            Some(_) => Fit::Equal,
            None => Fit::Differs,
        };
        let state = alloc.state();
        let life = match (state.finished, &state.failure) {
            (None, _) => Life::Live,
            (Some(_), None) => Life::Complete,
            (Some(at), Some(_)) => Life::Failed(at),
        };
        let reschedules = placement.reschedules.clone();
        (Holder { group: name.clone(), index: placement.index, fit, life, reschedules }, moved)
    }

    fn placement(
        &self,
        record: &JobRecord,
        shared: &Arc<SharedGroup>,
        place: Place,
        previous: Option<&Arc<Allocation>>,
        ports: &mut Option<PortsInUse>,
    ) -> Result<Placement, String> {
        if self.draining.is_on() {
            return Err("the agent is draining".into());
        }
        let mut placement = Placement {
            job_version: record.version,
            lineage: record.lineage,
            previous: previous.map(|alloc| alloc.id().clone()),
            previous_version: previous.map(|alloc| alloc.placement().job_version),
            reschedules: place.reschedules,
            ..Placement::new(shared.clone(), place.index, self.node.hooks.generation())
        };
        // Allocations are restored in this order, so it must hold even if the clock was set back.
        if let Some(previous) = previous {
            placement.created =
                placement.created.max(previous.placement().created + Duration::from_nanos(1));
        }
        if !place.group.ports.is_empty() {
            let in_use = ports.get_or_insert_with(|| ports::in_use(&self.table));
            ports::choose(&self.node, &mut placement, in_use)?;
        }
        placement.resolve(shared, &self.node.facts, &self.node.config.node)
    }

    fn set_pending(&self, entry: &Entry, pending: Pending) {
        let before = std::mem::replace(&mut *entry.pending.lock(), pending.clone());
        for alloc in entry.allocs().iter().filter(|it| !before.reschedules.contains_key(it.id())) {
            if let Some(due) = pending.reschedules.get(alloc.id()) {
                let delay = due.duration_since(SystemTime::now()).unwrap_or_default();
                let shown = format_duration(Duration::from_secs(delay.as_secs() + 1));
                alloc.scope().journal.note(
                    None,
                    EventKind::Rescheduling,
                    format!("within {shown}"),
                );
                self.reconcile_after(&entry.key, delay);
            }
        }
    }

    pub fn start(self: &Arc<Self>, alloc: &Arc<Allocation>, predecessors: Vec<Arc<Allocation>>) {
        let (this, placement) = (Arc::downgrade(self), alloc.placement());
        let ended = Arc::downgrade(alloc);
        alloc.start(predecessors, move || {
            let (Some(this), Some(alloc)) = (this.upgrade(), ended.upgrade()) else { return };
            if alloc.state().failure.is_some() {
                this.ask_to_reconcile(&placement.job.header.key());
            }
            if !placement.ports.is_empty() {
                this.node.spawn(this.clone().offer_ports());
            }
        });
    }

    /// Tells the jobs that wait for a port that some are free.
    async fn offer_ports(self: Arc<Self>) {
        // A job that has just found its port taken holds this lock until it is marked as blocked.
        let _ports = self.ports.lock().await;
        let blocked = self.table.entries().into_iter().filter(|it| it.pending.lock().blocked);
        blocked.for_each(|entry| self.ask_to_reconcile(&entry.key));
    }

    pub fn ask_to_reconcile(&self, key: &JobKey) {
        _ = self.to_reconcile.send(key.clone());
    }

    /// Brings a job's allocations in line with its record.
    pub async fn reconcile(self: &Arc<Self>, key: &JobKey) {
        let (entry, _changing) = self.table.lock_entry(key).await;
        if let Err(error) = self.commit(&entry, entry.record.load_full(), || ()).await {
            tracing::warn!(job = &*key.id, %error, "cannot place allocations; trying again soon");
            self.reconcile_after(key, backoff(u32::MAX));
        }
    }

    fn reconcile_after(&self, key: &JobKey, delay: Duration) {
        let (to_reconcile, key, due) =
            (self.to_reconcile.clone(), key.clone(), SystemTime::now().checked_add(delay));
        self.node.spawn(async move {
            // The plan goes by the wall clock, which may fall behind the timer's.
            while let Some(left) = due.and_then(|due| due.duration_since(SystemTime::now()).ok()) {
                tokio::time::sleep(left + Duration::from_millis(1)).await;
            }
            _ = to_reconcile.send(key);
        });
    }

    pub async fn reconcile_when_asked(self: Arc<Self>, mut asked: mpsc::UnboundedReceiver<JobKey>) {
        let mut keys = Vec::new();
        while asked.recv_many(&mut keys, usize::MAX).await > 0 {
            let keys: BTreeSet<_> = keys.drain(..).collect();
            futures::future::join_all(keys.iter().map(|key| self.reconcile(key))).await;
        }
    }
}
