//! Gives each task free devices from a configured list, as its `device` blocks ask.
//!
//! An allocation leases all its tasks' devices at once, so that two never wait for each other.

use std::collections::BTreeMap;
use std::time::Duration;

use piton_hook::hook_resources::{self, Change, Scope, Snapshot};
use piton_hook::patches::{self, Operation};
use piton_hook::{Allocation, Error, Result, Task, Validation, call, documents, task_env};
use serde::Deserialize;
use serde::de::IgnoredAny;

piton_hook::export!(validate = validate, prerun = prerun, prestart = prestart);

const VARIABLE: &str = "PITON_DEVICES";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    /// Paths on the host, by `type`, `vendor/type` or `vendor/type/model`.
    devices: BTreeMap<String, Vec<String>>,
    /// What every task with a device of that name gets too, such as a control device.
    #[serde(default)]
    shared: BTreeMap<String, Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Block {
    count: Option<usize>,
    constraint: Option<IgnoredAny>,
    affinity: Option<IgnoredAny>,
}

/// One device that a task asks for.
struct Want {
    task: String,
    name: String,
}

/// A name may leave out the model, or the vendor too, as in Nomad.
fn matches(wanted: &str, offered: &str) -> bool {
    let (wanted, offered): (Vec<_>, Vec<_>) =
        (wanted.split('/').collect(), offered.split('/').collect());
    match wanted[..] {
        [kind] => offered[offered.len().min(2) - 1] == kind,
        _ => offered.starts_with(&wanted),
    }
}

impl Config {
    fn offers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.devices
            .iter()
            .flat_map(|(name, paths)| paths.iter().map(move |path| (&**name, &**path)))
    }

    fn check(&self) -> Result {
        let paths: Vec<_> = self.offers().map(|(_, path)| path).collect();
        let all =
            || paths.iter().copied().chain(self.shared.values().flatten().map(String::as_str));
        let is_plain = |path: &str| {
            path.starts_with('/') && path[1..].split('/').all(|it| !["", ".", ".."].contains(&it))
        };
        if let Some(path) = all().find(|path| !is_plain(path)) {
            Err(format!("config: {path:?} is not a whole path; write it as in \"/dev/nvidia0\"")
                .into())
        } else if let Some(path) =
            paths.iter().find(|path| all().filter(|it| it == *path).count() > 1)
        {
            Err(format!("config: {path:?} is listed twice, so two tasks could get it; keep one")
                .into())
        } else if let Some(name) = self.shared.keys().find(|name| !self.devices.contains_key(*name))
        {
            Err(format!("config.shared.{name}: `devices` has no such name").into())
        } else {
            Ok(())
        }
    }

    /// A device for each want, by its path, or else the name that there are too few of.
    fn choose<'a>(
        &self,
        wants: &'a [Want],
        is_free: impl Fn(&str) -> bool,
    ) -> Result<BTreeMap<&str, &'a str>, &'a str> {
        let mut wants = Vec::from_iter(wants);
        // Whoever takes only one model chooses before those who take any.
        wants.sort_by_key(|want| std::cmp::Reverse(want.name.split('/').count()));
        let mut chosen = BTreeMap::new();
        for Want { task, name } in wants {
            let fits = |(offered, path): &(&str, &str)| {
                matches(name, offered) && !chosen.contains_key(path) && is_free(path)
            };
            let (_, path) = self.offers().find(fits).ok_or(name.as_str())?;
            chosen.insert(path, task.as_str());
        }
        Ok(chosen)
    }
}

/// What the blocks of one group ask for. A count is cut to one more than `most`, which is already too many.
fn wants(group: Option<&String>, most: usize) -> Vec<Want> {
    let mut wants = Vec::new();
    for block in documents::json::blocks().into_iter().filter(|it| it.group.as_ref() == group) {
        let count =
            serde_json::from_str::<Block>(&block.body).map_or(0, |body| body.count.unwrap_or(1));
        let want =
            |_| Want { task: block.task.clone().unwrap_or_default(), name: block.labels.concat() };
        wants.extend((0..count.min(most + 1)).map(want));
    }
    wants
}

fn validate(validation: &Validation) -> Result {
    let config: Config = piton_hook::config()?;
    let (Some(written), Some(block)) = (validation.block(), validation.parse_block::<Block>()?)
    else {
        config.check()?;
        // Leases are kept under the hook's name, so under another it would not see them.
        if call::name() != "devices" {
            return Err(
                "a second name could lease a device twice; call its block \"devices\"".into()
            );
        }
        return validation.require_grant("env");
    };
    if block.affinity.is_some() {
        validation.warn(
            &["affinity".into()],
            "`affinity` is ignored; any free device of that name is given",
        );
    }
    let wants = wants(written.group.as_ref(), config.offers().count());
    match (&written.labels[..], config.choose(&wants, |_| true)) {
        _ if block.constraint.is_some() => validation.refuse(
            "constraint",
            "a device's `constraint` is not supported; name the model instead",
        ),
        ([name], Err(short)) if name == short => {
            let offered =
                config.devices.iter().map(|(name, paths)| format!("{} of {name:?}", paths.len()));
            let offered = Vec::from_iter(offered).join(", ");
            validation.refuse(
                "count",
                format_args!("the group asks for more of {name:?} than this node has: {offered}"),
            )
        }
        ([_], _) => Ok(()),
        _ => Err("it needs one name; write `device \"NAME\" { … }`".into()),
    }
}

fn key(path: &str) -> String {
    hook_resources::own_key(path.trim_start_matches('/'))
}

/// The paths that an allocation leases, each with its task.
fn leased(leases: &Snapshot, allocation: &Allocation) -> Result<Vec<(String, String)>> {
    let mut own = Vec::new();
    for key in leases.keys() {
        if let Some(path) = key.strip_prefix(&hook_resources::own_key(""))
            && leases.holder(&key)? == Some(allocation.id())
        {
            own.push((format!("/{path}"), leases.get_json(&key)?.unwrap_or_default()));
        }
    }
    Ok(own)
}

fn prerun(allocation: &Allocation) -> Result {
    let config: Config = piton_hook::config()?;
    let wants = wants(Some(&allocation.group().name()), config.offers().count());
    config.choose(&wants, |_| true).map_err(|name| format!("this node has too few of {name:?}"))?;
    loop {
        let leases = hook_resources::read_at(Scope::Node)?;
        if wants.is_empty() || !leased(&leases, allocation)?.is_empty() {
            return Ok(());
        }
        match config.choose(&wants, |path| leases.get(&key(path)) == Ok(None)) {
            Ok(chosen) => {
                let changes = chosen.iter().map(|(path, task)| Change::json(&key(path), task));
                if hook_resources::lease(&changes.collect::<Result<Vec<_>>>()?)? {
                    return Ok(());
                }
            }
            Err(name) => {
                leases.watch(&hook_resources::own_key("*"))?;
                return Err(Error::retry(
                    format!("no {name:?} is free"),
                    Duration::from_secs(3600),
                ));
            }
        }
    }
}

fn prestart(task: &Task) -> Result {
    let config: Config = piton_hook::config()?;
    let mut paths = leased(&hook_resources::read_at(Scope::Node)?, &task.allocation())?;
    paths.retain(|(_, holder)| *holder == task.name());
    let paths: Vec<_> = paths.iter().map(|(path, _)| path.as_str()).collect();
    if paths.is_empty()
        && documents::blocks::<Block>("device")?.iter().any(|it| it.body.count != Some(0))
    {
        return Err("its allocation holds no device for it; stop the job and run it again".into());
    }
    let names = config.offers().filter(|(_, path)| paths.contains(path)).map(|(name, _)| name);
    let shared = names.filter_map(|name| config.shared.get(name)).flatten().map(String::as_str);
    // A task on the host sees every device, and is only told which are its own.
    for path in shared.chain(paths.iter().copied()).filter(|_| task.isolated()) {
        patches::launch(Operation::Fill, &["devices", path], &path)?;
    }
    task_env::set(VARIABLE, &paths.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_leave_out_the_model_or_the_vendor() {
        assert!(["gpu", "acme/gpu", "acme/gpu/x1"].iter().all(|name| matches(name, "acme/gpu/x1")));
        assert!(
            !["acme", "x1", "other/gpu", "acme/gpu/x2"]
                .iter()
                .any(|name| matches(name, "acme/gpu/x1"))
        );
        assert!(matches("gpu", "gpu") && !matches("acme/gpu", "gpu"));
    }

    #[test]
    fn a_task_that_takes_any_model_leaves_the_one_that_another_needs() {
        let json = r#"{"devices": {"a/gpu/x1": ["/dev/0"], "a/gpu/x2": ["/dev/1"]}}"#;
        let config: Config = piton_hook::parse_config(json).unwrap();
        let wants = [("any", "gpu"), ("picky", "a/gpu/x1")]
            .map(|(task, name)| Want { task: task.into(), name: name.into() });
        assert_eq!(
            config.choose(&wants, |_| true),
            Ok([("/dev/0", "picky"), ("/dev/1", "any")].into())
        );
        assert_eq!(config.choose(&wants, |path| path != "/dev/1"), Err("gpu"));
    }
}
