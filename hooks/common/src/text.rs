//! Placeholders in configured text.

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_never_taken_for_a_placeholder() {
        let wrap = |name: &str| Ok(format!("{{{name}!}}"));
        assert_eq!(fill("a{b}c{d}", "{", wrap).unwrap(), "a{b!}c{d!}");
        assert_eq!(fill("a{b", "{", wrap), Err("a `{` lacks its `}`".into()));
    }
}
