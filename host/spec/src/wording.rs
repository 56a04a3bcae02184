//! Quotes a user's text in a message, and guesses what a misspelt word was meant to be.

use crate::secret::{Secret, redact};

/// The most of a user's text that a message repeats.
const MAX_QUOTED_CHARS: usize = 80;

/// A user's text, in quotes and of bounded length.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// As [`redact`], for a message in which [`quoted`] may have cut a secret short.
pub fn redact_quoted(message: &str, secrets: &[Secret]) -> String {
    let ends_a_quote = |start: &&str| message.contains(&format!("{start:?}…")[1..]);
    let starts = secrets.iter().map(Secret::expose).flat_map(|secret| {
        secret.char_indices().take(MAX_QUOTED_CHARS + 1).map(|(end, _)| &secret[..end])
    });
    let cut: Vec<_> = starts.filter(ends_a_quote).map(Secret::new).collect();
    redact(message, secrets.iter().chain(&cut))
}

/// Whether `written` is probably a misspelling of `meant`, and if so by how many edits.
pub fn typo_distance(written: &str, meant: &str) -> Option<usize> {
    let allowed = (meant.len() / 4).clamp(1, 3);
    if written.len().abs_diff(meant.len()) > allowed || written.len() > MAX_QUOTED_CHARS {
        return None;
    }
    Some(strsim::osa_distance(&written.to_lowercase(), &meant.to_lowercase()))
        .filter(|distance| *distance <= allowed)
}

/// A fix that offers the nearest of the known names, or else says `otherwise`.
pub fn suggest<'a>(
    written: &str,
    known: impl IntoIterator<Item = &'a str>,
    otherwise: impl Into<String>,
) -> String {
    let near = known.into_iter().filter_map(|name| Some((typo_distance(written, name)?, name)));
    near.min().map_or_else(|| otherwise.into(), |(_, name)| format!("did you mean {name:?}?"))
}

/// A fix that offers the nearest of the known words, or else lists them.
pub fn one_of(written: &str, known: &[&str]) -> String {
    suggest(written, known.iter().copied(), format!("use one of: {}", known.join(", ")))
}

/// Text as one word of a command that a user may paste.
pub fn shell_word(text: &str) -> String {
    match text.chars().all(|c| c.is_alphanumeric() || "-_./".contains(c)) {
        true => text.into(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
