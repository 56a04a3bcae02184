//! The real parts under test, opened from a state file and ended as by `kill -9`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use serde::{Deserialize, Serialize};

use crate::data_dir::{AllocDir, DataDir};
use crate::hook::{AllocScope, Hooks, Resources, SavedResources, Services, builtin};
use crate::image::Images;
use crate::report::{Bus, Journal};
use crate::spec::config::{Config, CsiConfig};
use crate::spec::facts::NodeFacts;
use crate::spec::hook::HookSpec;
use crate::spec::id::{AllocId, NodeId};
use crate::spec::job::Job;
use crate::store::{Batch, Contents, Record, Store};
use crate::volumes::{Catalog, Records};

/// Keeps a real timer out of the schedule.
const NEVER: Duration = Duration::from_secs(24 * 3600);

/// What the runner saves of an allocation. It defers these writes, so a crash can lose them.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Progress {
    pub index: usize,
    pub prepared: bool,
    pub ended: bool,
    pub released: bool,
}

impl Record for Progress {
    const TABLE: &'static str = "progress";

    fn key(&self) -> String {
        self.index.to_string()
    }
}

pub struct Agent {
    pub hooks: Arc<Hooks>,
    dir: PathBuf,
    saved_resources: BTreeMap<AllocId, SavedResources>,
}

impl Agent {
    pub async fn open(
        dir: &Path,
        reusable: Option<Arc<Hooks>>,
        rebooted: bool,
    ) -> (Self, Vec<Progress>) {
        let mut contents = Contents::read(&state_file(dir)).unwrap();
        let store = Store::open_deferring(&state_file(dir), NEVER).unwrap();
        let mut records = Records::take(&mut contents).unwrap();
        let mut progress: Vec<Progress> = contents.take().unwrap();
        if rebooted {
            records.volumes.iter_mut().for_each(|volume| volume.doubt_effects(&node()));
            progress.iter_mut().for_each(|progress| progress.prepared = false);
            let batch = records.volumes.iter().fold(Batch::default(), Batch::put);
            store.commit(progress.iter().fold(batch, Batch::put)).await.unwrap();
        }
        // A call that queued for its turn to attach would neither answer nor reach the plugin.
        let config = CsiConfig { call_timeout: NEVER, attach_concurrency: usize::MAX };
        let services = Services {
            catalog: Catalog::new(store.clone(), node(), DataDir::at(dir).csi(), config, records),
            store,
            images: Arc::new(Images::new(dir.join("images"), Default::default())),
            bus: Bus::default(),
            components_dir: dir.join("hooks"),
            cache_dir: std::env::current_exe().unwrap().with_file_name("hook-cache"),
        };
        let hooks = match reusable {
            Some(mut hooks) => {
                Arc::get_mut(&mut hooks).unwrap().services = services;
                hooks
            }
            None => with_only_the_csi_hook(services).await,
        };
        let resources = contents.take::<SavedResources>().unwrap().into_iter();
        let saved_resources = resources.map(|it| (it.alloc.clone(), it)).collect();
        (Self { hooks, dir: dir.to_owned(), saved_resources }, progress)
    }

    pub fn catalog(&self) -> &Arc<Catalog> {
        &self.hooks.services.catalog
    }

    pub fn store(&self) -> &Store {
        &self.hooks.services.store
    }

    pub fn scope(&mut self, index: usize, job: &Arc<Job>) -> Arc<AllocScope> {
        static FACTS: LazyLock<Arc<NodeFacts>> =
            LazyLock::new(|| Arc::new(NodeFacts::detect(&Config::default(), &node())));
        let id = AllocId::new(format!("a{index}")).unwrap();
        let (saved, bus) = (self.saved_resources.remove(&id), self.hooks.services.bus.clone());
        Arc::new(AllocScope {
            index: 0,
            generation: 0,
            job: ArcSwap::new(job.clone()),
            dir: AllocDir::new(self.dir.join(&*id)),
            host_volumes: ArcSwap::default(),
            facts: FACTS.clone(),
            resources: Resources::new(self.store().clone(), id.clone(), saved),
            journal: Journal::new(bus, job.header.key(), id.clone(), Vec::new()),
            condition: Default::default(),
            steps: Default::default(),
            background: Default::default(),
            id,
        })
    }

    /// Leaves the state file as it is at this moment. The hook calls must have been dropped.
    pub async fn kill(self) -> Arc<Hooks> {
        let file = state_file(&self.dir);
        let committed = std::fs::read(&file).unwrap();
        self.catalog().close();
        // Each step that was in flight holds the hooks until it has ended.
        while Arc::strong_count(&self.hooks) > 1 {
            tokio::task::yield_now().await;
        }
        self.store().close().await;
        std::fs::write(&file, committed).unwrap();
        self.hooks
    }
}

async fn with_only_the_csi_hook(services: Services) -> Arc<Hooks> {
    let hooks = Hooks::new(services, &[]).unwrap();
    let only_csi =
        |spec: HookSpec| HookSpec { enabled: &*spec.name == "csi", timeout: Some(NEVER), ..spec };
    let blocks: Vec<_> = builtin::defaults().into_iter().map(only_csi).collect();
    hooks.install(&blocks).await.unwrap();
    hooks
}

fn node() -> NodeId {
    NodeId::new("node").unwrap()
}

fn state_file(dir: &Path) -> PathBuf {
    dir.join("state.redb")
}
