//! Which hook owns which block of a job file, whether it is on or off.

use piton_parser::Owned;
use piton_spec::blocks::BlockKind;
use piton_spec::hook::{Select, Source};
use piton_spec::id::HookName;
use piton_spec::job::Job;
use piton_spec::manifest::Manifest;
use piton_spec::placed::{Block, PlacedBlock};

use crate::builtin::{self, BUILTINS};
use crate::error::LoadError;
use crate::loader::manifest_of;
use crate::select;

struct Owner {
    hook: HookName,
    manifest: Manifest,
    /// `None` while the hook is off.
    select: Option<Select>,
}

#[derive(Default)]
pub struct Owners(Vec<Owner>);

/// Why no hook will act on a block. That depends on the node, and not on the file.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unserved(String);

impl Owners {
    /// Those of the hooks that ship, all off.
    pub fn shipped() -> Self {
        let mut owners = Self::default();
        for name in BUILTINS.iter().filter_map(|builtin| HookName::new(builtin.name).ok()) {
            owners.add_off(&name, &Source::Builtin(name.to_string()));
        }
        owners
    }

    pub(crate) fn add_off(&mut self, hook: &HookName, source: &Source) {
        let manifest = manifest_of(source).filter(|manifest| !manifest.blocks.is_empty());
        self.0.extend(manifest.map(|manifest| Owner {
            hook: hook.clone(),
            manifest,
            select: None,
        }));
    }

    /// One component may be installed several times, as for different jobs. Two may not share a block.
    pub(crate) fn add(
        &mut self,
        hook: &HookName,
        manifest: &Manifest,
        select: &Select,
    ) -> Result<(), LoadError> {
        for other in
            self.0.iter().filter(|it| it.select.is_some() && it.manifest.name != manifest.name)
        {
            if let Some(BlockKind { name, level }) =
                manifest.blocks.iter().find(|kind| other.manifest.blocks.contains(kind))
            {
                let why = format!(
                    "hook \"{}\" also owns `{name}` in a {level} block; turn one off",
                    other.hook
                );
                return Err(LoadError::new(hook, why));
            }
        }
        if !manifest.blocks.is_empty() {
            self.0.push(Owner {
                hook: hook.clone(),
                manifest: manifest.clone(),
                select: Some(select.clone()),
            });
        }
        Ok(())
    }

    /// For the parser.
    pub fn owned(&self) -> Owned {
        Owned::Only(self.0.iter().flat_map(|owner| owner.manifest.blocks.clone()).collect())
    }

    /// The hooks that act on a block. There is at least one.
    pub fn serving(&self, job: &Job, placed: PlacedBlock) -> Result<Vec<&HookName>, Unserved> {
        let owners: Vec<_> =
            self.0.iter().filter(|it| select::owns(&it.manifest, placed)).collect();
        let selects = |owner: &&&Owner| {
            owner.select.as_ref().is_some_and(|select| {
                let is_inside = |(group, task)| placed.contains(group, task);
                select::tasks(select, job).any(is_inside)
            })
        };
        let serving: Vec<_> = owners.iter().filter(selects).map(|owner| &owner.hook).collect();
        if !serving.is_empty() {
            return Ok(serving);
        }
        let name = placed.name();
        let or_else = match (placed.block, placed.task) {
            (Block::Network, Some(task)) if task.config.container.is_some() => {
                "; or set `network_mode = \"host\"`"
            }
            _ => "",
        };
        // Those that are on come last, and tell most.
        Err(Unserved(
            match owners.last() {
                Some(Owner { hook, select: Some(_), .. }) => format!(
                    "`{name}` needs the hook \"{hook}\", which does not select this; widen its select \
                 block in the agent's config"
                ),
                Some(Owner { hook, .. })
                    if builtin::defaults().iter().any(|it| it.name == *hook) =>
                {
                    format!(
                        "`{name}` needs the hook \"{hook}\", which is off; give it a `hook` block in the agent's config that turns it on"
                    )
                }
                Some(Owner { hook, manifest, .. }) => format!(
                    "`{name}` needs the hook \"{hook}\", which is off; turn it on in the agent's config, \
                 with these grants: {}",
                    Some(manifest.wants.lines().join(", "))
                        .filter(|it| !it.is_empty())
                        .as_deref()
                        .unwrap_or("none")
                ),
                None => {
                    format!(
                        "no hook owns `{name}`; add its hook to the agent's config, or remove it"
                    )
                }
            } + or_else,
        ))
    }
}
