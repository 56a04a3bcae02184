//! One call of one point, on a fresh instance and within its limits.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Instant, SystemTime};

use futures::FutureExt;
use tracing::Instrument;
use wasmtime::Store;
use wasmtime::component::{ComponentExportIndex, Instance, Resource, TypedFunc};

use super::Hooks;
use super::answer::{Answer, TimedOut, answer};
use super::call::HookCall;
use super::host::{self, Error};
use super::limits::MAX_ARGUMENT_BYTES;
use super::load::Hook;
use super::point::{Argument, Point};
use super::scope::Subject;
use crate::report::Span;
use crate::spec::{Keyword, job::Job};

/// Which call this is.
#[derive(Clone, Copy)]
pub struct Attempt {
    pub number: u32,
    pub in_background: bool,
}

impl Hooks {
    /// Dropping the future ends the call. A CSI step or a commit that it began still finishes.
    pub(super) async fn invoke(
        self: &Arc<Self>,
        hook: &Arc<Hook>,
        point: Point,
        subject: &Subject,
        attempt: Attempt,
    ) -> Answer {
        let _slots = (hook.slots.acquire().await, self.runtime.slots.acquire().await);
        let (start, clock) = (SystemTime::now(), Instant::now());
        let mut store = None;
        let run = async {
            let roots = self.roots(hook, subject);
            let wasi = host::wasi::context(&roots).await?;
            let call = HookCall::new(self, hook, (point, subject), roots, wasi);
            let store = store.insert(self.store(call));
            (store.data_mut().attempt, store.data_mut().in_background) =
                (attempt.number, attempt.in_background);
            let instance = hook.instance.instantiate_async(&mut *store).await?;
            let run =
                hook.points.get(&point).ok_or_else(|| wasmtime::format_err!("no such point"))?;
            call_point(store, instance, run).await
        };
        let span = tracing::info_span!("hook", name = &**hook.name(), %point);
        let outcome = self.within_limits(hook, run).instrument(span.clone()).await;
        let (answer, children) = match store.map(Store::into_data) {
            Some(mut call) => (span.in_scope(|| answer(&mut call, outcome)), call.spans.take()),
            None => {
                let cause = outcome.err().map(|error| format!("{error:#}")).unwrap_or_default();
                (Answer::Failed { cause, detail: String::new(), recoverable: true }, Vec::new())
            }
        };

        let duration = clock.elapsed();
        let outcome = match answer {
            Answer::Done(_) => "ok",
            Answer::Retry { .. } => "retry",
            Answer::Failed { .. } => "failed",
        };
        tracing::debug!(parent: &span, ?duration, outcome, "hook call");
        let nanos = duration.as_nanos().try_into().unwrap_or(u64::MAX);
        hook.stats.calls.fetch_add(1, Relaxed);
        hook.stats.failures.fetch_add(matches!(answer, Answer::Failed { .. }).into(), Relaxed);
        hook.stats.total_nanos.fetch_add(nanos, Relaxed);
        hook.stats.max_nanos.fetch_max(nanos, Relaxed);
        if let Some(alloc) = subject.alloc() {
            let (name, hook) = (point.as_str(), Some(hook.name().clone()));
            let task = subject.task_name().cloned();
            alloc.journal.trace(Span { name, hook, task, start, duration, outcome, children });
        }
        answer
    }

    /// Instantiates a hook once, since only that checks the types of its exports.
    pub(super) async fn try_out(self: &Arc<Self>, hook: &Arc<Hook>) -> wasmtime::Result<()> {
        let _slot = self.runtime.slots.acquire().await;
        let wasi = host::wasi::context(&[]).await?;
        let call = HookCall::new(self, hook, (Point::Admit, &Subject::None), Vec::new(), wasi);
        let mut store = self.store(call);
        let instance =
            self.within_limits(hook, hook.instance.instantiate_async(&mut store)).await?;
        for (point, run) in &hook.points {
            let store = &mut store;
            let typed = match point.argument() {
                Argument::Job => typed::<Arc<Job>>(store, instance, run).map(drop),
                Argument::Alloc => typed::<host::Alloc>(store, instance, run).map(drop),
                Argument::Task => typed::<host::Task>(store, instance, run).map(drop),
                Argument::VolumeCall => typed::<host::VolumeCall>(store, instance, run).map(drop),
            };
            typed.map_err(|error| error.context(format!("its {point} has the wrong type")))?;
        }
        Ok(())
    }

    fn store(&self, call: HookCall) -> Store<HookCall> {
        let mut store = Store::new(&self.runtime.engine, call);
        store.limiter(|call| &mut call.limiter);
        store.set_hostcall_fuel(MAX_ARGUMENT_BYTES);
        store.set_epoch_deadline(1);
        store.epoch_deadline_async_yield_and_update(1);
        store
    }

    /// The deadline holds whether the guest computes or waits for the host.
    async fn within_limits<T>(
        &self,
        hook: &Hook,
        guest: impl Future<Output = wasmtime::Result<T>>,
    ) -> wasmtime::Result<T> {
        let _ticking = self.runtime.keep_time();
        let timeout = hook.definition.timeout;
        // A guest can reach panics in WASI and in an embedder's functions. They fail only its call.
        let guest = std::panic::AssertUnwindSafe(hook.throttle.run(guest)).catch_unwind();
        match tokio::time::timeout(timeout, guest).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(_)) => wasmtime::bail!("a host function that it called panicked"),
            Err(_) => Err(TimedOut(timeout).into()),
        }
    }
}

type Run<T> = TypedFunc<(Resource<T>,), (Result<(), Error>,)>;

fn typed<T: 'static>(
    store: &mut Store<HookCall>,
    instance: Instance,
    run: &ComponentExportIndex,
) -> wasmtime::Result<Run<T>> {
    instance.get_typed_func(store, run)
}

async fn call_point(
    store: &mut Store<HookCall>,
    instance: Instance,
    run: &ComponentExportIndex,
) -> wasmtime::Result<Result<(), Error>> {
    async fn call<T: Send + 'static>(
        store: &mut Store<HookCall>,
        (instance, run): (Instance, &ComponentExportIndex),
        argument: T,
    ) -> wasmtime::Result<Result<(), Error>> {
        let argument = Resource::new_borrow(store.data_mut().table.push(argument)?.rep());
        Ok(typed::<T>(store, instance, run)?.call_async(store, (argument,)).await?.0)
    }
    match store.data().subject.clone() {
        Subject::None => wasmtime::bail!("there is nothing to call it for"),
        Subject::Job(job) => call(store, (instance, run), job).await,
        Subject::Alloc(alloc) => call(store, (instance, run), alloc).await,
        Subject::Task(task, history) => call(store, (instance, run), (task, history)).await,
        Subject::VolumeCall(request, _) => call(store, (instance, run), request).await,
    }
}
