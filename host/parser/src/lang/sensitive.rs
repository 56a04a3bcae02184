//! The texts in a job that must not be shown: sensitive variables, and what functions make of them.

use piton_spec::secret::{Secret, redact};
use serde_json::Value;

/// A shorter result would hide more of other texts than of the secret.
const MIN_DERIVED_BYTES: usize = 4;

#[derive(Default)]
pub struct Sensitive(pub Vec<Secret>);

impl Sensitive {
    pub fn add(&mut self, value: &Value) {
        for leaf in leaves(value) {
            match leaf {
                Value::String(text) => self.add_text(text),
                Value::Number(number) => self.add_text(&number.to_string()),
                _ => {}
            }
        }
    }

    /// For the result of a function that was given a sensitive text. One that still holds such a
    /// text, as that of `join` does, needs no more hiding.
    pub fn add_derived(&mut self, result: &Value) {
        let texts = Vec::from_iter(leaves(result).into_iter().filter_map(Value::as_str));
        // A short value may turn up inside an encoding by chance, where it would not be hidden.
        if texts.iter().all(|text| redact(text, &self.0) == *text) {
            for text in texts.into_iter().filter(|text| text.len() >= MIN_DERIVED_BYTES) {
                self.add_text(text);
            }
        }
    }

    pub fn is_in(&self, value: &Value) -> bool {
        let holds_one = |text: &str| self.0.iter().any(|secret| text.contains(secret.expose()));
        !self.0.is_empty() && leaves(value).into_iter().filter_map(Value::as_str).any(holds_one)
    }

    fn add_text(&mut self, text: &str) {
        // A job holds a value from the command line in the second form, and messages are trimmed.
        for form in [text, &text.replace("${", "$${"), text.trim()].map(Secret::new) {
            if !form.expose().is_empty() && !self.0.contains(&form) {
                self.0.push(form);
            }
        }
    }
}

fn leaves(value: &Value) -> Vec<&Value> {
    match value {
        Value::Array(items) => items.iter().flat_map(leaves).collect(),
        Value::Object(fields) => fields.values().flat_map(leaves).collect(),
        leaf => vec![leaf],
    }
}
