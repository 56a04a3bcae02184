//! Calls the hooks of a point in order, waits when they ask to, and keeps what they produce.

use std::future::pending;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::{BoxFuture, maybe_done};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use piton_os::sync::backoff;
use piton_spec::hook::OnFailure;
use piton_spec::id::HookName;
use piton_spec::secret::Secrets;
use piton_spec::units::format_duration;
use piton_state::report::{Bus, Event, EventKind, Spans};
use piton_volumes::{Caller, Credentials, SecretsRequest, VolumeError};
use tokio::time::Instant;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use crate::answer::{Answer, Fault};
use crate::call::{Effects, Request};
use crate::capability::{csi, overrides};
use crate::hook::Hook;
use crate::point::Point;
use crate::registry::Registry;
use crate::subject::{AllocScope, Subject};

/// The shortest pause before a retry or a tick, so that no hook keeps the agent spinning.
const MIN_DELAY: Duration = Duration::from_millis(1);

/// How long a shutdown waits for the calls in the background.
const BACKGROUND_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, thiserror::Error)]
#[error("hook \"{hook}\" failed at {point}: {cause}")]
pub struct Failure {
    pub hook: HookName,
    pub point: Point,
    pub cause: String,
    pub kind: FailureKind,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FailureKind {
    /// Trying again cannot help.
    Fatal,
    Recoverable,
    /// The hook was still waiting when the caller gave up. `cause` is what it waited for. This
    /// alone is not reported as an event.
    Abandoned,
}

/// Resolves when the caller no longer wants to wait. It may be polled again after that.
type GiveUp<'a> = Pin<&'a mut (dyn Future<Output = ()> + Send)>;

/// The futures of its methods may be dropped at any moment, which is how a stop ends a call.
pub struct Dispatcher {
    registry: Arc<Registry>,
    bus: Bus,
    background: TaskTracker,
}

impl Dispatcher {
    pub fn new(registry: Arc<Registry>, bus: Bus) -> Arc<Self> {
        Arc::new(Self { registry, bus, background: TaskTracker::new() })
    }

    /// Calls a point's hooks. A setup point stops at the first failure that is not to be ignored.
    /// Any other point calls every hook, and does not fail.
    pub async fn call(self: &Arc<Self>, point: Point, subject: &Subject) -> Result<(), Failure> {
        self.call_until(point, subject, pending()).await
    }

    /// As [`Dispatcher::call`], but a hook that answers "retry" is abandoned, with the hooks after
    /// it, once `give_up` has resolved. That is first polled when some hook first waits.
    pub async fn call_until(
        self: &Arc<Self>,
        point: Point,
        subject: &Subject,
        give_up: impl Future<Output = ()> + Send,
    ) -> Result<(), Failure> {
        let mut give_up = pin!(maybe_done(give_up));
        for hook in self.registry.hooks_for(point, subject) {
            let request = self.request(point, subject);
            if hook.definition.background && subject.alloc().is_some() {
                self.call_in_background(hook, request);
                continue;
            }
            let stops = point.is_setup() && hook.definition.on_failure == OnFailure::Fail;
            match Box::pin(self.retry(hook, request, give_up.as_mut())).await {
                Err(failure) if stops || failure.kind == FailureKind::Abandoned => {
                    return Err(failure);
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Repeats `postrun` for the hooks that can release claims, and says whether there are any.
    pub async fn repeat_release(self: &Arc<Self>, subject: &Subject) -> bool {
        let mut hooks = self.registry.hooks_for(Point::Postrun, subject);
        hooks.retain(|hook| csi::GRANT.is_in(&hook.definition.grants));
        for hook in &hooks {
            let request = self.request(Point::Postrun, subject);
            _ = self.retry(hook.clone(), request, pin!(pending())).await;
        }
        !hooks.is_empty()
    }

    /// Makes one hook's tick, and returns when to repeat it if it did not succeed. It never waits,
    /// so that it holds up no other hook's tick.
    pub async fn tick(self: &Arc<Self>, hook: &Hook, subject: &Subject) -> Option<Duration> {
        let request = self.request(Point::Tick, subject);
        match self.attempt(hook, request.clone()).await {
            Answer::Done(_) => None,
            Answer::Retry { delay, .. } => Some(delay.max(MIN_DELAY)),
            Answer::Failed(fault) => {
                self.report(hook, &request, fault);
                Some(backoff(u32::MAX))
            }
        }
    }

    /// For the CSI calls of an operator's command.
    pub fn operator(self: &Arc<Self>) -> Caller {
        Caller { credentials: self.credentials(None), spans: Spans::default() }
    }

    /// Waits a while for the calls that run in the background.
    pub async fn finish_background(&self) {
        self.background.close();
        if tokio::time::timeout(BACKGROUND_TIMEOUT, self.background.wait()).await.is_err() {
            tracing::warn!(calls = self.background.len(), "giving up on hooks in the background");
        }
    }

    fn credentials(self: &Arc<Self>, alloc: Option<Arc<AllocScope>>) -> Arc<dyn Credentials> {
        Arc::new(HookCredentials { dispatcher: self.clone(), alloc })
    }

    fn request(self: &Arc<Self>, point: Point, subject: &Subject) -> Request {
        let credentials = Some(self.credentials(subject.alloc().cloned()));
        Request { credentials, ..Request::new(point, subject.clone()) }
    }

    fn call_in_background(self: &Arc<Self>, hook: Arc<Hook>, request: Request) {
        let Some(alloc) = request.subject.alloc() else { return };
        match alloc.background.join(hook.name(), request.point) {
            Ok(mut place) => {
                let (this, request) = (self.clone(), Request { in_background: true, ..request });
                let call = async move {
                    place.turn().await;
                    _ = this.retry(hook, request, pin!(pending())).await;
                };
                self.background.spawn(call.in_current_span());
            }
            Err(dropped) => {
                hook.stats.dropped.fetch_add(1, Relaxed);
                if dropped.is_power_of_two() {
                    let cause = format!("it cannot keep up, and has missed {dropped} call(s)");
                    self.report(&hook, &request, Fault::recoverable(cause));
                }
            }
        }
    }

    /// Calls one hook until it succeeds or fails.
    async fn retry(
        &self,
        mut hook: Arc<Hook>,
        mut request: Request,
        mut give_up: GiveUp<'_>,
    ) -> Result<(), Failure> {
        let (point, subject) = (request.point, request.subject.clone());
        let max_wait = match point {
            Point::Shutdown => Some(Duration::ZERO),
            // The operator's command is waiting.
            Point::Admit => Some(hook.definition.timeout),
            _ if !point.is_setup() || request.in_background => Some(hook.definition.cleanup_wait),
            _ => None,
        };
        let deadline = max_wait.and_then(|max_wait| Instant::now().checked_add(max_wait));
        let waiting_alloc = subject.alloc().filter(|_| !request.in_background);
        let wait = waiting_alloc.map(|alloc| alloc.journal.wait(subject.task_name()));
        let fault = loop {
            let (reason, delay, wakes) = match self.attempt(&hook, request.clone()).await {
                Answer::Done(_) => return Ok(()),
                Answer::Failed(fault) => break fault,
                Answer::Retry { reason, delay, wakes } => (reason, delay, wakes),
            };
            if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                let waited = format_duration(max_wait.unwrap_or_default());
                break Fault::recoverable(format!("still waiting after {waited}: {reason}"));
            }
            let cause = format!("{}: {reason}", hook.name());
            wait.iter().for_each(|wait| wait.show(cause.clone()));
            let due = Instant::now() + delay.max(MIN_DELAY);
            let mut wakes: FuturesUnordered<_> = wakes.into_iter().collect();
            wakes.push(Box::pin(tokio::time::sleep_until(deadline.map_or(due, |it| it.min(due)))));
            tokio::select! {
                biased;
                () = &mut give_up => {
                    let (hook, kind) = (hook.name().clone(), FailureKind::Abandoned);
                    return Err(Failure { hook, point, cause, kind });
                }
                _ = wakes.next() => {}
            }
            request.attempt = request.attempt.saturating_add(1);
            // A reload is how an operator mends a hook that waits for the wrong thing.
            let mut hooks = self.registry.hooks_for(point, &subject).into_iter();
            match hooks.find(|it| it.name() == hook.name()) {
                Some(current) => hook = current,
                None => return Ok(()),
            }
        };
        Err(self.report(&hook, &request, fault))
    }

    /// Calls a hook once, and applies its effects if it succeeds.
    async fn attempt(&self, hook: &Hook, request: Request) -> Answer {
        let subject = request.subject.clone();
        match hook.invoke(request).await {
            Answer::Done(effects) => match apply(hook, &subject, effects).await {
                Ok(()) => Answer::Done(Effects::default()),
                Err(fault) => Answer::Failed(fault),
            },
            other => other,
        }
    }

    fn report(&self, hook: &Hook, request: &Request, fault: Fault) -> Failure {
        let Fault { cause, detail, recoverable } = fault;
        let kind = if recoverable { FailureKind::Recoverable } else { FailureKind::Fatal };
        let failure = Failure { hook: hook.name().clone(), point: request.point, cause, kind };
        let event = Event::new(EventKind::HookFailed, format!("{failure}{detail}"));
        request.subject.report(&self.bus, hook.name(), event);
        failure
    }
}

/// Applies all of a successful call's effects, or none.
async fn apply(hook: &Hook, subject: &Subject, effects: Effects) -> Result<(), Fault> {
    let task = subject.task().map(|task| &task.live);
    let outputs = task
        .filter(|_| !effects.outputs.is_empty())
        .map(|task| overrides::merge(task.outputs(), effects.outputs, &hook.definition.grants));
    let outputs = outputs.transpose().map_err(Fault::fatal)?;
    if let (Some(state), Some(alloc)) = (effects.state, subject.alloc()) {
        let saved = alloc.resources.set_state(hook.name(), subject.task_name(), state).await;
        saved.map_err(|error| Fault::recoverable(error.to_string()))?;
    }
    if let Some(task) = task {
        outputs.into_iter().for_each(|outputs| task.set_outputs(outputs));
        effects.tick.iter().for_each(|delay| task.request_tick(hook.name(), MIN_DELAY.max(*delay)));
    }
    Ok(())
}

/// The `credentials` point, as the CSI client asks for it.
struct HookCredentials {
    dispatcher: Arc<Dispatcher>,
    alloc: Option<Arc<AllocScope>>,
}

impl Credentials for HookCredentials {
    /// Nothing waits here, since the volume is locked: the step that needed the secrets is retried.
    fn supply(&self, call: SecretsRequest) -> BoxFuture<'_, Result<Secrets, VolumeError>> {
        let subject = Subject::VolumeCall(Arc::new(call), self.alloc.clone());
        let request = Request::new(Point::Credentials, subject);
        let supply = async move {
            let mut secrets = Secrets::new();
            for hook in self.dispatcher.registry.hooks_for(request.point, &request.subject) {
                let failure = match hook.invoke(request.clone()).await {
                    Answer::Done(effects) => {
                        secrets.extend(effects.credentials);
                        continue;
                    }
                    Answer::Retry { reason, .. } => {
                        return Err(VolumeError::Busy(format!("{}: {reason}", hook.name()), None));
                    }
                    Answer::Failed(fault) => self.dispatcher.report(&hook, &request, fault),
                };
                match (hook.definition.on_failure, failure.kind) {
                    (OnFailure::Ignore, _) => {}
                    (_, FailureKind::Fatal) => {
                        return Err(VolumeError::Refused(failure.to_string()));
                    }
                    _ => return Err(VolumeError::Busy(failure.to_string(), None)),
                }
            }
            Ok(secrets)
        };
        supply.boxed()
    }
}
