//! Gives the jobs that it selects the sidecars, resources, variables and rlimits that they lack.

use std::collections::{BTreeMap, BTreeSet};

use piton_hook::documents::{self, TaskName};
use piton_hook::patches::{self, Operation::Fill};
use piton_hook::{Result, Validation};
use serde::Deserialize;
use serde_json::{Map, Value, json};

piton_hook::export!(validate = validate, mutate = |_| mutate(), prestart = |_| prestart());

const RLIMITS: &str = "as core cpu data fsize locks memlock msgqueue nice nofile nproc rss rtprio \
    rttime sigpending stack";

/// What a task has if neither its file nor a hook says.
const USUAL_MEMORY_MB: i64 = 300;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Config {
    /// Each as a `task` block would have it.
    sidecars: BTreeMap<String, Map<String, Value>>,
    resources: Resources,
    env: Map<String, Value>,
    rlimits: BTreeMap<String, Rlimit>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Resources {
    cpu: Option<i64>,
    memory: Option<i64>,
    memory_max: Option<i64>,
}

/// As Docker writes it: `1024`, `"1024:4096"` for a soft and a hard limit, and -1 for none.
#[derive(Debug, PartialEq, Deserialize, serde::Serialize)]
#[serde(try_from = "Value")]
struct Rlimit {
    soft: Option<u64>,
    hard: Option<u64>,
}

impl TryFrom<Value> for Rlimit {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let (soft, hard) = text.split_once(':').unwrap_or((&text, &text));
        let bound = |text: &str| if text == "-1" { Ok(None) } else { text.parse().map(Some) };
        match (bound(soft), bound(hard)) {
            (Ok(soft), Ok(hard)) if soft.unwrap_or(u64::MAX) <= hard.unwrap_or(u64::MAX) => {
                Ok(Self { soft, hard })
            }
            _ => Err("write a number, -1 for no limit, or \"SOFT:HARD\" with the lower one first"),
        }
    }
}

/// Tries each part out in a job, so that the agent's own checks judge it.
fn validate(validation: &Validation) -> Result {
    let Config { sidecars, resources, env, rlimits } = piton_hook::config()?;
    if let Some(name) = rlimits.keys().find(|name| !RLIMITS.split(' ').any(|known| known == *name))
    {
        return Err(format!(
            "config.rlimits.{name}: there is no such rlimit; use one of {RLIMITS}"
        )
        .into());
    }
    let Resources { cpu, memory, memory_max } = resources;
    let patches_job =
        !sidecars.is_empty() || !env.is_empty() || cpu.or(memory).or(memory_max).is_some();
    let grants = [("patch_job", patches_job), ("patch_launch", !rlimits.is_empty())];
    let memory = memory.or(memory_max.map(|most| most.min(USUAL_MEMORY_MB)));
    let main = json!({
        "driver": "exec",
        "config": { "command": "main" },
        "env": env,
        "resources": { "cpu": cpu, "memory": memory, "memory_max": memory_max },
    });
    let check =
        |group: Value| validation.check_job(&json!({ "group": { "group": group } }).to_string());
    check(json!({ "task": { "main": main } })).map_err(|error| error.context("config"))?;
    for (name, task) in sidecars {
        let mut group = surroundings(&task);
        group["task"] = json!({ format!("{name}-main"): main, &name: sidecar(task) });
        check(group).map_err(|error| error.context(format_args!("config.sidecars.{name}")))?;
    }
    grants
        .iter()
        .filter(|(_, is_needed)| *is_needed)
        .try_for_each(|(name, _)| validation.require_grant(name))
}

/// A group with the volumes and the ports that a task refers to.
fn surroundings(task: &Map<String, Value>) -> Value {
    let list = |value: Option<&Value>| match value {
        Some(Value::Array(list)) => list.clone(),
        other => Vec::from_iter(other.cloned()),
    };
    let mounts = list(task.get("volume_mount"));
    let volumes =
        mounts.iter().filter_map(|it| Some((it["volume"].as_str()?, json!({ "source": "any" }))));
    let ports = list(task.get("config").and_then(|config| config.get("ports")));
    let ports = ports.iter().filter_map(|label| Some((label.as_str()?, json!({}))));
    json!({ "volume": BTreeMap::from_iter(volumes), "network": { "port": BTreeMap::from_iter(ports) } })
}

fn sidecar(mut task: Map<String, Value>) -> Map<String, Value> {
    task.entry("lifecycle").or_insert(json!({ "hook": "prestart", "sidecar": true }));
    task
}

fn mutate() -> Result {
    let config: Config = piton_hook::config()?;
    let (job, selected) = (documents::job()?, documents::selected_tasks());
    for TaskName { group, task } in &selected {
        let fill = |block, name: &str, value: &Value| {
            patches::job(Fill, &["group", group, "task", task, block, name], value)
        };
        for (name, value) in &config.env {
            fill("env", name, value)?;
        }
        let own = &job.group[group].task[task].resources;
        config.resources.fill(own, |name, amount| fill("resources", name, &amount.into()))?;
    }
    for group in BTreeSet::from_iter(selected.iter().map(|it| &it.group)) {
        for (name, task) in &config.sidecars {
            patches::job(Fill, &["group", group, "task", name], &sidecar(task.clone()))?;
        }
    }
    Ok(())
}

impl Resources {
    /// Leaves out a default that would contradict what the task sets itself.
    fn fill(&self, own: &documents::Resources, fill: impl Fn(&str, i64) -> Result<bool>) -> Result {
        if let Some(cpu) = self.cpu.filter(|_| own.cores.is_none()) {
            fill("cpu", cpu)?;
        }
        let mut memory = own.memory;
        if let Some(default) =
            self.memory.map(|it| it.min(own.memory_max.unwrap_or(it)).max(own.secrets))
            && fill("memory", default)?
        {
            memory = default;
        }
        if let Some(most) = self.memory_max {
            // The usual amount gives way, since the task has not asked for it.
            if most >= memory || (most >= own.secrets && fill("memory", most)?) {
                fill("memory_max", most)?;
            }
        }
        Ok(())
    }
}

fn prestart() -> Result {
    for (name, limit) in piton_hook::config::<Config>()?.rlimits {
        patches::launch(Fill, &["rlimits", &name], &limit)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_rlimit_is_written_as_for_docker() {
        let read = |value: Value| Rlimit::try_from(value).ok().map(|it| (it.soft, it.hard));
        assert_eq!(read(json!(64)), Some((Some(64), Some(64))));
        assert_eq!(read(json!("1:-1")), Some((Some(1), None)));
        assert_eq!([json!("2:1"), json!("-1:5"), json!("many"), json!(1.5)].map(read), [None; 4]);
    }
}
