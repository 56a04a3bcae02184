//! `nomadVar` and its kin.

use std::collections::BTreeMap;
use std::rc::Rc;

use piton_hook::{Result, variables};
use serde_json::{Value as Json, json};

use super::Sources;
use crate::value::{Map, Value};

/// Takes the path out of `PATH[@NAMESPACE[.REGION]]`. A task reads only its own namespace.
pub fn split<'a>(written: &'a str, namespace: &str) -> Result<&'a str> {
    let (path, rest) = written.split_once('@').unwrap_or((written, namespace));
    match rest.split('.').next() == Some(namespace) || rest == namespace {
        true => Ok(path.trim().trim_matches('/')),
        false => {
            Err("reading a variable of another namespace is not supported; store it in the job's"
                .into())
        }
    }
}

/// Its items and its metadata, unless it is missing.
pub fn items(sources: &Sources, written: &str) -> Result<Option<Json>> {
    let namespace = sources.task.allocation().job().namespace();
    let (map, path) = (variables::read()?, split(written, &namespace)?);
    let stored = map.get_json::<Json>(path)?;
    sources.watch(&map, path, "*")?;
    Ok(stored
        .map(|it| json!({ "Items": it["items"], "Metadata": metadata(&it, &namespace, path) })))
}

pub fn list(sources: &Sources, written: &str) -> Result<Json> {
    let namespace = sources.task.allocation().job().namespace();
    let (map, prefix) = (variables::read()?, split(written, &namespace)?);
    sources.watch(&map, &format!("{prefix}*"), "*")?;
    let paths = map.keys().into_iter().filter(|path| path.starts_with(prefix));
    paths
        .map(|path| {
            Ok(metadata(&map.get_json::<Json>(&path)?.unwrap_or_default(), &namespace, &path))
        })
        .collect()
}

fn metadata(stored: &Json, namespace: &str, path: &str) -> Json {
    let time = |key: &str| {
        stored[key]
            .as_i64()
            .and_then(|it| jiff::Timestamp::from_millisecond(it).ok())
            .map(|it| it.to_string())
    };
    json!({
        "Namespace": namespace, "Path": path,
        "CreateIndex": stored["create_index"], "ModifyIndex": stored["modify_index"],
        "CreateTime": time("created_ms"), "ModifyTime": time("modified_ms"),
    })
}

/// The map of its items, with the methods that Nomad gives it.
pub fn value(variable: Json) -> Value {
    let items = variable["Items"].as_object().cloned().unwrap_or_default();
    let mut parent = variable["Metadata"].clone();
    parent["Items"] = variable["Items"].clone();
    let methods = [
        ("Keys", items.keys().map(String::as_str).collect()),
        ("Values", items.values().cloned().collect()),
        ("Tuples", items.iter().map(|(key, value)| json!({ "K": key, "V": value })).collect()),
        ("ItemsMap", variable["Items"].clone()),
        ("Metadata", variable["Metadata"].clone()),
        ("Parent", parent),
    ];
    let methods =
        BTreeMap::from(methods.map(|(name, json): (&str, Json)| (name.to_owned(), json.into())));
    let entries = items.into_iter().map(|(key, value)| (key, value.into())).collect();
    Value::Map(Rc::new(Map { entries, zero: Value::string(""), methods }))
}
