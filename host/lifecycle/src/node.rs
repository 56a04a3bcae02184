//! A data directory that has been taken over, and the services that its allocations share.

use std::collections::BTreeSet;
use std::fs::File;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use futures::FutureExt;
use parking_lot::Mutex;
use piton_driver::{Controller, Driver, Supervisors};
use piton_image::Images;
use piton_os::sync::{blocking, uninterrupted};
use piton_runtime::{
    Dispatcher, Engine, Extension, Failure, Ledger, Loader, Point, Registry, Resources, Services,
    Subject, Variables, WakeBook, settle_debts, tick_node,
};
use piton_spec::config::Config;
use piton_spec::facts::NodeFacts;
use piton_spec::hook::HookSpec;
use piton_spec::id::NodeId;
use piton_spec::job::Job;
use piton_state::data_dir::DataDir;
use piton_state::report::{Bus, Event, EventKind};
use piton_state::store::{Contents, Store, StoreError};
use piton_volumes::{Catalog, ClaimOwner, Connector, LocalClaims, UnixSockets};
use rustix::process::{getegid, geteuid, getgid, getuid};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::error::{Error, Result};
use crate::saved::{NodeRecord, Saved, SavedAllocation};

pub struct Options {
    pub data_dir: PathBuf,
    pub config: Config,
    /// Where compiled hooks are kept, if not in the data directory. Agents may share one.
    pub cache_dir: Option<PathBuf>,
    pub interfaces: Vec<Extension>,
}

/// What a node must know of the placer whose allocations it runs.
pub struct PlacerSetup<T> {
    /// The owner of the jobs and their claims, unless that is Piton itself.
    pub other: Option<&'static str>,
    /// Whether it orders each run of each task.
    pub is_managed: bool,
    pub claims: Arc<dyn ClaimOwner>,
    /// Decodes its own records.
    pub take: fn(&mut Contents) -> Result<T, StoreError>,
    /// Whether those show that the directory's allocations, volumes and variables are its own.
    pub owns: fn(&T) -> bool,
    /// What a directory that it refuses holds, and what to do.
    pub others: &'static str,
}

/// All that a node takes from the world. The simulation passes fakes.
pub struct Parts {
    pub data_dir: DataDir,
    pub config: Config,
    pub cache_dir: PathBuf,
    pub store: Store,
    pub engine: Arc<Engine>,
    pub driver: Arc<dyn Driver>,
    pub connector: Arc<dyn Connector>,
    pub claims: Arc<dyn ClaimOwner>,
    pub clock: fn() -> SystemTime,
    /// Differs after whatever makes mounts and processes vanish.
    pub boot_epoch: String,
    /// The placer that owns the jobs and their claims, unless that is Piton's own.
    pub other_placer: Option<&'static str>,
    pub is_managed: bool,
    /// Whether there is no agent, and files are only checked.
    pub is_offline: bool,
}

impl Parts {
    /// This machine's.
    pub fn new(data_dir: DataDir, config: Config, store: Store, engine: Arc<Engine>) -> Self {
        Self {
            cache_dir: data_dir.hooks(),
            data_dir,
            config,
            store,
            engine,
            driver: Arc::new(Supervisors::default()),
            connector: Arc::new(UnixSockets),
            claims: Arc::new(LocalClaims),
            clock: SystemTime::now,
            boot_epoch: piton_os::boot_epoch(),
            other_placer: None,
            is_managed: false,
            is_offline: false,
        }
    }
}

pub struct Node {
    pub data_dir: DataDir,
    pub config: Config,
    pub facts: Arc<NodeFacts>,
    pub store: Store,
    pub bus: Bus,
    pub catalog: Arc<Catalog>,
    pub hooks: Arc<Registry>,
    pub dispatcher: Arc<Dispatcher>,
    /// Cancelled when the agent shuts down. Tasks' processes go on.
    pub closing: CancellationToken,
    pub(crate) images: Arc<Images>,
    pub(crate) driver: Arc<dyn Driver>,
    pub(crate) clock: fn() -> SystemTime,
    tasks: TaskTracker,
    /// Keeps other agents out of the data directory.
    lock: Mutex<Option<File>>,
}

impl Node {
    /// Opens or creates a data directory for a placer.
    ///
    /// A directory in which another placer has work is refused before anything changes, since
    /// collecting images would take them from under that work.
    pub async fn open<T: Send + 'static>(
        options: Options,
        placer: PlacerSetup<T>,
    ) -> Result<(Arc<Self>, Vec<SavedAllocation>, T)> {
        let Options { data_dir, config, cache_dir, interfaces } = options;
        refuse_borrowed_privileges()?;
        let PlacerSetup { other: other_placer, is_managed, claims, take, owns, others } = placer;
        // The engine is made while the state is read, so that a restart is shorter.
        let making = std::thread::Builder::new().spawn(move || Engine::new(&interfaces))?;
        let (data_dir, lock, saved, own, store, engine) = blocking(move || -> Result<_> {
            let (data_dir, lock) = DataDir::lock(&data_dir)?;
            let file = data_dir.state_file();
            let mut contents = Contents::read(&file)?;
            let (saved, own) = (Saved::take(&mut contents)?, take(&mut contents)?);
            let mut placements = saved.allocations.iter().map(|saved| &saved.placement);
            let is_anothers = saved.has_work() && !owns(&own);
            if is_anothers
                || !contents.is_empty()
                || placements.any(|it| it.is_managed() != is_managed)
            {
                let dir = data_dir.root().display();
                return Err(Error::Refused(format!("{dir} holds {others}")));
            }
            let engine = making.join().unwrap_or_else(|panic| resume_unwind(panic))?;
            data_dir.secure()?;
            if let Some(migration) = &contents.migration {
                Store::migrate(&file, migration)?;
            }
            // The writer shares the lock, since it outlasts an agent that is merely dropped.
            let store = Store::open_holding(&file, lock.try_clone()?)?;
            Ok((data_dir, lock, saved, own, store, Arc::new(engine)))
        })
        .await?;
        let mut parts = Parts {
            other_placer,
            is_managed,
            claims,
            ..Parts::new(data_dir, config, store.clone(), engine)
        };
        parts.cache_dir = cache_dir.unwrap_or(parts.cache_dir);
        let (node, allocations) = match Self::assemble(parts, saved).await {
            Ok(assembled) => assembled,
            Err(error) => {
                // The state file must be closed before the lock goes.
                store.close().await;
                return Err(error);
            }
        };
        *node.lock.lock() = Some(lock);
        // Without shared mounts only plugins in containers fail, and they say so.
        if let Err(error) = node.catalog.share_mounts() {
            tracing::warn!(%error, "mounts of isolated CSI plugins will not reach the agent");
        }
        let controllers = [Controller::Memory, Controller::Cpu, Controller::Pids];
        if let Err(why) = controllers.into_iter().try_for_each(|it| node.driver.can_limit(it)) {
            tracing::warn!(why, "default limits do not apply, and jobs that set one are refused");
        }
        Ok((node, allocations, own))
    }

    /// Begins the node's own calls of hooks.
    pub fn resume(&self) {
        self.spawn(settle_debts(self.dispatcher.clone()));
        self.spawn(tick_node(self.dispatcher.clone()));
    }

    /// Records a reboot if there was one, and installs the config's hooks.
    pub async fn assemble(
        parts: Parts,
        mut saved: Saved,
    ) -> Result<(Arc<Self>, Vec<SavedAllocation>)> {
        let Parts { data_dir, config, store, .. } = parts;
        let id = saved.node.as_ref().map_or_else(NodeId::random, |node| node.id.clone());
        let record = NodeRecord { id: id.clone(), epoch: parts.boot_epoch };
        if saved.node.as_ref() != Some(&record) {
            store.commit(saved.note_reboot(&record)).await?;
        }
        store.commit_later(saved.leftovers);

        // A managed task's variables are never stored, and a hook's event may quote them.
        let stores_events = !parts.is_managed && !parts.is_offline;
        let bus =
            Bus::new(stores_events.then(|| store.clone()), config.gc.max_events, saved.events);
        let facts = Arc::new(NodeFacts::detect(&config, &id, data_dir.root()));
        let (dir, csi) = (data_dir.csi(), config.csi.clone());
        let catalog = Catalog::new(store.clone(), id, dir, csi, parts.connector, saved.catalog);
        let images = Arc::new(Images::new(data_dir.images(), config.images.clone()));
        let ids: BTreeSet<_> = saved.allocations.iter().map(|it| &it.placement.id).collect();
        let node_resources = Resources::new(store.clone(), None, saved.node_resources);
        node_resources.end_leases(|holder| !ids.contains(holder)).await;
        let wake_book = WakeBook::new(store.clone(), saved.wakes);
        let services = Services {
            store: store.clone(),
            facts: facts.clone(),
            other_placer: parts.other_placer,
            is_managed: parts.is_managed,
            directory: Default::default(),
            node_resources,
            is_offline: parts.is_offline,
            data_dir: data_dir.clone(),
            cni: config.cni.clone(),
            peers: Default::default(),
            variables: Variables::new(store.clone(), saved.variables),
            node_wakes: wake_book.of_node(),
            wake_book,
            debts: Ledger::new(store.clone(), bus.clone(), saved.debts, |id| ids.contains(id)),
            catalog: catalog.clone(),
            claims: parts.claims,
            bus: bus.clone(),
            captures: Default::default(),
            stubs: Default::default(),
            shared: Default::default(),
        };
        let loader = Loader {
            engine: parts.engine,
            services: Arc::new(services),
            images: images.clone(),
            components_dir: data_dir.hooks(),
            cache_dir: parts.cache_dir,
        };
        let hooks = Registry::new(loader, store.clone());
        hooks.install(&config.hooks, saved.hooks).await?;
        let node = Self {
            dispatcher: Dispatcher::new(hooks.clone()),
            data_dir,
            config,
            facts,
            store,
            bus,
            catalog,
            hooks,
            closing: CancellationToken::new(),
            images,
            driver: parts.driver,
            clock: parts.clock,
            tasks: TaskTracker::new(),
            lock: Mutex::default(),
        };
        Ok((Arc::new(node), saved.allocations))
    }

    /// Asks hooks whether a job may run here. Those that would patch another placer's are told why
    /// they cannot.
    pub async fn admit(&self, job: Arc<Job>) -> Result<(), Failure> {
        let subject = Subject::Job(job);
        if self.hooks.services().other_placer.is_some() {
            self.dispatcher.call(Point::Mutate, &subject).await?;
        }
        self.dispatcher.call(Point::Admit, &subject).await
    }

    /// Swaps in these hooks. If anything is wrong with them, the old ones stay.
    pub async fn reload_hooks(self: Arc<Self>, blocks: Vec<HookSpec>) -> Result<()> {
        uninterrupted(async move {
            let outcome = self.hooks.install(&blocks, None).await;
            let (kind, message) = match &outcome {
                Ok(()) => (EventKind::HooksReloaded, format!("{} hooks", self.hooks.list().len())),
                Err(error) => (EventKind::HookFailed, format!("the old hooks stay: {error}")),
            };
            self.bus.publish(Arc::new(Event::new(kind, message)));
            Ok(outcome?)
        })
        .await
    }

    pub fn debts(&self) -> &Ledger {
        &self.hooks.services().debts
    }

    pub fn refill_reserve(&self) {
        if self.store.check_space().is_ok() {
            self.data_dir.keep_reserve();
        }
    }

    /// Runs work until it ends, or until the agent shuts down.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        let work = AssertUnwindSafe(work).catch_unwind().map(|outcome| {
            if outcome.is_err() {
                tracing::error!("some of the agent's work has panicked; restart the agent");
            }
        });
        self.tasks.spawn(self.closing.clone().run_until_cancelled_owned(work));
    }

    /// Ends the node's own work. Hooks can still be called.
    pub async fn halt(&self) {
        self.closing.cancel();
        self.catalog.close();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Frees the data directory. It follows [`Node::halt`].
    pub async fn close(&self) {
        self.dispatcher.finish_background().await;
        _ = self.bus.save().await;
        self.bus.end();
        self.store.close().await;
        if let Some(_lock) = self.lock.lock().take() {
            self.catalog.unshare_mounts();
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // A reader of events shares the store, and must not keep the data directory locked.
        if self.lock.get_mut().is_some() {
            self.bus.end();
            drop(self.store.close());
        }
    }
}

/// Such a program does not serve as Piton's helper processes, so its own `main` would run instead.
fn refuse_borrowed_privileges() -> Result<()> {
    let is_root_throughout = getuid().is_root() && geteuid().is_root() && getgid() == getegid();
    if !piton_os::has_borrowed_privileges() || is_root_throughout {
        return Ok(());
    }
    Err(Error::Refused(
        "an agent cannot run in a program that is setuid or has file capabilities; start it as \
         root, or as an ordinary user without those"
            .into(),
    ))
}
