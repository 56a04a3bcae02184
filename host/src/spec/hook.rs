//! A `hook` block of the agent's config.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::id::HookName;
use super::job::Vars;
use super::keywords;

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
    /// Whether `grants` are those of a default hook, and not ones that the operator wrote.
    pub has_default_grants: bool,
    /// Always a JSON object.
    pub config: serde_json::Value,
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
            has_default_grants: false,
            config: serde_json::Value::Object(serde_json::Map::new()),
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

/// Patterns with `*` and `?`. An empty list matches everything; otherwise any one pattern must.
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
    /// Every key must be present, with a value that matches its pattern.
    pub meta: Vars,
}

/// What a hook may do. Each field has the name that it has in the `grant` block.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Grants {
    pub env: bool,
    pub mounts: bool,
    pub host_paths: Vec<PathBuf>,
    /// The task's `local`, `secrets` and `alloc` directories.
    pub files: Option<Access>,
    pub volumes: Option<Access>,
    /// `host:port`, or a bare host for ports 80 and 443. A host may start with `*.`.
    pub http: Vec<String>,
    pub exec: bool,
    pub signal: bool,
    pub restart: bool,
    /// The hooks whose resources this one may read, or `*`.
    pub resources: Vec<String>,
    pub csi: bool,
    pub plugins: bool,
    pub r#override: bool,
    /// An embedder's own WIT interfaces, by name without the version.
    pub interfaces: Vec<String>,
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
