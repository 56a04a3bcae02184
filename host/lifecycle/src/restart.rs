//! Whether and when a task starts again. Nothing here does I/O.

use std::time::{Duration, SystemTime};

use piton_spec::job::{RestartMode, RestartPolicy};
use piton_spec::units::format_duration;
use serde::{Deserialize, Serialize};

/// The restarts within the policy's current interval.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Window {
    opened: Option<SystemTime>,
    attempts: u32,
}

impl Window {
    /// Keeps the attempts so far from coming back.
    pub fn keep_open(&mut self, now: SystemTime) {
        self.opened = Some(now);
    }
}

/// How a run, or the attempt to start one, ended.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Outcome {
    /// It did its work, and is not meant to keep running.
    Completed,
    /// It was restarted on request, or lost in a reboot.
    Blameless,
    Failed,
    /// Trying again cannot help.
    Fatal,
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    Restart(Duration),
    Finish,
    Fail(String),
}

/// `jitter`, from 0 to 1, adds up to a quarter to the delay.
pub fn decide(
    policy: &RestartPolicy,
    window: &mut Window,
    outcome: Outcome,
    now: SystemTime,
    jitter: f64,
) -> Decision {
    match outcome {
        Outcome::Completed => return Decision::Finish,
        Outcome::Blameless => return Decision::Restart(Duration::ZERO),
        Outcome::Fatal => return Decision::Fail("another try cannot help".into()),
        Outcome::Failed => {}
    }
    let open_for = window.opened.and_then(|opened| now.duration_since(opened).ok());
    let open_for = open_for.filter(|open_for| *open_for < policy.interval).unwrap_or_else(|| {
        *window = Window { opened: Some(now), attempts: 0 };
        Duration::ZERO
    });
    window.attempts = window.attempts.saturating_add(1);
    match policy.mode {
        _ if window.attempts <= policy.attempts => {
            Decision::Restart(policy.delay.saturating_add(policy.delay.mul_f64(jitter / 4.0)))
        }
        RestartMode::Delay => Decision::Restart(policy.interval - open_for),
        RestartMode::Fail if policy.attempts == 0 => {
            Decision::Fail("its policy allows no restarts".into())
        }
        RestartMode::Fail => Decision::Fail(format!(
            "it has used its {} restarts in {}",
            policy.attempts,
            format_duration(policy.interval)
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// The decisions for failures at these seconds, with 2 attempts in 60 s and a delay of 4 s.
    fn decisions(mode: RestartMode, failures: &[u32]) -> Vec<Decision> {
        let policy = RestartPolicy {
            attempts: 2,
            interval: 60 * SECOND,
            delay: 4 * SECOND,
            mode,
            render_templates: false,
        };
        let mut window = Window::default();
        let at = |second: &u32| SystemTime::UNIX_EPOCH + *second * SECOND;
        failures
            .iter()
            .map(|it| decide(&policy, &mut window, Outcome::Failed, at(it), 1.0))
            .collect()
    }

    #[test]
    fn a_task_fails_once_its_attempts_are_used() {
        let decisions = decisions(RestartMode::Fail, &[0, 10, 20]);
        assert_eq!(decisions[1], Decision::Restart(5 * SECOND));
        assert!(matches!(decisions[2], Decision::Fail(_)));
    }

    #[test]
    fn attempts_come_back_with_the_next_interval() {
        assert_eq!(decisions(RestartMode::Fail, &[0, 10, 61])[2], Decision::Restart(5 * SECOND));
    }

    #[test]
    fn delay_mode_waits_out_the_interval() {
        assert_eq!(decisions(RestartMode::Delay, &[0, 10, 20])[2], Decision::Restart(40 * SECOND));
    }
}
