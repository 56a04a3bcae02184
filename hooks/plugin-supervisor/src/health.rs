//! What follows from one probe.

const HEALTHY_INTERVAL_MS: u32 = 30_000;
const UNHEALTHY_INTERVAL_MS: u32 = 250;
const FIRST_INTERVAL_MS: u32 = 2;
/// A starting plugin is probed after this fraction of its uptime, so that noticing that it is
/// ready adds little to its start, however long that takes.
const UPTIME_DIVISOR: u64 = 8;

#[derive(Debug, PartialEq)]
pub enum Verdict {
    ProbeAgain { delay_ms: u32 },
    Unhealthy { reason: String, delay_ms: u32 },
    Restart { reason: String },
}

pub fn judge(
    problem: Option<String>,
    registered: bool,
    uptime_ms: u64,
    timeout_ms: u64,
) -> Verdict {
    match problem {
        None => Verdict::ProbeAgain { delay_ms: HEALTHY_INTERVAL_MS },
        // A restart could break the mounts that it serves, and it may well recover.
        Some(reason) if registered => {
            Verdict::Unhealthy { reason, delay_ms: UNHEALTHY_INTERVAL_MS }
        }
        Some(problem) if uptime_ms >= timeout_ms => Verdict::Restart {
            reason: format!(
                "the CSI plugin was not ready within its health_timeout of {timeout_ms} ms: {problem}"
            ),
        },
        Some(_) => {
            let delay_ms = u32::try_from(uptime_ms / UPTIME_DIVISOR).unwrap_or(u32::MAX);
            Verdict::ProbeAgain {
                delay_ms: delay_ms.clamp(FIRST_INTERVAL_MS, UNHEALTHY_INTERVAL_MS),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unready(registered: bool, uptime_ms: u64) -> Verdict {
        judge(Some("no socket".into()), registered, uptime_ms, 30_000)
    }

    #[test]
    fn a_starting_plugin_is_probed_less_and_less_often() {
        for (uptime_ms, delay_ms) in [(0, 2), (80, 10), (29_999, 250)] {
            assert_eq!(unready(false, uptime_ms), Verdict::ProbeAgain { delay_ms });
        }
    }

    #[test]
    fn a_plugin_that_never_registers_is_restarted_with_the_cause() {
        let verdict = unready(false, 30_000);
        assert!(matches!(verdict, Verdict::Restart { reason } if reason.ends_with("no socket")));
    }

    #[test]
    fn a_registered_plugin_is_never_restarted() {
        let unhealthy = Verdict::Unhealthy { reason: "no socket".into(), delay_ms: 250 };
        assert_eq!(unready(true, u64::MAX), unhealthy);
        assert_eq!(judge(None, true, u64::MAX, 1), Verdict::ProbeAgain { delay_ms: 30_000 });
    }
}
