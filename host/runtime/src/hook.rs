//! A loaded hook, and one call of it: on a fresh instance, and within its limits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Instant, SystemTime};

use futures::FutureExt;
use piton_spec::id::HookName;
use piton_spec::job::{Job, Task};
use piton_state::report::Span;
use piton_volumes::SecretsRequest;
use tokio::sync::Semaphore;
use tracing::Instrument;
use wasmtime::component::{
    Component, ComponentExportIndex, Instance, InstancePre, Resource, TypedFunc,
};
use wasmtime::{Store, bail, format_err};

use crate::answer::{Answer, Fault, TimedOut, answer};
use crate::call::{HookCall, Request, Services};
use crate::capability::{self, TaskHandle};
use crate::definition::Definition;
use crate::engine::Engine;
use crate::point::{Argument, Point};
use crate::subject::{AllocScope, Subject};
use crate::throttle::Throttle;
use crate::types::Error;
use crate::{component, select};

pub struct Hook {
    pub definition: Arc<Definition>,
    pub stats: Stats,
    engine: Arc<Engine>,
    services: Arc<Services>,
    points: BTreeMap<Point, ComponentExportIndex>,
    instance: InstancePre<HookCall>,
    slots: Semaphore,
    throttle: Throttle,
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
    /// Links a component, and proves on one instance that its points can be called.
    pub(crate) async fn new(
        engine: Arc<Engine>,
        services: Arc<Services>,
        definition: Definition,
        component: &Component,
    ) -> wasmtime::Result<Self> {
        let kind = component.component_type();
        let exports = kind.exports(component.engine()).map(|(name, _)| name);
        let mut points = BTreeMap::new();
        for (point, export) in component::points(exports).map_err(wasmtime::Error::msg)? {
            let interface = component.get_export_index(None, export);
            let run = interface.and_then(|it| component.get_export_index(Some(&it), "run"));
            points.insert(point, run.ok_or_else(|| format_err!("its {point} has no `run`"))?);
        }
        let Definition { select, grants, .. } = &definition;
        let by_volume = !select.volume.is_empty() || !select.plugin.is_empty();
        if by_volume && !points.contains_key(&Point::Credentials) {
            bail!(
                "it has no credentials point, so selecting by volume or plugin would narrow \
                 nothing; select by job or task, or use its config"
            );
        }
        let instance = engine.linker.instantiate_pre(component)?;
        for (import, _) in kind.imports(component.engine()) {
            let mut capabilities = capability::ALL.iter();
            capabilities
                .try_for_each(|it| it.check_import(component::unversioned(import), grants))
                .map_err(wasmtime::Error::msg)?;
        }
        let max_calls = capability::ALL.iter().map(|it| it.max_calls(grants)).fold(0, usize::max);
        let hook = Self {
            definition: Arc::new(definition),
            stats: Stats::default(),
            engine,
            services,
            points,
            instance,
            slots: Semaphore::new(max_calls),
            throttle: Throttle::default(),
        };
        hook.check_types().await?;
        Ok(hook)
    }

    pub fn name(&self) -> &HookName {
        &self.definition.name
    }

    pub fn points(&self) -> impl Iterator<Item = Point> {
        self.points.keys().copied()
    }

    pub fn has(&self, point: Point) -> bool {
        self.points.contains_key(&point)
    }

    /// Whether it is called for this task, whose job has only the task's own group.
    pub fn selects(&self, job: &Job, task: &Task) -> bool {
        select::job_matches(&self.definition.select, job, Some(task))
    }

    /// Dropping the future ends the call. A CSI step or a commit that it began still finishes.
    pub(crate) async fn invoke(&self, request: Request) -> Answer {
        let _slots = (self.slots.acquire().await, self.engine.slots.acquire().await);
        let (start, clock) = (SystemTime::now(), Instant::now());
        let (point, mut store) = (request.point, self.store(request));
        let mut is_prepared = false;
        let run = async {
            prepare(store.data_mut()).await?;
            is_prepared = true;
            let instance = self.instance.instantiate_async(&mut store).await?;
            let run = self.points.get(&point).ok_or_else(|| format_err!("no such point"))?;
            call_point(&mut store, instance, run).await
        };
        let span = tracing::info_span!("hook", name = &**self.name(), %point);
        let outcome = self.within_limits(run).instrument(span.clone()).await;
        let mut call = store.into_data();
        let answer = match outcome {
            Err(error) if !is_prepared => Answer::Failed(Fault::recoverable(format!("{error:#}"))),
            outcome => span.in_scope(|| answer(&mut call, outcome)),
        };

        let duration = clock.elapsed();
        let outcome = match answer {
            Answer::Done(_) => "ok",
            Answer::Retry { .. } => "retry",
            Answer::Failed(_) => "failed",
        };
        tracing::debug!(parent: &span, ?duration, outcome, "hook call");
        let nanos = duration.as_nanos().try_into().unwrap_or(u64::MAX);
        self.stats.calls.fetch_add(1, Relaxed);
        self.stats.failures.fetch_add(matches!(answer, Answer::Failed(_)).into(), Relaxed);
        self.stats.total_nanos.fetch_add(nanos, Relaxed);
        self.stats.max_nanos.fetch_max(nanos, Relaxed);
        if let Some(alloc) = call.subject().alloc() {
            alloc.journal.trace(Span {
                name: point.into(),
                hook: Some(self.name().clone()),
                task: call.subject().task_name().cloned(),
                start,
                duration,
                outcome,
                children: call.spans.take(),
            });
        }
        answer
    }

    /// Instantiates it once, since only that checks the types of its exports.
    async fn check_types(&self) -> wasmtime::Result<()> {
        let _slot = self.engine.slots.acquire().await;
        let store = &mut self.store(Request::new(Point::Admit, Subject::None));
        prepare(store.data_mut()).await?;
        let instance = self.within_limits(self.instance.instantiate_async(&mut *store)).await?;
        for (point, run) in &self.points {
            let typed = match point.argument() {
                Argument::Job => typed::<Arc<Job>>(store, instance, run).map(drop),
                Argument::Alloc => typed::<Arc<AllocScope>>(store, instance, run).map(drop),
                Argument::Task => typed::<TaskHandle>(store, instance, run).map(drop),
                Argument::VolumeCall => {
                    typed::<Arc<SecretsRequest>>(store, instance, run).map(drop)
                }
            };
            typed.map_err(|error| error.context(format!("its {point} has the wrong type")))?;
        }
        Ok(())
    }

    fn store(&self, request: Request) -> Store<HookCall> {
        self.engine.store(HookCall::new(self.services.clone(), self.definition.clone(), request))
    }

    /// The deadline holds whether the guest computes or waits for the host.
    async fn within_limits<T>(
        &self,
        guest: impl Future<Output = wasmtime::Result<T>>,
    ) -> wasmtime::Result<T> {
        let timeout = self.definition.timeout;
        // A guest can reach panics in WASI and in an embedder's functions. They fail only its call.
        let guest = std::panic::AssertUnwindSafe(self.engine.time_slice(&self.throttle, guest));
        match tokio::time::timeout(timeout, guest.catch_unwind()).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(_)) => bail!("a host function that it called panicked"),
            Err(_) => Err(TimedOut(timeout).into()),
        }
    }
}

async fn prepare(call: &mut HookCall) -> wasmtime::Result<()> {
    for capability in capability::ALL {
        capability.prepare(call).await?;
    }
    Ok(())
}

type PointFunction<T> = TypedFunc<(Resource<T>,), (Result<(), Error>,)>;

fn typed<T: 'static>(
    store: &mut Store<HookCall>,
    instance: Instance,
    run: &ComponentExportIndex,
) -> wasmtime::Result<PointFunction<T>> {
    instance.get_typed_func(store, run)
}

async fn call_point(
    store: &mut Store<HookCall>,
    instance: Instance,
    run: &ComponentExportIndex,
) -> wasmtime::Result<Result<(), Error>> {
    async fn call<T: Send + 'static>(
        store: &mut Store<HookCall>,
        instance: Instance,
        run: &ComponentExportIndex,
        argument: T,
    ) -> wasmtime::Result<Result<(), Error>> {
        let argument = Resource::new_borrow(store.data_mut().table.push(argument)?.rep());
        Ok(typed::<T>(store, instance, run)?.call_async(store, (argument,)).await?.0)
    }
    match store.data().subject().clone() {
        Subject::None => bail!("there is nothing to call it for"),
        Subject::Job(job) => call(store, instance, run, job).await,
        Subject::Alloc(alloc) => call(store, instance, run, alloc).await,
        Subject::Task(scope, history) => {
            call(store, instance, run, TaskHandle { scope, history }).await
        }
        Subject::VolumeCall(request, _) => call(store, instance, run, request).await,
    }
}
