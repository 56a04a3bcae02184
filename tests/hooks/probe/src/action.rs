//! One entry of the config. The crate's docs say which fields each action reads.

use serde::Deserialize;

const PLACEHOLDERS: [&str; 6] = ["point", "hook", "task", "code", "attempt", "last"];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Action {
    #[serde(rename = "do")]
    pub verb: String,
    pub go_on: bool,
    pub report: bool,
    pub expect: Option<String>,
    pub task: Option<String>,

    pub message: Option<String>,
    pub name: String,
    pub value: String,
    pub key: String,
    pub keys: Vec<String>,
    pub path: String,
    pub url: String,
    pub argv: Vec<String>,
    pub count: Option<u32>,
    pub copies: u32,
    pub ms: Option<u32>,
    pub step: Option<String>,
    pub label: String,
    pub source: String,
    pub subpath: String,
    pub destination: String,
    pub read_only: bool,
    pub secret: bool,
    pub follow: bool,
}

impl Action {
    pub fn fill(&mut self, fact: impl Fn(&str) -> Option<String>) {
        let texts = [&mut self.key, &mut self.value, &mut self.path, &mut self.url];
        for text in texts.into_iter().chain(&mut self.message).chain(&mut self.keys) {
            for name in PLACEHOLDERS {
                let placeholder = format!("{{{name}}}");
                if text.contains(&placeholder) {
                    *text = text.replace(&placeholder, &fact(name).unwrap_or_default());
                }
            }
        }
    }

    /// `count` rounds, or rounds without end.
    pub fn rounds(&self) -> std::ops::Range<u64> {
        0..self.count.map_or(u64::MAX, u64::from)
    }

    pub fn repeated_value(&self) -> Vec<u8> {
        self.value.repeat(self.count.unwrap_or(1) as usize).into_bytes()
    }

    /// A name, followed by its numbered copies.
    pub fn with_copies<'a>(&self, name: &'a str) -> impl Iterator<Item = String> + use<'a> {
        std::iter::once(name.to_owned()).chain((0..self.copies).map(move |n| format!("{name}{n}")))
    }
}
