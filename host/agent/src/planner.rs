//! Carries out a job's plan: stores and starts new allocations, and stops old ones.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use piton_lifecycle::{Allocation, Node, Placement, Result, Stop};
use piton_spec::id::JobKey;
use piton_spec::job::Group;
use piton_spec::units::format_duration;
use piton_state::report::{Announcement, Event, EventKind};
use piton_state::store::Batch;
use tokio::sync::mpsc;

use crate::checks::first_allocation;
use crate::deployment::{Deployment, Status};
use crate::draining::Draining;
use crate::plan::{Fit, Gate, Holder, Life, Place, Role};
use crate::plugins::{self, plugins};
use crate::ports::{self, PortsInUse, is_in_the_way};
use crate::pull::Pulled;
use crate::record::JobRecord;
use crate::survey::Survey;
use crate::table::{Entry, JobTable, Pending};

/// The plan goes by the wall clock, which may jump while a timer runs.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// What is to be stored, and then done.
#[derive(Default)]
struct Changes {
    stop: Vec<(Arc<Allocation>, Stop)>,
    update: Vec<(Arc<Allocation>, Placement)>,
    place: Vec<Placement>,
    pending: Pending,
}

pub struct Planner {
    pub node: Arc<Node>,
    pub table: Arc<JobTable>,
    pub draining: Draining,
    /// When it started, or a drain ended. What fell due earlier could not be done then.
    pub able_since: Mutex<SystemTime>,
    to_reconcile: mpsc::UnboundedSender<JobKey>,
    /// Held from choosing ports until the allocation that has them is listed.
    ports: tokio::sync::Mutex<()>,
}

impl Planner {
    /// The receiver gets each job that is to be looked at again.
    pub fn new(node: Arc<Node>, is_draining: bool) -> (Arc<Self>, mpsc::UnboundedReceiver<JobKey>) {
        let (to_reconcile, asked) = mpsc::unbounded_channel();
        let draining = Draining { store: node.store.clone(), is_on: is_draining.into() };
        let (table, ports) = Default::default();
        let able_since = SystemTime::now().into();
        (Arc::new(Self { node, table, draining, able_since, to_reconcile, ports }), asked)
    }

    pub fn announce(&self, job: &JobKey, kind: EventKind, message: &str) {
        self.node.bus.publish(Arc::new(news(job, kind, message)));
    }

    /// Stores a job's record, or its removal, in one commit with `batch` and with the allocations
    /// that follow from it. `news` is published before any of them acts. The caller holds the job's lock.
    pub async fn commit(
        self: &Arc<Self>,
        entry: &Entry,
        mut record: Option<Arc<JobRecord>>,
        batch: Batch,
        news: Option<Event>,
    ) -> Result<()> {
        let before = entry.record.load_full();
        let mut groups = record.iter().flat_map(|record| &record.job.groups);
        let has_ports = groups.any(|group| !group.ports.is_empty())
            || entry.holders().iter().any(|it| !it.placement().ports.is_empty());
        let _ports = if has_ports { Some(self.ports.lock().await) } else { None };
        let mut changes = self.changes(entry, record.as_deref());
        // A promotion or a failure changes the plan.
        while let Some(next) = record.as_ref().and_then(|it| {
            it.advanced_to(changes.pending.deployment.as_ref(), &entry.history.lock())
        }) {
            changes = self.changes(entry, Some(&next));
            record = Some(Arc::new(next));
        }

        let is_new = before.as_ref().map(Arc::as_ptr) != record.as_ref().map(Arc::as_ptr);
        let (batch, history) = entry.with_history(batch, record.as_deref());
        let batch = match &record {
            _ if !is_new => batch,
            Some(record) => batch.put(&**record),
            None => batch.delete::<JobRecord>(&entry.key),
        };
        let placements =
            changes.update.iter().map(|(_, placement)| placement).chain(&changes.place);
        let milestone = record.as_ref().and_then(|it| milestone(before.as_deref(), it));
        let reverts = milestone.is_some()
            && record.iter().flat_map(|it| &it.deployment).any(|it| it.reverts_to.is_some());
        let news: Vec<_> = news.into_iter().chain(milestone).map(Announcement::of).collect();
        if is_new || placements.clone().next().is_some() {
            let batch = news.iter().fold(batch, Batch::put);
            self.node.store.commit(entry.store(batch, placements)).await?;
        }
        let placed = changes.place.into_iter().map(|it| Allocation::new(&self.node, it));
        let placed: Vec<_> = placed.map(|alloc| (entry.add(&alloc), alloc)).collect();
        changes.stop.into_iter().for_each(|(alloc, stop)| alloc.stop(stop));
        *entry.history.lock() = history;
        self.set_pending(entry, changes.pending);
        entry.record.store(record.clone());
        news.into_iter().for_each(|it| self.node.bus.announce(it));
        if before.iter().chain(&record).any(|record| plugins(&record.job).next().is_some()) {
            plugins::expect(&self.node, &self.table);
        }
        changes.update.into_iter().for_each(|(alloc, placement)| alloc.move_to(placement));
        placed.into_iter().for_each(|(earlier, alloc)| self.start(&alloc, earlier));
        if let Some(record) = &record {
            self.follow_deployment(entry, record);
        }
        if reverts {
            self.ask_to_reconcile(&entry.key);
        }
        self.node.bus.changed();
        Ok(())
    }

    /// Brings a job's allocations in line with its record. The caller holds the job's lock.
    pub async fn reconcile(self: &Arc<Self>, entry: &Entry) -> Result<()> {
        self.commit(entry, entry.record.load_full(), Batch::default(), None).await
    }

    /// Has its allocations judged.
    fn follow_deployment(&self, entry: &Entry, record: &JobRecord) {
        let Some(deployment) = &record.deployment else { return };
        for alloc in entry.holders().iter().filter(|it| !it.has_ended()) {
            let placement = alloc.placement();
            let is_deployed = deployment.is_running() && placement.job_version == record.version;
            let policy = placement.job.update_policy(placement.group()).filter(|_| is_deployed);
            alloc.judge(policy, self.reminder(&entry.key));
        }
    }

    /// Whether the version may replace what runs, with what it waits for or why it never will.
    fn gate(&self, entry: &Entry, record: &JobRecord, survey: &Survey) -> (Gate, Pulled) {
        let has_failed = record.deployment.as_ref().is_some_and(Deployment::has_failed);
        if has_failed || !survey.holders.iter().any(Holder::is_live_and_outdated) {
            entry.pull.forget();
            return (if has_failed { Gate::Failed } else { Gate::Open }, Pulled::Yes);
        }
        let has_image = |group: &Group| group.tasks.iter().any(|it| it.config.container.is_some());
        let groups = survey.groups.iter().filter(|group| group.count > 0 && has_image(group));
        let firsts = groups.map(|group| first_allocation(&self.node, &record.job, group));
        match entry.pull.ensure(&self.node, record.version, firsts, self.reminder(&entry.key)) {
            Pulled::Yes => (Gate::Open, Pulled::Yes),
            other => (Gate::Shut, other),
        }
    }

    fn changes(&self, entry: &Entry, record: Option<&JobRecord>) -> Changes {
        let (mut changes, now) = (Changes::default(), SystemTime::now());
        let deployment = record.and_then(|it| it.deployment.as_ref());
        let stop = |alloc: &Arc<Allocation>, reason: &str, next| {
            (alloc.clone(), Stop { reason: reason.into(), next })
        };
        let Some(record) = record.filter(|record| !record.stopped) else {
            let why = "its job was stopped";
            changes.stop = entry.holders().iter().map(|alloc| stop(alloc, why, None)).collect();
            changes.pending.deployment =
                deployment.map(|it| it.ended(Status::Cancelled(why.into()), now));
            entry.pull.forget();
            return changes;
        };
        let mut survey = Survey::of(&self.node, entry, record);
        let (gate, pulled) = self.gate(entry, record, &survey);
        let plan = survey.plan(gate, now);
        let (pending, mut moved) = (&mut changes.pending, std::mem::take(&mut survey.moved));
        let Survey { allocs, holders, .. } = &survey;

        pending.unplaced.clone_from(&survey.unplaced);
        let failed =
            holders.iter().zip(allocs).filter(|(it, _)| matches!(it.life, Life::Failed(_)));
        pending.judged = failed.map(|(_, alloc)| alloc.id().clone()).collect();
        pending.reschedules =
            plan.later.iter().map(|(at, due)| (allocs[*at].id().clone(), *due)).collect();
        let since = if self.draining.is_on() { now } else { *self.able_since.lock() };
        pending.deployment = deployment.map(|it| match &pulled {
            Pulled::No(why) => it.ended(Status::Failed(why.clone()), now),
            _ => it.judged(&record.job, &survey.groups, (holders, &plan), since, now),
        });
        pending.is_pulling = pulled == Pulled::NotYet;
        if let Pulled::No(why) = pulled {
            pending.unplaced.extend(survey.groups.iter().map(|it| (it.name.clone(), why.clone())));
        }
        pending.is_stuck = gate != Gate::Open && !pending.is_pulling;

        let place_of = |at: &usize| (&holders[*at].group, holders[*at].index);
        let promoted = plan.update.iter().filter(|at| holders[**at].is_canary);
        let heirs: BTreeMap<_, _> = promoted.map(|at| (place_of(at), allocs[*at].id())).collect();
        changes.stop.extend(plan.stop.iter().map(|at| {
            match heirs.get(&place_of(at)).filter(|_| holders[*at].fit == Fit::Differs) {
                Some(heir) => stop(&allocs[*at], "a canary takes its place", Some((*heir).clone())),
                None => stop(&allocs[*at], "its job no longer wants it", None),
            }
        }));
        changes.update.extend(plan.update.iter().map(|at| {
            let promoted =
                || Placement { is_canary: false, ..Placement::clone(&allocs[*at].placement()) };
            (allocs[*at].clone(), moved[*at].take().unwrap_or_else(promoted))
        }));
        let mut ports = None;
        for place in plan.place {
            let (name, previous) = (place.group.name.clone(), place.replaces.map(|at| &allocs[at]));
            let reason = if place.reschedules.is_empty() {
                "a new version replaces it"
            } else {
                "it is rescheduled"
            };
            let is_ordinary = place.role == Role::Ordinary;
            match self.placement(record, &survey, place, previous, &mut ports) {
                Ok(placement) => {
                    changes
                        .stop
                        .extend(previous.map(|it| stop(it, reason, Some(placement.id.clone()))));
                    changes.place.push(placement);
                }
                Err(why) => {
                    changes.pending.blocked = true;
                    let in_the_way = previous
                        .filter(|it| is_ordinary && is_in_the_way(&it.placement(), &record.job));
                    changes.stop.extend(in_the_way.map(|it| stop(it, reason, None)));
                    changes.pending.unplaced.insert(name, why);
                }
            }
        }
        changes
    }

    fn placement(
        &self,
        record: &JobRecord,
        survey: &Survey,
        place: Place,
        previous: Option<&Arc<Allocation>>,
        ports: &mut Option<PortsInUse>,
    ) -> Result<Placement, String> {
        if self.draining.is_on() {
            return Err("the agent is draining".into());
        }
        let (shared, job_version) = match previous.map(|it| it.placement()) {
            Some(old) if place.role == Role::StandIn => (old.shared.clone(), old.job_version),
            _ => (survey.shared[&place.group.name].clone(), record.version),
        };
        let mut placement = Placement {
            job_version,
            is_canary: place.role == Role::Canary,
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
        if !placement.group().ports.is_empty() {
            let in_use = ports.get_or_insert_with(|| ports::in_use(&self.table));
            ports::choose(&self.node, &mut placement, in_use)?;
        }
        placement.resolve(&shared, &self.node.facts, &self.node.config.node)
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
            }
        }
        let deadlines = pending.deployment.iter().flat_map(|it| it.groups.values());
        let dues = deadlines.filter_map(|it| it.deadline).chain(pending.reschedules.into_values());
        dues.min().into_iter().for_each(|due| self.reconcile_by(entry, due));
    }

    pub fn start(self: &Arc<Self>, alloc: &Arc<Allocation>, predecessors: Vec<Arc<Allocation>>) {
        let (this, placement) = (Arc::downgrade(self), alloc.placement());
        let ended = Arc::downgrade(alloc);
        alloc.start(predecessors, move || {
            let (Some(this), Some(alloc)) = (this.upgrade(), ended.upgrade()) else { return };
            if alloc.state().failure.is_some() {
                this.ask_to_reconcile(&placement.job.header.key());
            }
            // It may have held back a launch.
            if let Some(id) = placement.job.header.id.parent() {
                this.ask_to_reconcile(&JobKey { id, ..placement.job.header.key() });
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

    fn reminder(&self, key: &JobKey) -> impl Fn() + Send + use<> {
        let (to_reconcile, key) = (self.to_reconcile.clone(), key.clone());
        move || _ = to_reconcile.send(key.clone())
    }

    /// Has the job looked at no later than this. Whoever needs a later time asks again then.
    pub fn reconcile_by(&self, entry: &Entry, due: SystemTime) {
        let mut alarm = entry.alarm.lock();
        if alarm.is_some_and(|set| set <= due && set > SystemTime::now()) {
            return;
        }
        *alarm = Some(due);
        let remind = self.reminder(&entry.key);
        self.node.spawn(async move {
            while let Ok(left) = due.duration_since(SystemTime::now()) {
                tokio::time::sleep(left.min(LONGEST_SLEEP) + Duration::from_millis(1)).await;
            }
            remind();
        });
    }
}

pub fn news(job: &JobKey, kind: EventKind, message: &str) -> Event {
    Event { job: Some(job.clone()), ..Event::new(kind, message) }
}

/// The event for a deployment that has got further than it was `before`.
fn milestone(before: Option<&JobRecord>, record: &JobRecord) -> Option<Event> {
    let deployment = record.deployment.as_ref()?;
    let earlier = before.and_then(|it| it.deployment.as_ref()).filter(|it| it.id == deployment.id);
    if !earlier.map_or(deployment.has_failed(), |it| deployment.is_past(it)) {
        return None;
    }
    let (kind, what) = match &deployment.status {
        Status::Running => (EventKind::Deployment, "has its canaries promoted".into()),
        Status::Successful => (EventKind::Deployment, "is deployed".into()),
        Status::Cancelled(why) => (EventKind::Deployment, format!("is given up: {why}")),
        Status::Failed(why) => (EventKind::DeploymentFailed, format!("failed: {why}")),
    };
    Some(news(&record.job.header.key(), kind, &format!("version {} {what}", record.version)))
}
