//! From a `hook` block to a component that is ready to call.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use bytes::Bytes;
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;
use wasmtime::component::{Component, ComponentExportIndex, InstancePre};
use wasmtime::{bail, format_err};

use super::builtin::BUILTINS;
use super::call::HookCall;
use super::definition::{Definition, describe};
use super::grant::Need;
use super::limits::{MAX_CALLS_PER_CSI_HOOK, MAX_CALLS_PER_HOOK};
use super::point::Point;
use super::throttle::Throttle;
use super::{Hooks, compile, component};
use crate::report::{Event, EventKind};
use crate::spec::hook::{HookSpec, Source};
use crate::spec::id::HookName;
use crate::sync::blocking;

const MAX_COMPONENT_BYTES: u64 = 256 << 20;

/// How often a long compile says that it is still going.
const PROGRESS_EVERY: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct LoadError(String);

impl LoadError {
    pub(super) fn new(hook: &HookName, cause: impl std::fmt::Display) -> Self {
        Self(format!("cannot load hook \"{hook}\": {cause:#}"))
    }

    pub(super) fn engine(cause: impl std::fmt::Display) -> Self {
        Self(format!("cannot set up hooks: {cause:#}"))
    }
}

pub struct Hook {
    pub definition: Definition,
    pub stats: Stats,

    pub(super) points: BTreeMap<Point, ComponentExportIndex>,
    pub(super) instance: InstancePre<HookCall>,
    pub(super) slots: Semaphore,
    pub(super) throttle: Throttle,
}

/// Counted since the hook was loaded.
#[derive(Default)]
pub struct Stats {
    pub calls: AtomicU64,
    pub failures: AtomicU64,
    /// Calls in the background that a full queue did not take.
    pub dropped: AtomicU64,
    pub total_nanos: AtomicU64,
    pub max_nanos: AtomicU64,
}

impl Hook {
    pub fn name(&self) -> &HookName {
        &self.definition.name
    }

    pub fn points(&self) -> impl Iterator<Item = Point> {
        self.points.keys().copied()
    }
}

impl Hooks {
    /// Reads a block's component, and completes the block.
    pub(super) async fn read(
        &self,
        spec: HookSpec,
        source: &Source,
    ) -> Result<(Definition, Bytes), LoadError> {
        let component = match source.clone() {
            Source::Builtin(name) => builtin(&name),
            Source::File(path) => blocking(move || read_file(&path)).await,
            Source::Oci(reference) => {
                self.services.images.fetch_component(&reference).await.map_err(|it| it.to_string())
            }
            Source::Bytes(bytes) => Ok(bytes),
        };
        let component = component.map_err(|cause| {
            LoadError::new(&spec.name, format!("{}: {cause}", describe(source)))
        })?;
        let digest = hex::encode(Sha256::digest(&component));
        Ok((Definition::new(spec, source, digest), component))
    }

    /// Compiles and links a component, and proves on one instance that its points can be called.
    pub(super) async fn load(
        self: &Arc<Self>,
        definition: Definition,
        component: &Bytes,
    ) -> Result<Arc<Hook>, LoadError> {
        let (name, source) = (definition.name.clone(), definition.source.clone());
        let load = async {
            let component = self.compile(&definition, component).await?;
            let hook = Arc::new(self.link(definition, &component)?);
            self.try_out(&hook).await.map(|()| hook)
        };
        load.await.map_err(|cause| LoadError::new(&name, format!("{source}: {cause:#}")))
    }

    async fn compile(&self, definition: &Definition, bytes: &Bytes) -> wasmtime::Result<Component> {
        if let Some(twin) = self.registry.load().with_digest(&definition.digest) {
            return Ok(twin.instance.component().clone());
        }
        let (runtime, cache_dir) = (&self.runtime, &self.services.cache_dir);
        let mut compiling = pin!(compile::load(runtime, cache_dir, &definition.digest, bytes));
        let start = Instant::now();
        loop {
            if let Ok(outcome) = tokio::time::timeout(PROGRESS_EVERY, &mut compiling).await {
                return outcome;
            }
            let (size, seconds) =
                (bytesize::ByteSize(bytes.len() as u64), start.elapsed().as_secs());
            let message = format!("compiling hook {} ({size}), {seconds}s so far", definition.name);
            let event = Event::new(EventKind::Waiting, message);
            self.services
                .bus
                .publish(Arc::new(Event { hook: Some(definition.name.clone()), ..event }));
        }
    }

    fn link(&self, definition: Definition, component: &Component) -> wasmtime::Result<Hook> {
        let (engine, kind) = (&self.runtime.engine, component.component_type());
        let exports = kind.exports(engine).map(|(name, _)| name);
        let mut points = BTreeMap::new();
        for (point, export) in component::points(exports).map_err(wasmtime::Error::msg)? {
            let interface = component.get_export_index(None, export);
            let run = interface.and_then(|it| component.get_export_index(Some(&it), "run"));
            points.insert(point, run.ok_or_else(|| format_err!("its {point} has no `run`"))?);
        }
        let select = &definition.select;
        let by_volume = !select.volume.is_empty() || !select.plugin.is_empty();
        if by_volume && !points.contains_key(&Point::Credentials) {
            bail!(
                "it has no credentials point, so selecting by volume or plugin would narrow \
                 nothing; select by job or task, or use its config"
            );
        }
        let instance = self.runtime.linker.instantiate_pre(component)?;
        let imports = kind.imports(engine).map(|(name, _)| component::unversioned(name));
        let mut needs = imports.filter(|name| component::is_foreign(name)).map(Need::Interface);
        if let Some(need) = needs.find(|need| !need.is_met_by(&definition.grants)) {
            bail!("{need}");
        }
        let slots = if definition.grants.csi { MAX_CALLS_PER_CSI_HOOK } else { MAX_CALLS_PER_HOOK };
        let (slots, stats, throttle) =
            (Semaphore::new(slots), Stats::default(), Throttle::default());
        Ok(Hook { definition, stats, points, instance, slots, throttle })
    }
}

pub fn builtin(name: &str) -> Result<Bytes, String> {
    let found = BUILTINS.iter().find(|builtin| builtin.name == name);
    found.map(|builtin| Bytes::from_static(builtin.component)).ok_or_else(|| {
        let names: Vec<_> = BUILTINS.iter().map(|builtin| builtin.name).collect();
        format!("no such hook ships with Piton; use one of {}", names.join(", "))
    })
}

pub fn read_file(path: &std::path::Path) -> Result<Bytes, String> {
    let file = path.metadata().map_err(|error| error.to_string())?;
    if file.is_dir() {
        return Err("it is a folder; name the component in it, such as hook.wasm".into());
    } else if !file.is_file() || file.len() > MAX_COMPONENT_BYTES {
        return Err(format!("it must be a file of at most {} MiB", MAX_COMPONENT_BYTES >> 20));
    }
    std::fs::read(path).map(Bytes::from).map_err(|error| error.to_string())
}
