//! Keeps the servers' list of this node's services the same as the node's own.

use std::collections::BTreeMap;
use std::sync::Arc;

use piton_runtime::services::registrations;
use serde_json::{Value, json};

use crate::context::Context;
use crate::rpc::RpcError;

pub async fn run(cx: Arc<Context>) {
    let (mut told, mut spell, mut failures) = (BTreeMap::new(), 0, 0);
    cx.until(|it| it.heard.is_some()).await;
    loop {
        let changed = cx.node.hooks.services().node_resources.next_change();
        // Servers remove the services of a node that they count as down.
        if std::mem::replace(&mut spell, cx.standing().spell) != spell {
            told.values_mut().for_each(|it: &mut Value| it["Port"] = Value::Null);
        }
        match tell(&cx, &mut told).await {
            Ok(()) => {
                failures = 0;
                tokio::select! { () = changed => {} () = cx.until(|it| it.spell != spell) => {} }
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

async fn tell(cx: &Context, told: &mut BTreeMap<String, Value>) -> Result<(), RpcError> {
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

    for (id, service) in told.clone().into_iter().filter(|(id, _)| !wanted.contains_key(id)) {
        let call = cx.servers.call("ServiceRegistration.DeleteByID", json!({ "ID": id }));
        match call
            .namespace(service["Namespace"].as_str().unwrap_or_default())
            .send::<Value>()
            .await
        {
            Err(error) if !error.says("not found") => return Err(error),
            _ => told.remove(&id),
        };
    }
    let new: Vec<_> =
        wanted.iter().filter(|(id, it)| told.get(*id) != Some(it)).map(|(_, it)| it).collect();
    if !new.is_empty() {
        // If the answer is lost, they may have to be deleted all the same.
        told.extend(new.iter().map(|it| {
            (it["ID"].as_str().unwrap_or_default().into(), json!({ "Namespace": it["Namespace"] }))
        }));
        cx.servers
            .call("ServiceRegistration.Upsert", json!({ "Services": new }))
            .send::<Value>()
            .await?;
    }
    *told = wanted;
    Ok(())
}
