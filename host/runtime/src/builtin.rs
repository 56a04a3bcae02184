//! The hooks that ship, and the `hook` blocks that they start from.

use piton_spec::hook::{HookSpec, Source};
use piton_spec::id::HookName;
use serde_json::json;

pub struct Builtin {
    pub name: &'static str,
    pub component: &'static [u8],
    /// Its SHA-256 in hex, which spares each start of the agent reading the whole component.
    pub digest: &'static str,
}

macro_rules! builtins {
    ($($name:literal),*) => {
        &[$(Builtin {
            name: $name,
            component: include_bytes!(concat!("../../components/", $name, ".wasm")),
            digest: include_str!(concat!("../../components/", $name, ".sha256")).trim_ascii(),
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
    "devices",
    "network",
    "artifact",
    "services",
    "vault",
    "dispatch"
];

/// Of the default hooks, those that are off until they have a `hook` block.
const NEED_CONFIG: [&str; 1] = ["vault"];

/// The hooks that need no `grant` block. They have no rights but these.
pub fn defaults() -> Vec<HookSpec> {
    let grants = [
        ("csi", json!({ "csi": true })),
        ("dispatch", json!({ "files": "write" })),
        (
            "plugin-supervisor",
            json!({ "plugins": true, "env": true, "mounts": true, "restart": true }),
        ),
        ("volume", json!({ "mounts": true, "resources": ["csi"] })),
        (
            "network",
            json!({ "networks": true, "patch_launch": ["hostname", "files"], "env": true }),
        ),
        (
            "vault",
            json!({ "http": ["config:address"], "files": "write", "env": true, "signal": true, "restart": true }),
        ),
        (
            "artifact",
            json!({ "http": ["*:*"], "unverified_tls": true, "files": "write", "secret_env": true }),
        ),
        (
            "services",
            json!({
                "http": ["*:*", "config:consul.address"], "own_ports": true, "unverified_tls": true,
                "exec": true, "restart": true, "resources": ["network"],
            }),
        ),
        (
            "template",
            json!({
                "files": "write", "env": true, "secret_env": true, "override": true,
                "signal": true, "restart": true, "exec": true,
                "resources": ["services", "network"], "ask": ["services", "vault"],
                "variables": [
                    "nomad/jobs", "nomad/jobs/{job}", "nomad/jobs/{job}/{group}", "nomad/jobs/{job}/{group}/{task}",
                ],
            }),
        ),
    ];
    let block = |(name, grants): (&str, _)| {
        Some(HookSpec {
            source: Some(Source::Builtin(name.into())),
            grants: Some(serde_json::from_value(grants).ok()?),
            has_default_grants: true,
            enabled: !NEED_CONFIG.contains(&name),
            ..HookSpec::named(HookName::new(name).ok()?)
        })
    };
    grants.into_iter().filter_map(block).collect()
}

#[cfg(test)]
mod tests {
    use sha2::{Digest, Sha256};

    #[test]
    fn each_digest_is_its_components() {
        for hook in super::BUILTINS {
            assert_eq!(hook.digest, hex::encode(Sha256::digest(hook.component)), "{}", hook.name);
        }
    }
}
