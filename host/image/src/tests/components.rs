//! Hooks as artifacts.

use bytes::Bytes;
use piton_testing::registry::encoded_login;
use serde_json::{Value, json};

use super::*;

const COMPONENT: &[u8] = b"\0asm\x0d\0\x01\0";

fn push(node: &Node, registry: &str) -> Result<String, ImageError> {
    let (imports, exports) = (vec!["wasi:io/poll@0.2.0".into()], vec!["prerun".into()]);
    let to = format!("oci://{registry}/hooks/owner:1");
    node.runtime.block_on(node.images.push_component(&to, COMPONENT.into(), imports, exports))
}

fn fetch(node: &Node, reference: &str) -> Result<Bytes, ImageError> {
    node.runtime.block_on(node.images.fetch_component(reference))
}

#[test]
fn a_pushed_hook_has_the_standard_layout() {
    let Some(registry) = TestRegistry::start_private() else { return };
    let node = Node::new();
    refused(push(&node, &registry.address), "denied access");
    let config = json!({ "auths": { &registry.address: { "auth": encoded_login() } } });
    fs::write(node.path("config.json"), config.to_string()).unwrap();
    let pinned = push(&node, &registry.address).unwrap();
    assert!(!node.path("images").exists());

    let manifest = registry.get("hooks/owner", "manifests/1");
    assert_eq!(pinned, format!("oci://{}/hooks/owner@{}", registry.address, digest(&manifest)));
    let manifest: Value = serde_json::from_slice(&manifest).unwrap();
    assert_eq!(manifest["config"]["mediaType"], "application/vnd.wasm.config.v0+json");
    assert_eq!(manifest["layers"][0]["mediaType"], "application/wasm");
    let blob = format!("blobs/{}", manifest["config"]["digest"].as_str().unwrap());
    let config: Value = serde_json::from_slice(&registry.get("hooks/owner", &blob)).unwrap();
    assert_eq!(config["layerDigests"], json!([digest(COMPONENT)]));
    assert_eq!(config["component"]["exports"], json!(["prerun"]));
}

#[test]
fn a_fetched_hook_loads_offline_and_a_damaged_copy_is_replaced() {
    let Some(remote) = Remote::start() else { return };
    let mut node = Node::new();
    let pinned = push(&node, &remote.proxy.address).unwrap();
    assert_eq!(fetch(&node, &pinned).unwrap(), COMPONENT);
    let copy = node.path("images/hooks").join(digest(COMPONENT).trim_start_matches("sha256:"));
    assert_eq!(fs::read(&copy).unwrap(), COMPONENT);
    fs::write(copy, "damaged").unwrap();
    assert_eq!(fetch(&node, &pinned).unwrap(), COMPONENT);

    drop(remote);
    node.restart();
    node.collect(&[], Duration::ZERO);
    assert_eq!(fetch(&node, &pinned).unwrap(), COMPONENT);
}

#[test]
fn a_hook_must_be_pinned_and_must_be_wasm() {
    let Some(registry) = TestRegistry::start() else { return };
    let (node, image) = (Node::new(), image_of(&["a"]));
    let tagged = format!("oci://{}", registry.push("app:1", &image));
    refused(fetch(&node, &tagged), "must be pinned by digest");
    refused(
        fetch(&node, &format!("{tagged}@{}", digest(&image.manifest()))),
        "not a Wasm artifact",
    );
}

#[test]
fn a_hook_is_not_a_tasks_image() {
    let Some(registry) = TestRegistry::start() else { return };
    let node = Node::new();
    let pinned = push(&node, &registry.address).unwrap();
    refused(node.get(&pinned), "has no scheme");
    let error = refused(node.get(pinned.trim_start_matches("oci://")), "a WebAssembly artifact");
    assert!(!error.is_recoverable());
    node.assert_empty();
}
