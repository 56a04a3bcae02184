//! Has the daemon make a key for each volume that is staged, and tells other hooks the key's id.

use acme::keys::service;
use piton_hook::hook_resources::{Scope, own_key, put_json_at};
use piton_hook::{Result, StagedVolume};

wit_bindgen::generate!({
    path: ["../../../../wit", "../../wit"],
    world: "acme:keys/client",
    // The SDK's own handles are passed, so its types stand in for those of `piton:hook`.
    with: {
        "piton:hook/types@1.0.0": generate,
        "piton:hook/spec@1.0.0": piton_hook::spec,
        "piton:hook/context@1.0.0": piton_hook::context,
    },
});

piton_hook::export!(post_stage = register);

fn register(volume: &StagedVolume) -> Result {
    let name = format!("{}/{}", volume.allocation().job().namespace(), volume.id());
    put_json_at(Scope::Node, &own_key(&name), &service::register(volume)?)
}
