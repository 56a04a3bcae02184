//! The driver's health, and its data directory, which is opened only once it is needed.
//!
//! Nomad launches the plugin just to identify it, and again to check its config, while another
//! instance may be running tasks. A failure in either launch would keep Nomad from starting.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Once};
use std::time::Duration;

use parking_lot::Mutex;
use piton_lifecycle::{ManagedRun, Options, StartFailure};
use piton_os::sync::{backoff, blocking, uninterrupted};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::allocation::NomadAllocation;
use crate::allocations::Allocations;
use crate::config::Settings;
use crate::proto::driver::{Health, health};
use crate::translate::Order;

/// How long Nomad is kept waiting for the first attempt to open, which may compile hooks.
const OPENING_TIMEOUT: Duration = Duration::from_secs(20);

/// How long `shutdown` and the calls in the background may take, while Nomad waits to exit.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(5);

/// How many failures to open pass unreported. The driver that this one replaces may be about to
/// let go of the directory.
const QUIET_FAILURES: u32 = 3;

pub struct Plugin {
    pub settings: Mutex<Settings>,
    pub closed: CancellationToken,
    cache_dir: Option<PathBuf>,
    opening: Once,
    state: watch::Sender<State>,
    /// The runs that Nomad recovered and that have not been looked for yet, by id.
    recovered: Mutex<BTreeMap<String, Arc<Order>>>,
}

#[derive(Clone)]
pub enum State {
    Opening,
    Failed(String),
    Open(Arc<Allocations>),
}

impl Plugin {
    pub fn new(cache_dir: Option<PathBuf>) -> Arc<Self> {
        Arc::new(Self {
            settings: Mutex::default(),
            closed: CancellationToken::new(),
            cache_dir,
            opening: Once::new(),
            state: watch::Sender::new(State::Opening),
            recovered: Mutex::default(),
        })
    }

    /// The state and its changes, from when the first attempt to open has had its chance.
    pub async fn states(self: &Arc<Self>) -> watch::Receiver<State> {
        self.opening.call_once(|| drop(tokio::spawn(self.clone().keep_opening())));
        let mut states = self.state.subscribe();
        let tried = states.wait_for(|state| !matches!(state, State::Opening));
        _ = tokio::time::timeout(OPENING_TIMEOUT, tried).await;
        states
    }

    /// The error says why the driver is unhealthy.
    pub async fn allocations(self: &Arc<Self>) -> Result<Arc<Allocations>, String> {
        let open = self.states().await.borrow().allocations();
        open.map_err(|why| format!("the driver is unhealthy: {why}"))
    }

    /// Waits for as long as the driver is unhealthy.
    pub async fn opened(self: &Arc<Self>) -> Arc<Allocations> {
        let mut states = self.states().await;
        loop {
            if let Ok(allocations) = states.borrow_and_update().allocations() {
                return allocations;
            }
            _ = states.changed().await;
        }
    }

    /// An unhealthy driver takes Nomad's word that the run exists. To refuse would make Nomad start
    /// the task a second time, and to wait would keep Nomad from starting.
    pub async fn recover(self: &Arc<Self>, order: Order) -> Result<(), Status> {
        let id = order.given.id.clone();
        self.recovered.lock().insert(id.clone(), Arc::new(order));
        let Ok(allocations) = self.allocations().await else { return Ok(()) };
        // After a reboot, the refusal makes Nomad ask its servers whether the task is still wanted.
        match self.resume(&allocations, &id).await? {
            true => Ok(()),
            false => Err(Status::not_found("the task's supervisor is gone")),
        }
    }

    /// Waits for as long as the driver is unhealthy.
    pub async fn find_run(
        self: &Arc<Self>,
        id: &str,
    ) -> Result<(Arc<NomadAllocation>, Arc<ManagedRun>), Status> {
        let allocations = self.opened().await;
        self.resume(&allocations, id).await?;
        allocations.find_run(id).ok_or_else(|| Status::not_found("task not found for given id"))
    }

    pub async fn run(self: &Arc<Self>, id: &str) -> Result<Arc<ManagedRun>, Status> {
        self.find_run(id).await.map(|(_, run)| run)
    }

    /// Looks for a run that Nomad has recovered, unless that has been done. Says whether it may exist.
    async fn resume(&self, allocations: &Allocations, id: &str) -> Result<bool, Status> {
        let Some(order) = self.recovered.lock().get(id).cloned() else { return Ok(true) };
        let exists = allocations.recover(&order).await.map_err(internal)?;
        self.recovered.lock().remove(id);
        Ok(exists)
    }

    pub async fn close(&self) {
        let open = self.state.borrow().allocations();
        if let Ok(allocations) = open {
            let close = async move { allocations.close().await };
            _ = tokio::time::timeout(CLOSING_TIMEOUT, uninterrupted(close)).await;
        }
        self.closed.cancel();
    }

    async fn keep_opening(self: Arc<Self>) {
        for failures in 0.. {
            let why = match self.open().await {
                Ok(allocations) => return drop(self.state.send_replace(State::Open(allocations))),
                Err(why) => why,
            };
            let is_known = matches!(&*self.state.borrow(), State::Failed(it) if *it == why);
            if failures >= QUIET_FAILURES && !is_known {
                tracing::warn!(why, "the driver is unhealthy");
                self.state.send_replace(State::Failed(why));
            }
            tokio::time::sleep(backoff(failures)).await;
        }
    }

    async fn open(&self) -> Result<Arc<Allocations>, String> {
        let settings = self.settings.lock().clone();
        let (data_dir, start_wait) = (settings.data_dir(), settings.start_wait()?);
        let config = blocking(move || settings.read_config()).await?;
        let options =
            Options { data_dir, config, cache_dir: self.cache_dir.clone(), interfaces: Vec::new() };
        Allocations::open(options, start_wait).await.map_err(|error| error.to_string())
    }
}

pub fn internal(failure: StartFailure) -> Status {
    Status::internal(failure.cause)
}

impl State {
    fn allocations(&self) -> Result<Arc<Allocations>, String> {
        match self {
            Self::Opening => Err("hooks are still loading".into()),
            Self::Failed(why) => Err(why.clone()),
            Self::Open(allocations) => Ok(allocations.clone()),
        }
    }

    pub fn health(&self) -> Health {
        let mut attributes = BTreeMap::new();
        let mut set = |name: &str, text: String| {
            attributes
                .insert(format!("driver.piton.{name}"), health::Attribute { text: Some(text) });
        };
        set("version", env!("CARGO_PKG_VERSION").into());
        let (state, description) = match self.allocations() {
            Err(why) => (health::State::Unhealthy, why),
            Ok(allocations) => {
                let hooks = allocations.node.hooks.list();
                set("hooks", Vec::from_iter(hooks.iter().map(|hook| &**hook.name())).join(","));
                for hook in &hooks {
                    let digest = format!("sha256:{}", hook.definition.digest);
                    set(&format!("hook.{}", hook.name()), digest);
                }
                (health::State::Healthy, "Healthy".into())
            }
        };
        Health { attributes, state: state.into(), description }
    }
}
