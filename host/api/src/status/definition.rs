//! What a version of a job says, and how it differs from another. Neither shows a secret.

use std::collections::BTreeMap;

use piton_parser::with_nomads_names;
use piton_runtime::document;
use piton_spec::job::{Container, Job, Task};
use piton_spec::masking::masked_in;
use piton_spec::secret::Secret;
use piton_spec::units::format_duration;
use serde_json::{Value, json};

use crate::proto::api;

/// As JSON, under the names of Nomad's API.
pub fn shown(job: &Job, sensitive: &[Secret]) -> Value {
    with_nomads_names(masked_in(sensitive, &[], &whole(job)))
}

/// A version may hold a value that only another marks as sensitive.
pub fn sensitive_in<'a>(versions: impl IntoIterator<Item = &'a Job>) -> Vec<Secret> {
    versions.into_iter().flat_map(|job| job.sensitive.clone()).collect()
}

/// Its document, with the settings that hooks are not given.
fn whole(job: &Job) -> Value {
    let mut all = document::job(job);
    all["id"] = json!(job.header.id);
    all["periodic"] = json!(job.periodic);
    all["parameterized"] = json!(job.parameterized);
    for group in &job.groups {
        let of_group = &mut all["group"][&*group.name];
        of_group["update"] = json!(job.update_policy(group).map(|it| {
            json!({
                "max_parallel": it.max_parallel,
                "health_check": it.health_check,
                "min_healthy_time": format_duration(it.min_healthy_time),
                "healthy_deadline": format_duration(it.healthy_deadline),
                "progress_deadline": format_duration(it.progress_deadline),
                "canary": it.canary,
                "auto_promote": it.auto_promote,
                "auto_revert": it.auto_revert,
            })
        }));
        if group.network.cni_args.is_empty() {
            of_group["network"]["cni"] = Value::Null;
        }
        for (label, volume) in &group.volumes {
            of_group["volume"][label]["mount_options"] =
                json!(volume.csi.as_ref().map(|it| &it.mount_options));
        }
        group.tasks.iter().for_each(|task| complete(&mut of_group["task"][&*task.name], task));
    }
    all
}

fn complete(document: &mut Value, task: &Task) {
    for (at, template) in task.templates.iter().enumerate() {
        let shown = &mut document["template"][at];
        shown["perms"] = format!("{:o}", template.perms).into();
        (shown["uid"], shown["gid"]) = (json!(template.uid), json!(template.gid));
        shown["error_on_missing_key"] = template.error_on_missing_key.into();
    }
    let config = &mut document["config"];
    config["oom_score_adj"] = json!(task.config.oom_score_adj);
    if let Some(Container { network, .. }) = &task.config.container {
        config["hostname"] = json!(network.hostname);
        config["dns_servers"] = json!(network.dns.servers);
        config["dns_search_domains"] = json!(network.dns.searches);
        config["dns_options"] = json!(network.dns.options);
        config["extra_hosts"] = json!(network.extra_hosts);
    }
    if let Some(it) = &task.config.container {
        config["auth"] = json!(it.auth);
        config["force_pull"] = it.force_pull.into();
        config["tty"] = it.tty.into();
        config["interactive"] = it.interactive.into();
        config["shm_size"] = json!(it.shm_bytes);
        config["memory_hard_limit"] = json!(it.memory_hard_limit_mb);
        config["ulimit"] = json!(it.ulimits);
        config["tmpfs"] = json!(it.tmpfs);
        config["named_volume"] = json!(it.named_volumes);
    }
    if let Some(settings) = config.as_object_mut() {
        settings.retain(|_, value| !is_unset(value) && *value != false && *value != "private");
    }
}

fn is_unset(value: &Value) -> bool {
    value.is_null() || *value == json!([]) || *value == json!({})
}

fn flatten(path: Vec<String>, value: Value, into: &mut BTreeMap<Vec<String>, Value>) {
    let inner = |name: String| [&path[..], &[name]].concat();
    match value {
        value if is_unset(&value) => {}
        Value::Object(fields) => {
            fields.into_iter().for_each(|(name, it)| flatten(inner(name), it, into))
        }
        Value::Array(blocks) if blocks.iter().all(Value::is_object) => {
            blocks
                .into_iter()
                .enumerate()
                .for_each(|(at, it)| flatten(inner(at.to_string()), it, into));
        }
        value => _ = into.insert(path, value),
    }
}

/// A secret that has changed is listed too, hidden on both sides.
pub fn diff(before: Option<&Job>, after: &Job, sensitive: &[Secret]) -> Vec<api::FieldDiff> {
    let [old, new] = [before, Some(after)].map(|job| {
        let mut settings = BTreeMap::new();
        flatten(Vec::new(), job.map(whole).unwrap_or_default(), &mut settings);
        settings
    });
    let paths = std::collections::BTreeSet::from_iter(old.keys().chain(new.keys()));
    let changed = paths.into_iter().filter(|path| old.get(*path) != new.get(*path)).map(|path| {
        let names: Vec<_> = path.iter().map(String::as_str).collect();
        let shown = |value| masked_in(sensitive, &names, value).to_string();
        let [old, new] = [&old, &new].map(|it| it.get(path).map(shown));
        let kind = if old.is_none() {
            "Added"
        } else if new.is_none() {
            "Deleted"
        } else {
            "Edited"
        };
        api::FieldDiff {
            r#type: kind.into(),
            name: path.join("."),
            old: old.unwrap_or_default(),
            new: new.unwrap_or_default(),
        }
    });
    let mut changed: Vec<_> = changed.collect();
    if changed.is_empty() && before != Some(after) {
        let name = "a setting that is not shown, or the order of blocks".into();
        changed.push(api::FieldDiff { r#type: "Edited".into(), name, ..Default::default() });
    }
    changed
}
