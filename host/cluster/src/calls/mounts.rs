//! The servers' calls about volumes that are mounted here.

use std::sync::Arc;
use std::time::Duration;

use piton_lifecycle::Stop;
use piton_os::sync::uninterrupted;
use piton_spec::id::AllocId;
use piton_volumes::{ClaimStep, Volume};
use serde_json::{Value, json};

use super::request::{Outcome, Request};
use crate::context::Context;

/// Not every step of a release is announced.
const LOOK_PAUSE: Duration = Duration::from_millis(100);

/// Older servers do not name the namespace.
fn volume(cx: &Context, request: &Request) -> Option<Arc<Volume>> {
    cx.node.catalog.list().into_iter().find(|it| {
        let is_in_namespace =
            request.volume_namespace.is_empty() || *it.spec.namespace == request.volume_namespace;
        *it.spec.id == request.volume_id
            && is_in_namespace
            && it.external_id.as_ref().is_some_and(|id| **id == request.external_id)
    })
}

/// Servers detach as soon as this answers, even with a refusal. So it answers once the allocation's
/// tasks are dead and the volume is unmounted.
pub async fn detach(cx: &Context, request: &Request) -> Outcome<Value> {
    let id = AllocId::new(&*request.alloc_id)?;
    let is_mounted = |volume: Arc<Volume>| {
        volume.claim(&id).is_some_and(|it| it.step < ClaimStep::NodeDetached)
            || volume.nodes.values().any(|it| it.departed.contains(&id))
    };
    // A new leader, or a lost connection, would not wait for the answer.
    if let Some(held) = cx.roster.get(&id).filter(|_| volume(cx, request).is_some_and(is_mounted)) {
        held.alloc.stop(Stop {
            reason: format!("the servers are detaching volume {}", request.volume_id),
            next: None,
        });
        cx.node.bus.changed();
    }
    while volume(cx, request).is_some_and(is_mounted) {
        tokio::time::sleep(LOOK_PAUSE).await;
    }
    Ok(json!({}))
}

pub async fn expand(cx: &Context, request: &Request) -> Outcome<Value> {
    let bytes = request.capacity["RequiredBytes"].as_u64().unwrap_or(0);
    if let Some(volume) = volume(cx, request) {
        let (catalog, caller) = (cx.node.catalog.clone(), cx.node.dispatcher.operator());
        uninterrupted(
            async move { catalog.expand_on_node(&volume.spec.key(), bytes, &caller).await },
        )
        .await?;
    }
    Ok(json!({ "CapacityBytes": bytes }))
}
