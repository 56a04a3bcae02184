//! `variables`: what operators store with `piton var`.

use std::sync::Arc;

use piton_spec::hook::GrantForm;
use wasmtime::component::{Linker, Resource};
use wildmatch::WildMatch;

use super::resources::Snapshot;
use super::{Capability, bindings};
use crate::call::{HookCall, Reply, try_later};
use crate::grant::Grant;
use crate::resources::Resources;
use crate::subject::Subject;
use crate::types::Error;

const GRANT: Grant = Grant {
    name: "variables",
    form: GrantForm::Names { example: "nomad/jobs/{job}", check: check_pattern },
    allows: "read that variable",
    needed: "for each path of variables that it reads",
    imports: &[("piton:hook/variables", &[])],
};

const PLACEHOLDERS: [&str; 4] = ["{namespace}", "{job}", "{group}", "{task}"];

bindings! {
    variables = "import piton:hook/variables@1.0.0;",
    imports: { default: trappable },
    with: {
        "piton:hook/types": crate::types::wit,
        "piton:hook/hook-resources": crate::capability::resources::wit,
    },
}

pub struct Variables;

impl Capability for Variables {
    fn grants(&self) -> &'static [Grant] {
        &[GRANT]
    }

    fn link(&self, linker: &mut Linker<HookCall>) -> wasmtime::Result<()> {
        link(linker)
    }
}

fn check_pattern(entry: &str) -> Result<(), (&'static str, &'static str)> {
    match PLACEHOLDERS
        .iter()
        .fold(entry.to_owned(), |rest, name| rest.replace(name, ""))
        .contains(['{', '}'])
    {
        true => Err(("has an unknown placeholder", "use {namespace}, {job}, {group} or {task}")),
        false => Ok(()),
    }
}

/// `names` are what the placeholders stand for. One that could pass for more than a part of a path
/// matches nothing.
fn filled(entry: &str, names: &[Option<String>; 4]) -> Option<String> {
    let is_plain = |name: &&String| !name.contains(['*', '?', '/', '{']);
    let fill = |pattern: String, (placeholder, name): (&&str, &Option<String>)| match pattern
        .contains(placeholder)
    {
        true => Some(pattern.replace(placeholder, name.as_ref().filter(is_plain)?)),
        false => Some(pattern),
    };
    PLACEHOLDERS.iter().zip(names).try_fold(entry.to_owned(), fill)
}

fn covers(entry: &str, names: &[Option<String>; 4], path: &str) -> bool {
    filled(entry, names).is_some_and(|pattern| WildMatch::new(&pattern).matches(path))
}

fn names(call: &HookCall) -> [Option<String>; 4] {
    let (subject, job) = (call.subject(), call.subject().job());
    let (group, task) = match subject {
        Subject::Validation(validation) => {
            let placed =
                validation.block.as_ref().and_then(|(job, at)| job.blocks().get(*at).copied());
            (
                placed.and_then(|it| Some(it.group?.name.clone())),
                placed.and_then(|it| Some(it.task?.name.clone())),
            )
        }
        _ => {
            (subject.alloc().map(|alloc| alloc.group().name.clone()), subject.task_name().cloned())
        }
    };
    [
        job.as_ref().map(|job| job.header.namespace.to_string()),
        job.as_ref().map(|job| job.header.id.written().into()),
        group.map(|name| name.to_string()),
        task.map(|name| name.to_string()),
    ]
}

fn check_readable(call: &HookCall, path: &str) -> Result<(), String> {
    let names = names(call);
    GRANT.check_entry(call.grants(), path, |entry| covers(entry, &names, path))
}

fn map(call: &mut HookCall) -> Result<Arc<Resources>, Error> {
    // In a cluster only an allocation has a token to read with, and the node's own map is empty.
    let Some((directory, alloc)) = call.services.directory.get().zip(call.subject().alloc()) else {
        return Ok(call.services.variables.0.clone());
    };
    let names = names(call);
    let patterns =
        call.grants().entries(GRANT.name).filter_map(|entry| filled(entry, &names)).collect();
    directory.variables(&alloc.id, call.subject().task_name(), patterns).map_err(|(why, wake)| {
        call.wake_on([wake]);
        try_later(why)
    })
}

impl wit::Host for HookCall {
    fn read(&mut self) -> Reply<Resource<Snapshot>> {
        let job = self.subject().job().map_or_else(|| self.refuse("this point has no job"), Ok);
        let snapshot = job.and_then(|job| {
            Ok(Snapshot::of_variables(map(self)?, &job.header.namespace, check_readable))
        });
        self.hand_over_heavy(snapshot)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stands_only_for_itself() {
        let names = |job: &str| [Some("default".into()), Some(job.into()), Some("g".into()), None];
        assert!(covers("nomad/jobs/{job}/{group}", &names("web"), "nomad/jobs/web/g"));
        assert!(covers("shared/*", &names("*"), "shared/a/b"));
        assert!(!covers("nomad/jobs/{job}", &names("web"), "nomad/jobs/web/g"));
        assert!(!covers("nomad/jobs/{job}", &names("*"), "nomad/jobs/web"));
        assert!(!covers("nomad/jobs/{job}", &names("{group}"), "nomad/jobs/g"));
        assert!(!covers("nomad/jobs/{job}/{group}/{task}", &names("web"), "nomad/jobs/web/g/"));
    }
}
