//! The hooks that ship, and the `hook` blocks that they start from.

use std::time::Duration;

use piton_spec::hook::{HookSpec, OnFailure, Source};
use piton_spec::id::HookName;
use serde_json::json;

pub struct Builtin {
    pub name: &'static str,
    pub component: &'static [u8],
}

macro_rules! builtins {
    ($($name:literal),*) => {
        &[$(Builtin {
            name: $name,
            component: include_bytes!(concat!("../../components/", $name, ".wasm")),
        }),*]
    };
}

/// `scripts/build-hooks` builds these from `hooks/`.
pub const BUILTINS: &[Builtin] = builtins![
    "csi",
    "volume",
    "plugin-supervisor",
    "template",
    "volume-owner",
    "pre-stop",
    "secrets",
    "csi-credentials",
    "notify",
    "policy"
];

/// The hooks that are on unless the config turns them off. They have no rights but these grants.
pub fn defaults() -> Vec<HookSpec> {
    let minutes = |count: u64| Some(Duration::from_secs(60 * count));
    let block = |name: &str, order, grants, timeout, cleanup_wait| {
        Some(HookSpec {
            source: Some(Source::Builtin(name.into())),
            order: Some(order),
            grants: Some(serde_json::from_value(grants).ok()?),
            has_default_grants: true,
            timeout,
            cleanup_wait,
            ..HookSpec::named(HookName::new(name).ok()?)
        })
    };
    let csi = json!({ "csi": true });
    let supervisor = json!({ "plugins": true, "env": true, "mounts": true, "restart": true });
    let volume = json!({ "mounts": true, "resources": ["csi"] });
    let template = json!({ "files": "write", "env": true, "override": true });
    let blocks = [
        // Long enough for several CSI calls to run into their own timeouts.
        block("csi", 10, csi, minutes(30), None),
        block("plugin-supervisor", 20, supervisor, minutes(1), minutes(10)),
        block("volume", 30, volume, None, None),
        // After the operator's hooks, so that a template can use what they wrote or set.
        block("template", 1000, template, None, None),
    ];
    blocks.into_iter().flatten().collect()
}

/// Fills in what a hook that ships needs to behave as documented, unless the block says otherwise.
pub fn complete(spec: &mut HookSpec) {
    match &spec.source {
        Some(Source::Builtin(name)) if name == "notify" => {
            spec.background.get_or_insert(true);
            spec.on_failure.get_or_insert(OnFailure::Ignore);
        }
        // A large volume takes long to walk, and a task may take long to drain.
        Some(Source::Builtin(name)) if name == "volume-owner" || name == "pre-stop" => {
            spec.timeout.get_or_insert(Duration::from_secs(600));
        }
        _ => {}
    }
}
