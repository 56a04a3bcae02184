//! What to do about a step that was not made: give up, or wait and try again.

use std::time::Duration;

use piton_hook::csi::{Status, StepError};
use piton_hook::{Error, Result};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(4);
/// The agent calls again as soon as an obstacle may be gone, so a long wait costs nothing.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

// The gRPC status codes for which CSI prescribes more than a retry.
const INVALID_ARGUMENT: u32 = 3;
const NOT_FOUND: u32 = 5;
const ALREADY_EXISTS: u32 = 6;
const PERMISSION_DENIED: u32 = 7;
const RESOURCE_EXHAUSTED: u32 = 8;
const FAILED_PRECONDITION: u32 = 9;
const OUT_OF_RANGE: u32 = 11;
const UNIMPLEMENTED: u32 = 12;
const UNAUTHENTICATED: u32 = 16;

/// A setup fails if the request itself must change, and otherwise waits.
pub fn in_setup(label: &str, error: StepError, attempt: u32) -> Error {
    let error = match error {
        StepError::Plugin(Status { code, message }) => match (fix(code), hint(code)) {
            (Some(fix), _) => Error::failed(format!("{message}; {fix}")),
            (None, Some(hint)) => Error::retry(format!("{message}; {hint}"), backoff(attempt)),
            (None, None) => Error::retry(message, backoff(attempt)),
        },
        StepError::Busy(reason) => Error::retry(reason, LONGEST_WAIT),
        StepError::Refused(reason) => Error::failed(reason),
    };
    error.context(format_args!("volume {label:?}"))
}

/// A release never gives up, since that would leak the volume.
pub fn in_release(error: StepError, attempt: u32) -> Error {
    match Error::from(error) {
        busy @ Error::Retry(_) => busy,
        other => Error::retry(other, backoff(attempt)),
    }
}

/// One answer for all the volumes that are stuck: every reason, and the shortest delay.
pub fn after_releases(stuck: Vec<(&str, StepError)>, attempt: u32) -> Result {
    let mut reasons = Vec::new();
    let mut delay = MAX_BACKOFF;
    for (label, error) in stuck {
        let error = in_release(error, attempt);
        if let Error::Retry(retry) = &error {
            delay = delay.min(Duration::from_millis(retry.delay_ms.into()));
        }
        reasons.push(format!("volume {label:?}: {error}"));
    }
    if reasons.is_empty() { Ok(()) } else { Err(Error::retry(reasons.join("; "), delay)) }
}

/// What must change before the same call can succeed.
fn fix(code: u32) -> Option<&'static str> {
    Some(match code {
        INVALID_ARGUMENT => "correct the volume's parameters, context or mount options",
        ALREADY_EXISTS => {
            "ask for the modes and mount options that the volume is already used with"
        }
        PERMISSION_DENIED => "give the volume's credentials the rights that this call needs",
        OUT_OF_RANGE => "give the volume a capacity that the plugin supports",
        UNIMPLEMENTED => "use a plugin, or a version of it, that implements this call",
        UNAUTHENTICATED => "correct the volume's secrets",
        _ => return None,
    })
}

/// What an operator can do to end the wait.
fn hint(code: u32) -> Option<&'static str> {
    Some(match code {
        NOT_FOUND => "check that the volume and this node exist at the storage provider",
        RESOURCE_EXHAUSTED => "detach another volume from this node, or raise its limit",
        FAILED_PRECONDITION => "check that it supports these modes and is not in use elsewhere",
        _ => return None,
    })
}

fn backoff(attempt: u32) -> Duration {
    FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(attempt)).min(MAX_BACKOFF)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plugin(code: u32) -> StepError {
        StepError::Plugin(Status { code, message: "no".into() })
    }

    #[test]
    fn a_setup_fails_only_where_the_request_must_change() {
        let fails = |code: &u32| matches!(in_setup("data", plugin(*code), 0), Error::Failed(_));
        assert_eq!((1..=20).filter(fails).collect::<Vec<_>>(), [3, 6, 7, 11, 12, 16]);
        assert_eq!(
            in_setup("data", plugin(16), 0),
            Error::failed(r#"volume "data": no; correct the volume's secrets"#)
        );
        assert_eq!(
            in_setup("data", plugin(10), 1),
            Error::retry(r#"volume "data": no"#, Duration::from_millis(200))
        );
    }

    #[test]
    fn a_setup_waits_while_busy_and_fails_when_refused() {
        let waits = Error::retry(r#"volume "a": b"#, LONGEST_WAIT);
        assert_eq!(in_setup("a", StepError::Busy("b".into()), 0), waits);
        assert!(matches!(in_setup("a", StepError::Refused("b".into()), 0), Error::Failed(_)));
    }

    #[test]
    fn a_release_never_gives_up() {
        for error in (1..=16).map(plugin).chain([StepError::Refused("no".into())]) {
            assert_eq!(in_release(error, 99), Error::retry("no", MAX_BACKOFF));
        }
    }

    #[test]
    fn stuck_volumes_share_one_answer_with_the_shortest_delay() {
        let stuck = vec![("a", plugin(13)), ("b", StepError::Busy("locked".into()))];
        let both = Error::retry(r#"volume "a": no; volume "b": locked"#, FIRST_BACKOFF);
        assert_eq!(after_releases(stuck, 0), Err(both));
        assert_eq!(after_releases(Vec::new(), 0), Ok(()));
    }

    #[test]
    fn backoff_doubles_up_to_its_cap() {
        let delays = [0, 1, 5, 6, u32::MAX].map(|attempt| backoff(attempt).as_millis());
        assert_eq!(delays, [100, 200, 3200, 4000, 4000]);
    }
}
