//! The handle to a running agent, and the calls that concern it as a whole.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use piton_lifecycle::Node;
use piton_runtime::capability::extension::Function;
use piton_spec::id::{InvalidId, Namespace, Namespaced};
use tokio_util::task::TaskTracker;

use crate::error::{Error, ErrorKind, Result};
use crate::placer::Placer;
use crate::proto::api::Collected;
use crate::settings::Settings;
use crate::status::count;
use crate::updates::Updates;

const DRAIN: &str = "node drain -enable NODE";
const END_DRAIN: &str = "node drain -disable NODE";

/// A running agent. Clones share it.
///
/// An `async` call that changes something returns once that is on disk, and runs to its end even if its
/// future is dropped. End the agent with [`Agent::shutdown`].
#[derive(Clone)]
pub struct Agent {
    pub(super) shared: Arc<Shared>,
    /// Empty for the default one.
    pub(super) namespace: String,
}

pub struct Shared {
    pub placer: Placer,
    pub settings: Settings,
    /// The embedder's, which a shutdown drops since they may hold the agent.
    pub functions: Mutex<Vec<Arc<Function>>>,
    pub servers: TaskTracker,
    /// Whether the drain is the embedder's, and so ends with a shutdown. An operator's does not.
    pub drained_by_embedder: AtomicBool,
}

impl Agent {
    /// The same agent, for the jobs, volumes and events of another namespace than `default`. A
    /// namespace in a job or volume file wins. For lists and events, `*` stands for all.
    #[must_use]
    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self { shared: self.shared.clone(), namespace: namespace.into() }
    }

    /// A handle that does not keep the agent alive.
    pub fn downgrade(&self) -> WeakAgent {
        WeakAgent { shared: Arc::downgrade(&self.shared), namespace: self.namespace.clone() }
    }

    /// Removes finished allocations and jobs, and unused plugins and images, whatever their age.
    pub async fn collect_garbage(&self) -> Result<Collected> {
        self.collect(Duration::ZERO).await
    }

    pub(crate) async fn collect(&self, images_unused_for: Duration) -> Result<Collected> {
        self.check_ready()?;
        let removed = match &self.shared.placer {
            Placer::Own(agent) => agent.collector.collect_now(images_unused_for).await,
            Placer::Cluster(member) => member.collect_now(images_unused_for).await,
        };
        if let [first, others @ ..] = &removed.failures[..] {
            let more = if others.is_empty() {
                String::new()
            } else {
                format!(" (and {} more)", others.len())
            };
            return Err(
                ErrorKind::Internal.because(format!("{first}{more}; all else was collected"))
            );
        }
        Ok(Collected {
            allocations: count(removed.allocs),
            jobs: count(removed.jobs),
            claims: count(removed.claims),
            plugins: count(removed.plugins),
            image_layers: count(removed.layers),
        })
    }

    /// Stops every allocation, plugins last, and returns when all are released. New jobs are
    /// refused. The drain ends with [`Agent::resume`] or [`Agent::shutdown`], and outlasts a crash.
    pub async fn drain(&self) -> Result<()> {
        let is_new = !self.core(DRAIN)?.drain.is_on();
        self.shared.drained_by_embedder.fetch_or(is_new, Ordering::SeqCst);
        self.run_drain(false).await
    }

    /// A [drain](Agent::drain) that no shutdown ends, as `piton system drain` makes it.
    pub async fn drain_until_resumed(&self) -> Result<()> {
        self.shared.drained_by_embedder.store(false, Ordering::SeqCst);
        self.run_drain(false).await
    }

    /// Like [`Agent::drain_until_resumed`], but a reboot of the host ends it too.
    pub async fn drain_until_reboot(&self) -> Result<()> {
        self.shared.drained_by_embedder.store(false, Ordering::SeqCst);
        self.run_drain(true).await
    }

    async fn run_drain(&self, until_reboot: bool) -> Result<()> {
        self.core(DRAIN)?.drain.begin(until_reboot).await.map_err(Error::of)?;
        // A shutdown cuts the wait short.
        match self.core(DRAIN)?.drain.is_on() {
            true => Ok(()),
            false => Err(ErrorKind::Refused.because("the drain was ended before it was complete")),
        }
    }

    /// Ends a drain, without waiting for that to reach the disk. To start an agent that was only
    /// opened, use [`Opened::resume`](crate::Opened::resume).
    pub fn resume(&self) {
        drop(self.core(END_DRAIN).map(|core| core.drain.end()));
    }

    /// Ends a drain.
    pub async fn end_drain(&self) -> Result<()> {
        self.core(END_DRAIN)?
            .drain
            .end()
            .await
            .map_err(piton_lifecycle::Error::from)
            .map_err(Error::of)
    }

    /// Ends the agent's own work and frees the data directory. Tasks keep running, and the next
    /// agent on that directory adopts them; to end them too, [drain](Agent::drain) first.
    pub async fn shutdown(&self) {
        // The socket goes first, since afterwards its path may be a successor's.
        self.node().closing.cancel();
        self.shared.servers.close();
        self.shared.servers.wait().await;
        self.shared.placer.shutdown(self.shared.drained_by_embedder.load(Ordering::SeqCst)).await;
        drop(std::mem::take(&mut *self.shared.functions.lock()));
    }

    /// Ends a stream with an error if the agent shuts down first.
    pub(super) fn until_shutdown<T: Send + 'static>(
        &self,
        items: impl Stream<Item = Result<T>> + Send + 'static,
    ) -> Updates<Result<T>> {
        let start = Some((items.boxed(), self.node().closing.clone()));
        Updates::new(stream::unfold(start, async |state| {
            let (mut items, closing) = state?;
            match closing.run_until_cancelled(items.next()).await {
                Some(item) => Some((item?, Some((items, closing)))),
                None => Some((Err(shutting_down()), None)),
            }
        }))
    }

    pub(super) fn node(&self) -> &Node {
        self.shared.placer.node()
    }

    /// For a call that changes something.
    pub(super) fn check_ready(&self) -> Result<()> {
        if self.node().closing.is_cancelled() {
            Err(shutting_down())
        } else if !self.shared.placer.is_resumed() {
            Err(ErrorKind::Unavailable
                .because("the agent is only open; call `Opened::resume` first"))
        } else {
            Ok(())
        }
    }

    /// The agent's own planner, for a call whose place this `nomad` command takes in a cluster.
    pub(super) fn core(&self, command: &str) -> Result<&piton_agent::Agent> {
        self.check_ready()?;
        self.shared.placer.own().ok_or_else(|| the_servers(command))
    }

    pub(super) fn covers(&self, namespace: &Namespace) -> bool {
        covers(&self.namespace, namespace)
    }

    pub(super) fn namespace(&self) -> Result<Namespace> {
        match &*self.namespace {
            "*" => Err(ErrorKind::Invalid.because("the namespace * is only for listing; name one")),
            "" => Ok(Namespace::default()),
            own => Namespace::new(own).map_err(Error::of),
        }
    }

    /// The key of a job or a volume.
    pub(super) fn key<T: TryFrom<String, Error = InvalidId>>(
        &self,
        id: &str,
    ) -> Result<Namespaced<T>> {
        Ok(Namespaced {
            namespace: self.namespace()?,
            id: id.to_owned().try_into().map_err(Error::of)?,
        })
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("Agent");
        shown.field("data_dir", &self.node().data_dir.root()).field("namespace", &self.namespace);
        shown.finish_non_exhaustive()
    }
}

/// A handle that does not keep its [`Agent`] alive. The default one has none.
#[derive(Debug, Clone, Default)]
pub struct WeakAgent {
    pub(crate) shared: Weak<Shared>,
    pub(crate) namespace: String,
}

impl WeakAgent {
    /// The agent, unless every [`Agent`] of it has been dropped.
    pub fn upgrade(&self) -> Option<Agent> {
        Some(Agent { shared: self.shared.upgrade()?, namespace: self.namespace.clone() })
    }
}

/// Whether a handle's namespace takes in another.
pub fn covers(own: &str, namespace: &Namespace) -> bool {
    match own {
        "*" => true,
        "" => *namespace == Namespace::default(),
        own => **namespace == *own,
    }
}

pub fn the_servers(command: &str) -> Error {
    ErrorKind::Refused.because(format!(
        "this agent is a node of a cluster, whose servers own that; use `nomad {command}`"
    ))
}

fn shutting_down() -> Error {
    ErrorKind::Unavailable.because("the agent is shutting down")
}
