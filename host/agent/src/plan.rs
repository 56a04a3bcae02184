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
}

/// Holders are named by their position.
#[derive(Debug, Default)]
pub struct Plan<'a> {
    pub stop: Vec<usize>,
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
}

/// `groups` are those that should run here. `holders` come oldest first.
pub fn plan<'a>(groups: &[&'a Group], holders: &[Holder], now: SystemTime) -> Plan<'a> {
    let mut plan = Plan::default();
    let mut places = BTreeMap::new();
    for (at, holder) in holders.iter().enumerate() {
        // A crash can come between storing a replacement and stopping what it replaces.
        plan.stop.extend(places.insert((&holder.group, holder.index), at));
    }
    for (group, index) in groups.iter().flat_map(|it| (0..it.count).map(move |index| (*it, index)))
    {
        let replaces = places.remove(&(&group.name, index));
        let mut place =
            |reschedules| plan.place.push(Place { group, index, replaces, reschedules });
        let Some((at, holder)) = replaces.map(|at| (at, &holders[at])) else {
            place(Vec::new());
            continue;
        };
        match (holder.fit, holder.life) {
            (Fit::Differs, _) | (Fit::Equal, Life::Failed(_)) => place(Vec::new()),
            (Fit::Equal, Life::Live) => plan.update.push(at),
            (Fit::Current, Life::Live) | (_, Life::Complete) => {}
            (Fit::Current, Life::Failed(failed)) => {
                let mut history = recent(&group.reschedule, &holder.reschedules, failed);
                match delay(&group.reschedule, history.len()).and_then(|it| failed.checked_add(it))
                {
                    Some(due) if due > now => plan.later.push((at, due)),
                    Some(_) => {
                        history.push(now);
                        place(history);
                    }
                    None => {}
                }
            }
        }
    }
    plan.stop.extend(places.into_values());
    plan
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
        Holder { group: GroupName::new("g").unwrap(), index, fit, life, reschedules: Vec::new() }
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
        assert_eq!(placed(&plan), [(1, Some(1)), (3, None)]);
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
