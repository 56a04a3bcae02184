//! From a `hook` block to a hook that is ready to call.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use piton_image::Images;
use piton_os::Draft;
use piton_os::sync::blocking;
use piton_spec::blocks::is_parsers;
use piton_spec::hook::{HookSpec, Source};
use piton_spec::id::HookName;
use piton_spec::manifest::Manifest;
use sha2::{Digest, Sha256};

use crate::builtin::{self, BUILTINS, Builtin};
use crate::call::Services;
use crate::capability::grant_syntax;
use crate::code::Code;
use crate::component::Description;
use crate::definition::{Definition, describe};
use crate::engine::Engine;
use crate::error::LoadError;
use crate::hook::Hook;

const MAX_COMPONENT_BYTES: u64 = 256 << 20;

/// A block's component, before it is compiled.
pub struct Candidate {
    pub definition: Definition,
    pub description: Arc<Description>,
    bytes: Bytes,
}

pub struct Loader {
    pub engine: Arc<Engine>,
    pub services: Arc<Services>,
    pub images: Arc<Images>,
    /// Keeps the installed components, so that a hook that was removed can still clean up.
    pub components_dir: PathBuf,
    /// Keeps machine code. Whoever can write there can run code as the agent.
    pub cache_dir: PathBuf,
}

impl Loader {
    /// Reads a block's component, and completes the block.
    pub(crate) async fn read(
        &self,
        spec: HookSpec,
        source: &Source,
    ) -> Result<Candidate, LoadError> {
        let refuse = |cause| LoadError::new(&spec.name, format!("{}: {cause}", describe(source)));
        let bytes = match source.clone() {
            Source::Builtin(name) => builtin(&name),
            Source::File(path) => blocking(move || read_file(&path)).await,
            Source::Oci(reference) => {
                self.images.fetch_component(&reference).await.map_err(|it| it.to_string())
            }
            Source::Bytes(bytes) => Ok(bytes),
        };
        let bytes = bytes.map_err(refuse)?;
        let (description, replaced) = describe_as(&spec.name, &bytes).map_err(refuse)?;
        let manifests = [&description.manifest, &replaced];
        let digest = match source {
            Source::Builtin(name) => find_builtin(name).map_err(refuse)?.digest.into(),
            _ => hex::encode(Sha256::digest(&bytes)),
        };
        let definition = Definition::new(spec, source, digest, &manifests);
        Ok(Candidate { definition, description, bytes })
    }

    /// Keeps a copy of the component for [`Loader::load_kept`], and compiles it unless that can wait.
    pub(crate) async fn load(&self, candidate: Candidate) -> Result<Arc<Hook>, LoadError> {
        let Candidate { definition, description, bytes } = candidate;
        let (name, copy) = (definition.name.clone(), self.copy_of(&definition));
        let (engine, cache_dir) = (self.engine.clone(), self.cache_dir.clone());
        let code = Code { engine, copy: copy.clone(), cache_dir };
        let hook = Hook::new(code, self.services.clone(), definition, description)?;
        if !hook.can_compile_later() {
            hook.compile(Some(bytes.clone())).await?;
        }
        let keep =
            move || if copy.exists() { Ok(()) } else { Draft::new(&copy)?.with(&bytes)?.finish() };
        blocking(keep).await.map_err(|cause| LoadError::new(&name, cause))?;
        Ok(Arc::new(hook))
    }

    /// Loads a hook that was installed before, whose source may be gone.
    pub(crate) async fn load_kept(&self, definition: &Definition) -> Result<Arc<Hook>, LoadError> {
        let refuse = |cause| LoadError::new(&definition.name, cause);
        let bytes = read_file(&self.copy_of(definition)).map_err(refuse)?;
        let (description, _) = describe_as(&definition.name, &bytes).map_err(refuse)?;
        self.load(Candidate { definition: definition.clone(), description, bytes }).await
    }

    /// Removes the copies of all other components, and their machine code unless its cache is
    /// shared with other agents.
    pub(crate) async fn remove_files_except(
        &self,
        digests: &BTreeSet<&str>,
    ) -> Result<(), LoadError> {
        for file in std::fs::read_dir(&self.components_dir).into_iter().flatten().flatten() {
            let name = file.file_name();
            let digest = name.to_str().and_then(|name| name.get(..64));
            if digest.is_none_or(|digest| !digests.contains(digest)) {
                _ = std::fs::remove_file(file.path());
            }
        }
        let pulled =
            self.images.collect_components(digests.iter().map(|it| (*it).into()).collect());
        pulled.await.map_err(LoadError::engine)
    }

    fn copy_of(&self, definition: &Definition) -> PathBuf {
        self.components_dir.join(format!("{}.wasm", definition.digest))
    }
}

/// Also returns the manifest of the default hook of this name. What takes that one's place and
/// claims no block still acts on those that the parser reads for it.
fn describe_as(name: &HookName, bytes: &[u8]) -> Result<(Arc<Description>, Manifest), String> {
    let mut description = Description::of(bytes, &grant_syntax())?;
    let is_default = builtin::defaults().iter().any(|default| default.name == *name);
    let replaced = is_default
        .then(|| manifest_of(&Source::Builtin(name.to_string())))
        .flatten()
        .unwrap_or_default();
    if description.manifest.blocks.is_empty() {
        let inherited = replaced.blocks.iter().filter(|kind| is_parsers(kind.level, &kind.name));
        description.manifest.blocks.extend(inherited.cloned());
    }
    Ok((description.into(), replaced))
}

/// The manifest of a component that is at hand, for a hook that is not to be loaded.
pub fn manifest_of(source: &Source) -> Option<Manifest> {
    let bytes = match source {
        Source::Builtin(name) => builtin(name).ok()?,
        Source::File(path) => read_file(path).ok()?,
        Source::Bytes(bytes) => bytes.clone(),
        Source::Oci(_) => return None,
    };
    Some(Description::of(&bytes, &grant_syntax()).ok()?.manifest)
}

pub fn builtin(name: &str) -> Result<Bytes, String> {
    Ok(Bytes::from_static(find_builtin(name)?.component))
}

fn find_builtin(name: &str) -> Result<&'static Builtin, String> {
    BUILTINS.iter().find(|builtin| builtin.name == name).ok_or_else(|| {
        let names: Vec<_> = BUILTINS.iter().map(|builtin| builtin.name).collect();
        format!("no such hook ships with Piton; use one of {}", names.join(", "))
    })
}

pub fn read_file(path: &Path) -> Result<Bytes, String> {
    let file = path.metadata().map_err(|error| error.to_string())?;
    if file.is_dir() {
        return Err("it is a folder; name the component in it, such as hook.wasm".into());
    } else if !file.is_file() || file.len() > MAX_COMPONENT_BYTES {
        return Err(format!("it must be a file of at most {} MiB", MAX_COMPONENT_BYTES >> 20));
    }
    std::fs::read(path).map(Bytes::from).map_err(|error| error.to_string())
}
