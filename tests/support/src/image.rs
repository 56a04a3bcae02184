//! Assembles an image from layers, and writes it as an archive.

use std::fs;
use std::io::Write;
use std::path::Path;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::layer::Layer;

pub const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
pub const INDEX_TYPE: &str = "application/vnd.oci.image.index.v1+json";
const CONFIG_TYPE: &str = "application/vnd.oci.image.config.v1+json";
const LAYER_TYPE: &str = "application/vnd.oci.image.layer.v1.tar";

/// What images call this machine's architecture.
pub const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

#[derive(Clone, Copy)]
pub enum Compression {
    /// Unoptimised builds compress slowly, so this is the choice for large programs.
    None,
    Gzip,
    Zstd,
}

#[derive(Clone, Default)]
pub struct TestImage {
    /// Lowest first. A test may falsify them.
    pub layers: Vec<PackedLayer>,
    settings: Value,
}

#[derive(Clone)]
pub struct PackedLayer {
    pub blob: Vec<u8>,
    pub diff_id: String,
    media_type: String,
}

impl TestImage {
    /// With uncompressed layers.
    pub fn of(layers: impl IntoIterator<Item = Layer>) -> Self {
        layers.into_iter().fold(Self::default(), |image, it| image.layer(it, Compression::None))
    }

    pub fn layer(self, layer: Layer, compression: Compression) -> Self {
        self.tar(layer.finish(), compression)
    }

    pub fn tar(mut self, tar: Vec<u8>, compression: Compression) -> Self {
        let diff_id = digest(&tar);
        let (blob, suffix) = match compression {
            Compression::None => (tar, ""),
            Compression::Gzip => (gzip(&tar), "+gzip"),
            Compression::Zstd => (zstd::encode_all(&tar[..], 1).expect("compress"), "+zstd"),
        };
        let media_type = format!("{LAYER_TYPE}{suffix}");
        self.layers.push(PackedLayer { blob, diff_id, media_type });
        self
    }

    /// Sets `Entrypoint`, `Cmd`, `Env`, `User`, `WorkingDir` and `StopSignal`.
    pub fn settings(self, settings: Value) -> Self {
        Self { settings, ..self }
    }

    pub fn config(&self) -> Vec<u8> {
        let diff_ids: Vec<_> = self.layers.iter().map(|layer| &layer.diff_id).collect();
        let config = json!({
            "architecture": ARCHITECTURE,
            "os": "linux",
            "config": self.settings,
            "rootfs": { "type": "layers", "diff_ids": diff_ids },
        });
        config.to_string().into()
    }

    pub fn manifest(&self) -> Vec<u8> {
        let layers = self.layers.iter().map(|layer| descriptor(&layer.media_type, &layer.blob));
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "config": descriptor(CONFIG_TYPE, &self.config()),
            "layers": layers.collect::<Vec<_>>(),
        });
        manifest.to_string().into()
    }

    /// The layers and the config.
    pub fn blobs(&self) -> impl Iterator<Item = Vec<u8>> {
        self.layers.iter().map(|layer| layer.blob.clone()).chain([self.config()])
    }

    /// Returns the value for a task's `image`.
    pub fn write_oci_archive(&self, path: &Path) -> String {
        let manifest = self.manifest();
        let index =
            json!({ "schemaVersion": 2, "manifests": [descriptor(MANIFEST_TYPE, &manifest)] });
        let mut archive = Layer::new()
            .file("./oci-layout", 0o644, r#"{"imageLayoutVersion":"1.0.0"}"#)
            .file("./index.json", 0o644, index.to_string());
        for blob in self.blobs().chain([manifest]) {
            let name = format!("./blobs/{}", digest(&blob).replace(':', "/"));
            archive = archive.file(&name, 0o644, blob);
        }
        fs::write(path, archive.finish()).expect("write the archive");
        format!("oci-archive:{}", path.display())
    }

    /// Returns the value for a task's `image`. A repeated layer is a symlink, as in `docker save`.
    pub fn write_docker_archive(&self, path: &Path) -> String {
        let names: Vec<_> = (0..self.layers.len()).map(|it| format!("{it}/layer.tar")).collect();
        let manifest = json!([{ "Config": "config.json", "RepoTags": null, "Layers": names }]);
        let mut archive = Layer::new().file("config.json", 0o644, self.config());
        for (index, layer) in self.layers.iter().enumerate() {
            archive = match self.layers[..index].iter().position(|it| it.blob == layer.blob) {
                Some(first) => archive.symlink(&names[index], &format!("../{}", names[first])),
                None => archive.file(&names[index], 0o644, &layer.blob),
            };
        }
        let archive = archive.file("manifest.json", 0o644, manifest.to_string());
        fs::write(path, archive.finish()).expect("write the archive");
        format!("docker-archive:{}", path.display())
    }
}

pub fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

pub fn descriptor(media_type: &str, bytes: &[u8]) -> Value {
    json!({ "mediaType": media_type, "digest": digest(bytes), "size": bytes.len() })
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).expect("compress")
}
