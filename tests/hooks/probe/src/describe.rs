//! Reads the parts of a subject that no shipped hook reads.

use piton_hook::{Task, VolumeCall};
use serde_json::{Value, json};

pub fn task(task: &Task) -> Value {
    let (allocation, spec) = (task.allocation(), task.spec());
    let (job, group) = (allocation.job(), allocation.group());
    json!({
        "allocation": { "name": allocation.name(), "index": allocation.index() },
        "job": { "name": job.name(), "kind": job.kind(), "meta": job.meta() },
        "group": { "count": group.count(), "meta": group.meta() },
        "task": {
            "meta": spec.meta(),
            "command": spec.command(),
            "args": spec.args(),
            "image": spec.image(),
        },
    })
}

pub fn volume_call(call: &VolumeCall) -> Value {
    json!({ "method": call.method(), "parameters": call.parameters() })
}
