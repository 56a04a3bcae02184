//! Signals by name and by number.

use crate::wording::quoted;

/// Text that names no signal.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{} is not a signal; {FIX}", quoted(.0))]
pub struct UnknownSignal(String);

pub const FIX: &str = "use a name such as SIGTERM or SIGHUP, or a number";

macro_rules! signals {
    ($($name:ident)*) => { &[$((stringify!($name), libc::$name)),*] };
}

/// Aliases come last, so that [`name`] gives the usual name.
const SIGNALS: &[(&str, i32)] = signals! {
    SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2
    SIGPIPE SIGALRM SIGTERM SIGSTKFLT SIGCHLD SIGCONT SIGSTOP SIGTSTP SIGTTIN SIGTTOU SIGURG SIGXCPU
    SIGXFSZ SIGVTALRM SIGPROF SIGWINCH SIGIO SIGPWR SIGSYS SIGIOT SIGPOLL
};

/// Real-time signals as glibc and Docker number them, whichever C library the agent has.
const RTMIN: i32 = 34;
const RTMAX: i32 = 64;

/// Reads `SIGTERM`, `TERM`, `term`, `15` or `SIGRTMIN+3`.
pub fn parse(text: &str) -> Result<i32, UnknownSignal> {
    let upper = text.trim().to_ascii_uppercase();
    let bare = upper.strip_prefix("SIG").unwrap_or(&upper);
    let offset = |base: i32, rest: &str| match rest {
        "" => Some(base),
        _ => base.checked_add(rest.parse().ok()?).filter(|number| *number >= RTMIN),
    };
    let number = if let Some(rest) = bare.strip_prefix("RTMIN") {
        offset(RTMIN, rest)
    } else if let Some(rest) = bare.strip_prefix("RTMAX") {
        offset(RTMAX, rest)
    } else {
        let named = SIGNALS.iter().find(|(name, _)| name.strip_prefix("SIG") == Some(bare));
        named.map(|(_, number)| *number).or_else(|| bare.parse().ok())
    };
    number.filter(|number| (1..=RTMAX).contains(number)).ok_or_else(|| UnknownSignal(text.into()))
}

/// `SIGTERM` for 15. A signal with no name is shown as its number.
pub fn name(number: i32) -> String {
    match SIGNALS.iter().find(|(_, known)| *known == number) {
        Some((name, _)) => (*name).into(),
        None if (RTMIN..=RTMAX).contains(&number) => format!("SIGRTMIN+{}", number - RTMIN),
        None => number.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_signal_reads_back_from_its_name() {
        for number in 1..=RTMAX {
            assert_eq!(parse(&name(number)), Ok(number));
        }
    }

    #[test]
    fn the_prefix_and_case_are_optional() {
        for text in ["SIGTERM", "TERM", "sigterm", "15"] {
            assert_eq!(parse(text), Ok(libc::SIGTERM));
        }
        for text in ["", "SIG", "0", "-9", "65", "TERMINATE", "RTMIN-1", "RTMAX+2147483647"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
