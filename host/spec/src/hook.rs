//! A `hook` block of the agent's config.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::id::HookName;
use crate::job::Vars;
use crate::keywords;

/// A block as it was written. What it leaves unset comes from the default hook of the same name,
/// or from the general defaults.
#[derive(Debug, Clone, PartialEq)]
pub struct HookSpec {
    pub name: HookName,
    pub enabled: bool,
    pub source: Option<Source>,
    pub order: Option<i32>,
    pub on_failure: Option<OnFailure>,
    pub timeout: Option<Duration>,
    /// How long a cleanup point may keep answering "retry".
    pub cleanup_wait: Option<Duration>,
    pub memory_bytes: Option<u64>,
    /// Whether its calls run beside the allocation instead of holding it up.
    pub background: Option<bool>,
    pub select: Select,
    pub grants: Option<Grants>,
    /// Its `add_grant` block, which keeps what a shipped hook has by default.
    pub added_grants: Grants,
    /// Whether `grants` are those of a default hook, and not ones that the operator wrote.
    pub has_default_grants: bool,
    /// Always a JSON object.
    pub config: Value,
    pub secrets: BTreeMap<String, SecretSource>,
}

impl HookSpec {
    /// An empty block.
    pub fn named(name: HookName) -> Self {
        Self {
            name,
            enabled: true,
            source: None,
            order: None,
            on_failure: None,
            timeout: None,
            cleanup_wait: None,
            memory_bytes: None,
            background: None,
            select: Select::default(),
            grants: None,
            added_grants: Grants::default(),
            has_default_grants: false,
            config: Value::Object(serde_json::Map::new()),
            secrets: BTreeMap::new(),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Source {
    /// `builtin:NAME`
    Builtin(String),
    /// A path, already resolved against the config file's directory.
    File(PathBuf),
    /// `oci://registry/name@sha256:…`, without the scheme.
    Oci(String),
    /// Given by an embedder.
    Bytes(bytes::Bytes),
}

keywords! {
    /// Whether a hook's failure fails the job, allocation or task it was called for.
    OnFailure { Fail = "fail", Ignore = "ignore" }
}

/// Patterns with `*` and `?`, and with a leading `!` to exclude. An empty list matches everything.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Select {
    pub namespace: Vec<String>,
    pub job: Vec<String>,
    pub group: Vec<String>,
    pub task: Vec<String>,
    pub driver: Vec<String>,
    /// Judged at the `credentials` point only, as is `plugin`.
    pub volume: Vec<String>,
    pub plugin: Vec<String>,
    /// Every key must be present with a value that matches its pattern, or must not if that excludes.
    pub meta: Vars,
}

/// What a hook may do: the settings of its `grant` block that allow something. Which settings
/// there are, and what each means, is for the hook runtime's capabilities to say.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "BTreeMap<String, Value>")]
pub struct Grants(BTreeMap<String, Value>);

impl From<BTreeMap<String, Value>> for Grants {
    fn from(mut settings: BTreeMap<String, Value>) -> Self {
        let unset = [Value::Null, json!(false), json!([]), json!({})];
        settings.retain(|_, value| !unset.contains(value));
        Self(settings)
    }
}

impl Grants {
    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// Lists are joined, and of other settings the added one wins.
    pub fn add(&mut self, more: Self) {
        for (name, value) in more.0 {
            match (self.0.get_mut(&name), value) {
                (Some(Value::Array(list)), Value::Array(added)) => list.extend(added),
                (_, value) => _ = self.0.insert(name, value),
            }
        }
    }

    pub fn access(&self, name: &str) -> Option<Access> {
        self.0.get(name)?.as_str()?.parse().ok()
    }

    pub fn entries(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.get(name).and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
    }

    /// The words of one of a setting's commands.
    pub fn command(&self, name: &str, key: &str) -> Option<Vec<&str>> {
        self.0.get(name)?.get(key)?.as_array()?.iter().map(Value::as_str).collect()
    }

    /// As a `grant` block has them: these JSON values are HCL too.
    pub fn lines(&self) -> Vec<String> {
        self.0.keys().filter_map(|name| self.line(name)).collect()
    }

    pub fn line(&self, name: &str) -> Option<String> {
        self.0.get(name).map(|value| format!("{name} = {value}"))
    }
}

/// One setting that a `grant` block may have.
#[derive(Clone, Copy)]
pub struct GrantSyntax {
    pub name: &'static str,
    pub form: GrantForm,
}

#[derive(Clone, Copy)]
pub enum GrantForm {
    Flag,
    Access,
    /// Paths on the host. A relative one starts from the config's directory.
    Paths,
    /// Command lines by name, each starting with a program's whole path.
    Commands,
    /// The error of `check` says what is wrong with an entry, and then the fix.
    Names {
        example: &'static str,
        check: fn(&str) -> Result<(), (&'static str, &'static str)>,
    },
}

keywords! {
    /// Writing includes changing owner and mode.
    Access { Read = "read", Write = "write" }
}

/// A `secret "NAME" { … }` block. The value is read at each use, and is never stored.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum SecretSource {
    File(PathBuf),
    Env(String),
}
