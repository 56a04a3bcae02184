//! Text that must not be shown.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A credential or a mount flag. It has no `Display`, and its `Debug` hides the text.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret(String);

pub type Secrets = BTreeMap<String, Secret>;

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// The text, for the one place that must send it.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(REDACTED)
    }
}

pub const REDACTED: &str = "<redacted>";

/// Hides each secret in text that came from a plugin or a hook, which may repeat what it was given.
///
/// A secret of under four bytes, such as the mount flag `ro`, is hidden only where it stands as a
/// word, since it would otherwise garble every message.
pub fn redact<'a>(text: &str, secrets: impl IntoIterator<Item = &'a Secret>) -> String {
    let (mut hidden, unescaped) = (vec![false; text.len()], Unescaped::of(text));
    for secret in secrets.into_iter().map(Secret::expose).filter(|secret| !secret.is_empty()) {
        let plain = text.match_indices(secret).map(|(start, _)| start..start + secret.len());
        for Range { start, end } in plain.chain(unescaped.iter().flat_map(|it| it.find(secret))) {
            let in_word = text.get(..start).is_some_and(|it| it.ends_with(char::is_alphanumeric))
                || text.get(end..).is_some_and(|it| it.starts_with(char::is_alphanumeric));
            if secret.len() >= 4 || !in_word {
                hidden[start..end].fill(true);
            }
        }
    }
    let mut shown = String::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        if !hidden[at] {
            shown.push(c);
        } else if at == 0 || !hidden[at - 1] {
            shown.push_str(REDACTED);
        }
    }
    shown
}

/// A text without the escapes of URLs and of quoted strings, and with `+` as a space.
struct Unescaped {
    /// A character for each byte.
    bytes: String,
    /// For each offset in that, and for its end, the one in the text.
    offsets: Vec<usize>,
}

impl Unescaped {
    fn of(text: &str) -> Option<Self> {
        if !text.contains(['%', '+', '\\']) {
            return None;
        }
        let (mut bytes, mut offsets, mut at) = (String::new(), Vec::new(), 0);
        while let [first, rest @ ..] = &text.as_bytes()[at..] {
            let coded = text.get(at + 1..at + 3).and_then(|it| u8::from_str_radix(it, 16).ok());
            let (byte, length) = match (first, rest.first(), coded) {
                (b'%', _, Some(byte)) => (byte, 3),
                (b'\\', Some(byte @ (b'"' | b'\'' | b'\\' | b'/')), _) => (*byte, 2),
                (b'\\', Some(b'n'), _) => (b'\n', 2),
                (b'\\', Some(b'r'), _) => (b'\r', 2),
                (b'\\', Some(b't'), _) => (b'\t', 2),
                _ => (*first, 1),
            };
            bytes.push(Self::char_for(byte));
            offsets.resize(bytes.len(), at);
            at += length;
        }
        offsets.push(at);
        Some(Self { bytes, offsets })
    }

    fn char_for(byte: u8) -> char {
        if byte == b'+' { ' ' } else { byte.into() }
    }

    fn find(&self, secret: &str) -> Vec<Range<usize>> {
        let wanted: String = secret.bytes().map(Self::char_for).collect();
        self.bytes
            .match_indices(&wanted)
            .map(|(at, _)| self.offsets[at]..self.offsets[at + wanted.len()])
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_escaped_secret_is_hidden_too() {
        let secret = [Secret::new("S3/é +\"=")];
        for escaped in ["S3%2F%C3%A9+%2B%22%3D", "S3/%c3%a9%20+%22=", r#"S3\/é +\"="#] {
            assert_eq!(redact(&format!("é?t={escaped}&u=100%"), &secret), "é?t=<redacted>&u=100%");
        }
    }

    #[test]
    fn overlapping_secrets_are_hidden_whole() {
        let secrets = [Secret::new("hunter"), Secret::new("hunter2-long")];
        assert_eq!(redact("bad key hunter2-long!", &secrets), "bad key <redacted>!");
    }

    #[test]
    fn a_short_flag_is_hidden_only_as_a_word() {
        assert_eq!(redact("error: -o ro", [&Secret::new("ro")]), "error: -o <redacted>");
    }
}
