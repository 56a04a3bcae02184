//! Kinds of value in a hook's `config`.

use std::time::Duration;

use serde::Deserialize;

/// A time limit such as `"500ms"`, `"1.5s"` or `"1m30s"`. The default is 5 seconds.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Timeout(pub Duration);

impl Default for Timeout {
    fn default() -> Self {
        Self(Duration::from_secs(5))
    }
}

impl TryFrom<String> for Timeout {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        parse_duration(&text).filter(|duration| duration.as_millis() > 0).map(Self).ok_or_else(
            || {
                format!(
                    r#"{text:?} is not a time limit; write one such as "500ms", "10s" or "1m30s""#
                )
            },
        )
    }
}

fn parse_duration(mut rest: &str) -> Option<Duration> {
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = Duration::ZERO;
    while !rest.is_empty() {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let unit_ms: u64 = match unit {
            "ms" => 1,
            "s" => 1000,
            "m" => 60_000,
            "h" => 3_600_000,
            _ => return None,
        };
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let scaled_ms = format!("{whole}{fraction}").parse::<u64>().ok()?.checked_mul(unit_ms)?;
        let scale = 10u64.checked_pow(fraction.len().try_into().ok()?)?;
        total = total.checked_add(Duration::from_millis(scaled_ms / scale))?;
        rest = tail;
    }
    Some(total)
}

/// Permission bits, as a string of octal digits. A number is refused, since `750` is not `"750"`.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Mode(pub u32);

impl TryFrom<String> for Mode {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match u32::from_str_radix(&text, 8) {
            Ok(bits @ ..=0o7777) => Ok(Self(bits)),
            _ => Err(format!(r#"{text:?} is not a mode; write octal digits, such as "0750""#)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_needs_a_unit_and_a_length() {
        let millis = |text: &str| Timeout::try_from(text.to_owned()).ok().map(|t| t.0.as_millis());
        assert_eq!(["500ms", "1.5s", "1h1m30s"].map(millis), [500, 1500, 3_690_000].map(Some));
        for bad in ["", "5", "s", "0s", "-1s", "1d", "1.2.3s", "18446744073709551615h"] {
            assert_eq!(millis(bad), None, "{bad}");
        }
    }

    #[test]
    fn a_mode_is_octal() {
        let mode = |text: &str| Mode::try_from(text.to_owned()).ok();
        assert_eq!(["2750", "789", "17777"].map(mode), [Some(Mode(0o2750)), None, None]);
    }
}
