//! Which hooks are installed, and which removed ones still have cleaning up to do.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::definition::{self, Definition};
use super::draft::Draft;
use super::load::{Hook, LoadError, read_file};
use super::point::Point;
use super::scope::Subject;
use super::{Hooks, select};
use crate::spec::hook::HookSpec;
use crate::store::{Batch, Record};
use crate::sync::blocking;

/// Swapped whole. A dispatch keeps the one that it began with.
#[derive(Default)]
pub struct Registry {
    /// Raised whenever a hook is retired. Each allocation remembers the one that it began in.
    generation: u64,
    /// In `order`.
    current: Vec<Arc<Hook>>,
    /// Oldest first, each with the last generation in which it was installed.
    retired: Vec<(Arc<Hook>, u64)>,
}

/// The registry as it is stored.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Installed {
    generation: u64,
    current: Vec<Definition>,
    retired: Vec<(Definition, u64)>,
}

impl Record for Installed {
    const TABLE: &'static str = "hooks";

    fn key(&self) -> String {
        "installed".into()
    }
}

impl Registry {
    /// The hooks to call, in the order to call them.
    pub fn hooks_for(&self, point: Point, subject: &Subject) -> Vec<Arc<Hook>> {
        let applies = |hook: &Hook| {
            hook.points.contains_key(&point) && select::matches(&hook.definition.select, subject)
        };
        let mut hooks: Vec<_> = self.current.iter().filter(|hook| applies(hook)).cloned().collect();
        if let Some(alloc) =
            subject.alloc().filter(|_| point.is_cleanup() || point == Point::Credentials)
        {
            // Where a hook of the same name still applies, the cleaning up falls to that one.
            for (hook, until) in self.retired.iter().rev() {
                let succeeded = hooks.iter().any(|other| other.name() == hook.name());
                if alloc.generation <= *until && !succeeded && applies(hook) {
                    hooks.push(hook.clone());
                }
            }
            hooks.sort_by_key(|hook| hook.definition.order);
        }
        if point.is_cleanup() {
            hooks.reverse();
        }
        hooks
    }

    pub fn with_digest(&self, digest: &str) -> Option<Arc<Hook>> {
        let mut all = self.current.iter().chain(self.retired.iter().map(|(hook, _)| hook));
        all.find(|hook| hook.definition.digest == digest).cloned()
    }

    fn stored(&self) -> Installed {
        let retired = self.retired.iter().map(|(hook, until)| (hook.definition.clone(), *until));
        Installed {
            generation: self.generation,
            current: self.current.iter().map(|hook| hook.definition.clone()).collect(),
            retired: retired.collect(),
        }
    }
}

impl Hooks {
    /// The installed hooks, in order.
    pub fn list(&self) -> Vec<Arc<Hook>> {
        self.registry.load().current.clone()
    }

    pub fn generation(&self) -> u64 {
        self.registry.load().generation
    }

    /// Installs the config's hooks at startup. Those that were installed before, and are not now,
    /// are retired as by a reload.
    pub async fn restore(
        self: &Arc<Self>,
        blocks: &[HookSpec],
        before: Installed,
    ) -> Result<(), LoadError> {
        self.replace(blocks, Some(before)).await
    }

    /// Swaps in a new set of hooks. If anything is wrong with it, the old set stays.
    pub async fn install(self: &Arc<Self>, blocks: &[HookSpec]) -> Result<(), LoadError> {
        self.replace(blocks, None).await
    }

    async fn replace(
        self: &Arc<Self>,
        blocks: &[HookSpec],
        saved: Option<Installed>,
    ) -> Result<(), LoadError> {
        let _installing = self.installing.lock().await;
        let old = self.registry.load_full();
        let before = saved.unwrap_or_else(|| old.stored());
        let loads = definition::merge(blocks)?.into_iter().map(async |(spec, source)| {
            let (definition, component) = self.read(spec, &source).await?;
            if let Some(unchanged) = old.current.iter().find(|hook| hook.definition == definition) {
                return Ok(unchanged.clone());
            }
            let hook = self.load(definition, &component).await?;
            let path = self.component_path(&hook.definition);
            let kept = blocking(move || keep(&path, &component)).await;
            kept.map_err(|cause| LoadError::new(hook.name(), cause)).map(|()| hook)
        });
        let mut current = futures::future::try_join_all(loads).await?;
        current.sort_by_key(|hook| hook.definition.order);

        let is_gone = |it: &&Definition| current.iter().all(|hook| hook.definition != **it);
        let gone: Vec<_> = before.current.iter().filter(is_gone).collect();
        let generation = before.generation + u64::from(!gone.is_empty());
        let earlier = before.retired.iter().map(|(definition, until)| (definition, *until));
        let mut retired = Vec::new();
        for (definition, until) in earlier.chain(gone.into_iter().map(|it| (it, before.generation)))
        {
            match self.revive(definition, &old).await {
                Ok(hook) => retired.push((hook, until)),
                Err(error) => tracing::warn!(%error, "a removed hook will not clean up"),
            }
        }
        let mut needed: Vec<(Arc<Hook>, u64)> = Vec::new();
        for (hook, until) in retired.into_iter().rev() {
            let later = current.iter().chain(needed.iter().map(|(hook, _)| hook));
            if has_work_left(&hook, later) {
                needed.insert(0, (hook, until));
            }
        }
        self.swap(Registry { generation, current, retired: needed }, &before).await
    }

    /// Forgets the retired hooks that no allocation from `oldest_generation` on can need.
    pub async fn collect(&self, oldest_generation: u64) -> Result<(), LoadError> {
        let _installing = self.installing.lock().await;
        let old = self.registry.load_full();
        let retired = old.retired.iter().filter(|(_, until)| *until >= oldest_generation);
        let (generation, current) = (old.generation, old.current.clone());
        self.swap(
            Registry { generation, current, retired: retired.cloned().collect() },
            &old.stored(),
        )
        .await?;

        let stored = self.registry.load().stored();
        let used = stored.current.iter().chain(stored.retired.iter().map(|(it, _)| it));
        let digests: BTreeSet<_> = used.map(|definition| definition.digest.as_str()).collect();
        // Machine code is kept here too, unless the cache is shared with other agents.
        for file in std::fs::read_dir(&self.services.components_dir).into_iter().flatten().flatten()
        {
            let name = file.file_name();
            if name.to_str().and_then(|name| name.get(..64)).is_none_or(|it| !digests.contains(it))
            {
                _ = std::fs::remove_file(file.path());
            }
        }
        Ok(())
    }

    async fn swap(&self, registry: Registry, before: &Installed) -> Result<(), LoadError> {
        let stored = registry.stored();
        if stored != *before {
            self.services.store.commit(Batch::of(&stored)).await.map_err(LoadError::engine)?;
        }
        self.registry.store(Arc::new(registry));
        self.swapped.notify_waiters();
        Ok(())
    }

    async fn revive(
        self: &Arc<Self>,
        definition: &Definition,
        old: &Registry,
    ) -> Result<Arc<Hook>, LoadError> {
        let mut loaded = old.current.iter().chain(old.retired.iter().map(|(hook, _)| hook));
        if let Some(hook) = loaded.find(|hook| hook.definition == *definition) {
            return Ok(hook.clone());
        }
        let component = read_file(&self.component_path(definition))
            .map_err(|cause| LoadError::new(&definition.name, cause))?;
        self.load(definition.clone(), &component).await
    }

    fn component_path(&self, definition: &Definition) -> PathBuf {
        self.services.components_dir.join(format!("{}.wasm", definition.digest))
    }
}

/// Whether a retired hook has a point that no later one of its name takes over in every case.
fn has_work_left<'a>(hook: &Hook, later: impl Iterator<Item = &'a Arc<Hook>> + Clone) -> bool {
    let heirs = later
        .filter(|it| it.name() == hook.name() && it.definition.select == hook.definition.select);
    let mut owed = hook.points().filter(|it| it.is_cleanup() || *it == Point::Credentials);
    owed.any(|point| !heirs.clone().any(|heir| heir.points.contains_key(&point)))
}

fn keep(path: &Path, component: &[u8]) -> io::Result<()> {
    if path.exists() {
        return Ok(());
    }
    let draft = Draft::new(path)?;
    draft.file().write_all(component)?;
    draft.finish()
}
