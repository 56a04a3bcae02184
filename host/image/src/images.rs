//! The way in: an image from the cache, or from one pull that all who want it share.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use piton_os::sync::blocking;
use piton_spec::archive::Format;
use piton_spec::config::ImageConfig;
use piton_spec::job::{Container, RegistryAuth};
use tokio::sync::OnceCell;

use crate::archive::ArchiveFile;
use crate::cache::{Cache, Image};
use crate::credentials::Credentials;
use crate::digest::Digest;
use crate::locks::Locks;
use crate::manifest::MAX_DOCUMENT_BYTES;
use crate::origin::Origin;
use crate::progress::Progress;
use crate::pull::{LayerSource, Plan, Pull};
use crate::reference::{Reference, Version};
use crate::registry::{Registry, Timeouts};
use crate::session::Session;
use crate::{ImageError, gc};

/// The images and hook artifacts in one directory, which nothing else may use at the same time.
pub struct Images {
    dir: PathBuf,
    pub(super) config: ImageConfig,
    pub(super) timeouts: Timeouts,
    cache: OnceCell<Arc<Cache>>,
    pulls: Locks<Option<Outcome>>,
    layer_locks: Locks<()>,
}

struct Outcome {
    at: Instant,
    result: Result<Image, ImageError>,
}

enum Source {
    Registry(Reference, Login),
    Archive(ArchiveFile),
}

/// Whose credentials a registry is given.
#[derive(Clone)]
pub enum Login {
    Task(RegistryAuth),
    Agent,
    /// Nobody's, if the agent's cannot be read.
    AgentIfReadable,
}

impl Images {
    /// Touches neither the disk nor the network.
    pub fn new(dir: PathBuf, config: ImageConfig) -> Self {
        Self {
            dir,
            config,
            timeouts: Timeouts::default(),
            cache: OnceCell::new(),
            pulls: Locks::default(),
            layer_locks: Locks::default(),
        }
    }

    /// Finds or pulls the container's image. If the caller is cancelled, the pull ends and another
    /// caller who waited for it takes over.
    pub async fn get(
        &self,
        container: &Container,
        progress: &(dyn Fn(String) + Send + Sync),
    ) -> Result<Image, ImageError> {
        let progress = Progress::new(progress);
        let finding = self.find_or_pull(container, &progress);
        let found = match container.pull_timeout {
            Some(limit) => {
                tokio::time::timeout(limit, finding).await.unwrap_or(Err(ImageError::Timeout))
            }
            None => finding.await,
        };
        found.map_err(|error| error.about(&container.image))
    }

    /// Removes the images that are neither in `in_use` nor were used within `unused_for`, and
    /// returns how many layers that freed.
    pub async fn collect(
        &self,
        in_use: &BTreeSet<String>,
        unused_for: Duration,
    ) -> Result<usize, ImageError> {
        let (cache, in_use) = (self.cache().await?, in_use.clone());
        blocking(move || gc::collect(&cache, &in_use, unused_for)).await
    }

    async fn find_or_pull(
        &self,
        container: &Container,
        progress: &Progress<'_>,
    ) -> Result<Image, ImageError> {
        let asked = Instant::now();
        let source = Source::of(container).await?;
        let name = source.name();
        let cache = self.cache().await?;
        let cached = || {
            let (cache, wanted) = (cache.clone(), !container.force_pull);
            blocking(move || wanted.then(|| cache.find(name)).flatten())
        };
        let mut outdated = None;
        if let Some(image) = cached().await {
            match self.is_current(&image, &source, progress).boxed().await {
                Ok(true) => return Ok(image),
                Ok(false) => outdated = Some(image.id().to_owned()),
                Err(error) if error.is_recoverable() => {
                    return Ok(image.unconfirmed_by(error));
                }
                Err(error) => return Err(error),
            }
        }
        progress.announce("Pulling the image".into());
        let mut last = self.pulls.lock(name).await;
        if let Some(outcome) = last.as_ref().filter(|outcome| outcome.at >= asked) {
            return outcome.result.clone();
        }
        if let Some(image) = cached().await.filter(|image| Some(image.id()) != outdated.as_deref())
        {
            return Ok(image);
        }
        // Boxed, to keep this rare and large future out of every task's own.
        let result = self.pull(source, cache, progress).boxed().await;
        *last = Some(Outcome { at: Instant::now(), result: result.clone() });
        result
    }

    /// As in Nomad, only `latest` is expected to move, so the registry is asked about no other tag.
    async fn is_current(
        &self,
        image: &Image,
        source: &Source,
        progress: &Progress<'_>,
    ) -> Result<bool, ImageError> {
        let Source::Registry(reference, login) = source else { return Ok(true) };
        if !matches!(&reference.version, Version::Tag(tag) if tag == "latest") {
            return Ok(true);
        }
        let timeouts = self.timeouts.brief();
        let registry = self.registry(reference, login.clone(), "pull", timeouts, progress).await?;
        Ok(registry.manifest(&reference.version).await?.config.digest.to_string() == image.id())
    }

    async fn pull(
        &self,
        source: Source,
        cache: Arc<Cache>,
        progress: &Progress<'_>,
    ) -> Result<Image, ImageError> {
        let (name, max_layer_bytes) = (source.name(), self.config.max_layer_bytes);
        let origin = source.origin();
        let registry;
        let plan = match source {
            Source::Archive(file) => file.plan(cache.tmp.clone(), max_layer_bytes).await?,
            Source::Registry(reference, login) => {
                registry =
                    self.registry(&reference, login, "pull", self.timeouts, progress).await?;
                let manifest = registry.manifest(&reference.version).await?;
                let config =
                    registry.small_blob(manifest.config.digest, MAX_DOCUMENT_BYTES).await?;
                let layers = manifest.layers.into_iter();
                Plan {
                    config,
                    layers: layers.map(|it| LayerSource::Remote(&registry, it)).collect(),
                }
            }
        };
        let locks = &self.layer_locks;
        Pull { cache, origin, locks, max_layer_bytes, progress }.run(name, plan).await
    }

    /// `actions` is `pull` or `pull,push`.
    pub(super) async fn registry<'a>(
        &self,
        reference: &Reference,
        login: Login,
        actions: &'static str,
        timeouts: Timeouts,
        progress: &'a Progress<'a>,
    ) -> Result<Registry<'a>, ImageError> {
        let reference = reference.clone();
        let ImageConfig { docker_config, insecure_registries, .. } = self.config.clone();
        let session = blocking(move || {
            let of_agent = || Credentials::of_agent(&reference.registry, docker_config.as_deref());
            let credentials = match login {
                Login::Task(auth) => Credentials::of_task(&auth),
                Login::Agent => of_agent()?,
                Login::AgentIfReadable => of_agent()
                    .unwrap_or_else(|error| Credentials::anonymous(&format!(" ({error})"))),
            };
            let stall_timeout = timeouts.stall_timeout;
            Session::new(&reference, actions, credentials, insecure_registries, stall_timeout)
        });
        Ok(Registry { session: session.await?, timeouts, progress })
    }

    pub(super) async fn cache(&self) -> Result<Arc<Cache>, ImageError> {
        // On a blocking thread, a cancelled opening could go on to clear a later pull's work.
        let open = || async { Cache::open(&self.dir).map(Arc::new) };
        self.cache.get_or_try_init(open).await.cloned()
    }
}

impl Source {
    async fn of(container: &Container) -> Result<Self, ImageError> {
        if let Some((format, path)) = Format::of(&container.image) {
            return blocking(move || ArchiveFile::open(format, path)).await.map(Self::Archive);
        }
        let login = match container.auth.clone() {
            Some(auth) => Login::Task(auth),
            None if container.auth_soft_fail => Login::AgentIfReadable,
            None => Login::Agent,
        };
        Ok(Self::Registry(Reference::parse(&container.image)?, login))
    }

    fn origin(&self) -> Origin {
        let Self::Registry(Reference { registry, repository, .. }, login) = self else {
            return Origin::default();
        };
        let is_private = matches!(login, Login::Task(_));
        Origin { repository: Some(format!("{registry}/{repository}")), is_private }
    }

    /// The key in the cache. It covers the task's credentials, so that a task with other ones, or
    /// none, has to be let in by the registry itself.
    fn name(&self) -> Digest {
        match self {
            Self::Archive(file) => file.name(),
            Self::Registry(reference, login) => {
                let login = match login {
                    Login::Task(auth) => Some((&auth.username, auth.password.expose())),
                    Login::Agent | Login::AgentIfReadable => None,
                };
                Digest::of(serde_json::json!([reference.to_string(), login]).to_string())
            }
        }
    }
}
