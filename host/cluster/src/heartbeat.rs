//! Registers the node, again whenever its plugins change, and sends its heartbeats.

use std::sync::Arc;
use std::time::Duration;

use piton_driver::Lease;
use piton_os::sync::backoff;
use piton_parser::SourceFile;
use piton_spec::secret::Secret;
use piton_volumes::Role;
use serde_json::{Value, json};

use crate::assignment::{duration, list};
use crate::context::{Context, USUAL_TTL};
use crate::fingerprint;
use crate::rpc::RpcError;

const TESTED_VERSIONS: [&str; 2] = ["1.9.7", "1.11.3"];

const MIN_PAUSE: Duration = Duration::from_millis(100);

const DENIED: &str = "Permission denied";

pub async fn run(cx: Arc<Context>) {
    let mut node = fingerprint::machine(&cx.node, &cx.config).await;
    (node["ID"], node["SecretID"]) = (cx.servers.node_id().into(), cx.servers.secret().into());
    let (mut registered, mut failures, mut last_error) = (Value::Null, 0, String::new());
    loop {
        let plugins_change = cx.node.catalog.plugins.next_change();
        node["CSINodePlugins"] = json!(fingerprint::plugins(&cx.node, Role::Node));
        node["CSIControllerPlugins"] = json!(fingerprint::plugins(&cx.node, Role::Controller));
        let round = async {
            if registered != node {
                match register(&cx, &node).await {
                    Ok(()) => registered = node.clone(),
                    // A change that the servers refuse must not cost the node its tasks.
                    Err(RpcError::Answered(why)) if !registered.is_null() => {
                        tracing::warn!(why, "the servers refuse the node's plugins")
                    }
                    Err(error) => return Err(error),
                }
            }
            beat(&cx, failures > 0).await
        };
        let outcome = round.await;
        let is_fenced = cx
            .roster
            .all()
            .iter()
            .any(|it| it.alloc.placement().is_fenced && !it.alloc.has_ended());
        let pause = match outcome {
            Ok(()) => {
                (failures, last_error) = (0, String::new());
                let usual = cx.standing().ttl / 2;
                if is_fenced { usual.min(cx.lease_time() / 4) } else { usual }
            }
            Err(error) => {
                if error.says(DENIED) || error.says("node not found") {
                    (registered, *cx.servers.identity.lock()) = (Value::Null, None);
                } else {
                    cx.servers.move_on();
                }
                if last_error != error.to_string() {
                    tracing::warn!(%error, fix = fix(&cx, &error), "the servers do not hear the node");
                }
                (failures, last_error) = (failures + 1, error.to_string());
                let usual =
                    backoff(failures).min(USUAL_TTL / 2).mul_f64(0.5 + fastrand::f64() / 2.0);
                if is_fenced { usual.min(cx.lease_time() / 16) } else { usual }
            }
        };
        tokio::select! {
            () = tokio::time::sleep(pause.max(MIN_PAUSE)) => {}
            () = cx.beat_now.notified(), if failures == 0 => {}
            () = plugins_change => {}
        }
    }
}

fn fix(cx: &Context, error: &RpcError) -> &'static str {
    match error {
        _ if error.says(DENIED) => {
            "give `introduction_token_file` a valid token, and check the node's certificate"
        }
        _ if error.says("region") => "set `region` in the config's `node` block",
        RpcError::NoAnswer(_) if cx.config.tls.is_none() => {
            "check that `servers` names their RPC port, and add `tls` if they use it"
        }
        RpcError::NoAnswer(_) => {
            "check that `servers` names their RPC port, and the files in `tls`"
        }
        RpcError::Answered(_) => "check the servers with `nomad server members`",
    }
}

async fn register(cx: &Context, node: &Value) -> Result<(), RpcError> {
    let call =
        || cx.servers.call("Node.Register", json!({ "Node": node })).timeout(cx.lease_time() / 3);
    // Servers refuse the secret of a node that they do not know.
    let reply = match call().send().await {
        Err(error) if error.says(DENIED) => {
            let file = cx
                .config
                .introduction_token_file
                .as_deref()
                .filter(|it| it.exists())
                .map(SourceFile::read)
                .transpose();
            let file = file.map_err(|error| RpcError::Answered(format!("{DENIED}: {error}")))?;
            call().token(file.as_ref().map_or("", |it| it.text.trim())).send().await
        }
        reply => reply,
    };
    note(cx, &reply?);
    Ok(())
}

async fn beat(cx: &Context, follows_a_failure: bool) -> Result<(), RpcError> {
    let (sent, before) = (Lease::now(), cx.standing());
    let call = cx
        .servers
        .call("Node.UpdateStatus", json!({ "NodeID": cx.servers.node_id(), "Status": "ready" }));
    let reply: Value = call.timeout(cx.lease_time() / 3).send().await?;
    note(cx, &reply);
    let is_new_contact =
        follows_a_failure || before.heard.is_none_or(|heard| Lease::now() > heard + before.ttl);
    cx.standing.send_modify(|it| {
        it.contact += u64::from(is_new_contact);
        it.heard = Some(sent);
        it.heard_after_report =
            if before.reported_contact == it.contact { Some(sent) } else { it.heard_after_report };
        it.ttl = duration(&reply["HeartbeatTTL"]).unwrap_or(USUAL_TTL);
        it.shortest_ttl = Some(it.shortest_ttl.map_or(it.ttl, |least| least.min(it.ttl)));
    });
    if is_new_contact {
        tracing::info!(node = cx.servers.node_id(), "the servers hear the node");
    }
    Ok(())
}

fn note(cx: &Context, reply: &Value) {
    if let Some(identity) = reply["SignedIdentity"].as_str().filter(|it| !it.is_empty()) {
        *cx.servers.identity.lock() = Some(Secret::new(identity));
    }
    let addresses = list(&reply["Servers"]).iter().filter_map(|it| it["RPCAdvertiseAddr"].as_str());
    cx.servers.learn(addresses.map(Into::into).collect());
}

/// Warns of servers whose version is not tested, once for each contact.
pub async fn check_servers(cx: Arc<Context>) {
    let mut contact = 0;
    loop {
        cx.until(|it| it.contact != contact).await;
        contact = cx.standing().contact;
        match cx.servers.call("Status.Members", json!({})).send::<Value>().await {
            Ok(reply) => {
                let versions =
                    list(&reply["Members"]).iter().filter_map(|it| it["Tags"]["build"].as_str());
                for version in std::collections::BTreeSet::from_iter(versions)
                    .into_iter()
                    .filter(|it| !TESTED_VERSIONS.contains(it))
                {
                    tracing::warn!(
                        version,
                        tested = TESTED_VERSIONS.join(", "),
                        "Piton is not tested with this version of Nomad's servers"
                    );
                }
            }
            Err(error) => {
                tracing::warn!(%error, "cannot tell whether Piton is tested with the servers' version")
            }
        }
    }
}
