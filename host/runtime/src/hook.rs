//! A loaded hook, and one call of it: on a fresh instance, and within its limits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Instant, SystemTime};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use piton_parser::Owned;
use piton_spec::facts::NodeFacts;
use piton_spec::hook::OnFailure;
use piton_spec::id::HookName;
use piton_spec::job::{Job, Task};
use piton_state::report::{Event, EventKind, Span};
use piton_volumes::SecretsRequest;
use tokio::sync::{OnceCell, Semaphore};
use tracing::Instrument;
use wasmtime::component::{ComponentExportIndex, Instance, InstancePre, Resource, TypedFunc};
use wasmtime::{Store, bail, format_err};

use crate::answer::{Answer, Fault, TimedOut, answer};
use crate::call::{HookCall, Request, Services};
use crate::capability::extension::NotOffered;
use crate::capability::{self, StagedHandle, TaskHandle};
use crate::code::Code;
use crate::component::Description;
use crate::debt::Debt;
use crate::definition::Definition;
use crate::error::LoadError;
use crate::point::{Argument, Point};
use crate::question::Question;
use crate::subject::{AllocScope, Subject};
use crate::submission::Validation;
use crate::throttle::Throttle;
use crate::types::Error;
use crate::{capture, imports, select};

pub struct Hook {
    pub definition: Arc<Definition>,
    pub description: Arc<Description>,
    pub stats: Stats,
    code: Code,
    services: Arc<Services>,
    linked: OnceCell<Linked>,
    slots: Semaphore,
    throttle: Throttle,
}

struct Linked {
    instance: InstancePre<HookCall>,
    points: BTreeMap<Point, ComponentExportIndex>,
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
    pub(crate) fn new(
        code: Code,
        services: Arc<Services>,
        definition: Definition,
        description: Arc<Description>,
    ) -> Result<Self, LoadError> {
        let Definition { select, grants, .. } = &definition;
        let by_volume = !select.volume.is_empty() || !select.plugin.is_empty();
        let mut arguments = description.points.keys().map(|point| point.argument());
        if by_volume
            && !arguments.any(|it| matches!(it, Argument::VolumeCall | Argument::StagedVolume))
        {
            let why = "it has no credentials point and none around staging, so selecting by volume \
                       or plugin would narrow nothing; select by job or task, or use its config";
            return Err(LoadError::new(&definition.name, why));
        }
        let max_calls = capability::ALL.iter().map(|it| it.max_calls(grants)).fold(0, usize::max);
        Ok(Self {
            definition: Arc::new(definition),
            description,
            stats: Stats::default(),
            code,
            services,
            linked: OnceCell::new(),
            slots: Semaphore::new(max_calls),
            throttle: Throttle::default(),
        })
    }

    /// A config has to be checked as it is loaded, which takes the compiled hook.
    pub(crate) fn can_compile_later(&self) -> bool {
        let is_only_listed = self.services.is_offline && self.definition.has_default_grants;
        (self.description.manifest.is_conditional() || is_only_listed) && !self.has_config()
    }

    fn has_config(&self) -> bool {
        self.definition.config != "{}"
    }

    /// Does nothing if it has been compiled. A hook whose failures are ignored may lack an
    /// embedder's interface, as after a rollback: each call then fails, and says so.
    pub(crate) async fn compile(&self, bytes: Option<Bytes>) -> Result<(), LoadError> {
        match self.linked(bytes).await {
            Err(error)
                if error.lacks_interface && self.definition.on_failure == OnFailure::Ignore =>
            {
                let event = Event::new(EventKind::HookFailed, error.to_string());
                Subject::Node.report(&self.services.bus, self.name(), event);
                Ok(())
            }
            linked => linked.map(drop),
        }
    }

    /// Has the hook judge its config, once it is compiled. `owned` is for the jobs that it may try out.
    pub(crate) async fn check_config(&self, owned: Owned) -> Result<(), LoadError> {
        if !self.linked.initialized() {
            return Ok(());
        }
        let validation = Arc::new(Validation::of_config(owned));
        let checked = self.validate(validation.clone()).await.and_then(|()| {
            let findings = validation.findings.lock();
            findings
                .errors
                .iter()
                .chain(&findings.lacks)
                .next()
                .map_or(Ok(()), |(_, cause)| Err(cause.clone()))
        });
        checked.map_err(|cause| LoadError::new(self.name(), cause))
    }

    pub(crate) async fn validate(&self, validation: Arc<Validation>) -> Result<(), String> {
        if !self.has(Point::Validate) {
            return Ok(());
        }
        match self.invoke(Request::new(Point::Validate, Subject::Validation(validation))).await {
            Answer::Done(_) => Ok(()),
            Answer::Retry { reason, .. } => Err(reason),
            Answer::Failed(Fault { cause, detail, .. }) => Err(cause + &detail),
        }
    }

    pub fn name(&self) -> &HookName {
        &self.definition.name
    }

    pub fn points(&self) -> impl Iterator<Item = Point> {
        self.description.points.keys().copied()
    }

    pub fn has(&self, point: Point) -> bool {
        self.description.points.contains_key(&point)
    }

    pub(crate) fn applies(&self, point: Point, subject: &Subject) -> bool {
        // The node has no job, so neither `select` nor `only_with` has a say.
        self.has(point)
            && (matches!(subject, Subject::Node)
                || select::matches(&self.definition, &self.description.manifest, subject))
    }

    /// Whether it is called for this task, whose job has only the task's own group.
    pub fn selects(&self, job: &Job, task: &Task) -> bool {
        select::job_matches(&self.definition.select, job, Some(task))
    }

    /// Dropping the future ends the call. A CSI step or a commit that it began still finishes.
    pub(crate) fn invoke(&self, request: Request) -> BoxFuture<'_, Answer> {
        // Boxed, so that the crates above do not each compile all of wasmtime's calling code again.
        Box::pin(self.call(request))
    }

    async fn call(&self, request: Request) -> Answer {
        let linked = match self.linked(None).await {
            Ok(linked) => linked,
            Err(error) => return Answer::Failed(Fault::recoverable(error.to_string())),
        };
        let _slots = (self.slots.acquire().await, self.code.engine.slots.acquire().await);
        let (start, clock) = (SystemTime::now(), Instant::now());
        let (point, mut store) = (request.point, self.store(request));
        let mut is_prepared = false;
        let run = async {
            prepare(store.data_mut()).await?;
            is_prepared = true;
            let instance = linked.instance.instantiate_async(&mut store).await?;
            let run = linked.points.get(&point).ok_or_else(|| format_err!("no such point"))?;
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
        if let Answer::Failed(fault) = &answer {
            Box::pin(capture::keep(&mut call, &fault.cause)).await;
        }
        let outcome = match answer {
            Answer::Done(_) => "ok",
            Answer::Retry { .. } => "retry",
            Answer::Failed(_) => "failed",
        };
        tracing::debug!(parent: &span, ?duration, outcome, "hook call");
        let nanos = duration.as_nanos().try_into().unwrap_or(u64::MAX);
        if !matches!(call.subject(), Subject::Validation(it) if it.block.is_none()) {
            self.stats.calls.fetch_add(1, Relaxed);
            self.stats.failures.fetch_add(matches!(answer, Answer::Failed(_)).into(), Relaxed);
            self.stats.total_nanos.fetch_add(nanos, Relaxed);
            self.stats.max_nanos.fetch_max(nanos, Relaxed);
        }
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

    async fn linked(&self, bytes: Option<Bytes>) -> Result<&Linked, LoadError> {
        let linked = self.linked.get_or_try_init(|| Box::pin(self.link(bytes))).await;
        linked.map_err(|cause| {
            let mut error =
                LoadError::new(self.name(), format!("{}: {cause:#}", self.definition.source));
            error.lacks_interface = cause.is::<NotOffered>();
            error
        })
    }

    async fn link(&self, bytes: Option<Bytes>) -> wasmtime::Result<Linked> {
        let component = self
            .code
            .compile(&self.definition, &self.description, bytes, &self.services.bus)
            .await?;
        let mut points = BTreeMap::new();
        for (point, export) in &self.description.points {
            let interface = component.get_export_index(None, export);
            let run = interface.and_then(|it| component.get_export_index(Some(&it), "run"));
            points.insert(*point, run.ok_or_else(|| format_err!("its {point} has no `run`"))?);
        }
        let is_test = self.services.stubs.get().is_some();
        let instance =
            imports::link(&self.code.engine, &component, &self.definition.grants, is_test)?;
        let linked = Linked { instance, points };
        self.check_types(&linked).await?;
        Ok(linked)
    }

    /// Instantiates it once, since only that checks the types of its exports.
    async fn check_types(&self, linked: &Linked) -> wasmtime::Result<()> {
        let _slot = self.code.engine.slots.acquire().await;
        let store = &mut self.store(Request::new(Point::Admit, Subject::None));
        prepare(store.data_mut()).await?;
        let instance = self.within_limits(linked.instance.instantiate_async(&mut *store)).await?;
        for (point, run) in &linked.points {
            let typed = match point.argument() {
                Argument::Job => typed::<Arc<Job>>(store, instance, run).map(drop),
                Argument::Alloc => typed::<Arc<AllocScope>>(store, instance, run).map(drop),
                Argument::Task => typed::<TaskHandle>(store, instance, run).map(drop),
                Argument::VolumeCall => {
                    typed::<Arc<SecretsRequest>>(store, instance, run).map(drop)
                }
                Argument::StagedVolume => typed::<StagedHandle>(store, instance, run).map(drop),
                Argument::Validation => typed::<Arc<Validation>>(store, instance, run).map(drop),
                Argument::Node => typed::<Arc<NodeFacts>>(store, instance, run).map(drop),
                Argument::Debt => typed::<Arc<Debt>>(store, instance, run).map(drop),
                Argument::Question => typed::<Arc<Question>>(store, instance, run).map(drop),
            };
            typed.map_err(|error| error.context(format!("its {point} has the wrong type")))?;
        }
        Ok(())
    }

    fn store(&self, request: Request) -> Store<HookCall> {
        let (hook, description) = (self.definition.clone(), self.description.clone());
        self.code.engine.store(HookCall::new(self.services.clone(), hook, description, request))
    }

    /// The deadline holds whether the guest computes or waits for the host.
    async fn within_limits<T>(
        &self,
        guest: impl Future<Output = wasmtime::Result<T>>,
    ) -> wasmtime::Result<T> {
        let timeout = self.definition.timeout;
        // A guest can reach panics in WASI and in an embedder's functions. They fail only its call.
        let guest =
            std::panic::AssertUnwindSafe(self.code.engine.time_slice(&self.throttle, guest));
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
    if let Some(question) = store.data().request.question.clone() {
        return call(store, instance, run, question).await;
    }
    match store.data().subject().clone() {
        Subject::None => bail!("there is nothing to call it for"),
        Subject::Job(job) => call(store, instance, run, job).await,
        Subject::Mutation(mutation) => call(store, instance, run, mutation.job()).await,
        Subject::Validation(validation) => call(store, instance, run, validation).await,
        Subject::Node => {
            let facts = store.data().services.facts.clone();
            call(store, instance, run, facts).await
        }
        Subject::Debt(debt, _) => call(store, instance, run, debt).await,
        Subject::Staged(volume, alloc) => {
            call(store, instance, run, StagedHandle { volume, alloc }).await
        }
        Subject::Alloc(alloc) => call(store, instance, run, alloc).await,
        Subject::Task(scope, history) => {
            call(store, instance, run, TaskHandle { scope, history }).await
        }
        Subject::VolumeCall(request, _) => call(store, instance, run, request).await,
    }
}
