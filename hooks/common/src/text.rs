//! Placeholders in configured text, and the values that fill them.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};
use piton_hook::Result;

/// Replaces each name between `open` and `}`. What is put in is not searched again.
pub fn fill(text: &str, open: &str, value_of: impl Fn(&str) -> Result<String>) -> Result<String> {
    let mut filled = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once(open) {
        let (name, after) = after.split_once('}').ok_or(format!("a `{open}` lacks its `}}`"))?;
        filled.push_str(before);
        filled.push_str(&value_of(name)?);
        rest = after;
    }
    Ok(filled + rest)
}

/// Makes text fit for one path segment or query value of a URL.
///
/// Dots stay as they are, so the caller must refuse `.` and `..` as a whole segment.
pub fn percent_encode(text: impl AsRef<[u8]>) -> String {
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    percent_encoding::percent_encode(text.as_ref(), RESERVED).to_string()
}

/// Encodes each part of a path for a URL. No part may lead out of what comes before it.
pub fn url_path(path: &str) -> Result<String> {
    if path.split('/').any(|part| matches!(part, "." | "..")) {
        return Err("no part of a path may be `.` or `..`".into());
    }
    Ok(Vec::from_iter(path.trim_start_matches('/').split('/').map(percent_encode)).join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_never_taken_for_a_placeholder() {
        let wrap = |name: &str| Ok(format!("{{{name}!}}"));
        assert_eq!(fill("a{b}c{d}", "{", wrap).unwrap(), "a{b!}c{d!}");
        assert_eq!(fill("a{b", "{", wrap), Err("a `{` lacks its `}`".into()));
    }

    #[test]
    fn encoded_text_has_no_meaning_in_a_url() {
        assert_eq!(percent_encode("a-b.c/d?e#f%g é"), "a-b.c%2Fd%3Fe%23f%25g%20%C3%A9");
        assert_eq!(percent_encode(b"\xff"), "%FF");
    }
}
