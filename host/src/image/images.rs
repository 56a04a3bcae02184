//! The way in: an image from the cache, or from one pull that all who want it share.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use tokio::sync::OnceCell;

use super::archive::ArchiveFile;
use super::cache::{Cache, Pin};
use super::credentials::Credentials;
use super::digest::Digest;
use super::locks::Locks;
use super::manifest::{ImageFile, MAX_DOCUMENT_BYTES};
use super::process::Defaults;
use super::progress::Progress;
use super::pull::{LayerSource, Plan, Pull};
use super::reference::Reference;
use super::registry::{Patience, Registry};
use super::session::Session;
use super::{ImageError, ImageProcess, gc};
use crate::spec::archive::Format;
use crate::spec::config::ImageConfig;
use crate::spec::job::{Container, RegistryAuth, TaskConfig};
use crate::sync::blocking;

/// The images and hook artifacts in one directory, which nothing else may use at the same time.
pub struct Images {
    dir: PathBuf,
    pub(super) config: ImageConfig,
    pub(super) patience: Patience,
    cache: OnceCell<Arc<Cache>>,
    pulls: Locks<Option<Outcome>>,
    layer_locks: Locks<()>,
}

struct Outcome {
    at: Instant,
    result: Result<Image, ImageError>,
}

enum Source {
    Registry(Reference, Option<RegistryAuth>),
    Archive(ArchiveFile),
}

/// An unpacked image. Its layers are not collected while it lives.
#[derive(Debug, Clone)]
pub struct Image {
    id: String,
    layers: Vec<PathBuf>,
    defaults: Defaults,
    _pin: Arc<Pin>,
}

impl Images {
    /// Touches neither the disk nor the network.
    pub fn new(dir: PathBuf, config: ImageConfig) -> Self {
        Self {
            dir,
            config,
            patience: Patience::default(),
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
        let found = self.find_or_pull(container, &Progress::new(progress)).await;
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
        if let Some(image) = cached().await {
            return Ok(image);
        }
        progress.announce("Pulling the image".into());
        let mut last = self.pulls.lock(name).await;
        if let Some(outcome) = last.as_ref().filter(|outcome| outcome.at >= asked) {
            return outcome.result.clone();
        }
        if let Some(image) = cached().await {
            return Ok(image);
        }
        // Boxed, to keep this rare and large future out of every task's own.
        let result = self.pull(source, cache, progress).boxed().await;
        *last = Some(Outcome { at: Instant::now(), result: result.clone() });
        result
    }

    async fn pull(
        &self,
        source: Source,
        cache: Arc<Cache>,
        progress: &Progress<'_>,
    ) -> Result<Image, ImageError> {
        let (name, max_layer_bytes) = (source.name(), self.config.max_layer_bytes);
        let registry;
        let plan = match source {
            Source::Archive(file) => file.plan(cache.tmp.clone(), max_layer_bytes).await?,
            Source::Registry(reference, auth) => {
                registry = self.registry(&reference, auth, "pull", self.patience, progress).await?;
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
        Pull { cache, locks: &self.layer_locks, max_layer_bytes, progress }.run(name, plan).await
    }

    /// `actions` is `pull` or `pull,push`.
    pub(super) async fn registry<'a>(
        &self,
        reference: &Reference,
        auth: Option<RegistryAuth>,
        actions: &'static str,
        patience: Patience,
        progress: &'a Progress<'a>,
    ) -> Result<Registry<'a>, ImageError> {
        let reference = reference.clone();
        let ImageConfig { docker_config, insecure_registries, .. } = self.config.clone();
        let session = blocking(move || {
            let credentials = match auth {
                Some(auth) => Credentials::of_task(&auth),
                None => Credentials::of_agent(&reference.registry, docker_config.as_deref())?,
            };
            let stall_timeout = patience.stall_timeout;
            Session::new(&reference, actions, credentials, insecure_registries, stall_timeout)
        });
        Ok(Registry { session: session.await?, patience, progress })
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
        Ok(Self::Registry(Reference::parse(&container.image)?, container.auth.clone()))
    }

    /// The key in the cache. It covers the task's credentials, so that a task with other ones, or
    /// none, has to be let in by the registry itself.
    fn name(&self) -> Digest {
        match self {
            Self::Archive(file) => file.name(),
            Self::Registry(reference, auth) => {
                let login = auth.as_ref().map(|auth| (&auth.username, auth.password.expose()));
                Digest::of(serde_json::json!([reference.to_string(), login]).to_string())
            }
        }
    }
}

impl Image {
    pub(super) fn new(pin: Arc<Pin>, layers: Vec<PathBuf>, file: ImageFile) -> Self {
        Self {
            id: pin.id.to_string(),
            layers,
            defaults: file.config.unwrap_or_default(),
            _pin: pin,
        }
    }

    /// The digest of the image's config, which is also Docker's image id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Lowest first, at least one, and none twice.
    pub fn layers(&self) -> Vec<PathBuf> {
        self.layers.clone()
    }

    pub fn process(&self, task: &TaskConfig) -> Result<ImageProcess, ImageError> {
        self.defaults.process(task)
    }
}
