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
        let parsed = text.parse::<jiff::SignedDuration>().ok().filter(|it| it.as_millis() > 0);
        parsed.map(|duration| Self(duration.unsigned_abs())).ok_or_else(|| {
            format!(r#"{text:?} is not a time limit; write one such as "500ms", "10s" or "1m30s""#)
        })
    }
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
