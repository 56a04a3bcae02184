//! Functions over text.

use regex_lite::Regex;

use crate::value::{Map, Result, Value};

const MAX_INDENT: usize = 1000;

/// Raises each word's first letter, and leaves the others as they are.
pub fn title(text: &str) -> Value {
    let mut titled = String::new();
    let mut in_word = false;
    for c in text.chars() {
        if c.is_alphabetic() && !in_word {
            titled.extend(c.to_uppercase());
        } else {
            titled.push(c);
        }
        in_word = c.is_alphabetic() || (in_word && (c.is_numeric() || "_'’.".contains(c)));
    }
    Value::string(titled)
}

pub fn trim(characters: &str, text: &str) -> Value {
    Value::string(text.trim_matches(|c| characters.contains(c)))
}

pub fn regex(pattern: &Value) -> Result<Regex> {
    Regex::new(pattern.text()?).map_err(|cause| format!("bad regular expression: {cause}"))
}

/// Empty lines stay empty.
pub fn indent(spaces: i64, text: &str) -> Result {
    let Ok(spaces @ ..=MAX_INDENT) = usize::try_from(spaces) else {
        return Err(format!("the width must be from 0 to {MAX_INDENT}"));
    };
    let indented = |line| " ".repeat(if line == "\n" { 0 } else { spaces }) + line;
    Ok(Value::string(text.split_inclusive('\n').map(indented).collect::<String>()))
}

pub fn join(separator: &[u8], items: &[Value]) -> Result {
    let parts = items.iter().map(Value::bytes).collect::<Result<Vec<_>>>()?;
    Ok(Value::string(parts.join(separator)))
}

pub fn split(separator: &str, text: &str) -> Value {
    Value::List(parts(separator, text).map(Value::string).collect())
}

/// Parts without `within` are left out.
pub fn split_to_map(between: &str, within: &str, text: &str) -> Value {
    let pairs = parts(between, text).filter_map(|part| part.split_once(within));
    let entries = pairs.map(|(key, value)| (key.to_owned(), Value::string(value))).collect();
    Map::of(entries, Value::string(""))
}

/// Blank text has no parts, and an empty separator stands only between characters.
fn parts<'a>(separator: &'a str, text: &'a str) -> impl Iterator<Item = &'a str> {
    let text = text.trim();
    let keeps_empty = !text.is_empty() && !separator.is_empty();
    text.split(separator).filter(move |part| keeps_empty || !part.is_empty())
}
