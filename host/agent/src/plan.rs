//! Which allocations a job should gain and lose. Nothing here does I/O.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use piton_spec::id::GroupName;
use piton_spec::job::{DelayFunction, Group, ReschedulePolicy};

/// An allocation that has not been told to stop, and so holds its place in a group.
pub struct Holder {
    pub group: GroupName,
    pub index: u32,
    pub fit: Fit,
    pub life: Life,
    pub reschedules: Vec<SystemTime>,
    pub is_canary: bool,
    pub has_process: bool,
    /// Under the version that it runs.
    pub health: Health,
    /// When it last stopped counting as healthy.
    pub doubted: Option<SystemTime>,
    /// Why the allocation that it was rescheduled for failed.
    pub earlier_failure: Option<String>,
}

impl Holder {
    pub fn is_live_and_outdated(&self) -> bool {
        self.is_outdated() && self.life == Life::Live
    }

    fn is_outdated(&self) -> bool {
        self.fit == Fit::Differs && !self.is_canary
    }

    fn is_proven(&self) -> bool {
        matches!(self.health, Health::Healthy(_))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Health {
    Unknown,
    Healthy(SystemTime),
    Unhealthy(String),
}

/// How a group's outdated allocations are replaced.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Pace {
    AtOnce,
    /// So many may be new and not yet healthy.
    Rolling(u32),
    /// Not yet: so many new ones run beside them.
    Canaries(u32),
}

/// Whether the job's version may take the place of what runs.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Gate {
    Open,
    /// Its images are not here yet.
    Shut,
    Failed,
}

/// How an allocation compares with the job's current version.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fit {
    Current,
    /// It is of an earlier version, in which its tasks were the same.
    Equal,
    Differs,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Life {
    Live,
    Complete,
    Failed(SystemTime),
    /// It was stopped with no successor, as by a drain, while its version may not be replaced.
    Vacated,
}

/// Holders are named by their position.
#[derive(Debug, Default)]
pub struct Plan<'a> {
    pub stop: Vec<usize>,
    /// They move to the current version, or stop being canaries.
    pub update: Vec<usize>,
    pub place: Vec<Place<'a>>,
    /// Failed holders, and when each is to be replaced.
    pub later: Vec<(usize, SystemTime)>,
}

#[derive(Debug)]
pub struct Place<'a> {
    pub group: &'a Group,
    pub index: u32,
    pub replaces: Option<usize>,
    pub reschedules: Vec<SystemTime>,
    pub role: Role,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    Ordinary,
    Canary,
    /// It runs the version of what it replaces, since the current one may not take over.
    StandIn,
}

/// A group, an index, and whether it is the canary's place there.
type Slot<'a> = (&'a GroupName, u32, bool);

/// `groups` are those that should run here. `holders` come oldest first.
pub fn plan<'a>(
    groups: &[(&'a Group, Pace)],
    holders: &[Holder],
    gate: Gate,
    now: SystemTime,
) -> Plan<'a> {
    let mut planning = Planning { holders, now, slots: BTreeMap::new(), plan: Plan::default() };
    let paces: BTreeMap<_, _> = groups.iter().map(|(group, pace)| (&group.name, *pace)).collect();
    for (at, holder) in holders.iter().enumerate() {
        if holder.is_canary && (holder.fit != Fit::Current || gate == Gate::Failed) {
            planning.plan.stop.push(at);
        } else {
            planning.seat(at, matches!(paces.get(&holder.group), Some(Pace::Canaries(_))));
        }
    }
    let is_held = gate != Gate::Open && holders.iter().any(Holder::is_outdated);
    for (group, pace) in groups {
        planning.group(group, *pace, is_held, gate);
    }
    let Planning { mut plan, slots, .. } = planning;
    let awaits_canaries =
        |it: &Holder| it.is_outdated() && matches!(paces.get(&it.group), Some(Pace::Canaries(_)));
    plan.stop.extend(slots.into_values().filter(|at| !is_held && !awaits_canaries(&holders[*at])));
    plan
}

struct Planning<'a, 'h> {
    holders: &'h [Holder],
    now: SystemTime,
    /// Those that no group has claimed yet.
    slots: BTreeMap<Slot<'h>, usize>,
    plan: Plan<'a>,
}

impl<'a: 'h, 'h> Planning<'a, 'h> {
    /// Two meet in one slot at a promotion, or if a crash came between storing a replacement and
    /// stopping what it replaces.
    fn seat(&mut self, at: usize, has_canaries: bool) {
        let holder = &self.holders[at];
        let slot = (&holder.group, holder.index, holder.is_canary && has_canaries);
        let rank =
            |at: usize| (self.holders[at].is_canary, self.holders[at].fit == Fit::Current, at);
        let seated = self.slots.entry(slot).or_insert(at);
        if *seated != at {
            let loser = if rank(at) > rank(*seated) { std::mem::replace(seated, at) } else { at };
            self.plan.stop.push(loser);
        }
    }

    fn group(&mut self, group: &'a Group, pace: Pace, is_held: bool, gate: Gate) {
        let mut is_held = is_held;
        if let Pace::Canaries(count) = pace {
            for index in 0..count {
                match self.slots.remove(&(&group.name, index, true)) {
                    Some(at) => self.reschedule(group, at, Role::Canary),
                    None if gate == Gate::Open => self.place(group, index, None, Role::Canary),
                    None => {}
                }
            }
            is_held |= self.holders.iter().any(|it| it.group == group.name && it.is_outdated());
        }

        let (mut outdated, mut unproven) = (Vec::new(), 0);
        for index in 0..group.count {
            let Some(at) = self.slots.remove(&(&group.name, index, false)) else {
                if !is_held {
                    self.place(group, index, None, Role::Ordinary);
                    unproven += 1;
                }
                continue;
            };
            let holder = &self.holders[at];
            match (holder.fit, holder.life) {
                (_, Life::Vacated) => self.place(group, index, Some(at), Role::StandIn),
                (Fit::Differs, _) if is_held => self.reschedule(group, at, Role::StandIn),
                (Fit::Differs, Life::Live) if holder.has_process => {
                    outdated.push(at);
                    continue;
                }
                (Fit::Differs, _) | (Fit::Equal, Life::Failed(_)) => {
                    self.place(group, index, Some(at), Role::Ordinary);
                }
                (Fit::Equal, Life::Live) => self.plan.update.push(at),
                (Fit::Current, Life::Live) if holder.is_canary => self.plan.update.push(at),
                (Fit::Current, _) | (_, Life::Complete) => {
                    self.reschedule(group, at, Role::Ordinary)
                }
            }
            unproven += usize::from(holder.fit != Fit::Current || !holder.is_proven());
        }

        let limit = match pace {
            Pace::Rolling(most) => (most as usize).saturating_sub(unproven),
            Pace::AtOnce | Pace::Canaries(_) => usize::MAX,
        };
        // What is known to work goes last.
        outdated.sort_by_key(|at| self.holders[*at].is_proven());
        for at in outdated.into_iter().take(limit) {
            self.place(group, self.holders[at].index, Some(at), Role::Ordinary);
        }
    }

    fn place(&mut self, group: &'a Group, index: u32, replaces: Option<usize>, role: Role) {
        self.plan.place.push(Place { group, index, replaces, reschedules: Vec::new(), role });
    }

    /// Does nothing unless the holder has failed.
    fn reschedule(&mut self, group: &'a Group, at: usize, role: Role) {
        let Holder { life: Life::Failed(failed), index, ref reschedules, .. } = self.holders[at]
        else {
            return;
        };
        let mut reschedules = recent(&group.reschedule, reschedules, failed);
        match delay(&group.reschedule, reschedules.len()).and_then(|it| failed.checked_add(it)) {
            Some(due) if due > self.now => self.plan.later.push((at, due)),
            Some(_) => {
                reschedules.push(self.now);
                self.plan.place.push(Place { group, index, replaces: Some(at), reschedules, role });
            }
            None => {}
        }
    }
}

/// By then every delay function has reached any sensible maximum.
const MAX_HISTORY: usize = 64;

/// The earlier reschedules that still count against an allocation that failed at this time.
fn recent(
    policy: &ReschedulePolicy,
    earlier: &[SystemTime],
    failed: SystemTime,
) -> Vec<SystemTime> {
    let age = |at: &SystemTime| failed.duration_since(*at).unwrap_or_default();
    if !policy.unlimited {
        return earlier.iter().copied().filter(|at| age(at) < policy.interval).collect();
    }
    // One that ran for longer than the longest delay starts afresh.
    let settled = earlier.last().is_some_and(|at| age(at) > policy.max_delay.max(policy.delay));
    earlier
        .iter()
        .copied()
        .skip(if settled { usize::MAX } else { earlier.len().saturating_sub(MAX_HISTORY) })
        .collect()
}

/// How long to wait after `earlier` reschedules, or `None` if the policy allows no more.
fn delay(policy: &ReschedulePolicy, earlier: usize) -> Option<Duration> {
    if !policy.unlimited && earlier >= policy.attempts as usize {
        return None;
    }
    let longest = policy.max_delay.max(policy.delay);
    let next = |(delay, before): (Duration, Duration)| match policy.delay_function {
        DelayFunction::Constant => (delay, delay),
        DelayFunction::Exponential => (delay.saturating_mul(2).min(longest), delay),
        DelayFunction::Fibonacci => (delay.saturating_add(before).min(longest), delay),
    };
    Some((0..earlier).fold((policy.delay, Duration::ZERO), |delays, _| next(delays)).0)
}

#[cfg(test)]
mod tests {
    use piton_spec::job::JobKind;

    use super::*;

    const START: SystemTime = SystemTime::UNIX_EPOCH;

    fn group(kind: JobKind, count: u32) -> Group {
        Group { count, ..Group::minimal(GroupName::new("g").unwrap(), kind, Vec::new()) }
    }

    fn holder(index: u32, fit: Fit, life: Life) -> Holder {
        Holder {
            group: GroupName::new("g").unwrap(),
            index,
            fit,
            life,
            reschedules: Vec::new(),
            is_canary: false,
            has_process: life == Life::Live,
            health: Health::Unknown,
            doubted: None,
            earlier_failure: None,
        }
    }

    fn healthy(index: u32, fit: Fit) -> Holder {
        Holder { health: Health::Healthy(START), ..holder(index, fit, Life::Live) }
    }

    /// With nothing to hold it back.
    fn plan<'a>(groups: &[&'a Group], holders: &[Holder], now: SystemTime) -> Plan<'a> {
        let groups: Vec<_> = groups.iter().map(|group| (*group, Pace::AtOnce)).collect();
        super::plan(&groups, holders, Gate::Open, now)
    }

    fn placed(plan: &Plan) -> Vec<(u32, Option<usize>)> {
        plan.place.iter().map(|place| (place.index, place.replaces)).collect()
    }

    #[test]
    fn a_new_version_replaces_only_what_changed_and_stops_what_it_no_longer_wants() {
        let group = group(JobKind::Batch, 4);
        let holders = [
            holder(0, Fit::Equal, Life::Live),
            holder(1, Fit::Differs, Life::Live),
            holder(2, Fit::Equal, Life::Complete),
            holder(4, Fit::Equal, Life::Live),
        ];
        let plan = plan(&[&group], &holders, START);
        assert_eq!(placed(&plan), [(3, None), (1, Some(1))]);
        assert_eq!((plan.update, plan.stop), (vec![0], vec![3]));
    }

    #[test]
    fn of_two_holders_of_one_place_the_older_stops() {
        let group = group(JobKind::Service, 1);
        let holders = [holder(0, Fit::Differs, Life::Live), holder(0, Fit::Current, Life::Live)];
        let plan = plan(&[&group], &holders, START);
        assert_eq!((placed(&plan), plan.stop), (vec![], vec![0]));
    }

    #[test]
    fn a_failed_batch_allocation_is_rescheduled_once_after_its_delay() {
        let group = group(JobKind::Batch, 1);
        let due = START + group.reschedule.delay;
        let mut holders = [holder(0, Fit::Current, Life::Failed(START))];
        assert_eq!(plan(&[&group], &holders, START).later, [(0, due)]);
        assert_eq!(placed(&plan(&[&group], &holders, due)), [(0, Some(0))]);
        holders[0].reschedules.push(START);
        let exhausted = plan(&[&group], &holders, due);
        assert!(exhausted.place.is_empty() && exhausted.later.is_empty());
    }

    #[test]
    fn a_rolling_update_waits_for_health_and_takes_what_is_broken_first() {
        let group = group(JobKind::Service, 3);
        let rolled = |holders: &[Holder]| {
            placed(&super::plan(&[(&group, Pace::Rolling(1))], holders, Gate::Open, START))
        };
        let mut holders = [0, 1, 2].map(|index| healthy(index, Fit::Differs));
        assert_eq!(rolled(&holders), [(0, Some(0))]);
        holders[2].health = Health::Unhealthy(String::new());
        assert_eq!(rolled(&holders), [(2, Some(2))]);
        holders[2] = holder(2, Fit::Current, Life::Live);
        assert_eq!(rolled(&holders), []);
        holders[1].has_process = false;
        assert_eq!(rolled(&holders), [(1, Some(1))]);
        holders[1..].iter_mut().for_each(|it| *it = healthy(it.index, Fit::Current));
        assert_eq!(rolled(&holders), [(0, Some(0))]);
    }

    #[test]
    fn a_canary_replaces_nothing_until_it_is_promoted() {
        let group = group(JobKind::Service, 2);
        let at =
            |pace, gate, holders: &[Holder]| super::plan(&[(&group, pace)], holders, gate, START);
        let mut holders = vec![healthy(0, Fit::Differs), healthy(1, Fit::Differs)];
        let first = at(Pace::Canaries(1), Gate::Open, &holders);
        assert_eq!((placed(&first), first.place[0].role), (vec![(0, None)], Role::Canary));

        // It is older than the allocation of its index if that was rescheduled meanwhile.
        holders.insert(0, Holder { is_canary: true, ..healthy(0, Fit::Current) });
        let waiting = at(Pace::Canaries(1), Gate::Open, &holders);
        assert!(waiting.place.is_empty() && waiting.stop.is_empty());
        let failed = at(Pace::Canaries(1), Gate::Failed, &holders);
        assert_eq!((placed(&failed), failed.stop), (vec![], vec![0]));
        let promoted = at(Pace::Rolling(1), Gate::Open, &holders);
        assert_eq!(
            (placed(&promoted), promoted.update, promoted.stop),
            (vec![(1, Some(2))], vec![0], vec![1])
        );
    }

    #[test]
    fn behind_a_gate_nothing_stops_and_what_fails_keeps_its_version() {
        let group = group(JobKind::Service, 2);
        let failed = holder(1, Fit::Differs, Life::Failed(START));
        let holders = [healthy(0, Fit::Differs), failed, healthy(2, Fit::Differs)];
        for gate in [Gate::Shut, Gate::Failed] {
            let due = START + group.reschedule.delay;
            let plan = super::plan(&[(&group, Pace::AtOnce)], &holders, gate, due);
            assert_eq!((placed(&plan), plan.place[0].role), (vec![(1, Some(1))], Role::StandIn));
            assert!(plan.stop.is_empty());
        }
    }

    #[test]
    fn delays_grow_to_their_maximum() {
        let seconds = |delay_function| {
            let (delay_s, max_delay) = (Duration::from_secs(5), Duration::from_secs(30));
            let service = ReschedulePolicy::default_for(JobKind::Service);
            let policy = ReschedulePolicy { delay: delay_s, max_delay, delay_function, ..service };
            [0, 1, 2, 3, 4, 60].map(|earlier| delay(&policy, earlier).unwrap().as_secs())
        };
        assert_eq!(seconds(DelayFunction::Exponential), [5, 10, 20, 30, 30, 30]);
        assert_eq!(seconds(DelayFunction::Fibonacci), [5, 5, 10, 15, 25, 30]);
    }
}
