//! What templates read from Vault, through the `vault` hook and with the task's own token.

use std::collections::BTreeMap;

use piton_hook::Result;
use serde_json::{Value as Json, json};

use super::Sources;

fn ask(sources: &Sources, question: &Json) -> Result<Json> {
    Ok(sources
        .ask("vault", question)?
        .ok_or("it needs the vault hook; give that a block in the agent's config")?)
}

/// With `KEY=VALUE` pairs, it is a write.
pub fn secret(sources: &Sources, path: &str, pairs: &[String]) -> Result<Json> {
    let data = pairs
        .iter()
        .filter(|pair| !pair.is_empty())
        .map(|pair| pair.split_once('=').ok_or("write each value as KEY=VALUE"));
    let data = data.collect::<Result<BTreeMap<_, _>, _>>()?;
    let body = ask(sources, &json!({ "path": path, "data": (!pairs.is_empty()).then_some(data) }))?;
    if body.is_null() {
        return Err(sources.wait_for(format_args!("secret {path:?}")));
    }
    let auth = &body["auth"];
    sources.mark_secret(&json!([body["data"], auth["client_token"]]));
    Ok(json!({
        "Data": body["data"], "LeaseID": body["lease_id"], "LeaseDuration": body["lease_duration"],
        "Renewable": body["renewable"], "Warnings": body["warnings"],
        "Auth": auth.is_object().then(|| json!({ "ClientToken": auth["client_token"], "Accessor": auth["accessor"], "Policies": auth["policies"] })),
    }))
}

pub fn names(sources: &Sources, path: &str) -> Result<Json> {
    let keys = ask(sources, &json!({ "path": path, "list": true }))?["data"]["keys"].clone();
    Ok(if keys.is_null() { json!([]) } else { keys })
}
