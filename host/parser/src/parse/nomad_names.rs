//! Gives a job's document the names and shapes that Nomad's API has.

use piton_spec::units::parse_duration;
use serde_json::{Map, Value, json};

use super::nomad_json::{DURATIONS, LABELS, RENAMED, VERBATIM, has, lookup};

/// Words that Nomad writes in capitals.
const INITIALS: [&str; 4] = ["id", "cpu", "dns", "cni"];

pub fn with_nomads_names(document: Value) -> Value {
    block("job", document)
}

fn field_name(parent: &str, name: &str) -> String {
    let is_it = |(field, own): &(&str, &str)| {
        let is_here = field.split_once('.').is_none_or(|(block, _)| block == parent);
        // These words mean something else in other blocks.
        let is_meant = match *own {
            "source" | "destination" | "mode" | "options" | "headers" | "insecure" => {
                (parent == "artifact") == field.starts_with(['G', 'R'])
                    && ["artifact", "template"].contains(&parent)
            }
            "task" => (parent == "group") == (*field == "Tasks"),
            "env" => parent == "template",
            "volume" => parent == "group",
            "size" => parent == "ephemeral_disk",
            _ => true,
        };
        *own == name && is_here && is_meant
    };
    let renamed = RENAMED.split(' ').filter_map(|entry| entry.split_once(':')).find(is_it);
    let capitalised = |word: &str| {
        let letters = if INITIALS.contains(&word) { word.len() } else { 1 };
        let (start, rest) = word.split_at(word.ceil_char_boundary(letters));
        start.to_uppercase() + rest
    };
    match renamed {
        Some((field, _)) => field.rsplit('.').next().unwrap_or(field).into(),
        None => name.split('_').map(capitalised).collect(),
    }
}

fn block(name: &str, body: Value) -> Value {
    let Value::Object(settings) = body else { return body };
    let mut fields = Map::new();
    for (key, value) in settings {
        let field = field_name(name, &key);
        let value = match (&*key, value) {
            (_, value) if has(VERBATIM, name, &field) => value,
            ("port", Value::Object(ports)) => {
                let (fixed, dynamic): (Vec<_>, Vec<_>) =
                    labelled("port", ports).partition(|port| !port["Value"].is_null());
                fields.insert("ReservedPorts".into(), fixed.into());
                fields.insert("DynamicPorts".into(), dynamic.into());
                continue;
            }
            ("group" | "task", Value::Object(all)) => labelled(&key, all).collect(),
            ("volume", Value::Object(all)) => Vec::from_iter(all.keys().cloned())
                .into_iter()
                .zip(labelled("volume", all))
                .collect(),
            ("network", network) => json!([block("network", network)]),
            // A document has a list even of a block that stands only once.
            (_, Value::Array(mut one))
                if !field.ends_with('s') && matches!(one[..], [Value::Object(_)]) =>
            {
                block(&key, one.remove(0))
            }
            (_, Value::Array(all)) => all.into_iter().map(|it| block(&key, it)).collect(),
            (_, Value::String(text)) if has(DURATIONS, name, &field) => {
                let nanos =
                    parse_duration(&text).ok().and_then(|it| u64::try_from(it.as_nanos()).ok());
                nanos.map_or(text.into(), Value::from)
            }
            (_, value) => block(&key, value),
        };
        fields.insert(field, value);
    }
    fields.into()
}

fn labelled(name: &str, all: Map<String, Value>) -> impl Iterator<Item = Value> {
    all.into_iter().map(move |(label, body)| {
        let mut body = block(name, body);
        body[lookup(LABELS, "", name).unwrap_or("Name")] = label.into();
        body
    })
}
