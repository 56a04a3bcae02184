//! `patches`: changes to the job that is being submitted, and to the launch of a task.

use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

use piton_spec::hook::GrantForm;
use piton_spec::job::check_destination;
use piton_spec::patch::{Change, Operation};
use piton_spec::rlimit::Rlimit;
use piton_spec::wording::one_of;
use serde_json::Value;
use wasmtime::component::Linker;
use wildmatch::WildMatch;

use super::{Capability, bindings, overrides};
use crate::call::{HookCall, Reply};
use crate::grant::Grant;
use crate::launch_patch::LaunchPatch;
use crate::subject::{Subject, TaskScope};
use crate::submission::JobPatch;
use crate::types::Error;

const JOB: Grant = Grant {
    name: "patch_job",
    form: GrantForm::Names { example: "group.*.task.*.env", check: check_pattern },
    allows: "change that part of the job",
    needed: "for each part of a job that it changes",
    imports: &[("piton:hook/patches", &["job"])],
};

const LAUNCH: Grant = Grant {
    name: "patch_launch",
    form: GrantForm::Names { example: "rlimits", check: check_launch_pattern },
    allows: "change that part of the launch",
    needed: "to change argv, rlimits, the hostname or files",
    imports: &[("piton:hook/patches", &["launch"])],
};

const DEVICES: Grant = Grant {
    name: "devices",
    form: GrantForm::Paths,
    allows: "give a task that device",
    needed: "to give a task devices",
    imports: &[("piton:hook/patches", &["launch"])],
};

/// In one call.
const MAX_PATCHES: usize = 4096;
const MAX_PATCH_BYTES: usize = 1 << 20;
const MAX_PATH_LENGTH: usize = 16;

bindings! {
    patches = "import piton:hook/patches@1.0.0;",
    imports: { default: trappable },
    with: { "piton:hook/types": crate::types::wit },
}

pub struct Patches;

impl Capability for Patches {
    fn grants(&self) -> &'static [Grant] {
        &[JOB, LAUNCH, DEVICES]
    }

    fn link(&self, linker: &mut Linker<HookCall>) -> wasmtime::Result<()> {
        link(linker)
    }
}

#[derive(Default)]
struct Spent {
    patches: usize,
    bytes: usize,
}

fn check_pattern(entry: &str) -> Result<(), (&'static str, &'static str)> {
    match entry.split('.').any(str::is_empty) {
        true => Err(("has an empty part", "join names with dots, as in \"group.*.task.*.env\"")),
        false => Ok(()),
    }
}

fn check_launch_pattern(entry: &str) -> Result<(), (&'static str, &'static str)> {
    let limit = entry.strip_prefix("rlimits.");
    match ["argv", "rlimits", "hostname", "files"].contains(&entry)
        || limit.is_some_and(|it| Rlimit::names().contains(&it))
    {
        true => Ok(()),
        false => Err((
            "is not known",
            "use \"argv\", \"hostname\", \"files\", \"rlimits\", or one such as \"rlimits.nofile\"",
        )),
    }
}

/// An entry takes in its path and all beneath it. Each part may have `*` and `?`.
fn covers(entry: &str, path: &[String]) -> bool {
    let mut path = path.iter();
    entry.split('.').all(|part| path.next().is_some_and(|name| WildMatch::new(part).matches(name)))
}

fn check_path(call: &HookCall, grant: &Grant, path: &[String]) -> Result<(), String> {
    let shown: Vec<_> = path.iter().map(|name| name.replace('.', "?")).collect();
    grant.check_entry(call.grants(), &shown.join("."), |entry| covers(entry, path))
}

/// Counts a patch against the call's limits, and decodes it.
fn admit(
    call: &mut HookCall,
    operation: wit::Operation,
    path: Vec<String>,
    value: &str,
) -> Result<(Change, Value), Error> {
    let spent = call.states.get::<Spent>();
    spent.patches += 1;
    spent.bytes += value.len() + path.iter().map(String::len).sum::<usize>();
    if spent.patches > MAX_PATCHES || spent.bytes > MAX_PATCH_BYTES || path.len() > MAX_PATH_LENGTH
    {
        return call.refuse(format_args!(
            "a call makes at most {MAX_PATCHES} patches of {MAX_PATCH_BYTES} bytes in all, each \
             with a path of up to {MAX_PATH_LENGTH} parts"
        ));
    }
    let operation = match operation {
        wit::Operation::Set => Operation::Set,
        wit::Operation::Fill => Operation::Fill,
        wit::Operation::Prepend => Operation::Prepend,
        wit::Operation::Append => Operation::Append,
        wit::Operation::Remove => Operation::Remove,
    };
    let value = match serde_json::from_str(value) {
        _ if operation == Operation::Remove => Value::Null,
        Ok(value) => value,
        Err(_) => return call.refuse("a patch's value must be JSON"),
    };
    if path.iter().any(|name| call.reveals_secret(name.as_bytes())) || holds_secret(call, &value) {
        return call.refuse("a patch may not hold a secret; set a secret variable instead");
    }
    Ok((Change { hook: call.hook.name.clone(), operation, path }, value))
}

fn holds_secret(call: &HookCall, value: &Value) -> bool {
    match value {
        Value::String(text) => call.reveals_secret(text.as_bytes()),
        Value::Array(list) => list.iter().any(|item| holds_secret(call, item)),
        Value::Object(map) => map
            .iter()
            .any(|(key, it)| call.reveals_secret(key.as_bytes()) || holds_secret(call, it)),
        _ => false,
    }
}

fn patch_job(call: &mut HookCall, change: Change, value: Value) -> Result<bool, String> {
    check_path(call, &JOB, &change.path)?;
    let mutation = match (call.subject(), call.services.other_placer) {
        (_, Some(placer)) => return Err(format!("{placer} owns the job, so no hook can patch it")),
        (Subject::Mutation(mutation), None) => mutation.clone(),
        _ => return Err("a job is patched at mutate".into()),
    };
    overrides::check_change(&change, &mutation.changes(), call.grants())?;
    let start = || JobPatch { text: mutation.draft().text, changes: Vec::new() };
    let patch = call.effects.job_patch.get_or_insert_with(start);
    let changed = patch.text.patch(change.operation, &change.path, value);
    let changed = changed.map_err(|why| format!("it cannot {change}: {why}"))?;
    patch.changes.extend(changed.then_some(change));
    Ok(changed)
}

/// With what earlier hooks and this call have done.
pub fn launch_so_far(call: &HookCall, task: &TaskScope) -> Box<LaunchPatch> {
    call.effects.outputs.launch.clone().or_else(|| task.live.outputs().launch).unwrap_or_default()
}

fn patch_launch(
    call: &mut HookCall,
    task: &TaskScope,
    change: Change,
    value: Value,
) -> Result<bool, String> {
    let mut patch = launch_so_far(call, task);
    let path: Vec<_> = change.path.iter().map(String::as_str).collect();
    if path.first() != Some(&"devices") {
        check_path(call, &LAUNCH, &change.path)?;
    }
    let changed = match path[..] {
        ["argv"] => {
            let words = serde_json::from_value::<Vec<String>>(value).ok();
            let words =
                words.filter(|it| !it.is_empty() && it.iter().all(|word| !word.contains('\0')));
            patch
                .argv
                .push((change.operation, words.ok_or("argv takes a list of one or more strings")?));
            change.operation != Operation::Fill
        }
        ["rlimits", name] if Rlimit::names().contains(&name) => {
            edit(&mut patch.rlimits, name.to_owned(), change.operation, || rlimit(&value))?
        }
        ["rlimits", name] => {
            return Err(format!("there is no rlimit {name:?}; {}", one_of(name, &Rlimit::names())));
        }
        ["devices", _] if !task.spec.driver.is_isolated() => {
            return Err("a raw_exec task has the host's devices already".into());
        }
        ["devices", inside] => {
            edit(&mut patch.devices, check_destination(inside)?, change.operation, || {
                device(call, &value)
            })?
        }
        ["hostname"] | ["files", _] if !task.spec.driver.is_isolated() => {
            return Err("a raw_exec task has the host's name and files".into());
        }
        ["hostname"] => {
            let mut slot =
                std::collections::BTreeMap::from_iter(patch.hostname.take().map(|name| ((), name)));
            let changed = edit(&mut slot, (), change.operation, || hostname(&value))?;
            patch.hostname = slot.remove(&());
            changed
        }
        ["files", inside] => {
            edit(&mut patch.files, check_destination(inside)?, change.operation, || {
                value.as_str().map(String::from).ok_or_else(|| "a file's value is its text".into())
            })?
        }
        _ => {
            return Err(
                "a launch has the paths argv, rlimits.NAME, hostname, files.PATH and devices.PATH"
                    .into(),
            );
        }
    };
    if changed {
        overrides::check_change(&change, &patch.changes, call.grants())?;
        patch.changes.push(change);
    }
    call.effects.outputs.launch = Some(patch);
    Ok(changed)
}

fn edit<K: Ord, V>(
    map: &mut std::collections::BTreeMap<K, V>,
    key: K,
    operation: Operation,
    value: impl FnOnce() -> Result<V, String>,
) -> Result<bool, String> {
    match operation {
        Operation::Fill if map.contains_key(&key) => Ok(false),
        Operation::Set | Operation::Fill => {
            map.insert(key, value()?);
            Ok(true)
        }
        Operation::Remove => Ok(map.remove(&key).is_some()),
        Operation::Prepend | Operation::Append => Err(format!("only a list takes {operation}")),
    }
}

fn hostname(value: &Value) -> Result<String, String> {
    let is_name =
        |name: &&str| (1..=64).contains(&name.len()) && name.chars().all(|c| c.is_ascii_graphic());
    Ok(value
        .as_str()
        .filter(is_name)
        .ok_or("a hostname has 1 to 64 ASCII characters, and no space")?
        .into())
}

fn rlimit(value: &Value) -> Result<Rlimit, String> {
    let bound = |name| {
        value.get(name).and_then(|it| serde_json::from_value::<Option<u64>>(it.clone()).ok())
    };
    match (bound("soft"), bound("hard")) {
        (Some(soft), Some(hard)) if soft.unwrap_or(u64::MAX) <= hard.unwrap_or(u64::MAX) => {
            Ok(Rlimit { soft, hard })
        }
        _ => Err(
            "an rlimit has `soft` and a `hard` that is no lower, each a number or null for none"
                .into(),
        ),
    }
}

fn device(call: &HookCall, value: &Value) -> Result<PathBuf, String> {
    let path = check_destination(value.as_str().ok_or("a device is a path on the host")?)?;
    let text = path.to_string_lossy();
    DEVICES.check_entry(call.grants(), &text, |entry| WildMatch::new(entry).matches(&text))?;
    let kind = path
        .metadata()
        .map_err(|error| format!("cannot use the device {text:?}: {error}"))?
        .file_type();
    if !kind.is_char_device() && !kind.is_block_device() {
        return Err(format!("{text:?} is not a device"));
    }
    Ok(path)
}

impl wit::Host for HookCall {
    fn job(&mut self, operation: wit::Operation, path: Vec<String>, value: String) -> Reply<bool> {
        Ok(admit(self, operation, path, &value).and_then(|(change, value)| {
            patch_job(self, change, value).or_else(|why| self.refuse(why))
        }))
    }

    fn launch(
        &mut self,
        operation: wit::Operation,
        path: Vec<String>,
        value: String,
    ) -> Reply<bool> {
        Ok(self.starting_task().and_then(|task| {
            let (change, value) = admit(self, operation, path, &value)?;
            patch_launch(self, &task, change, value).or_else(|why| self.refuse(why))
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::covers;

    #[test]
    fn a_grant_covers_its_path_and_what_is_beneath_but_nothing_above() {
        let is_covered = |path: &[&str]| {
            covers("group.*.env", &Vec::from_iter(path.iter().map(|it| (*it).to_owned())))
        };
        assert!(is_covered(&["group", "a.b", "env"]) && is_covered(&["group", "a", "env", "X"]));
        assert!(!is_covered(&["group", "a"]) && !is_covered(&["group", "a.env"]));
        assert!(!is_covered(&["group", "a", "task", "env"]) && !is_covered(&[]));
    }
}
