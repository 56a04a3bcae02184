//! The JSON documents that describe an image, and the choice of a platform.

use std::fmt;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::ImageError;
use crate::digest::Digest;
use crate::error::printable;
use crate::process::Defaults;

pub const OCI_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub const ACCEPTED_TYPES: &str = "application/vnd.oci.image.manifest.v1+json, \
    application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json, \
    application/vnd.docker.distribution.manifest.list.v2+json";
/// For manifests, indexes and configs, which are held in memory.
pub const MAX_DOCUMENT_BYTES: u64 = 4 << 20;
const MAX_INDEX_DEPTH: usize = 4;
/// Docker builds no deeper image.
const MAX_LAYERS: usize = 128;

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub digest: Digest,
    pub size: u64,
    platform: Option<Platform>,
}

#[derive(Debug, Clone, Deserialize)]
struct Platform {
    os: String,
    architecture: String,
    #[serde(default)]
    variant: String,
}

#[derive(Debug, Deserialize)]
pub struct Manifest {
    pub config: Descriptor,
    pub layers: Vec<Descriptor>,
}

#[derive(Debug, Deserialize)]
pub struct ImageFile {
    pub config: Option<Defaults>,
    pub rootfs: RootFs,
}

#[derive(Debug, Deserialize)]
pub struct RootFs {
    /// The digest of each layer's uncompressed tar, lowest first.
    pub diff_ids: Vec<Digest>,
}

impl ImageFile {
    pub fn parse(bytes: &[u8]) -> Result<Self, ImageError> {
        let file: Self = parse("config of a container image", bytes)
            .map_err(|error| other_artifact(bytes).unwrap_or(error))?;
        match file.rootfs.diff_ids.len() {
            1..=MAX_LAYERS => Ok(file),
            count => Err(ImageError::Invalid(format!(
                "the image has {count} layers, and must have 1 to {MAX_LAYERS}"
            ))),
        }
    }
}

/// Explains a config that is valid JSON, but describes no root file system.
fn other_artifact(config: &[u8]) -> Option<ImageError> {
    let config = serde_json::from_slice::<serde_json::Value>(config).ok()?;
    let message = if config["architecture"] == "wasm" {
        "it is a WebAssembly artifact, not a container image; a hook goes in the agent's config, \
         as the `source` of a `hook` block"
    } else {
        "it is an artifact without a root file system, not a container image; check the name"
    };
    config["rootfs"].is_null().then(|| ImageError::Invalid(message.into()))
}

pub fn parse<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> Result<T, ImageError> {
    serde_json::from_slice(bytes).map_err(|error| {
        ImageError::Invalid(format!("not a valid {what}: {}", printable(&error.to_string())))
    })
}

/// Follows indexes from `document` down to this machine's manifest. `fetch` verifies what it reads.
pub async fn resolve<F: Future<Output = Result<Vec<u8>, ImageError>>>(
    mut document: Vec<u8>,
    fetch: impl Fn(Digest) -> F,
) -> Result<Manifest, ImageError> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Outline {
        schema_version: u32,
        manifests: Option<Vec<Descriptor>>,
    }
    for _ in 0..=MAX_INDEX_DEPTH {
        match parse("manifest", &document)? {
            Outline { schema_version: 2, manifests: None } => return parse("manifest", &document),
            Outline { schema_version: 2, manifests: Some(entries) } => {
                document = fetch(choose(&entries, host_architecture())?).await?;
            }
            Outline { schema_version, .. } => {
                return Err(ImageError::Invalid(format!(
                    "manifest schema {schema_version} is not supported; push the image again \
                     with a current tool"
                )));
            }
        }
    }
    Err(ImageError::Invalid(format!("indexes are nested more than {MAX_INDEX_DEPTH} deep")))
}

/// The architecture's name in images, and the variants that surely run on it, best first.
type Architecture = (&'static str, &'static [&'static str]);

fn host_architecture() -> Architecture {
    match std::env::consts::ARCH {
        "x86_64" => ("amd64", &["", "v1"]),
        "aarch64" => ("arm64", &["", "v8"]),
        "arm" => ("arm", &["v7", "", "v6", "v5"]),
        "x86" => ("386", &[""]),
        "powerpc64" if cfg!(target_endian = "little") => ("ppc64le", &[""]),
        "loongarch64" => ("loong64", &[""]),
        other => (other, &[""]),
    }
}

fn choose(entries: &[Descriptor], (name, variants): Architecture) -> Result<Digest, ImageError> {
    let platforms = || entries.iter().filter_map(|entry| Some((entry, entry.platform.as_ref()?)));
    let best = platforms()
        .filter(|(_, platform)| platform.os == "linux" && platform.architecture == name)
        .min_by_key(|(_, platform)| {
            variants.iter().position(|variant| *variant == platform.variant).unwrap_or(usize::MAX)
        });
    if let Some((entry, _)) = best {
        return Ok(entry.digest);
    }
    // An archive's index names no platform, and lists its image once for each tag.
    let mut unmarked = entries.iter().filter(|entry| entry.platform.is_none());
    match unmarked.next() {
        Some(first) if unmarked.all(|other| other.digest == first.digest) => Ok(first.digest),
        Some(_) => Err(several_images()),
        None => {
            let offered: Vec<_> = platforms().map(|(_, platform)| platform.to_string()).collect();
            Err(ImageError::Platform {
                wanted: format!("linux/{name}"),
                offered: printable(&offered.join(", ")),
            })
        }
    }
}

pub fn several_images() -> ImageError {
    ImageError::Invalid("it must hold exactly one image; save the one that you want alone".into())
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.variant.is_empty() { "" } else { "/" };
        write!(f, "{}/{}{slash}{}", self.os, self.architecture, self.variant)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(name: &str) -> Descriptor {
        let mut parts = name.split('/').map(String::from);
        let mut part = || parts.next().unwrap_or_default();
        let platform = Platform { os: part(), architecture: part(), variant: part() };
        let platform = name.contains('/').then_some(platform);
        Descriptor { media_type: String::new(), digest: Digest::of(name), size: 0, platform }
    }

    fn chosen(names: &[&str]) -> Result<Digest, ImageError> {
        choose(&names.iter().copied().map(entry).collect::<Vec<_>>(), ("amd64", &["", "v1"]))
    }

    #[test]
    fn the_baseline_variant_for_this_machine_wins() {
        let names = ["windows/amd64", "linux/amd64/v3", "linux/arm64", "any", "linux/amd64"];
        assert_eq!(chosen(&names).unwrap(), Digest::of("linux/amd64"));
    }

    #[test]
    fn an_index_for_other_machines_says_what_it_offers() {
        assert_eq!(
            chosen(&["linux/arm/v7", "windows/amd64"]).unwrap_err().to_string(),
            "there is no image for linux/amd64, only for: linux/arm/v7, windows/amd64"
        );
    }

    #[test]
    fn another_kind_of_artifact_is_told_apart_from_a_broken_image() {
        let message = |config: &str| ImageFile::parse(config.as_bytes()).unwrap_err().to_string();
        assert!(message(r#"{"name": "chart"}"#).contains("not a container image"));
        assert!(message(r#"{"rootfs": {}}"#).contains("missing field `diff_ids`"));
    }

    #[test]
    fn entries_without_a_platform_must_agree() {
        assert_eq!(chosen(&["one", "one"]).unwrap(), Digest::of("one"));
        assert!(chosen(&["one", "two"]).is_err());
    }
}
