//! The handle to a running agent, and the calls that concern it as a whole.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::{Stream, StreamExt, stream};
use piton_lifecycle::Node;
use piton_spec::id::{InvalidId, Namespace, Namespaced};
use tokio::sync::broadcast::error::RecvError;
use tokio_util::task::TaskTracker;

use crate::error::{Error, ErrorKind, Result};
use crate::proto::api::{Event, Hook};
use crate::settings::Settings;
use crate::{Updates, status};

/// A running agent. Clones share it.
///
/// A call that changes something returns once that is on disk, and runs to its end even if its
/// future is dropped. End the agent with [`Agent::shutdown`].
#[derive(Clone)]
pub struct Agent {
    pub(super) shared: Arc<Shared>,
    /// Empty for the default one.
    pub(super) namespace: String,
}

pub struct Shared {
    pub core: piton_agent::Agent,
    pub settings: Settings,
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

    /// The events from now on. The agent never waits for a reader: one that falls far behind gets
    /// an event of type `Lagged` in place of those it missed.
    pub fn events(&self) -> Updates<Event> {
        self.events_where(|_| true)
    }

    /// The installed hooks, in order.
    pub fn hooks(&self) -> Vec<Hook> {
        self.node().hooks.list().iter().map(|hook| status::hooks::hook(hook)).collect()
    }

    /// Reads the config and the hooks' files again, and swaps all hooks at once. If anything is
    /// wrong with them, the old ones stay. After the swap, it fails if other settings have changed,
    /// since those need a restart.
    pub async fn reload_hooks(&self) -> Result<()> {
        let shared = self.shared.clone();
        let mut config = piton_os::sync::blocking(move || shared.settings.load()).await?;
        let running = &self.node().config;
        let hooks = std::mem::replace(&mut config.hooks, running.hooks.clone());
        self.core()?.reload_hooks(hooks).await.map_err(Error::of)?;
        match config == *running {
            true => Ok(()),
            false => Err(ErrorKind::Refused.because(
                "the hooks are reloaded, but the config's other changes are not in effect; restart \
                 the agent for those, which leaves its tasks running",
            )),
        }
    }

    /// Stops every allocation, plugins last, and returns when all are released. New jobs are
    /// refused. The drain ends with [`Agent::resume`] or [`Agent::shutdown`], and outlasts a crash.
    pub async fn drain(&self) -> Result<()> {
        let is_new = !self.shared.core.drain.is_on();
        self.shared.drained_by_embedder.fetch_or(is_new, Ordering::SeqCst);
        self.run_drain(false).await
    }

    /// A drain that no shutdown ends.
    pub(super) async fn drain_for_operator(&self, until_reboot: bool) -> Result<()> {
        self.shared.drained_by_embedder.store(false, Ordering::SeqCst);
        self.run_drain(until_reboot).await
    }

    async fn run_drain(&self, until_reboot: bool) -> Result<()> {
        self.core()?.drain.begin(until_reboot).await.map_err(Error::of)?;
        // A shutdown cuts the wait short.
        self.core()?;
        match self.shared.core.drain.is_on() {
            true => Ok(()),
            false => Err(ErrorKind::Refused.because("the drain was ended before it was complete")),
        }
    }

    /// Ends a drain.
    pub fn resume(&self) {
        drop(self.shared.core.drain.end());
    }

    /// Ends the agent's own work and frees the data directory. Tasks keep running, and the next
    /// agent on that directory adopts them; to end them too, [drain](Agent::drain) first.
    pub async fn shutdown(&self) {
        // The socket goes first, since afterwards its path may be a successor's.
        self.node().closing.cancel();
        self.shared.servers.close();
        self.shared.servers.wait().await;
        self.shared.core.shutdown(self.shared.drained_by_embedder.load(Ordering::SeqCst)).await;
    }

    pub(super) fn events_where(
        &self,
        wanted: impl Fn(&Event) -> bool + Send + 'static,
    ) -> Updates<Event> {
        let start = (self.clone(), self.node().bus.events(), wanted);
        Updates::new(stream::unfold(start, async |(this, mut events, wanted)| {
            loop {
                // What was published before the shutdown is still delivered.
                let next = tokio::select! {
                    biased;
                    next = tokio::task::unconstrained(events.recv()) => next,
                    () = this.node().closing.cancelled() => return None,
                };
                let event = match next {
                    Ok(event)
                        if event.job.as_ref().is_none_or(|job| this.covers(&job.namespace)) =>
                    {
                        Some(status::hooks::event(&event)).filter(&wanted)
                    }
                    Ok(_) => None,
                    Err(RecvError::Lagged(dropped)) => Some(status::hooks::lagged(dropped)),
                    Err(RecvError::Closed) => return None,
                };
                if let Some(event) = event {
                    return Some((event, (this, events, wanted)));
                }
            }
        }))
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
        &self.shared.core.node
    }

    /// The agent, for a call that changes something.
    pub(super) fn core(&self) -> Result<&piton_agent::Agent> {
        if self.node().closing.is_cancelled() {
            Err(shutting_down())
        } else {
            Ok(&self.shared.core)
        }
    }

    pub(super) fn covers(&self, namespace: &Namespace) -> bool {
        match &*self.namespace {
            "*" => true,
            "" => *namespace == Namespace::default(),
            own => **namespace == *own,
        }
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

fn shutting_down() -> Error {
    ErrorKind::Unavailable.because("the agent is shutting down")
}
