//! Gathers what a test case needs to repeat a call that has just failed.

use piton_spec::secret::REDACTED;
use piton_spec::signal;
use piton_spec::units::format_duration;
use serde_json::{Map, Value, json};

use crate::call::HookCall;
use crate::capability;
use crate::captures::{Capture, Inputs, Recorded, as_written};
use crate::subject::{AllocScope, LastExit, Subject};
use crate::tape::wire::{Wire, base64_in, data};
use crate::tape::{Entry, Recording};

/// Only a call for an allocation is kept.
pub async fn keep(call: &mut HookCall, cause: &str) {
    let Some(alloc) = call.subject().alloc().filter(|_| !call.services.is_offline).cloned() else {
        return;
    };
    for secret in &alloc.live.job().sensitive {
        // With more secrets than can be hidden, there is no capture.
        let Ok(()) = call.hide(secret.expose()) else { return };
    }
    let Recording { entries, is_cut, .. } = call.tape.take_recording();
    let mut inputs = Inputs {
        hook: hook_block(call),
        grants: settings(json!(call.grants())),
        case: case_block(&alloc),
        call: call_block(call),
        ..Inputs::default()
    };
    allow_own_ports(&mut inputs.grants, &entries);
    for capability in capability::ALL {
        capability.capture(call, &mut inputs).await;
    }

    let Inputs { hook, grants, stored, case, call: of_call, files } = &mut inputs;
    [hook, grants, stored, case, of_call, files].into_iter().for_each(|it| redact_fields(call, it));
    call.services.captures.keep(Capture {
        hook: call.hook.clone(),
        alloc: alloc.id.clone(),
        point: call.request.point,
        cause: cause.into(),
        inputs,
        answers: entries.into_iter().map(|entry| recorded(call, entry)).collect(),
        is_cut,
    });
}

/// An object's fields that are set.
fn settings(object: Value) -> Map<String, Value> {
    let Value::Object(mut fields) = object else { return Map::new() };
    fields.retain(|_, value| !value.is_null());
    fields
}

fn hook_block(call: &HookCall) -> Map<String, Value> {
    let hook = &call.hook;
    let mut select = settings(json!(hook.select));
    select.retain(|_, patterns| *patterns != json!([]) && *patterns != json!({}));
    settings(json!({
        "source": if hook.source.starts_with("builtin:") { &hook.source } else { "hook.wasm" },
        "config": serde_json::from_str::<Value>(&hook.config).ok(),
        "select": Some(select).filter(|it| !it.is_empty()),
        "timeout": format_duration(hook.timeout),
        "memory": format!("{}KiB", hook.memory_bytes >> 10),
        "background": hook.background.then_some(true),
    }))
}

fn case_block(alloc: &AllocScope) -> Map<String, Value> {
    settings(json!({ "index": alloc.index, "job_document": as_written(&alloc.live.job()) }))
}

fn call_block(call: &HookCall) -> Map<String, Value> {
    let mut block = settings(match call.subject() {
        Subject::Task(task, history) => json!({
            "task": task.spec.name,
            "restarts": history.restarts,
            "exit": history.last_exit.as_ref().map(exit),
        }),
        Subject::VolumeCall(it, _) => {
            json!({ "method": it.method, "plugin": it.plugin, "volume": it.volume, "parameters": it.parameters })
        }
        Subject::Staged(it, _) => {
            json!({ "label": it.label, "plugin": it.plugin, "volume": it.key.id, "parameters": it.parameters })
        }
        Subject::Debt(debt, _) => {
            json!({ "debt": { "name": debt.name, "data": data(&debt.data.0) } })
        }
        _ => Value::Null,
    });
    if let Some(question) = &call.request.question {
        block.insert("question".into(), json!({ "asker": question.asker, "text": question.text }));
    }
    block
}

fn exit(LastExit { exit, requested }: &LastExit) -> Value {
    json!({
        "code": exit.code,
        "signal": exit.signal.map(signal::name),
        "out_of_memory": exit.out_of_memory,
        "requested": requested,
    })
}

/// The case's allocation has other addresses than the one that the hook reached.
fn allow_own_ports(grants: &mut Map<String, Value>, entries: &[Entry]) {
    let address = |entry: &Entry| match (entry.keys.get("url"), entry.keys.get("host")) {
        (Some(url), _) => {
            let url = reqwest::Url::parse(url.as_str()?).ok()?;
            Some(format!("{}:{}", url.host_str()?, url.port_or_known_default()?))
        }
        (_, host) => Some(format!("{}:{}", host?.as_str()?, entry.keys.get("port")?)),
    };
    if grants.contains_key("own_ports")
        && let Value::Array(hosts) = grants.entry("http").or_insert(json!([]))
    {
        hosts.extend(entries.iter().filter_map(address).map(Value::from));
        hosts.dedup();
    }
}

fn recorded(call: &HookCall, Entry { function, mut keys, mut outcome, body }: Entry) -> Recorded {
    if let Some(Ok(value)) = &mut outcome {
        if !body.is_empty() {
            value["body"] = data(&body);
        } else if function.starts_with("documents.") {
            *value = value.as_str().and_then(|text| text.parse().ok()).unwrap_or_default();
        }
    }
    redact_fields(call, &mut keys);
    if let Some(Ok(value) | Err(value)) = &mut outcome {
        redact(call, value);
    }
    Recorded { function, when: keys, outcome }
}

fn redact_fields(call: &HookCall, fields: &mut Map<String, Value>) {
    if call.has_secrets() {
        fields.values_mut().for_each(|value| redact(call, value));
        *fields =
            std::mem::take(fields).into_iter().map(|(name, it)| (call.redact(&name), it)).collect();
    }
}

/// Finds marked secrets also where JSON has escaped them, or base64 stands for their bytes.
fn redact(call: &HookCall, value: &mut Value) {
    match value {
        _ if !call.has_secrets() => {}
        _ if base64_in(value).is_some()
            && Vec::<u8>::from_json(value.clone()).is_ok_and(|it| call.reveals_secret(&it)) =>
        {
            *value = REDACTED.into()
        }
        Value::String(text) => {
            if text.contains('\\')
                && let Ok(written) = text.parse::<Value>()
            {
                let mut json = written.clone();
                redact(call, &mut json);
                if json != written {
                    *text = json.to_string();
                }
            }
            *text = call.redact(text);
        }
        Value::Array(items) => items.iter_mut().for_each(|it| redact(call, it)),
        Value::Object(fields) => redact_fields(call, fields),
        _ => {}
    }
}
