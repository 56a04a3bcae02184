//! What templates read from Consul, through the `services` hook.

use base64::prelude::{BASE64_STANDARD, Engine};
use piton_hook::{Result, questions};
use serde_json::{Value as Json, json};

use super::Sources;
use super::services::Query;

const HOOK: &str = "services";

pub fn is_configured() -> Result<bool> {
    Ok(questions::ask(HOOK, "{}")?.is_some_and(|answer| answer != "null"))
}

/// `written` may end in `@DATACENTER`. The answer is `None` if there is no Consul.
fn get(
    sources: &Sources,
    start: &str,
    written: &str,
    parameter: Option<(&str, &str)>,
) -> Result<Option<Json>> {
    let (rest, datacenter) =
        written.rsplit_once('@').map_or((written, None), |(rest, it)| (rest, Some(("dc", it))));
    let parameters = Vec::from_iter(parameter.into_iter().chain(datacenter));
    sources.ask(HOOK, &json!({ "path": format!("{start}{}", rest.trim_start_matches('/')), "parameters": parameters }))
}

fn items(list: &Json) -> impl Iterator<Item = &Json> {
    list.as_array().into_iter().flatten()
}

fn text_of(pair: &Json) -> Json {
    let bytes =
        BASE64_STANDARD.decode(pair["Value"].as_str().unwrap_or_default()).unwrap_or_default();
    String::from_utf8_lossy(&bytes).into()
}

/// Without a Consul, no key exists.
pub fn read(
    sources: &Sources,
    function: &str,
    written: &str,
    default: Option<&String>,
) -> Result<Json> {
    let needed = |answer: Option<Json>| {
        answer.ok_or("it needs Consul; name one in the config of the services hook")
    };
    let key = || get(sources, "kv/", written, None);
    let value = |answer: &Json| answer.get(0).map(text_of);
    let read = match function {
        "key" => value(&needed(key()?)?)
            .ok_or_else(|| sources.wait_for(format_args!("key {written:?}")))?,
        "keyExists" => key()?.as_ref().and_then(value).is_some().into(),
        "keyOrDefault" => {
            key()?.as_ref().and_then(value).filter(|it| *it != "").unwrap_or(json!(default))
        }
        "node" => {
            let found = needed(get(sources, "catalog/node/", written, None)?)?;
            json!({ "Node": found["Node"], "Services": Vec::from_iter(found["Services"].as_object().into_iter().flat_map(|all| all.values())) })
        }
        "nodes" | "datacenters" => {
            return Ok(needed(get(
                sources,
                &format!("catalog/{function}"),
                written.split('~').next().unwrap_or_default(),
                None,
            )?)?);
        }
        _ => {
            let (folder, datacenter) =
                written.split_at(written.rfind('@').unwrap_or(written.len()));
            let folder = format!("{}/", folder.trim_matches('/'));
            let all = needed(get(
                sources,
                "kv/",
                &format!("{folder}{datacenter}"),
                Some(("recurse", "true")),
            )?)?;
            let pairs = items(&all).filter_map(|pair| {
                let key = pair["Key"].as_str()?.strip_prefix(folder.trim_start_matches('/'))?;
                let is_listed = !key.is_empty()
                    && !key.ends_with('/')
                    && (function.ends_with("ree") || !key.contains('/'));
                is_listed
                    .then(|| json!({ "Key": key, "Path": pair["Key"], "Value": text_of(pair) }))
            });
            match Vec::from_iter(pairs) {
                none if none.is_empty() && function.starts_with("safe") => {
                    return Err(sources.wait_for(format_args!("key under {written:?}")));
                }
                pairs => pairs.into(),
            }
        }
    };
    Ok(read)
}

pub fn service_names(sources: &Sources, written: &str) -> Result<Option<Json>> {
    Ok(get(sources, "catalog/services", written, None)?.map(|all| {
        let all = all.as_object().into_iter().flatten();
        all.map(|(name, tags)| json!({ "Name": name, "Tags": sorted(tags) })).collect()
    }))
}

fn sorted(tags: &Json) -> Vec<&str> {
    let mut tags: Vec<_> = items(tags).filter_map(Json::as_str).collect();
    tags.sort_unstable();
    tags
}

/// Whatever their status.
pub fn instances(sources: &Sources, query: &Query) -> Result<Option<Vec<Json>>> {
    let written = query.datacenter.map_or(query.name.into(), |it| format!("{}@{it}", query.name));
    let Some(all) = get(sources, "health/service/", &written, query.tag.map(|tag| ("tag", tag)))?
    else {
        return Ok(None);
    };
    let describe = |entry: &Json| {
        let (node, service) = (&entry["Node"], &entry["Service"]);
        let worst = ["critical", "warning"]
            .into_iter()
            .find(|status| items(&entry["Checks"]).any(|it| it["Status"] == *status));
        json!({
            "ID": service["ID"], "Name": service["Service"], "Port": service["Port"], "Tags": sorted(&service["Tags"]),
            "Address": if service["Address"] == "" { &node["Address"] } else { &service["Address"] },
            "ServiceMeta": service["Meta"], "Weights": service["Weights"], "Status": worst.unwrap_or("passing"),
            "Node": node["Node"], "NodeID": node["ID"], "NodeAddress": node["Address"], "NodeMeta": node["Meta"],
            "NodeTaggedAddresses": node["TaggedAddresses"],
        })
    };
    let mut instances: Vec<_> = items(&all).map(describe).collect();
    instances.sort_by_cached_key(|it| (it["Node"].to_string(), it["ID"].to_string()));
    Ok(Some(instances))
}
