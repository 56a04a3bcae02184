//! How far a version of a job has taken over, and whether it ever will. Nothing here does I/O.

use std::collections::BTreeMap;
use std::time::SystemTime;

use piton_spec::id::GroupName;
use piton_spec::job::{Group, Job};
use piton_spec::units::format_duration;
use piton_spec::update::UpdatePolicy;
use serde::{Deserialize, Serialize};

use crate::plan::{Fit, Health, Holder, Life, Pace, Plan};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Deployment {
    pub id: String,
    pub status: Status,
    /// Whether an earlier version was running when it began.
    pub is_update: bool,
    pub started: SystemTime,
    pub finished: Option<SystemTime>,
    pub groups: BTreeMap<GroupName, Progress>,
    /// The version that the job goes back to, since this failed.
    pub reverts_to: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Status {
    Running,
    Successful,
    Failed(String),
    Cancelled(String),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub desired: u32,
    pub canaries: u32,
    pub promoted: Option<SystemTime>,
    pub placed: u32,
    pub healthy: u32,
    pub unhealthy: u32,
    /// When the deployment fails, unless another allocation has become healthy.
    pub deadline: Option<SystemTime>,
}

impl Progress {
    pub fn awaits_promotion(&self) -> bool {
        self.canaries > 0 && self.promoted.is_none()
    }

    /// How many healthy allocations its present step needs.
    pub fn needed(&self) -> u32 {
        if self.awaits_promotion() { self.canaries } else { self.desired }
    }
}

impl Deployment {
    /// `None` if no group of the job is deployed. Only a group that replaces something has canaries.
    pub fn begin(job: &Job, holders: &[Holder], now: SystemTime) -> Option<Self> {
        let progress = |group: &Group| {
            let replaces = |it: &Holder| it.group == group.name && it.is_live_and_outdated();
            let has_canaries = group.count > 0 && holders.iter().any(replaces);
            let canaries = job.update_policy(group)?.canary * u32::from(has_canaries);
            Some((
                group.name.clone(),
                Progress { desired: group.count, canaries, ..Progress::default() },
            ))
        };
        let groups: BTreeMap<_, _> = job.groups.iter().filter_map(progress).collect();
        (!groups.is_empty()).then(|| Self {
            id: uuid::Uuid::new_v4().to_string(),
            status: Status::Running,
            is_update: holders.iter().any(|it| it.life == Life::Live),
            started: now,
            finished: None,
            groups,
            reverts_to: None,
        })
    }

    pub fn is_running(&self) -> bool {
        self.status == Status::Running
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.status, Status::Failed(_))
    }

    /// One that has ended stays as it ended.
    pub fn ended(&self, status: Status, now: SystemTime) -> Self {
        if !self.is_running() {
            return self.clone();
        }
        let mut ended = Self { status, finished: Some(now), ..self.clone() };
        ended.groups.values_mut().for_each(|progress| progress.deadline = None);
        ended
    }

    /// Whether the two differ in more than their counts, which need not be stored.
    pub fn is_past(&self, other: &Self) -> bool {
        let promotions = |it: &Self| Vec::from_iter(it.groups.values().map(|it| it.promoted));
        self.status != other.status || promotions(self) != promotions(other)
    }

    pub fn pace(&self, job: &Job, group: &Group) -> Pace {
        match self.groups.get(&group.name).zip(job.update_policy(group)) {
            Some((progress, _)) if progress.awaits_promotion() => Pace::Canaries(progress.canaries),
            Some((_, policy)) => Pace::Rolling(policy.max_parallel),
            None => Pace::AtOnce,
        }
    }

    /// Promotes the canaries of these groups, or with none of all.
    pub fn promote(&self, only: &[String], now: SystemTime) -> Result<Self, String> {
        let is_waiting = |name: &str| self.groups.get(name).is_some_and(Progress::awaits_promotion);
        if !self.is_running() || !self.groups.keys().any(|name| is_waiting(name)) {
            return Err("no canary waits for promotion".into());
        } else if let Some(name) = only.iter().find(|name| !is_waiting(name)) {
            return Err(format!("no canary of group {name:?} waits for promotion"));
        }
        let mut promoted = self.clone();
        for (name, progress) in &mut promoted.groups {
            if progress.awaits_promotion()
                && (only.is_empty() || only.iter().any(|it| *it == **name))
            {
                let Progress { healthy, canaries, .. } = *progress;
                if healthy < canaries {
                    let name = &**name;
                    return Err(format!(
                        "group {name:?} has {healthy} of {canaries} healthy canaries; wait for the rest"
                    ));
                }
                progress.promoted = Some(now);
            }
        }
        Ok(promoted)
    }

    /// Counts its allocations, and promotes or ends it if that is due. No deadline counts the time
    /// before `since`, when no agent was there to make progress.
    pub fn judged(
        &self,
        job: &Job,
        placeable: &[&Group],
        (holders, plan): (&[Holder], &Plan),
        since: SystemTime,
        now: SystemTime,
    ) -> Self {
        if !self.is_running() {
            return self.clone();
        }
        let (mut next, since) = (self.clone(), since.max(self.started));
        let (mut failure, mut is_done, mut promotes) = (None, true, true);
        for group in &job.groups {
            let Some((progress, policy)) =
                next.groups.get_mut(&group.name).zip(job.update_policy(group))
            else {
                continue;
            };
            let why = count(progress, &group.name, &policy, (holders, plan), since, now);
            let is_placeable = placeable.iter().any(|it| it.name == group.name);
            let why = why.map(|why| {
                if is_placeable { why } else { "its constraints do not hold on this node".into() }
            });
            failure = failure.or(why.map(|why| format!("group {:?}: {why}", &*group.name)));
            is_done &= progress.healthy >= progress.desired && !progress.awaits_promotion();
            promotes &= policy.auto_promote || !progress.awaits_promotion();
        }
        match failure {
            Some(why) => next.ended(Status::Failed(why), now),
            None if is_done => next.ended(Status::Successful, now),
            None => next.promote(&[], now).ok().filter(|_| promotes).unwrap_or(next),
        }
    }
}

/// Returns why the group fails the deployment, if it does.
fn count(
    progress: &mut Progress,
    group: &GroupName,
    policy: &UpdatePolicy,
    (holders, plan): (&[Holder], &Plan),
    since: SystemTime,
    now: SystemTime,
) -> Option<String> {
    let of_canaries = progress.awaits_promotion();
    let stopped = std::collections::BTreeSet::from_iter(&plan.stop);
    let own = holders.iter().enumerate().filter(|(at, it)| {
        it.group == *group
            && it.fit != Fit::Differs
            && !stopped.contains(at)
            && (it.is_canary || !of_canaries)
    });
    let (mut latest, mut objections) = (since.max(progress.promoted.unwrap_or(since)), Vec::new());
    let mut earlier_failure = None;
    (progress.placed, progress.healthy) = (0, 0);
    for (at, holder) in own {
        progress.placed += 1;
        // Each relapse gets a whole deadline, however long a canary has waited for promotion.
        latest = latest.max(holder.doubted.unwrap_or(latest));
        earlier_failure = earlier_failure.or(holder.earlier_failure.as_ref());
        match &holder.health {
            Health::Healthy(time) => {
                (progress.healthy, latest) = (progress.healthy + 1, latest.max(*time))
            }
            Health::Unhealthy(why) => objections.push((at, why)),
            Health::Unknown => {}
        }
    }
    progress.unhealthy = objections.len().try_into().unwrap_or(u32::MAX);
    let has_deadline = progress.healthy < progress.needed() && !policy.progress_deadline.is_zero();
    progress.deadline = latest.checked_add(policy.progress_deadline).filter(|_| has_deadline);

    let replaced = plan.place.iter().filter_map(|it| Some((it.replaces?, now)));
    let retries: BTreeMap<_, _> = replaced.chain(plan.later.iter().copied()).collect();
    // With no other try before the deadline, waiting for that could change nothing.
    let is_hopeless =
        |at| retries.get(at).zip(progress.deadline).is_none_or(|(due, end)| *due >= end);
    if let Some((_, why)) = objections.iter().find(|(at, _)| is_hopeless(at)) {
        return Some((*why).clone());
    }
    progress.deadline.filter(|end| *end <= now).map(|_| {
        let waited = format_duration(policy.progress_deadline);
        let cause = objections
            .first()
            .map(|(_, why)| *why)
            .or(earlier_failure)
            .map(|why| format!("; {why}"))
            .unwrap_or_default();
        format!("no allocation became healthy within its progress_deadline of {waited}{cause}")
    })
}
