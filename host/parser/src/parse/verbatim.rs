//! Keeps a variable that was given as text from being read as a runtime reference.
//!
//! Functions must see the true value, and only the settings that it ends up in may be escaped. So
//! the file is evaluated a second time, with a mark for the `$` of each `${` in those variables.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::lang::{Content, Item};

/// A code point that Unicode keeps for a program's own use.
const MARK: &str = "\u{FDD0}";

/// A variable's text for the second evaluation.
pub fn mark(text: &str) -> String {
    text.replace("${", &format!("{MARK}{{"))
}

/// Doubles each `$` in `items` that is a mark in `marked`. `parent` is the name of their block.
pub fn escape(items: &mut [Item], marked: &[Item], parent: &str) {
    for (item, marked) in items.iter_mut().zip(marked) {
        let is_never_expanded =
            matches!((parent, &*item.name), ("template", "data") | ("job", "name"));
        match (&mut item.content, &marked.content) {
            (Content::Body(items), Content::Body(marked)) => escape(items, marked, &item.name),
            (Content::Value(value), Content::Value(marked)) if !is_never_expanded => {
                escape_value(value, marked)
            }
            _ => {}
        }
    }
}

fn escape_value(value: &mut Value, marked: &Value) {
    match (value, marked) {
        (Value::String(text), Value::String(marked)) if *text == marked.replace(MARK, "$") => {
            *text = marked.replace(&format!("{MARK}{{"), "$${").replace(MARK, "$");
        }
        // A digest or the like differs between the two, so the references are found by their text.
        (Value::String(text), Value::String(marked)) => {
            let references =
                marked.split(MARK).skip(1).filter_map(|it| it.split_inclusive('}').next());
            for reference in BTreeSet::from_iter(references) {
                *text = text.replace(&format!("${reference}"), &format!("$${reference}"));
            }
        }
        (Value::Array(list), Value::Array(marked)) => {
            list.iter_mut().zip(marked).for_each(|(it, marked)| escape_value(it, marked));
        }
        (Value::Object(map), Value::Object(marked)) => {
            let pairs = map.iter_mut().filter_map(|(key, it)| Some((it, marked.get(key)?)));
            pairs.for_each(|(it, marked)| escape_value(it, marked));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_stays_text_beside_a_digest_of_it() {
        let (given, mut value) = ("${a}$${b}", Value::from("${a}$${b}/1f/${own}"));
        escape_value(&mut value, &format!("{}/e2/${{own}}", mark(given)).into());
        assert_eq!(value, "$${a}$$${b}/1f/${own}");
    }
}
