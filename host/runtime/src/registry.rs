//! Which hooks are installed, and which removed ones still have cleaning up to do.

use std::collections::BTreeSet;
use std::sync::Arc;

use arc_swap::ArcSwap;
use piton_os::sync::blocking;
use piton_spec::hook::HookSpec;
use piton_spec::id::HookName;
use piton_state::store::{Batch, Record, Store};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;

use crate::call::Services;
use crate::definition::{self, Definition};
use crate::error::LoadError;
use crate::hook::Hook;
use crate::loader::{Candidate, Loader};
use crate::owners::Owners;
use crate::point::Point;
use crate::subject::Subject;

/// The hooks at one moment. It is stored with their definitions.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Installed<H = Arc<Definition>> {
    /// Raised whenever a hook is retired. Each allocation remembers the one that it began in.
    generation: u64,
    /// In `order`.
    current: Vec<H>,
    /// Oldest first, each with the last generation in which it was installed.
    retired: Vec<(H, u64)>,
}

impl Record for Installed {
    const TABLE: &'static str = "hooks";

    fn key(&self) -> String {
        "installed".into()
    }
}

impl<H> Default for Installed<H> {
    fn default() -> Self {
        Self { generation: 0, current: Vec::new(), retired: Vec::new() }
    }
}

impl Installed<Arc<Hook>> {
    fn all(&self) -> impl Iterator<Item = &Arc<Hook>> {
        self.current.iter().chain(self.retired.iter().map(|(hook, _)| hook))
    }

    fn digests(&self) -> BTreeSet<&str> {
        let interpreters = self.all().filter_map(|hook| hook.description.script.as_ref());
        let interpreters = interpreters.map(|script| script.interpreter_digest.as_str());
        self.all().map(|hook| hook.definition.digest.as_str()).chain(interpreters).collect()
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

pub struct Registry {
    loader: Loader,
    store: Store,
    /// Swapped whole. A dispatch keeps the hooks that it began with.
    installed: ArcSwap<Installed<Arc<Hook>>>,
    owners: ArcSwap<Owners>,
    /// Keeps two changes apart.
    installing: tokio::sync::Mutex<()>,
    swapped: Arc<Notify>,
}

impl Registry {
    /// It has no hook until [`Registry::install`].
    pub fn new(loader: Loader, store: Store) -> Arc<Self> {
        let (installed, owners, installing, swapped) = Default::default();
        let registry = Arc::new(Self { loader, store, installed, owners, installing, swapped });
        _ = registry.services().peers.set(Arc::<Self>::downgrade(&registry));
        registry
    }

    /// The installed hooks, in order.
    pub fn list(&self) -> Vec<Arc<Hook>> {
        self.installed.load().current.clone()
    }

    pub fn owners(&self) -> Arc<Owners> {
        self.owners.load_full()
    }

    pub fn services(&self) -> &Arc<Services> {
        &self.loader.services
    }

    pub fn generation(&self) -> u64 {
        self.installed.load().generation
    }

    /// Resolves at the next change of the hooks.
    pub fn changed(&self) -> OwnedNotified {
        self.swapped.clone().notified_owned()
    }

    /// The newest hook of this name that can settle its debts, whether or not it has been removed.
    pub fn debtor(&self, name: &HookName) -> Option<Arc<Hook>> {
        let Installed { current, retired, .. } = &**self.installed.load();
        let mut hooks = current.iter().chain(retired.iter().rev().map(|(hook, _)| hook));
        hooks.find(|hook| hook.name() == name && hook.has(Point::Settle)).cloned()
    }

    /// Compiles the hooks that were left for later too, and has each check its config.
    pub async fn check_all(&self) -> Result<(), LoadError> {
        for hook in self.list() {
            hook.compile(None).await?;
            hook.check_config(self.owners().owned()).await?;
        }
        Ok(())
    }

    /// The hooks to call, in the order to call them.
    pub fn hooks_for(&self, point: Point, subject: &Subject) -> Vec<Arc<Hook>> {
        let Installed { current, retired, .. } = &**self.installed.load();
        let applies = |hook: &Hook| hook.applies(point, subject);
        let mut hooks: Vec<_> = current.iter().filter(|hook| applies(hook)).cloned().collect();
        if let Some(alloc) = subject.alloc().filter(|_| point.reaches_retired_hooks()) {
            // Where a hook of the same name still applies, the cleaning up falls to that one.
            for (hook, until) in retired.iter().rev() {
                let has_successor = hooks.iter().any(|other| other.name() == hook.name());
                if alloc.generation <= *until && !has_successor && applies(hook) {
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

    /// Swaps in a new set of hooks, and retires those that it lacks. If anything is wrong with it,
    /// the old set stays. At startup, `saved` stands for the old set.
    pub async fn install(
        &self,
        blocks: &[HookSpec],
        saved: Option<Installed>,
    ) -> Result<(), LoadError> {
        let _installing = self.installing.lock().await;
        let old = self.installed.load_full();
        let before = saved.unwrap_or_else(|| old.stored());
        let (on, off): (Vec<_>, Vec<_>) =
            definition::merge(blocks)?.into_iter().partition(|(spec, _)| spec.enabled);
        let reads =
            on.into_iter().map(async |(spec, source)| self.loader.read(spec, &source).await);
        let candidates = futures::future::try_join_all(reads).await?;
        let mut owners = blocking(move || {
            let mut owners = Owners::shipped();
            off.iter().for_each(|(spec, source)| owners.add_off(&spec.name, source));
            owners
        })
        .await;
        for Candidate { definition, description, .. } in &candidates {
            owners.add(&definition.name, &description.manifest, &definition.select)?;
        }
        let loads = candidates.into_iter().map(async |candidate| {
            if let Some(unchanged) =
                old.current.iter().find(|it| *it.definition == candidate.definition)
            {
                return Ok(unchanged.clone());
            }
            let hook = self.loader.load(candidate).await?;
            if !hook.can_compile_later() {
                hook.check_config(owners.owned()).await?;
            }
            Ok::<_, LoadError>(hook)
        });
        let mut current = futures::future::try_join_all(loads).await?;
        current.sort_by_key(|hook| hook.definition.order);

        let is_gone = |it: &&Arc<Definition>| current.iter().all(|hook| hook.definition != **it);
        let gone: Vec<_> = before.current.iter().filter(is_gone).collect();
        let generation = before.generation + u64::from(!gone.is_empty());
        let mut candidates = before.retired.clone();
        candidates.extend(gone.into_iter().map(|it| (it.clone(), before.generation)));
        let mut retired: Vec<(Arc<Hook>, u64)> = Vec::new();
        for (definition, until) in candidates.into_iter().rev() {
            let hook = match old.all().find(|hook| hook.definition == definition) {
                Some(loaded) => Ok(loaded.clone()),
                None => self.loader.load_kept(&definition).await,
            };
            let later = current.iter().chain(retired.iter().map(|(hook, _)| hook));
            match hook {
                Ok(hook) if has_work_left(&hook, later) => retired.insert(0, (hook, until)),
                Ok(_) => {}
                Err(error) => tracing::warn!(%error, "a removed hook will not clean up"),
            }
        }
        self.swap(Installed { generation, current, retired }, &before).await?;
        self.owners.store(Arc::new(owners));
        Ok(())
    }

    /// Forgets the retired hooks that no debt, and no allocation from `oldest_generation` on, can need.
    pub async fn collect(&self, oldest_generation: u64) -> Result<(), LoadError> {
        let _installing = self.installing.lock().await;
        let old = self.installed.load_full();
        let mut retired = old.retired.clone();
        let debtors = self.services().debts.debtors();
        retired
            .retain(|(hook, until)| *until >= oldest_generation || debtors.contains(hook.name()));
        let kept = Installed { generation: old.generation, current: old.current.clone(), retired };
        self.swap(kept, &old.stored()).await?;
        self.loader.remove_files_except(&self.installed.load_full().digests()).await
    }

    async fn swap(&self, new: Installed<Arc<Hook>>, before: &Installed) -> Result<(), LoadError> {
        let stored = new.stored();
        if stored != *before {
            self.store.commit(Batch::of(&stored)).await.map_err(LoadError::engine)?;
        }
        self.loader.engine.forget_components_except(&new.digests());
        self.installed.store(Arc::new(new));
        self.swapped.notify_waiters();
        Ok(())
    }
}

/// Whether a retired hook has a point that no later one of its name takes over in every case.
fn has_work_left<'a>(hook: &Hook, later: impl Iterator<Item = &'a Arc<Hook>> + Clone) -> bool {
    let successors = later
        .filter(|it| it.name() == hook.name() && it.definition.select == hook.definition.select);
    let mut owed = hook.points().filter(|point| point.reaches_retired_hooks());
    owed.any(|point| !successors.clone().any(|successor| successor.has(point)))
}
