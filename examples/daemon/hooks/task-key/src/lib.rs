//! Gives a task the key of its group's volume `data`, as the secret variable `VOLUME_KEY`.

use acme::keys::service;
use piton_hook::hook_resources::{Scope, read_at};
use piton_hook::{Result, Task, task_env};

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

piton_hook::export!(prestart = give_key, poststart = audit);

fn give_key(task: &Task) -> Result {
    let name = format!("volume-key/{}/data", task.allocation().job().namespace());
    let id: String = read_at(Scope::Node)?.get_json(&name)?.ok_or("the volume has no key")?;
    task_env::set_secret("VOLUME_KEY", &service::fetch(task, &id)?)
}

fn audit(task: &Task) -> Result {
    service::audit(task);
    Ok(())
}
