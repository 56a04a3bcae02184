//! From a `hook` block to a hook that is ready to call.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use piton_image::Images;
use piton_os::Draft;
use piton_os::sync::blocking;
use piton_spec::hook::{HookSpec, Source};
use piton_state::report::{Event, EventKind};
use sha2::{Digest, Sha256};
use wasmtime::component::Component;

use crate::builtin::BUILTINS;
use crate::call::Services;
use crate::definition::{Definition, describe};
use crate::engine::Engine;
use crate::error::LoadError;
use crate::hook::Hook;

const MAX_COMPONENT_BYTES: u64 = 256 << 20;

/// How often a long compile says that it is still going.
const PROGRESS_EVERY: Duration = Duration::from_secs(2);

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
    ) -> Result<(Definition, Bytes), LoadError> {
        let component = match source.clone() {
            Source::Builtin(name) => builtin(&name),
            Source::File(path) => blocking(move || read_file(&path)).await,
            Source::Oci(reference) => {
                self.images.fetch_component(&reference).await.map_err(|it| it.to_string())
            }
            Source::Bytes(bytes) => Ok(bytes),
        };
        let component = component.map_err(|cause| {
            LoadError::new(&spec.name, format!("{}: {cause}", describe(source)))
        })?;
        let digest = hex::encode(Sha256::digest(&component));
        Ok((Definition::new(spec, source, digest), component))
    }

    /// Loads a component, and keeps a copy of it for [`Loader::load_kept`].
    pub(crate) async fn load(
        &self,
        definition: Definition,
        bytes: Bytes,
    ) -> Result<Arc<Hook>, LoadError> {
        let (name, source) = (definition.name.clone(), definition.source.clone());
        let copy = self.copy_of(&definition);
        let load = async {
            let component = self.compile(&definition, &bytes).await?;
            Hook::new(self.engine.clone(), self.services.clone(), definition, &component).await
        };
        let hook =
            load.await.map_err(|cause| LoadError::new(&name, format!("{source}: {cause:#}")))?;
        let keep =
            move || if copy.exists() { Ok(()) } else { Draft::new(&copy)?.with(&bytes)?.finish() };
        blocking(keep).await.map_err(|cause| LoadError::new(&name, cause))?;
        Ok(Arc::new(hook))
    }

    /// Loads a hook that was installed before, whose source may be gone.
    pub(crate) async fn load_kept(&self, definition: &Definition) -> Result<Arc<Hook>, LoadError> {
        let bytes = read_file(&self.copy_of(definition))
            .map_err(|cause| LoadError::new(&definition.name, cause))?;
        self.load(definition.clone(), bytes).await
    }

    /// Removes the copies of all other components, and their machine code unless its cache is
    /// shared with other agents.
    pub(crate) fn remove_files_except(&self, digests: &BTreeSet<&str>) {
        for file in std::fs::read_dir(&self.components_dir).into_iter().flatten().flatten() {
            let name = file.file_name();
            let digest = name.to_str().and_then(|name| name.get(..64));
            if digest.is_none_or(|digest| !digests.contains(digest)) {
                _ = std::fs::remove_file(file.path());
            }
        }
    }

    fn copy_of(&self, definition: &Definition) -> PathBuf {
        self.components_dir.join(format!("{}.wasm", definition.digest))
    }

    async fn compile(&self, definition: &Definition, bytes: &Bytes) -> wasmtime::Result<Component> {
        let mut compiling = pin!(self.engine.compile(&self.cache_dir, &definition.digest, bytes));
        let start = Instant::now();
        loop {
            if let Ok(outcome) = tokio::time::timeout(PROGRESS_EVERY, &mut compiling).await {
                return outcome;
            }
            let size = bytesize::ByteSize(bytes.len() as u64);
            let (name, seconds) = (&definition.name, start.elapsed().as_secs());
            let message = format!("compiling hook {name} ({size}), {seconds}s so far");
            let event =
                Event { hook: Some(name.clone()), ..Event::new(EventKind::Waiting, message) };
            self.services.bus.publish(Arc::new(event));
        }
    }
}

pub fn builtin(name: &str) -> Result<Bytes, String> {
    let found = BUILTINS.iter().find(|builtin| builtin.name == name);
    found.map(|builtin| Bytes::from_static(builtin.component)).ok_or_else(|| {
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
