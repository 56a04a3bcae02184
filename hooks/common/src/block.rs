//! Reads one of Nomad's blocks as Nomad does, where `"8080"` and `8080` are the same, and finds all
//! its problems. A bad value counts as unset.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use piton_hook::{Result, Validation};
use serde_json::{Map, Value};

/// What is said about a setting.
#[derive(Debug)]
pub struct Remark {
    path: Vec<String>,
    /// The cause and the fix.
    pub text: String,
    is_error: bool,
}

/// The settings of a block that have not been read yet.
pub struct Fields {
    path: Vec<String>,
    left: Map<String, Value>,
    asked: Vec<&'static str>,
    remarks: Vec<Remark>,
}

/// A block, with what was said while it was read.
pub struct Read<T>(pub T, pub Vec<Remark>);

impl<T> Read<T> {
    /// For the `validate` point.
    pub fn report(self, validation: &Validation) -> T {
        for Remark { path, text, is_error } in &self.1 {
            if *is_error { validation.add_error(path, text) } else { validation.warn(path, text) }
        }
        self.0
    }

    /// For the other points, where references have been filled in.
    pub fn or_fail(self) -> Result<T> {
        self.1.into_iter().find(|it| it.is_error).map_or(Ok(self.0), |it| Err(it.text.into()))
    }
}

/// Whatever `read` does not ask for is an error.
pub fn read<T>(body: Value, read: impl FnOnce(&mut Fields) -> T) -> Read<T> {
    Fields::read(Vec::new(), body, read)
}

/// Applies `expand` to each text in a block.
pub fn expanded(body: Value, expand: &dyn Fn(&str) -> String) -> Value {
    match body {
        Value::String(text) if has_reference(&text) => expand(&text).into(),
        Value::Array(list) => list.into_iter().map(|it| expanded(it, expand)).collect(),
        Value::Object(map) => {
            map.into_iter().map(|(key, it)| (key, expanded(it, expand))).collect()
        }
        other => other,
    }
}

/// Whether the text can be judged only when its task starts.
pub fn has_reference(text: &str) -> bool {
    text.contains("${")
}

fn as_text(value: Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

fn as_list(value: Value) -> Vec<Value> {
    if let Value::Array(list) = value { list } else { vec![value] }
}

impl Fields {
    fn read<T>(path: Vec<String>, body: Value, read: impl FnOnce(&mut Self) -> T) -> Read<T> {
        let is_block = body.is_object();
        let left = if let Value::Object(map) = body { map } else { Map::new() };
        let mut fields = Self { path, left, asked: Vec::new(), remarks: Vec::new() };
        let value = read(&mut fields);
        if !is_block {
            fields.remarks.clear();
            fields.refuse("", "this must be a block");
        }
        for name in std::mem::take(&mut fields.left).keys() {
            let near = fields
                .asked
                .iter()
                .find(|known| strsim::osa_distance(name, known) <= (known.len() / 4).clamp(1, 3));
            let fix = near.map_or("remove it".into(), |known| format!("did you mean {known:?}?"));
            fields.refuse(name, format_args!("unknown setting {name:?}; {fix}"));
        }
        Read(value, fields.remarks)
    }

    fn remark(&mut self, name: &str, text: String, is_error: bool) {
        self.remarks.push(Remark {
            path: [&self.path[..], &[name.into()]].concat(),
            text,
            is_error,
        });
    }

    /// Reports an error at a setting.
    pub fn refuse(&mut self, name: &str, text: impl Display) {
        self.remark(name, text.to_string(), true);
    }

    /// Reports that a setting is missing, unless it was there and could not be read.
    pub fn missing(&mut self, name: &str, fix: &str) {
        if !self.remarks.iter().any(|it| it.path.last().is_some_and(|last| last == name)) {
            self.refuse(name, format_args!("it has no `{name}`; {fix}"));
        }
    }

    /// Refuses a setting that Nomad has, unless it is off.
    pub fn unsupported(&mut self, name: &'static str, fix: &str) {
        if self.take(name).is_some_and(|value| value != false) {
            self.refuse(name, format_args!("`{name}` is not supported; {fix}"));
        }
    }

    /// Warns of a setting that is safe to do without.
    pub fn ignore(&mut self, name: &'static str, why: &str) {
        if self.take(name).is_some() {
            self.remark(name, format!("`{name}` is ignored; {why}"), false);
        }
    }

    /// A setting as it was written. Empty text counts as unset.
    pub fn take(&mut self, name: &'static str) -> Option<Value> {
        self.asked.push(name);
        self.left.remove(name).filter(|value| !value.is_null() && *value != "")
    }

    fn convert<T>(
        &mut self,
        name: &'static str,
        wanted: &str,
        convert: impl FnOnce(Value) -> Option<T>,
    ) -> Option<T> {
        let converted = convert(self.take(name)?);
        if converted.is_none() {
            self.refuse(name, format_args!("`{name}` must be {wanted}"));
        }
        converted
    }

    /// Text, a number or a bool.
    pub fn text(&mut self, name: &'static str) -> Option<String> {
        self.convert(name, "a string", as_text)
    }

    /// `true` or `false`.
    pub fn flag(&mut self, name: &'static str) -> Option<bool> {
        self.convert(name, "true or false", |value| as_text(value)?.parse().ok())
    }

    /// A whole number from 0.
    pub fn number(&mut self, name: &'static str) -> Option<u32> {
        self.convert(name, "a whole number from 0", |value| as_text(value)?.parse().ok())
    }

    /// As in `"1m30s"`.
    pub fn duration(&mut self, name: &'static str) -> Option<Duration> {
        self.convert(name, "a duration, such as \"10s\"", |value| match as_text(value)?.as_str() {
            "0" => Some(Duration::ZERO),
            text => text.parse::<jiff::SignedDuration>().ok()?.try_into().ok(),
        })
    }

    /// One of these words.
    pub fn choice(&mut self, name: &'static str, words: &[&'static str]) -> Option<&'static str> {
        let written = self.text(name)?;
        let found = words.iter().copied().find(|word| word.eq_ignore_ascii_case(&written));
        if found.is_none() {
            self.refuse(
                name,
                format_args!(
                    "`{name} = {written:?}` is not supported; use one of: {}",
                    words.join(", ")
                ),
            );
        }
        found
    }

    /// A list of texts.
    pub fn list(&mut self, name: &'static str) -> Vec<String> {
        self.convert(name, "a list of strings", |value| {
            as_list(value).into_iter().map(as_text).collect()
        })
        .unwrap_or_default()
    }

    /// A block or a map in which each key has one text or several.
    pub fn lists(&mut self, name: &'static str) -> BTreeMap<String, Vec<String>> {
        self.entries(name, |value| as_list(value).into_iter().map(as_text).collect())
    }

    /// A block or a map of texts.
    pub fn map(&mut self, name: &'static str) -> BTreeMap<String, String> {
        self.entries(name, as_text)
    }

    fn entries<T>(
        &mut self,
        name: &'static str,
        convert: fn(Value) -> Option<T>,
    ) -> BTreeMap<String, T> {
        let entries = |value| {
            let maps = as_list(value)
                .into_iter()
                .map(|it| if let Value::Object(map) = it { Some(map) } else { None });
            let set = maps
                .collect::<Option<Vec<_>>>()?
                .into_iter()
                .flatten()
                .filter(|(_, it)| !it.is_null());
            set.map(|(key, value)| Some((key, convert(value)?))).collect()
        };
        self.convert(name, "a map of strings", entries).unwrap_or_default()
    }

    /// Reads each inner block of this name.
    pub fn each<T>(&mut self, name: &'static str, mut read: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let blocks = self.take(name).map(as_list).unwrap_or_default().into_iter().enumerate();
        let read_one = |(at, body): (usize, Value)| {
            let Read(value, remarks) = Self::read(
                [&self.path[..], &[name.into(), at.to_string()]].concat(),
                body,
                &mut read,
            );
            self.remarks.extend(remarks);
            value
        };
        blocks.map(read_one).collect()
    }

    /// Reads an inner block that may be given once.
    pub fn one<T>(&mut self, name: &'static str, read: impl FnMut(&mut Self) -> T) -> Option<T> {
        let mut all = self.each(name, read);
        if all.len() > 1 {
            self.refuse(name, format_args!("`{name}` is given twice; merge them into one"));
        }
        all.pop()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_convert_as_in_hcl_and_every_problem_is_found() {
        let body = json!({
            "port": 80, "limit": "3", "on": "true", "grace": "soon", "tgas": [],
            "check": [{ "every": "90000000000ns" }, { "every": [] }],
        });
        let Read(value, remarks) = read(body, |it| {
            it.duration("grace");
            it.list("tags");
            (
                it.text("port"),
                it.number("limit"),
                it.flag("on"),
                it.each("check", |it| it.duration("every")),
            )
        });
        assert_eq!(
            value,
            (Some("80".into()), Some(3), Some(true), vec![Some(Duration::from_secs(90)), None])
        );
        let paths: Vec<_> = remarks.iter().map(|it| it.path.join(".")).collect();
        assert_eq!(paths, ["grace", "check.1.every", "tgas"]);
        assert!(remarks[2].text.ends_with("did you mean \"tags\"?"));
    }
}
