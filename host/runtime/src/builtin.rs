//! The hooks that ship, and the `hook` blocks that they start from.

use piton_spec::hook::{HookSpec, Source};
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
    "policy",
    "defaults",
    "snapshot",
    "devices"
];

/// The hooks that are on unless the config turns them off. They have no rights but these grants.
pub fn defaults() -> Vec<HookSpec> {
    let grants = [
        ("csi", json!({ "csi": true })),
        (
            "plugin-supervisor",
            json!({ "plugins": true, "env": true, "mounts": true, "restart": true }),
        ),
        ("volume", json!({ "mounts": true, "resources": ["csi"] })),
        ("template", json!({ "files": "write", "env": true, "override": true })),
    ];
    let block = |(name, grants): (&str, _)| {
        Some(HookSpec {
            source: Some(Source::Builtin(name.into())),
            grants: Some(serde_json::from_value(grants).ok()?),
            has_default_grants: true,
            ..HookSpec::named(HookName::new(name).ok()?)
        })
    };
    grants.into_iter().filter_map(block).collect()
}
