//! A capture as the text of a test case.

use std::collections::BTreeSet;

use piton_spec::masking::masked;
use piton_spec::secret::REDACTED;
use serde_json::{Map, Value, json};

use super::hcl::Writer;
use super::{Capture, Recorded};
use crate::tape::{Function, Private};

/// With each of these grants, the mended hook could reach out of the machine that replays it.
const FENCES: [(&str, &[&str]); 4] = [
    ("http", &["http", "connections.probe"]),
    ("own_ports", &["http", "connections.probe"]),
    ("programs", &["programs.run"]),
    ("networks", &["networks.create"]),
];

impl Capture {
    /// It expects success, so it fails until the hook is mended. Unless it is to be `sensitive`, it
    /// leaves out all that may hold a secret.
    pub fn case(&self, sensitive: bool) -> String {
        let (inputs, mut censor) = (&self.inputs, Censor { sensitive, left_out: BTreeSet::new() });
        let mut body = Writer::default();
        body.block("hook", Some(&self.hook.name), |block| {
            block.settings(&censor.settings(&inputs.hook));
            let name = if self.hook.has_default_grants { "add_grant" } else { "grant" };
            block.block(name, None, |block| block.settings(&censor.settings(&inputs.grants)));
        });
        body.block("case", Some(&format!("{} succeeds", self.point)), |case| {
            case.block("call", Some(self.point.into()), |call| {
                call.settings(&censor.settings(&inputs.call))
            });
            let answers: Vec<_> = self.answers.iter().map(|it| censor.answer(it)).collect();
            write_stubs(case, &answers);
            let fences = FENCES.iter().filter(|(grant, _)| inputs.grants.contains_key(*grant));
            for function in BTreeSet::from_iter(fences.flat_map(|(_, functions)| *functions)) {
                case.block("stub", Some(function), |stub| {
                    stub.setting("error", &json!("it was not captured"))
                });
            }
            if !inputs.files.is_empty() {
                case.setting("files", &censor.files(&inputs.files));
            }
            case.settings(&inputs.stored);
            case.settings(&censor.settings(&inputs.case));
        });

        let mut head = Writer::default();
        head.comment(&format!(
            "Allocation {}, and the component sha256:{}",
            self.alloc, self.hook.digest
        ));
        // The hook's own words may quote anything that it saw.
        let cause =
            if censor.left_out.is_empty() { &self.cause } else { "see `piton alloc status`" };
        head.comment(&format!("Hook \"{}\" failed at {}: {cause}", self.hook.name, self.point));
        if self.is_cut {
            head.comment("\nThe call went on past what is recorded, so later answers are missing.");
        }
        if !censor.left_out.is_empty() {
            head.comment(
                "\nThese may hold a secret, and are left out unless you capture with --sensitive:",
            );
            censor.left_out.iter().for_each(|what| head.comment(&format!("  {what}")));
        }
        head.text + &body.text
    }
}

/// Each answer is given once, and the last to a question from then on.
fn write_stubs(case: &mut Writer, answers: &[Recorded]) {
    let mut settled: Vec<&Recorded> = Vec::new();
    let is_same_question =
        |a: &Recorded, b: &Recorded| a.function == b.function && a.when == b.when;
    for (at, answer) in answers.iter().enumerate() {
        if settled.iter().any(|it| is_same_question(it, answer)) {
            continue;
        }
        let changes = answers[at..]
            .iter()
            .any(|it| is_same_question(it, answer) && it.outcome != answer.outcome);
        case.block("stub", Some(&answer.function), |stub| {
            if !answer.when.is_empty() {
                stub.setting("when", &answer.when.clone().into());
            }
            match &answer.outcome {
                Some(Ok(Value::Null)) => {}
                Some(Ok(value)) => stub.setting("returns", value),
                Some(Err(error)) => stub.setting("error", error),
                None => stub.setting("hangs", &true.into()),
            }
            if changes {
                stub.setting("times", &1.into());
            }
        });
        settled.extend((!changes).then_some(answer));
    }
}

struct Censor {
    sensitive: bool,
    left_out: BTreeSet<String>,
}

impl Censor {
    /// Hides what is named like a secret.
    fn mask(&mut self, path: &[&str], value: &Value) -> Value {
        let shown = if self.sensitive { value.clone() } else { masked(path, value) };
        self.note_changes(path.join("."), value, &shown);
        shown
    }

    fn note_changes(&mut self, path: String, value: &Value, shown: &Value) {
        match value {
            _ if value == shown => {}
            Value::Object(fields) => fields.iter().for_each(|(name, it)| {
                self.note_changes(format!("{path}.{name}"), it, &shown[name])
            }),
            _ => _ = self.left_out.insert(path),
        }
    }

    fn settings(&mut self, settings: &Map<String, Value>) -> Map<String, Value> {
        settings.iter().map(|(name, value)| (name.clone(), self.mask(&[name], value))).collect()
    }

    fn hide(&mut self, what: String, value: &mut Value) {
        let says_nothing =
            matches!(value, Value::Null | Value::Bool(_)) || *value == "" || *value == REDACTED;
        if !self.sensitive && !says_nothing {
            self.left_out.insert(what);
            *value = REDACTED.into();
        }
    }

    fn files(&mut self, files: &Map<String, Value>) -> Value {
        let mut files = files.clone();
        files
            .iter_mut()
            .for_each(|(path, contents)| self.hide(format!("the file {path}"), contents));
        files.into()
    }

    fn answer(&mut self, Recorded { function, when, outcome }: &Recorded) -> Recorded {
        let (mut when, mut outcome) = (when.clone(), outcome.clone());
        if let Some(Value::String(url)) = when.get_mut("url") {
            // Tokens are often kept in a path, and escaped in a query.
            let ends =
                url.match_indices('/').nth(2).filter(|_| !self.sensitive).map(|(at, _)| at + 1);
            if ends.is_some_and(|at| at < url.len()) {
                self.left_out.insert("the path of a request".into());
            }
            url.truncate(
                [ends, url.find('?'), url.find(REDACTED)]
                    .into_iter()
                    .flatten()
                    .min()
                    .unwrap_or(url.len()),
            );
            url.push('*');
        }
        // What a text expands to is as secret as the names in it.
        let text = when.get("text").and_then(Value::as_str).map(String::from);
        if let Some(text) = when.get_mut("text") {
            *text = self.mask(&[function], text);
        }
        match (&mut outcome, Function::named(function).private) {
            (Some(Ok(value)), Private::Whole) => {
                self.hide(format!("the answer of {function}"), value)
            }
            (Some(Ok(value)), Private::Fields([])) => {
                *value = self.mask(&[function, text.as_deref().unwrap_or("answer")], value)
            }
            (Some(Ok(Value::Object(fields))), Private::Fields(names)) => {
                for name in names {
                    let Some(value) = fields.get_mut(*name) else { continue };
                    let is_map = *name == "headers";
                    self.hide(format!("the {name} of {function}"), value);
                    if is_map && !value.is_object() {
                        fields.remove(*name);
                    }
                }
            }
            _ => {}
        }
        Recorded { function: function.clone(), when, outcome }
    }
}
