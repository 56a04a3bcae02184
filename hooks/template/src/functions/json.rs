//! JSON as Go reads and writes it: every number is read as a float, and keys are written sorted.

use serde_json::{Number, Value as Json};

use crate::value::{Map, Result, Value};

/// The empty string is an empty object, so that a variable may be unset.
pub fn parse(text: &str) -> Result {
    let text = if text.is_empty() { "{}" } else { text };
    serde_json::from_str(text).map(from_json).map_err(|cause| format!("bad JSON: {cause}"))
}

pub fn compact(value: &Value) -> Result<String> {
    Ok(escape_separators(to_json(value)?.to_string()))
}

pub fn pretty(value: &Value) -> Result<String> {
    Ok(escape_separators(format!("{:#}", to_json(value)?)))
}

pub fn toml(value: &Value) -> Result<String> {
    Ok(toml::to_string(&to_json(value)?)
        .map_err(|cause| format!("TOML cannot hold it: {cause}"))?
        .trim()
        .into())
}

/// These characters can stand only inside strings, so the whole text may be searched.
pub fn escape_html(json: String) -> String {
    json.replace('<', r"\u003c").replace('>', r"\u003e").replace('&', r"\u0026")
}

fn escape_separators(json: String) -> String {
    json.replace('\u{2028}', r"\u2028").replace('\u{2029}', r"\u2029")
}

fn from_json(json: Json) -> Value {
    match json {
        Json::Null => Value::Nil,
        Json::Bool(value) => Value::Bool(value),
        Json::Number(number) => number.as_f64().map_or(Value::Nil, Value::Float),
        Json::String(text) => Value::string(text),
        Json::Array(items) => Value::List(items.into_iter().map(from_json).collect()),
        Json::Object(object) => {
            let entries = object.into_iter().map(|(key, value)| (key, from_json(value))).collect();
            Map::of(entries, Value::Nil)
        }
    }
}

pub fn to_json(value: &Value) -> Result<Json> {
    Ok(match value {
        Value::Nil => Json::Null,
        Value::Bool(value) => Json::Bool(*value),
        Value::Int(int) => Json::from(*int),
        // A whole number is written without `.0`.
        Value::Float(float) => match float.to_string().parse::<i64>() {
            Ok(whole) => Json::from(whole),
            Err(_) => Json::Number(Number::from_f64(*float).ok_or("JSON has no infinity or NaN")?),
        },
        Value::String(bytes) => Json::from(String::from_utf8_lossy(bytes)),
        Value::List(items) => Json::Array(items.iter().map(to_json).collect::<Result<_>>()?),
        Value::Map(map) => {
            let entries = map.entries.iter().map(|(key, value)| Ok((key.clone(), to_json(value)?)));
            Json::Object(entries.collect::<Result<_>>()?)
        }
    })
}
