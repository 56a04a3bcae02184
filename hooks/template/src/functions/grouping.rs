//! Functions that regroup services and keys.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use super::json::to_json;
use crate::value::{Map, Result, Value};

fn grouped(groups: BTreeMap<String, Vec<Value>>) -> Value {
    let entries = groups.into_iter().map(|(name, items)| (name, Value::List(items.into())));
    Map::of(entries.collect(), Value::List([].into()))
}

pub fn by_tag(services: &[Value]) -> Result {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for service in services {
        for tag in
            to_json(service)?["Tags"].as_array().into_iter().flatten().filter_map(Json::as_str)
        {
            groups.entry(tag.to_owned()).or_default().push(service.clone());
        }
    }
    Ok(grouped(groups))
}

/// By the first part of each key, which the keys then lack. Those of one part are left out.
pub fn by_key(pairs: &[Value]) -> Result {
    let mut groups = BTreeMap::<_, serde_json::Map<_, _>>::new();
    for pair in pairs.iter().map(to_json) {
        let mut pair = pair?;
        let key = pair["Key"].as_str().unwrap_or_default().to_owned();
        if let Some((first, rest)) = key.split_once('/').filter(|(_, rest)| !rest.is_empty()) {
            pair["Key"] = rest.into();
            groups.entry(first.to_owned()).or_default().insert(rest.into(), pair);
        }
    }
    Ok(json!(groups).into())
}

/// Makes nested maps of keys with slashes.
pub fn explode(pairs: &[Value]) -> Result {
    let mut top = json!({});
    for pair in pairs.iter().map(to_json) {
        let pair = pair?;
        let (key, mut place) = (pair["Key"].as_str().unwrap_or_default(), &mut top);
        for part in key.split('/').take(100) {
            place = place
                .as_object_mut()
                .ok_or("a key is both a value and a folder")?
                .entry(part)
                .or_insert(json!({}));
        }
        *place = pair["Value"].clone();
    }
    Ok(top.into())
}
