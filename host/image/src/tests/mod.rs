//! Tests of the whole module, against a real registry, real archives and real overlay mounts.

mod archives;
mod auth;
mod collecting;
mod components;
mod faults;
mod formats;
mod layers;
mod pulling;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use piton_spec::config::ImageConfig;
use piton_spec::job::Container;
use piton_testing::image::{TestImage, digest};
use piton_testing::layer::Layer;
use piton_testing::proxy::{Action, Proxy};
use piton_testing::registry::TestRegistry;
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use super::{Image, ImageError, Images};

/// An image directory, with a Docker config of its own and no delay between attempts.
struct Node {
    runtime: Runtime,
    images: Arc<Images>,
    dir: TempDir,
}

impl Node {
    fn new() -> Self {
        Self::with(|_| {})
    }

    fn with(adjust: impl FnOnce(&mut Images)) -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("config.json"), "{}").unwrap();
        let mut images = open(dir.path());
        adjust(&mut images);
        Self { runtime: runtime(), images: Arc::new(images), dir }
    }

    fn restart(&mut self) {
        self.images = Arc::new(open(self.dir.path()));
    }

    fn start(&self, container: Container) -> JoinHandle<Result<Image, ImageError>> {
        let images = self.images.clone();
        self.runtime.spawn(async move { images.get(&container, &drop).await })
    }

    fn get_as(&self, container: Container) -> Result<Image, ImageError> {
        self.runtime.block_on(self.start(container)).unwrap()
    }

    fn get(&self, image: &str) -> Result<Image, ImageError> {
        self.get_as(container(image))
    }

    fn load(&self, image: &TestImage) -> Result<Image, ImageError> {
        self.get(&image.write_oci_archive(&self.path(&digest(&image.manifest()))))
    }

    fn collect(&self, in_use: &[&str], unused_for: Duration) -> usize {
        let in_use: BTreeSet<_> = in_use.iter().map(|id| id.to_string()).collect();
        self.runtime.block_on(self.images.collect(&in_use, unused_for)).unwrap()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// How many entries a folder of the image directory has.
    fn count(&self, folder: &str) -> usize {
        fs::read_dir(self.path("images").join(folder)).map_or(0, Iterator::count)
    }

    #[track_caller]
    fn assert_empty(&self) {
        assert_eq!(
            ["layers", "private", "images", "names", "tmp"].map(|it| self.count(it)),
            [0; 5]
        );
    }
}

/// A registry behind a proxy.
struct Remote {
    registry: TestRegistry,
    proxy: Proxy,
}

impl Remote {
    fn start() -> Option<Self> {
        let registry = TestRegistry::start()?;
        Some(Self { proxy: Proxy::start(&registry.address), registry })
    }

    /// Returns the reference that goes through the proxy.
    fn push(&self, name: &str, image: &TestImage) -> String {
        self.registry.push(name, image);
        format!("{}/{name}", self.proxy.address)
    }
}

fn open(dir: &Path) -> Images {
    let config = ImageConfig { docker_config: Some(dir.join("config.json")), ..Default::default() };
    let mut images = Images::new(dir.join("images"), config);
    images.timeouts.first_delay = Duration::ZERO;
    images
}

fn runtime() -> Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap()
}

fn container(image: &str) -> Container {
    Container { image: image.into(), ..Container::default() }
}

/// One layer for each name, which holds a file of that name and content.
fn image_of(names: &[&str]) -> TestImage {
    TestImage::of(names.iter().map(|name| Layer::new().file(name, 0o644, name)))
}

fn layer_digest(image: &TestImage, index: usize) -> String {
    digest(&image.layers[index].blob)
}

/// The names in each layer's root, lowest layer first.
fn contents(image: &Image) -> Vec<String> {
    image.layers().iter().flat_map(|layer| names(layer)).collect()
}

fn names(dir: &Path) -> BTreeSet<String> {
    fs::read_dir(dir).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap()).collect()
}

/// Checks that the message contains `part`, and returns the error.
#[track_caller]
fn refused<T: std::fmt::Debug>(result: Result<T, ImageError>, part: &str) -> ImageError {
    let error = result.unwrap_err();
    assert!(error.to_string().contains(part), "{error}");
    error
}
