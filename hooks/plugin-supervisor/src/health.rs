//! What follows from one probe.

const HEALTHY_INTERVAL_MS: u32 = 30_000;
const FIRST_UNHEALTHY_INTERVAL_MS: u32 = 250;
const MAX_UNREADY_INTERVAL_MS: u32 = 10_000;
const FIRST_INTERVAL_MS: u32 = 2;
/// A plugin is probed after this fraction of the time that it has been unready, so that noticing
/// that it is ready adds little to the wait, however long that is.
const UNREADY_DIVISOR: u64 = 8;

#[derive(Debug, PartialEq)]
pub enum Verdict {
    ProbeAgain { delay_ms: u32 },
    Unhealthy { reason: String, delay_ms: u32 },
    Restart { reason: String },
}

/// Until a plugin has registered, it has been unready for as long as it has run.
pub fn judge(
    problem: Option<String>,
    registered: bool,
    unready_ms: u64,
    timeout_ms: u64,
) -> Verdict {
    let delay_ms = u32::try_from(unready_ms / UNREADY_DIVISOR).unwrap_or(u32::MAX);
    let delay_ms = delay_ms.clamp(FIRST_INTERVAL_MS, MAX_UNREADY_INTERVAL_MS);
    match problem {
        None => Verdict::ProbeAgain { delay_ms: HEALTHY_INTERVAL_MS },
        // A restart could break the mounts that it serves, and it may well recover.
        Some(reason) if registered => {
            Verdict::Unhealthy { reason, delay_ms: delay_ms.max(FIRST_UNHEALTHY_INTERVAL_MS) }
        }
        Some(problem) if unready_ms >= timeout_ms => Verdict::Restart {
            reason: format!(
                "the CSI plugin was not ready within its health_timeout of {timeout_ms} ms: {problem}"
            ),
        },
        Some(_) => Verdict::ProbeAgain { delay_ms },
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
        for (uptime_ms, delay_ms) in [(0, 2), (80, 10), (24_000, 3000)] {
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
        for (unready_ms, delay_ms) in [(0, 250), (16_000, 2000), (u64::MAX, 10_000)] {
            let unhealthy = Verdict::Unhealthy { reason: "no socket".into(), delay_ms };
            assert_eq!(unready(true, unready_ms), unhealthy);
        }
        assert_eq!(judge(None, true, u64::MAX, 1), Verdict::ProbeAgain { delay_ms: 30_000 });
    }
}
