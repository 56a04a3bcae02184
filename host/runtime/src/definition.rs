//! A `hook` block with every default filled in.

use std::collections::BTreeMap;
use std::time::Duration;

use piton_spec::hook::{Grants, HookSpec, OnFailure, SecretSource, Select, Source};
use piton_spec::id::HookName;
use piton_spec::manifest::Manifest;
use piton_spec::wording::suggest;
use serde::{Deserialize, Serialize};

use crate::builtin;
use crate::error::LoadError;
use crate::limits::{DEFAULT_CLEANUP_WAIT, DEFAULT_MEMORY_BYTES, DEFAULT_TIMEOUT};

/// After volumes are mounted, and before templates are rendered.
const DEFAULT_ORDER: i32 = 100;

/// It is stored, so that a hook that is removed can still clean up after a restart.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub name: HookName,
    /// As listings show it.
    pub source: String,
    /// The component's SHA-256, in hex.
    pub digest: String,
    pub order: i32,
    pub on_failure: OnFailure,
    pub timeout: Duration,
    pub cleanup_wait: Duration,
    pub memory_bytes: u64,
    pub background: bool,
    pub select: Select,
    pub grants: Grants,
    /// A grant that the operator wrote is its own permission. A default one is subject to policy.
    #[serde(default)]
    pub has_default_grants: bool,
    /// JSON.
    pub config: String,
    pub secrets: BTreeMap<String, SecretSource>,
}

impl Definition {
    /// What the block leaves unset comes from the first of `manifests` that has it.
    pub fn new(
        mut spec: HookSpec,
        source: &Source,
        digest: String,
        manifests: &[&Manifest],
    ) -> Self {
        for manifest in manifests {
            spec.order = spec.order.or(manifest.order);
            spec.on_failure = spec.on_failure.or(manifest.on_failure);
            spec.timeout = spec.timeout.or(manifest.timeout);
            spec.cleanup_wait = spec.cleanup_wait.or(manifest.cleanup_wait);
            spec.memory_bytes = spec.memory_bytes.or(manifest.memory_bytes);
        }
        let mut grants = spec.grants.unwrap_or_default();
        grants.add(spec.added_grants);
        Self {
            name: spec.name,
            source: describe(source),
            digest,
            order: spec.order.unwrap_or(DEFAULT_ORDER),
            on_failure: spec.on_failure.unwrap_or(OnFailure::Fail),
            timeout: spec.timeout.unwrap_or(DEFAULT_TIMEOUT),
            cleanup_wait: spec.cleanup_wait.unwrap_or(DEFAULT_CLEANUP_WAIT),
            memory_bytes: spec.memory_bytes.unwrap_or(DEFAULT_MEMORY_BYTES),
            background: spec.background.unwrap_or(false),
            select: spec.select,
            grants,
            has_default_grants: spec.has_default_grants,
            config: spec.config.to_string(),
            secrets: spec.secrets,
        }
    }
}

pub fn describe(source: &Source) -> String {
    match source {
        Source::Builtin(name) => format!("builtin:{name}"),
        Source::File(path) => path.display().to_string(),
        Source::Oci(reference) => format!("oci://{reference}"),
        Source::Bytes(_) => "embedded".into(),
    }
}

/// Lays the config's blocks over the default ones. Each has its source, and some may be turned off.
pub fn merge(blocks: &[HookSpec]) -> Result<Vec<(HookSpec, Source)>, LoadError> {
    let mut defaults = builtin::defaults();
    let mut merged = Vec::new();
    for (at, block) in blocks.iter().enumerate() {
        let refuse = |why: &str| Err(LoadError::new(&block.name, why));
        if blocks.iter().take(at).any(|earlier| earlier.name == block.name) {
            return refuse("two hooks have that name; rename one");
        }
        let ships = builtin::BUILTINS.iter().any(|builtin| builtin.name == &*block.name);
        if block.source.is_none() && !ships {
            let shipped = builtin::BUILTINS.iter().map(|builtin| builtin.name);
            let fix =
                suggest(&block.name, shipped, "set source to a file, builtin:NAME or oci://…");
            return refuse(&format!("it has no source; {fix}"));
        }
        let mut spec = block.clone();
        spec.source.get_or_insert_with(|| Source::Builtin(block.name.to_string()));
        if let Some(default) = defaults.extract_if(.., |it| it.name == block.name).next() {
            // Another component takes the default's place, but not its rights.
            if spec.source == default.source {
                spec.has_default_grants = spec.grants.is_none();
                spec.grants = spec.grants.or(default.grants);
            }
        }
        merged.push(spec);
    }
    Ok(defaults
        .into_iter()
        .chain(merged)
        .filter_map(|spec| Some((spec.clone(), spec.source?)))
        .collect())
}
