//! Brings the records of an earlier format to the current one.
//!
//! A step sees JSON and never the agent's types, so that it keeps its meaning when those change.
//! The steps run on the copy in memory. What they changed is then written in one commit with the
//! new format's number, so after a crash the file is wholly old or wholly new.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::FORMAT_VERSION;

/// By table, and then by key.
pub type Records = BTreeMap<String, BTreeMap<String, Value>>;

/// The first step reads format 1, and each later one what the step before it wrote.
const STEPS: &[fn(&mut Records)] = &[to_format_2];
const _: () = assert!(STEPS.len() as u64 + 1 == FORMAT_VERSION);

pub fn run(from: u64, records: &mut Records) {
    let due = (1..).zip(STEPS).filter(|(reads, _)| *reads >= from);
    due.for_each(|(_, step)| step(records));
}

fn rows<'a>(
    records: &'a mut Records,
    table: &str,
) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    records.get_mut(table).into_iter().flat_map(BTreeMap::values_mut)
}

fn items<'a>(value: &'a mut Value, pointer: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    value.pointer_mut(pointer).and_then(Value::as_array_mut).into_iter().flatten()
}

/// A record of another shape is left as it is, to be refused as damaged when it is decoded.
fn set(object: &mut Value, field: &str, value: Value) {
    object.as_object_mut().map(|object| object.insert(field.into(), value));
}

fn to_format_2(records: &mut Records) {
    for table in ["jobs", "placements"] {
        let groups = rows(records, table).flat_map(|record| items(record, "/job/groups"));
        let tasks = groups.flat_map(|group| items(group, "/tasks"));
        tasks.filter_map(|task| task.get_mut("resources")).for_each(note_stated_limits);
    }
    for table in ["jobs", "placements", "nomad-allocs"] {
        for record in rows(records, table) {
            let changes = keep_containers_as_they_were(record);
            if table == "jobs" && !changes.is_empty() {
                set(record, "changes", changes.into());
            }
        }
    }
    let groups: Vec<_> = rows(records, "placements").filter_map(split_off_group).collect();
    records.entry("groups".into()).or_default().extend(groups);
    let mut names: Vec<_> = rows(records, "volumes").filter_map(note_storage_name).collect();
    // A registered volume may once have been created, but a known creation has the better right.
    names.sort_by_key(|(registered, ..)| *registered);
    let mut taken = BTreeSet::new();
    names.retain(|(registered, _, it)| {
        taken.insert(format!("{}/{}", it["plugin"], it["given"])) || !registered
    });
    let names = names.into_iter().map(|(_, key, record)| (key, record));
    records.entry("storage-names".into()).or_default().extend(names);
    split_nomad_allocs(records);
    move_ticks(records);
}

/// Format 1's containers had the host's network and an init. Returns the changes, for status to show.
fn keep_containers_as_they_were(record: &mut Value) -> Vec<Value> {
    let mut changes = Vec::new();
    for group in items(record, "/job/groups") {
        let name = group["name"].clone();
        for task in items(group, "/tasks") {
            let Some(container) = task.pointer_mut("/config/container").filter(|it| it.is_object())
            else {
                continue;
            };
            set(container, "network", json!({ "mode": "host" }));
            set(container, "init", true.into());
            changes.extend(["network_mode", "init"].map(|setting| {
                let path = json!(["group", name, "task", task["name"], "config", setting]);
                json!({ "hook": "upgrade", "operation": "set", "path": path })
            }));
        }
    }
    changes
}

/// Returns the record for a placement's job. Those that are equal get one key.
fn split_off_group(placement: &mut Value) -> Option<(String, Value)> {
    let job = std::mem::replace(placement.get_mut("job")?, json!([]));
    let key = hex::encode(&Sha256::digest(job.to_string())[..16]);
    set(placement, "shared", key.clone().into());
    Some((key.clone(), json!({ "key": key, "job": job })))
}

/// Format 1 has only the values, so a limit counts as stated if it is not the default.
fn note_stated_limits(resources: &mut Value) {
    let cpu = resources["cpu_mhz"] != 100 || !resources["cores"].is_null();
    let memory = resources["memory_mb"] != 300 || !resources["memory_max_mb"].is_null();
    set(resources, "stated", json!({ "cpu": cpu, "memory": memory }));
}

/// Says whether a volume was registered, and gives the key and the record that keep its name at its
/// plugin from other namespaces.
fn note_storage_name(volume: &mut Value) -> Option<(bool, String, Value)> {
    let spec = volume["spec"].clone();
    let registered = !spec["external_id"].is_null() && spec["external_id"] == volume["external_id"];
    set(volume, "created_here", (!registered).into());
    set(volume, "has_unnamed_snapshots", true.into());

    let (plugin, namespace) = (spec["plugin_id"].as_str()?, spec["namespace"].as_str()?);
    let name = spec["name"].as_str().or(spec["id"].as_str())?;
    let given = if namespace == "default" { name.into() } else { format!("{namespace}-{name}") };
    let record = json!({ "plugin": plugin, "namespace": namespace, "name": name, "given": given });
    Some((registered, format!("{plugin}/{namespace}/{name}"), record))
}

/// Gives each of the Nomad driver's allocations the records that any other allocation has.
fn split_nomad_allocs(records: &mut Records) {
    let epoch = rows(records, "node").next().map(|node| node["epoch"].clone());
    for (id, mut saved) in records.remove("nomad-allocs").unwrap_or_default() {
        let tasks = saved.get_mut("tasks").and_then(Value::as_object_mut);
        tasks.into_iter().flat_map(|tasks| tasks.values_mut()).for_each(flatten_nomad_task);
        let prepared = saved["stage"].get("Prepared").is_some_and(|it| Some(it) == epoch.as_ref());
        let (stage, stop) = match prepared {
            true => ("Running", Value::Null),
            false if saved["stage"] == "Ended" => ("Released", json!({ "reason": "it had ended" })),
            false => ("Preparing", Value::Null),
        };
        let state = json!({
            "stage": stage, "prepared": prepared, "stop": stop, "may_kill": false,
            "tasks": saved["tasks"],
        });
        let placement = json!({
            "id": id, "index": saved["index"], "shared": id, "job": [], "job_version": 0,
            "ports": {}, "reschedules": [], "generation": saved["generation"],
            "created": SystemTime::UNIX_EPOCH, "managed_dir": saved["dir"],
        });
        let mut put = |table: &str, record| {
            records.entry(table.into()).or_default().insert(id.clone(), record);
        };
        put("groups", json!({ "key": id, "job": saved["job"] }));
        put("placements", placement);
        put("allocs", json!({ "id": id, "state": state, "events": [] }));
        if saved["had_socket"] == true {
            put("nomad-sockets", json!(id));
        }
    }
}

/// Gives the hooks that a task's state lists as waiting for a tick a record of wakes.
fn move_ticks(records: &mut Records) {
    let mut wakes = Vec::new();
    for (id, alloc) in records.get_mut("allocs").into_iter().flatten() {
        let tasks = alloc.pointer_mut("/state/tasks").and_then(Value::as_object_mut);
        for (name, task) in tasks.into_iter().flatten() {
            let mut ticks =
                task.as_object_mut().and_then(|it| it.remove("ticks")).unwrap_or_default();
            let hooks = items(&mut ticks, "").filter_map(|it| Some((it.as_str()?.to_owned(), ())));
            let (key, hooks) = (format!("{id}/{name}"), BTreeMap::from_iter(hooks));
            if !hooks.is_empty() {
                wakes.push((key.clone(), json!({ "key": key, "hooks": hooks })));
            }
        }
    }
    records.entry("wakes".into()).or_default().extend(wakes);
}

fn flatten_nomad_task(task: &mut Value) {
    let mut state = task["state"].clone();
    let order = json!({ "id": task["run_id"], "kill": task["kill"], "problem": task["problem"] });
    set(&mut state, "order", order);
    // The time of a start was not stored, and having one marks a run that began.
    if state["phase"] != "Pending" {
        set(&mut state, "started", json!(SystemTime::UNIX_EPOCH));
    }
    *task = state;
}
