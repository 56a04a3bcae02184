//! What a check's results add up to: its status, its next run, and whether its task is to restart.

use piton_hook_common::clock::millis;
use piton_hook_common::discovery::Status;
use serde::{Deserialize, Serialize};

use crate::block::Check;

/// Until a check first passes it is repeated sooner, so that a service is in use as soon as it works.
const FIRST_PAUSE_MS: u64 = 50;
const LONGEST_EARLY_PAUSE_MS: u64 = 1000;

/// Checks fall due on the same instants, since a round of many costs far less than each alone.
fn slot_ms(check: &Check) -> u64 {
    [1000, 100].into_iter().find(|slot| slot * 10 <= millis(check.interval)).unwrap_or(1)
}

/// It is about one start of the check's tasks.
#[derive(Default, Serialize, Deserialize)]
pub struct Progress {
    pub started_ms: Option<u64>,
    pub due_ms: u64,
    pub status: Status,
    pub output: String,
    /// Whether it has passed, or has had a whole interval to.
    pub is_settled: bool,
    /// The results that count, in a row.
    successes: u32,
    failures: u32,
    failing_since_ms: Option<u64>,
}

impl Progress {
    pub fn new(check: &Check, started_ms: Option<u64>) -> Self {
        Self { started_ms, status: check.initial_status, ..Self::default() }
    }

    pub fn note(&mut self, check: &Check, (status, output): (Status, String), now_ms: u64) {
        let (age_ms, interval_ms) =
            (now_ms.saturating_sub(self.started_ms.unwrap_or(now_ms)), millis(check.interval));
        self.is_settled |= status == Status::Passing || age_ms >= interval_ms;
        if !self.is_settled {
            self.output = output;
            self.due_ms = now_ms
                + (age_ms / 2)
                    .clamp(FIRST_PAUSE_MS, LONGEST_EARLY_PAUSE_MS)
                    .min(interval_ms - age_ms);
            self.failing_since_ms.get_or_insert(now_ms);
            return;
        }
        self.due_ms = (now_ms + interval_ms) / slot_ms(check) * slot_ms(check);
        self.successes =
            if status == Status::Passing { self.successes.saturating_add(1) } else { 0 };
        self.failures = if status == Status::Passing { 0 } else { self.failures.saturating_add(1) };
        let warns =
            check.failures_before_warning > 0 && self.failures >= check.failures_before_warning;
        self.status = match status {
            Status::Passing if self.successes < check.success_before_passing => self.status,
            Status::Critical if self.failures < check.failures_before_critical && warns => {
                self.status.max(Status::Warning)
            }
            Status::Critical if self.failures < check.failures_before_critical => self.status,
            status => status,
        };
        self.output = output;
        let is_tolerated =
            self.status == Status::Warning && check.restart.is_some_and(|it| it.ignore_warnings);
        let is_failing =
            self.status != Status::Passing && status != Status::Passing && !is_tolerated;
        self.failing_since_ms = is_failing.then(|| self.failing_since_ms.unwrap_or(now_ms));
    }

    /// As in Nomad: once it has failed, after the grace, for as long as `limit` results take.
    pub fn calls_for_restart(&self, check: &Check, now_ms: u64) -> bool {
        let Some(((restart, started_ms), since_ms)) =
            check.restart.zip(self.started_ms).zip(self.failing_since_ms)
        else {
            return false;
        };
        let counted_from = since_ms.max(started_ms + millis(restart.grace));
        let intervals = u64::from(restart.limit - 1);
        // The first of those results may have come at the end of its slot, and this one at the start.
        let span_ms =
            millis(check.interval).saturating_mul(intervals).saturating_sub(slot_ms(check) - 1);
        now_ms >= counted_from.saturating_add(span_ms)
    }
}

#[cfg(test)]
mod tests {
    use piton_hook_common::block::read;
    use serde_json::{Value, json};

    use super::*;
    use crate::block::{self, Surroundings};
    use Status::*;

    /// Each status that follows, and the time of the first result that calls for a restart.
    fn play(mut settings: Value, results: &[Status]) -> (Vec<Status>, Option<u64>) {
        settings.as_object_mut().unwrap().extend(
            [("type", "tcp"), ("interval", "10s"), ("timeout", "1s")]
                .map(|(k, v)| (k.into(), v.into())),
        );
        let around =
            Surroundings { task: None, tasks: Vec::new(), ports: Vec::new(), is_canary: false };
        let service = read(json!({ "port": 80, "check": settings }), |it| block::read(it, &around))
            .or_fail()
            .unwrap();
        let check = &service.checks[0];
        let (mut progress, mut statuses, mut restart) =
            (Progress::new(check, Some(0)), Vec::new(), None);
        for result in results {
            let now_ms = progress.due_ms;
            progress.note(check, (*result, String::new()), now_ms);
            statuses.push(progress.status);
            restart = restart.or(progress.calls_for_restart(check, now_ms).then_some(now_ms));
        }
        (statuses, restart)
    }

    #[test]
    fn a_restart_waits_for_the_grace_and_then_for_the_limit() {
        let settings = json!({ "check_restart": { "limit": 3, "grace": "30s" } });
        assert_eq!(play(settings.clone(), &[Critical; 40]).1, Some(50_000));
        let flapping = [Passing, Critical, Critical].repeat(10);
        assert_eq!(play(settings, &flapping).1, None);
        assert_eq!(play(json!({}), &[Critical; 40]).1, None);
        assert_eq!(
            play(
                json!({ "check_restart": { "limit": 2, "ignore_warnings": true } }),
                &[Warning; 40]
            )
            .1,
            None
        );
    }

    #[test]
    fn a_check_keeps_to_whole_seconds_and_is_never_late() {
        let around =
            Surroundings { task: None, tasks: Vec::new(), ports: Vec::new(), is_canary: false };
        let settings = json!({ "type": "tcp", "interval": "10s", "timeout": "1s", "check_restart": { "limit": 2, "grace": "0s" } });
        let service = read(json!({ "port": 80, "check": settings }), |it| block::read(it, &around));
        let check = &service.or_fail().unwrap().checks[0];
        let mut progress = Progress::new(check, Some(0));
        progress.note(check, (Critical, String::new()), 20_999);
        assert_eq!(progress.due_ms, 30_000);
        assert!(!progress.calls_for_restart(check, 20_999));
        progress.note(check, (Critical, String::new()), 30_000);
        assert!(progress.calls_for_restart(check, 30_000));
    }

    #[test]
    fn a_status_changes_only_after_enough_results_in_a_row() {
        let settings = json!({ "success_before_passing": 2, "failures_before_warning": 2, "failures_before_critical": 3 });
        let (statuses, _) =
            play(settings, &[Passing, Passing, Critical, Critical, Critical, Passing]);
        assert_eq!(statuses, [Critical, Passing, Passing, Warning, Critical, Critical]);
    }
}
