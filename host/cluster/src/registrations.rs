//! Keeps the servers' list of this node's services the same as the node's own.

use std::collections::BTreeMap;
use std::sync::Arc;

use piton_runtime::services::registrations;
use serde_json::{Value, json};

use crate::context::Context;
use crate::rpc::RpcError;

/// What the servers may have of this node's services, by id.
type Sent = BTreeMap<String, SentService>;

struct SentService {
    service: Value,
    /// Whether they are known to have it.
    is_confirmed: bool,
}

pub async fn run(cx: Arc<Context>) {
    let mut sent = Sent::new();
    let (mut contact, mut failures) = (0, 0);
    cx.until(|it| it.heard.is_some()).await;
    loop {
        let changed = cx.node.hooks.services().node_resources.next_change();
        // Servers remove the services of a node that they count as down.
        if std::mem::replace(&mut contact, cx.standing().contact) != contact {
            sent.values_mut().for_each(|it| it.is_confirmed = false);
        }
        match send_changes(&cx, &mut sent).await {
            Ok(()) => {
                failures = 0;
                tokio::select! { () = changed => {} () = cx.until(|it| it.contact != contact) => {} }
            }
            Err(error) => {
                if failures == 0 {
                    tracing::warn!(%error, "cannot register services for now");
                }
                cx.pause(&mut failures).await;
            }
        }
    }
}

async fn send_changes(cx: &Context, sent: &mut Sent) -> Result<(), RpcError> {
    let all = registrations(&cx.node.hooks.services().node_resources.snapshot());
    let own = all
        .into_iter()
        .filter(|it| it.provider == "nomad" && cx.roster.get(&it.allocation).is_some());
    let wanted: BTreeMap<_, _> = own
        .map(|it| {
            let service = json!({
                "ID": it.id, "ServiceName": it.name, "Namespace": it.namespace, "JobID": it.job, "AllocID": it.allocation,
                "NodeID": cx.servers.node_id(), "Datacenter": cx.node.facts.datacenter(),
                "Tags": it.tags, "Address": it.address, "Port": it.port,
            });
            (it.id, service)
        })
        .collect();

    for id in Vec::from_iter(sent.keys().filter(|id| !wanted.contains_key(*id)).cloned()) {
        let namespace = sent[&id].service["Namespace"].as_str().unwrap_or_default().to_owned();
        let call = cx.servers.call("ServiceRegistration.DeleteByID", json!({ "ID": id }));
        match call.namespace(&namespace).send::<Value>().await {
            Err(error) if !error.says("not found") => return Err(error),
            _ => sent.remove(&id),
        };
    }
    let mut new = Vec::new();
    for (id, service) in wanted {
        if !sent.get(&id).is_some_and(|it| it.is_confirmed && it.service == service) {
            new.push(service.clone());
            // It is noted first, since it may have to be deleted even if the answer is lost.
            sent.insert(id, SentService { service, is_confirmed: false });
        }
    }
    if !new.is_empty() {
        let call = cx.servers.call("ServiceRegistration.Upsert", json!({ "Services": new }));
        call.send::<Value>().await?;
        sent.values_mut().for_each(|it| it.is_confirmed = true);
    }
    Ok(())
}
