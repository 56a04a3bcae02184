//! A task's environment, once hooks have set some of it.

use piton_spec::facts::NodeFacts;
use piton_spec::interpolate::{Room, clean};
use piton_spec::job::{Task, Vars};

/// Adds what hooks have set. Where the task's `env` refers to a `NOMAD_*` variable among those, it follows.
pub fn with_hooks(
    mut vars: Vars,
    task: &Task,
    of_hooks: Vars,
    facts: &NodeFacts,
) -> Result<Vars, String> {
    let changed: Vec<_> =
        of_hooks.keys().filter(|name| name.starts_with("NOMAD_")).cloned().collect();
    let follows = |(name, text): &(&String, &String)| {
        !of_hooks.contains_key(*name) && changed.iter().any(|it| clean(text).contains(it))
    };
    let outdated: Vec<_> = task.env.iter().filter(follows).collect();
    vars.extend(of_hooks);
    let mut room = Room::default();
    let renewed = outdated
        .into_iter()
        .map(|(name, text)| Ok((name.clone(), facts.expand(text, &vars, &mut room)?)));
    vars.extend(renewed.collect::<Result<Vec<_>, String>>()?);
    Ok(vars)
}
