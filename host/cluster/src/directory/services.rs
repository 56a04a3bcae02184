//! Other nodes' instances of a service, as copies among the node's resources. A service is followed
//! for as long as its namespace has an allocation here.

use std::sync::Arc;

use piton_runtime::services::KEYS;
use piton_spec::id::Namespace;
use piton_spec::secret::Secret;
use serde_json::{Value, json};

use super::feed::{Answer, Feed, Feeds};
use crate::assignment::list;
use crate::context::Context;
use crate::rpc::RpcError;

/// With no name, every service of the namespace.
pub type Key = (Namespace, Option<String>);

/// A copy's key is `services/service/<name>/@<namespace>/<id>`.
pub fn is_copy(key: &str) -> bool {
    key.strip_prefix(KEYS)
        .and_then(|it| it.split_once('/'))
        .is_some_and(|(_, rest)| rest.starts_with('@'))
}

pub fn follow(feeds: &Arc<Feeds<Key, u64>>, cx: Arc<Context>, key: Key) -> Answer<u64> {
    let (node, all) = (cx.node.clone(), feeds.clone());
    feeds.get(&node, key.clone(), "services", |feed| {
        Box::pin(run(all, cx, key, feed)) as futures::future::BoxFuture<()>
    })
}

async fn run(
    feeds: Arc<Feeds<Key, u64>>,
    cx: Arc<Context>,
    (namespace, name): Key,
    feed: Feed<u64>,
) {
    let (mut index, mut failures) = (0, 0);
    while let Some(token) = token(&cx, &namespace) {
        let refreshed = async {
            let token = token
                .ok_or_else(|| RpcError::NoAnswer("the servers have yet to send a token".into()))?;
            let method = if name.is_some() {
                "ServiceRegistration.GetService"
            } else {
                "ServiceRegistration.List"
            };
            let call = cx
                .servers
                .call(method, json!({ "ServiceName": name }))
                .token(token.expose())
                .namespace(&namespace);
            let reply: Value = call.after(index).send().await?;
            let version = match &name {
                Some(name) => copy(&cx, &namespace, name, list(&reply["Services"])).await,
                None => follow_each(&feeds, &cx, &namespace, &reply).await,
            };
            Ok::<_, RpcError>((reply["Index"].as_u64().unwrap_or(0).max(1), version))
        };
        match refreshed.await {
            Ok((latest, version)) => {
                (index, failures) = (latest, 0);
                feed.show(Ok(version));
            }
            Err(error) => {
                index = 0;
                feed.show(Err(format!("cannot read the cluster's services: {error}")));
                cx.pause(&mut failures).await;
            }
        }
    }
    if let Some(name) = name {
        copy(&cx, &namespace, &name, &[]).await;
    }
}

/// `None` if nothing of the namespace runs here. Any of its tasks may read its services.
fn token(cx: &Context, namespace: &Namespace) -> Option<Option<Secret>> {
    let mut live = cx.roster.all();
    live.retain(|it| {
        !it.alloc.has_ended() && it.alloc.placement().job.header.namespace == *namespace
    });
    fastrand::shuffle(&mut live);
    (!live.is_empty()).then(|| live.iter().find_map(|it| it.tokens.lock().values().next().cloned()))
}

/// Returns once each service on a list is in the map, with that map's version.
async fn follow_each(
    feeds: &Arc<Feeds<Key, u64>>,
    cx: &Arc<Context>,
    namespace: &Namespace,
    listed: &Value,
) -> u64 {
    let names = list(&listed["Services"]).iter().flat_map(|it| list(&it["Services"]));
    let names: Vec<String> =
        names.filter_map(|it| it["ServiceName"].as_str()).map(Into::into).collect();
    for name in names {
        while token(cx, namespace).is_some()
            && let Err((_, changed)) =
                follow(feeds, cx.clone(), (namespace.clone(), Some(name.clone())))
        {
            changed.await;
        }
    }
    cx.node.hooks.services().node_resources.snapshot().version
}

/// The node knows its own instances best.
async fn copy(cx: &Context, namespace: &Namespace, name: &str, instances: &[Value]) -> u64 {
    let start = format!("{KEYS}{name}/@{namespace}/");
    let copies = instances.iter().filter(|it| it["NodeID"] != cx.servers.node_id()).map(|it| {
        let text = |field: &str| it[field].as_str().unwrap_or_default();
        let copy = json!({
            "name": name, "id": text("ID"), "namespace": namespace, "job": text("JobID"), "allocation": text("AllocID"),
            "provider": "nomad", "address": text("Address"), "port": it["Port"].as_u64().and_then(|it| u16::try_from(it).ok()).unwrap_or(0),
            "tags": list(&it["Tags"]), "node": text("NodeID"), "datacenter": text("Datacenter"),
        });
        (format!("{start}{}", text("ID")), copy.to_string().into_bytes())
    });
    let copies = copies.collect();
    cx.node.hooks.services().node_resources.mirror(|key, _| key.starts_with(&start), copies).await
}
