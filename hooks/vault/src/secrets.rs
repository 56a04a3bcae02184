//! What a task's templates read with its token. Each secret is kept until it is due, so that a
//! credential that Vault makes on each read stays the same, and its lease is renewed.

use std::collections::BTreeMap;

use piton_hook::Result;
use piton_hook_common::clock::{millis, now_ms};
use piton_hook_common::text::{percent_encode, url_path};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::Client;
use crate::config::Config;

/// How soon to look again for a secret that is missing.
const MISSING_PAUSE_MS: u64 = 2000;

#[derive(Deserialize)]
pub struct Query {
    /// It may end in `?version=N`.
    path: String,
    /// Makes it a write.
    data: Option<BTreeMap<String, String>>,
    #[serde(default)]
    list: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Kept {
    /// Null if there is no such secret.
    pub body: Value,
    pub due_ms: u64,
}

pub fn read(client: &Client, config: &Config, query: &Query, kept: Option<&Kept>) -> Result<Kept> {
    if let Some(renewed) = kept.map(|kept| renew(client, kept)).transpose()?.flatten() {
        return Ok(renewed);
    }
    let (path, parameters) = query.path.split_once('?').unwrap_or((&query.path, ""));
    let (path, is_versioned) =
        locate(client, path.trim_matches('/'), if query.list { "metadata" } else { "data" })?;
    let parameters = parameters
        .split('&')
        .filter_map(|it| it.split_once('='))
        .chain(query.list.then_some(("list", "true")));
    let parameters = Vec::from_iter(
        parameters.map(|(key, value)| format!("{}={}", percent_encode(key), percent_encode(value))),
    );
    let url = format!("{}?{}", url_path(&path)?, parameters.join("&"));
    let answer = match &query.data {
        Some(data) if is_versioned => client.post(&url, &json!({ "data": data }))?,
        Some(data) => client.post(&url, &json!(data))?,
        None => client.get(&url)?,
    };
    if answer.status == 404 && query.data.is_none() {
        return Ok(Kept {
            body: Value::Null,
            due_ms: now_ms() + MISSING_PAUSE_MS.min(millis(config.refresh.0)),
        });
    }
    let body = Some(answer.accepted()?).filter(|it| !it.is_null()).unwrap_or_else(|| json!({}));
    let until_expiry =
        body["data"]["expiration"].as_u64().filter(|_| body["data"]["certificate"].is_string());
    let until_expiry = until_expiry.map(|at| at.saturating_mul(1000).saturating_sub(now_ms()));
    let lasts_ms = match (lease_ms(&body), until_expiry) {
        (Some(lease), _) if body["renewable"] == true => lease / 2,
        (Some(lasts), _) | (None, Some(lasts)) => lasts / 20 * 17,
        (None, None) => millis(config.refresh.0),
    };
    Ok(Kept { body, due_ms: now_ms() + lasts_ms.clamp(100, 1 << 46) })
}

fn lease_ms(body: &Value) -> Option<u64> {
    body["lease_id"]
        .as_str()
        .filter(|id| !id.is_empty())
        .and(body["lease_duration"].as_u64())
        .map(|it| it.saturating_mul(1000))
}

/// `None` once it is time for a new secret.
fn renew(client: &Client, Kept { body, .. }: &Kept) -> Result<Option<Kept>> {
    let Some(first_ms) = lease_ms(body).filter(|_| body["renewable"] == true) else {
        return Ok(None);
    };
    let answer = client.post("sys/leases/renew", &json!({ "lease_id": body["lease_id"] }))?;
    if answer.is_refusal() {
        return Ok(None);
    }
    let left_ms = lease_ms(&answer.accepted()?).filter(|left| *left > first_ms / 3);
    Ok(left_ms.map(|left| Kept { body: body.clone(), due_ms: now_ms() + (left / 2).min(1 << 46) }))
}

/// A path in a versioned key-value store may leave out its `data` or `metadata`.
fn locate(client: &Client, path: &str, part: &str) -> Result<(String, bool)> {
    let mount = client.get(&format!("sys/internal/ui/mounts/{}", url_path(path)?))?;
    if mount.is_refusal() {
        return Ok((path.into(), false));
    }
    let mount = mount.accepted()?["data"].take();
    let start = mount["path"].as_str().filter(|_| mount["options"]["version"] == "2");
    let slashed = format!("{path}/");
    let Some((start, rest)) = start.and_then(|start| Some((start, slashed.strip_prefix(start)?)))
    else {
        return Ok((path.into(), false));
    };
    let is_whole = ["data/", "metadata/", "subkeys/"].iter().any(|it| rest.starts_with(it));
    Ok((
        if is_whole {
            path.into()
        } else {
            format!("{start}{part}/{}", rest.trim_end_matches('/'))
        },
        true,
    ))
}
