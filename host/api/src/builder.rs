//! Sets up an agent.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use piton_lifecycle::Options;
use piton_spec::hook::Source;

use crate::error::{Error, Result};
use crate::handle::{Agent, Shared};
use crate::interface::Interface;
use crate::placer::Placer;
use crate::settings::{Origin, Settings};

/// The settings of an agent that has yet to start. See [`Agent::builder`].
#[must_use]
pub struct Builder {
    data_dir: PathBuf,
    cache_dir: Option<PathBuf>,
    settings: Settings,
    interfaces: Vec<Interface>,
    #[cfg(feature = "server")]
    serve: bool,
}

impl Agent {
    /// Begins to set up an agent that keeps its state, logs and local volumes in `data_dir`.
    pub fn builder(data_dir: impl Into<PathBuf>) -> Builder {
        Builder {
            data_dir: data_dir.into(),
            cache_dir: None,
            settings: Settings::default(),
            interfaces: Vec::new(),
            #[cfg(feature = "server")]
            serve: false,
        }
    }
}

impl Builder {
    /// Sets the config: a [`Config`](crate::config::Config), or text in the language of the agent's
    /// config file. Its `data_dir`, `log_level` and `log_format` have no effect here.
    pub fn config(mut self, text: impl Into<String>) -> Self {
        self.settings.origin = Origin::Text(text.into());
        self
    }

    /// Like [`Builder::config`], from a file that [`Agent::reload_hooks`] reads again.
    pub fn config_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.origin = Origin::File(path.into());
        self
    }

    /// Installs a component as a hook. Its grants and other settings come from the config's `hook`
    /// block of the same name, which must have no `source`. Without one, it is granted nothing.
    pub fn hook(mut self, name: impl Into<String>, component: impl Into<Vec<u8>>) -> Self {
        self.settings.components.insert(name.into(), Source::Bytes(component.into().into()));
        self
    }

    /// Like [`Builder::hook`], from a file that [`Agent::reload_hooks`] reads again.
    pub fn hook_file(mut self, name: impl Into<String>, path: impl Into<PathBuf>) -> Self {
        self.settings.components.insert(name.into(), Source::File(path.into()));
        self
    }

    /// Offers hooks a WIT interface of your own, under a grant.
    pub fn interface(mut self, interface: Interface) -> Self {
        self.interfaces.push(interface);
        self
    }

    /// Keeps compiled hooks here instead of in the data directory, so that agents can share them.
    /// Whoever can write there can run code as the agent.
    pub fn cache_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.cache_dir = Some(dir.into());
        self
    }

    /// Serves the gRPC API on `piton.sock` in the data directory, so that the `piton` command
    /// reaches this agent, and metrics on the config's `metrics_address` if it has one.
    #[cfg(feature = "server")]
    pub fn serve(mut self) -> Self {
        self.serve = true;
        self
    }

    /// [Opens](Builder::open) the agent, and [resumes](Opened::resume) it at once.
    pub async fn start(self) -> Result<Agent> {
        self.open().await?.resume().await
    }

    /// Opens or creates the data directory, and loads the hooks. Its jobs can be read, and nothing
    /// happens to them yet. It needs a Tokio runtime with I/O and time enabled.
    pub async fn open(self) -> Result<Opened> {
        let Self { data_dir, cache_dir, settings, interfaces, .. } = self;
        let config = settings.load()?;
        let (weak, mut functions) = (Arc::new(OnceLock::new()), Vec::new());
        let interfaces = interfaces.into_iter().map(|it| it.bind(&weak, &mut functions)).collect();
        let options = Options { data_dir, config, cache_dir, interfaces };
        let shared = Shared {
            placer: Placer::open(options).await.map_err(Error::of)?,
            settings,
            functions: functions.into(),
            servers: Default::default(),
            drained_by_embedder: Default::default(),
        };
        let agent = Agent { shared: shared.into(), namespace: String::new() };
        _ = weak.set(agent.downgrade());
        Ok(Opened {
            agent,
            #[cfg(feature = "server")]
            serve: self.serve,
        })
    }
}

/// The config is left out, since it may hold secrets.
impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("data_dir", &self.data_dir).finish_non_exhaustive()
    }
}

/// An agent that holds its data directory, and has yet to act. See [`Builder::open`].
#[derive(Debug)]
#[must_use]
pub struct Opened {
    agent: Agent,
    #[cfg(feature = "server")]
    serve: bool,
}

impl Opened {
    /// For reading and subscribing. Until [`Opened::resume`], statuses are as the last agent left
    /// them, and a call that would change something fails as unavailable.
    pub fn agent(&self) -> &Agent {
        &self.agent
    }

    /// Adopts the tasks that still run, reports those that have ended meanwhile, and goes on with
    /// every job. It fails only if the API or the metrics cannot be served.
    pub async fn resume(self) -> Result<Agent> {
        let agent = self.agent;
        agent.shared.placer.resume().await;
        #[cfg(feature = "server")]
        if self.serve
            && let Err(error) = super::server::start(&agent).await
        {
            agent.shutdown().await;
            return Err(Error::of(error));
        }
        Ok(agent)
    }
}
