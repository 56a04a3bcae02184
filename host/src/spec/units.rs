//! Durations and sizes as files spell them.

use std::fmt::Write as _;
use std::time::Duration;

use super::error::quoted;

/// Text that is not a duration or a size.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{cause}; {fix}")]
pub struct UnitError {
    pub cause: String,
    pub fix: &'static str,
}

/// Go's durations and CSI's sizes are signed 64-bit numbers.
const MAX: u128 = i64::MAX as u128;

const SECOND_NS: u128 = 1_000_000_000;
const TIME_UNITS_NS: [(&str, u128); 8] = [
    ("h", 3600 * SECOND_NS),
    ("m", 60 * SECOND_NS),
    ("s", SECOND_NS),
    ("ms", 1_000_000),
    ("us", 1_000),
    ("ns", 1),
    ("\u{b5}s", 1_000),
    ("\u{3bc}s", 1_000),
];

/// Reads a duration in Go's notation, such as `90s`, `1.5h` or `1h30m`.
pub fn parse_duration(text: &str) -> Result<Duration, UnitError> {
    duration_ns(text.trim()).map(Duration::from_nanos).ok_or_else(|| UnitError {
        cause: format!("{} is not a duration", quoted(text)),
        fix: "write a number and a unit (ms, s, m or h), as in \"30s\" or \"1h30m\"",
    })
}

fn duration_ns(text: &str) -> Option<u64> {
    if text == "0" {
        return Some(0);
    }
    let (mut rest, mut total) = (text, 0u128);
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_decimal(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_decimal).unwrap_or(tail.len()));
        let (_, unit_ns) = TIME_UNITS_NS.iter().find(|(name, _)| *name == unit)?;
        total = total.checked_add(scale(number, *unit_ns)?)?;
        if tail.is_empty() {
            return bounded(total);
        }
        rest = tail;
    }
}

/// The shortest spelling in whole units that [`parse_duration`] reads back, such as `1h30m`.
pub fn format_duration(duration: Duration) -> String {
    let (mut rest, mut text) = (duration.as_nanos(), String::new());
    for (unit, unit_ns) in TIME_UNITS_NS {
        if rest >= unit_ns {
            let _ = write!(text, "{}{unit}", rest / unit_ns);
            rest %= unit_ns;
        }
    }
    if text.is_empty() { "0s".into() } else { text }
}

/// Reads a size. `GB` and `G` are decimal, `GiB` and `Gi` binary, and a bare number is bytes.
pub(super) fn parse_bytes(text: &str) -> Result<u64, UnitError> {
    bytes(text.trim()).ok_or_else(|| UnitError {
        cause: format!("{} is not a size", quoted(text)),
        fix: "write a number and a unit, as in \"500MB\" or \"1.5GiB\", below 8 EiB",
    })
}

fn bytes(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(|c| !is_decimal(c)).unwrap_or(text.len()));
    let unit = unit.trim_start().to_ascii_lowercase();
    let unit = unit.strip_suffix('b').unwrap_or(&unit);
    let (prefix, base) = match unit.strip_suffix('i') {
        Some(prefix) if !prefix.is_empty() => (prefix, 1024u128),
        _ => (unit, 1000),
    };
    let (power, _) = (0..).zip(["", "k", "m", "g", "t", "p", "e"]).find(|(_, p)| *p == prefix)?;
    bounded(scale(number, base.pow(power))?)
}

fn is_decimal(c: char) -> bool {
    c.is_ascii_digit() || c == '.'
}

/// Multiplies a decimal number exactly, and rounds down.
fn scale(number: &str, factor: u128) -> Option<u128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    Some(digits.checked_mul(factor)? / 10u128.checked_pow(fraction.len().try_into().ok()?)?)
}

fn bounded(amount: u128) -> Option<u64> {
    if amount > MAX { None } else { amount.try_into().ok() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_follow_go() {
        for (text, ms) in [("0", 0), ("1h30m", 5_400_000), ("1.5s", 1500), (".5m", 30_000)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(ms)), "{text}");
        }
        for text in ["", "5", "s", "-1s", "1d", "1.2.3s", "1 s", "1h5", "9999999h"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn every_formatted_duration_reads_back() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let duration = Duration::from_nanos(rng.u64(..) >> rng.u32(1..64));
            assert_eq!(parse_duration(&format_duration(duration)), Ok(duration));
        }
        assert_eq!(format_duration(Duration::from_secs(5400)), "1h30m");
    }

    #[test]
    fn gb_is_decimal_and_gib_is_binary() {
        for (text, bytes) in [
            ("1GB", 1_000_000_000),
            ("1G", 1_000_000_000),
            ("1.5 GiB", 3 << 29),
            ("64mi", 64 << 20),
            ("12", 12),
        ] {
            assert_eq!(parse_bytes(text), Ok(bytes), "{text}");
        }
        for text in ["", "GB", "-1GB", "1iB", "1XB", "8EiB", "1,5GB"] {
            assert!(parse_bytes(text).is_err(), "{text}");
        }
    }
}
