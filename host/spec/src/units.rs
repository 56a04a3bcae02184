//! Durations and sizes as files spell them.

use std::time::Duration;

use jiff::fmt::friendly::{Spacing, SpanPrinter};

use crate::wording::quoted;

/// Text that is not a duration or a size.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{cause}; {fix}")]
pub struct UnitError {
    pub cause: String,
    pub fix: &'static str,
}

/// Go's durations and CSI's sizes are signed 64-bit numbers.
const MAX: u64 = i64::MAX.unsigned_abs();

/// Reads a duration in Go's notation, such as `90s`, `1.5h` or `1h30m`.
pub fn parse_duration(text: &str) -> Result<Duration, UnitError> {
    duration(text.trim()).ok_or_else(|| UnitError {
        cause: format!("{} is not a duration", quoted(text)),
        fix: "write a number and a unit (ms, s, m or h), as in \"30s\" or \"1h30m\"",
    })
}

/// jiff's own notation is another: it takes words and spaces, and a fraction only in the last term.
fn duration(mut text: &str) -> Option<Duration> {
    let mut nanos = 0_u64;
    while text != "0" || nanos > 0 {
        let (number, rest) = text.split_at(text.find(|c| !is_decimal(c))?);
        let (unit, rest) = rest.split_at(rest.find(is_decimal).unwrap_or(rest.len()));
        let unit = match unit {
            "h" => 3_600_000_000_000,
            "m" => 60_000_000_000,
            "s" => 1_000_000_000,
            "ms" => 1_000_000,
            "us" | "\u{b5}s" | "\u{3bc}s" => 1000,
            "ns" => 1,
            _ => return None,
        };
        nanos = nanos.checked_add(times(number, unit)?).filter(|nanos| *nanos <= MAX)?;
        if rest.is_empty() {
            break;
        }
        text = rest;
    }
    Some(Duration::from_nanos(nanos))
}

fn is_decimal(c: char) -> bool {
    c.is_ascii_digit() || c == '.'
}

/// In whole numbers, so that 8.2 GB is exactly 8200 MB.
fn times(number: &str, unit: u64) -> Option<u64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let fraction = &fraction[..fraction.len().min(18)];
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let scale = 10_u128.pow(fraction.len().try_into().ok()?);
    (digits.checked_mul(unit.into())? / scale).try_into().ok()
}

/// The shortest spelling in whole units that [`parse_duration`] reads back, such as `1h30m`.
pub fn format_duration(duration: Duration) -> String {
    let text = SpanPrinter::new().spacing(Spacing::None).unsigned_duration_to_string(&duration);
    text.replace('\u{b5}', "u")
}

/// Reads a size. `GB` and `G` are decimal, `GiB` and `Gi` binary, and a bare number is bytes.
pub fn parse_bytes(text: &str) -> Result<u64, UnitError> {
    let number = text.trim().trim_end_matches(|c| !is_decimal(c));
    let unit = format!("1{}", &text.trim()[number.len()..]).parse().ok();
    let is_plain = number.chars().all(is_decimal);
    let size = unit.filter(|_| is_plain).and_then(|bytesize::ByteSize(unit)| times(number, unit));
    size.filter(|bytes| *bytes <= MAX).ok_or_else(|| UnitError {
        cause: format!("{} is not a size", quoted(text)),
        fix: "write a number and a unit, as in \"500MB\" or \"1.5GiB\", below 8 EiB",
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_follow_go() {
        for (text, ms) in [
            ("0", 0),
            ("1h30m", 5_400_000),
            ("1.5s", 1500),
            (".5m", 30_000),
            ("1.5s1.5m", 91_500),
            ("1.s", 1000),
            ("1000\u{3bc}s", 1),
        ] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(ms)), "{text}");
        }
        for text in [
            "", "5", "s", "-1s", "1d", "1.2.3s", "1h ago", "1h5", "9999999h", "1 s", "1hour",
            "0s ago", ".",
        ] {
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
            ("8.2GB", 8_200_000_000),
        ] {
            assert_eq!(parse_bytes(text), Ok(bytes), "{text}");
        }
        for text in ["", "GB", "-1GB", "1iB", "1XB", "8EiB", "1,5GB"] {
            assert!(parse_bytes(text).is_err(), "{text}");
        }
    }
}
