//! Text that must not be shown.

use std::collections::BTreeMap;
use std::fmt;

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
    let mut hidden = vec![false; text.len()];
    for secret in secrets.into_iter().map(Secret::expose).filter(|secret| !secret.is_empty()) {
        for (start, _) in text.match_indices(secret) {
            let end = start + secret.len();
            let in_word = text[..start].ends_with(char::is_alphanumeric)
                || text[end..].starts_with(char::is_alphanumeric);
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

#[cfg(test)]
mod tests {
    use super::*;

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
