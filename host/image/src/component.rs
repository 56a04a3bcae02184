//! Hooks in a registry, in the Wasm OCI artifact layout.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use bytes::Bytes;
use piton_os::sync::blocking;
use serde_json::{Value, json};

use crate::cache::{Cache, read_verified};
use crate::digest::Digest;
use crate::images::Login;
use crate::manifest::{self, MAX_DOCUMENT_BYTES, Manifest, OCI_MANIFEST};
use crate::progress::Progress;
use crate::reference::{Reference, Version};
use crate::registry::Timeouts;
use crate::{ImageError, Images, gc};

const SCHEME: &str = "oci://";
const CONFIG_TYPE: &str = "application/vnd.wasm.config.v0+json";
const LAYER_TYPE: &str = "application/wasm";
const MAX_COMPONENT_BYTES: u64 = 256 << 20;
/// A registry says nothing until the whole upload has arrived.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(600);

impl Images {
    /// Reads `[oci://]REGISTRY/NAME@sha256:…` from the cache, or else from its registry.
    pub async fn fetch_component(&self, reference: &str) -> Result<Bytes, ImageError> {
        self.fetch(reference).await.map_err(|error| error.about(reference))
    }

    /// Removes the copies of all components but those with these digests, which are in hex. No
    /// fetch may be under way.
    pub async fn collect_components(&self, kept: BTreeSet<String>) -> Result<(), ImageError> {
        let cache = self.cache().await?;
        blocking(move || {
            for (path, file) in gc::list(&cache.hooks)? {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                let is_its_manifest = || -> Result<_, ImageError> {
                    let manifest = fs::read(&path).map_err(ImageError::file("read", &path))?;
                    Ok(component_digest(&manifest).is_ok_and(|it| kept.contains(&it.hex())))
                };
                let is_small = file.len() <= MAX_DOCUMENT_BYTES;
                if !(kept.contains(&*name) || is_small && is_its_manifest()?) {
                    fs::remove_file(&path).map_err(ImageError::file("remove", &path))?;
                }
            }
            Ok(())
        })
        .await
    }

    /// Reads it by a tag too, and keeps nothing. Also returns `oci://REGISTRY/NAME@sha256:…`.
    pub async fn peek_component(&self, reference: &str) -> Result<(Bytes, String), ImageError> {
        let peek = async {
            let reference = parse(reference)?;
            let (manifest, component) = self.download(&reference).await?;
            let pinned = Reference { version: Version::Digest(Digest::of(&manifest)), ..reference };
            Ok((component.into(), format!("{SCHEME}{pinned}")))
        };
        peek.await.map_err(|error: ImageError| error.about(reference))
    }

    /// Pushes to `[oci://]REGISTRY/NAME[:TAG]`, and returns `oci://REGISTRY/NAME@sha256:…`.
    /// The image directory is not touched.
    pub async fn push_component(
        &self,
        reference: &str,
        component: Bytes,
        imports: Vec<String>,
        exports: Vec<String>,
    ) -> Result<String, ImageError> {
        let config = json!({
            // A fixed time, so that the same component always gets the same digest.
            "created": "1970-01-01T00:00:00Z",
            "architecture": "wasm",
            "os": "wasip2",
            "layerDigests": [Digest::of(&component)],
            "component": { "imports": imports, "exports": exports },
        });
        let pushed = self.push(reference, config.to_string().into(), component).await;
        pushed.map_err(|error| error.about(reference))
    }

    async fn fetch(&self, reference: &str) -> Result<Bytes, ImageError> {
        let reference = parse(reference)?;
        let Version::Digest(pinned) = reference.version else { return Err(ImageError::Unpinned) };
        let cache = self.cache().await?;
        let reader = cache.clone();
        if let Some(component) = blocking(move || read_cached(&reader, pinned)).await {
            return Ok(component.into());
        }
        let (manifest, component) = self.download(&reference).await?;
        blocking(move || {
            cache.write(&cache.hooks, component_digest(&manifest)?, &component)?;
            cache.write(&cache.hooks, pinned, &manifest)?;
            Ok(component.into())
        })
        .await
    }

    /// The manifest, and the component.
    async fn download(&self, reference: &Reference) -> Result<(Vec<u8>, Vec<u8>), ImageError> {
        let progress = Progress::new(&drop);
        let registry =
            self.registry(reference, Login::Agent, "pull", self.timeouts, &progress).await?;
        let manifest = registry.document(reference.version.clone()).await?;
        let component =
            registry.small_blob(component_digest(&manifest)?, MAX_COMPONENT_BYTES).await?;
        Ok((manifest, component))
    }

    async fn push(&self, to: &str, config: Bytes, component: Bytes) -> Result<String, ImageError> {
        let reference = parse(to)?;
        if matches!(reference.version, Version::Digest(_)) {
            return Err(ImageError::Invalid("push to a tag; the digest follows from it".into()));
        }
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": OCI_MANIFEST,
            "config": describe(CONFIG_TYPE, &config),
            "layers": [describe(LAYER_TYPE, &component)],
        });
        let manifest = Bytes::from(manifest.to_string());

        let timeouts = Timeouts { stall_timeout: UPLOAD_TIMEOUT, ..self.timeouts };
        let progress = Progress::new(&drop);
        let registry =
            self.registry(&reference, Login::Agent, "pull,push", timeouts, &progress).await?;
        registry.push_blob(&config).await?;
        registry.push_blob(&component).await?;
        registry.push_manifest(&reference.version, &manifest).await?;
        let pinned = Reference { version: Version::Digest(Digest::of(&manifest)), ..reference };
        Ok(format!("{SCHEME}{pinned}"))
    }
}

fn parse(reference: &str) -> Result<Reference, ImageError> {
    Reference::parse(reference.strip_prefix(SCHEME).unwrap_or(reference))
}

fn describe(media_type: &str, blob: &Bytes) -> Value {
    json!({ "mediaType": media_type, "digest": Digest::of(blob), "size": blob.len() })
}

fn read_cached(cache: &Cache, pinned: Digest) -> Option<Vec<u8>> {
    let manifest = read_verified(&cache.hooks, pinned)?;
    read_verified(&cache.hooks, component_digest(&manifest).ok()?)
}

fn component_digest(manifest: &[u8]) -> Result<Digest, ImageError> {
    let Manifest { config, layers } = manifest::parse("manifest of a Wasm artifact", manifest)?;
    match layers.as_slice() {
        [layer] if config.media_type == CONFIG_TYPE && layer.media_type == LAYER_TYPE => {
            Ok(layer.digest)
        }
        _ => Err(ImageError::Invalid(format!(
            "not a Wasm artifact, which has a config of type {CONFIG_TYPE} and one {LAYER_TYPE} \
             layer; publish the hook with `piton hook push`"
        ))),
    }
}
