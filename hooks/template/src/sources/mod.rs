//! What one rendering reads, and how the hook learns that any of it has changed.

mod consul;
mod services;
mod variables;
mod vault;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use piton_hook::hook_resources::Snapshot;
use piton_hook::{Error, Result, Task, call, questions};
use piton_hook_common::discovery::Reading;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use sha2::{Digest, Sha256};

pub use self::consul::is_configured as has_consul;
pub use self::variables::split as split_variable;
use crate::language::World;
use crate::value::{self, Value};

/// Beyond these, one wider pattern is watched.
const MAX_WATCHES: usize = 48;
/// A missing key or service wakes the hook, so this is only a fallback.
const WAIT_PAUSE: Duration = Duration::from_secs(30);
/// The agent lets one call mark only so many.
const MAX_MARKS: usize = 256;

/// The task's variables at its start.
#[derive(Default, Serialize, Deserialize)]
pub struct Env {
    pub plain: BTreeMap<String, String>,
    /// `None` where the hook may not read it.
    pub secret: BTreeMap<String, Option<String>>,
}

/// What all the templates of one call share.
pub struct Sources<'a> {
    task: &'a Task,
    env: &'a Env,
    watched: RefCell<BTreeSet<String>>,
    /// By hook and question.
    answers: RefCell<BTreeMap<(&'static str, String), Option<Json>>>,
    marks: Cell<usize>,
    /// How soon to read again what cannot be watched.
    pub refresh_ms: Cell<Option<u64>>,
}

/// One template's reading.
pub struct Reader<'a> {
    sources: &'a Sources<'a>,
    is_secret: Cell<bool>,
    /// Of all that it has read which can change.
    digest: RefCell<Option<Sha256>>,
    /// The kind of the failure that ended it.
    failure: RefCell<Option<Error>>,
}

impl<'a> Sources<'a> {
    pub fn new(task: &'a Task, env: &'a Env) -> Self {
        let (watched, answers, marks, refresh_ms) = Default::default();
        Self { task, env, watched, answers, marks, refresh_ms }
    }

    pub fn reader(&'a self) -> Reader<'a> {
        let (is_secret, digest, failure) = Default::default();
        Reader { sources: self, is_secret, digest, failure }
    }

    /// `wider` takes in `key`.
    fn watch(&self, map: &Snapshot, key: &str, wider: &str) -> Result {
        let mut watched = self.watched.borrow_mut();
        let key = if watched.len() < MAX_WATCHES { key } else { wider };
        if watched.insert(format!("{wider} {key}")) { map.watch(key) } else { Ok(()) }
    }

    /// `None` if that hook is off, or has no server.
    fn ask(&self, hook: &'static str, question: &Json) -> Result<Option<Json>> {
        let key = (hook, question.to_string());
        if let Some(known) = self.answers.borrow().get(&key) {
            return Ok(known.clone());
        }
        let answer = questions::ask(hook, &key.1)?
            .map(|text| serde_json::from_str::<Option<Reading>>(&text));
        let body = answer.transpose()?.flatten().map(|Reading { body, refresh_ms }| {
            self.refresh_ms
                .set(Some(self.refresh_ms.get().map_or(refresh_ms, |it| it.min(refresh_ms))));
            body
        });
        self.answers.borrow_mut().insert(key, body.clone());
        Ok(body)
    }

    fn wait_for(&self, what: impl std::fmt::Display) -> Error {
        Error::retry(
            format!("there is no {what} yet"),
            self.refresh_ms.get().map_or(WAIT_PAUSE, Duration::from_millis),
        )
    }

    fn mark_secret(&self, json: &Json) {
        match json {
            // A short text would garble every message.
            Json::String(text) if text.len() >= 4 && self.marks.get() < MAX_MARKS => {
                self.marks.set(self.marks.get() + 1);
                call::mark_secret(text);
            }
            Json::Array(items) => items.iter().for_each(|item| self.mark_secret(item)),
            Json::Object(map) => map.values().for_each(|item| self.mark_secret(item)),
            _ => {}
        }
    }
}

impl Reader<'_> {
    /// `None` if it has read nothing that can change.
    pub fn digest(&self) -> Option<String> {
        self.digest.borrow().clone().map(|hasher| hex::encode(hasher.finalize()))
    }

    /// The rendering's failure, as one that passes if a source's does.
    pub fn error(&self, text: String) -> Error {
        match self.failure.take() {
            Some(Error::Retry(retry)) => {
                Error::retry(text, Duration::from_millis(retry.delay_ms.into()))
            }
            Some(Error::Recoverable(_)) => Error::retry(text, Duration::from_secs(2)),
            _ => Error::failed(text),
        }
    }

    fn fetch(&self, function: &str, arguments: &[Value]) -> Result<Json> {
        let sources = self.sources;
        let text = |it: &Value| {
            it.int().map(|number| number.to_string()).or_else(|_| it.text().map(String::from))
        };
        let arguments = arguments.iter().map(text).collect::<Result<Vec<_>, _>>()?;
        let first = arguments.first().map_or("", String::as_str);
        let holds_secrets =
            !function.contains("ervice") && !["node", "nodes", "datacenters"].contains(&function);
        self.is_secret.set(self.is_secret.get() || holds_secrets);
        match function {
            "nomadVar" => variables::items(sources, first)?
                .ok_or_else(|| sources.wait_for(format_args!("variable {first:?}"))),
            "nomadVarExists" => Ok(variables::items(sources, first)?.is_some().into()),
            "nomadVarList" | "nomadVarListSafe" => variables::list(sources, first),
            "nomadService" => services::of_nomad(sources, &arguments),
            "nomadServices" => services::names(sources, "nomad"),
            "service" => services::of_consul(sources, &arguments),
            "services" => consul::service_names(sources, first)?
                .map_or_else(|| services::names(sources, "consul"), Ok),
            "secret" => vault::secret(sources, first, &arguments[1..]),
            "secrets" => vault::names(sources, first),
            _ => consul::read(sources, function, first, arguments.get(1)),
        }
    }
}

impl World for Reader<'_> {
    fn env(&self, name: &str) -> value::Result<Option<String>> {
        let Sources { env, task, .. } = self.sources;
        let cleaned = name
            .starts_with("NOMAD_")
            .then(|| name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "_"));
        if let Some(value) = env.secret.get(name) {
            self.is_secret.set(true);
            let refusal = || {
                format!(
                    "{name} is secret; to let templates read it, give the hook the `secret_env` grant"
                )
            };
            return value.clone().inspect(|it| call::mark_secret(it)).map(Some).ok_or_else(refusal);
        }
        let is_fact = ["attr.", "meta.", "node."].iter().any(|start| name.starts_with(start))
            && !name.contains(['{', '}']);
        let reference = format!("${{{name}}}");
        let fact = || is_fact.then(|| task.expand(&reference)).filter(|value| *value != reference);
        Ok(env.plain.get(name).or_else(|| env.plain.get(&cleaned?)).cloned().or_else(fact))
    }

    fn read(&self, function: &str, arguments: &[Value]) -> value::Result {
        self.digest.borrow_mut().get_or_insert_default();
        let json = self.fetch(function, arguments).map_err(|error| {
            let text = error.to_string();
            self.failure.replace(Some(error));
            text
        })?;
        self.digest.borrow_mut().get_or_insert_default().update(json.to_string());
        Ok(if function == "nomadVar" { variables::value(json) } else { json.into() })
    }

    fn has_given_secret(&self) -> bool {
        self.is_secret.get()
    }
}
