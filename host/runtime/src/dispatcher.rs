//! Calls the hooks of a point in order, waits when they ask to, and keeps what they produce.

use std::future::pending;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::StreamExt;
use futures::future::{BoxFuture, maybe_done};
use futures::stream::FuturesUnordered;
use piton_spec::hook::OnFailure;
use piton_spec::units::format_duration;
use piton_state::report::Spans;
use piton_volumes::Caller;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use crate::answer::{Answer, Fault};
use crate::attempt::{Failure, FailureKind, attempt, report};
use crate::call::Request;
use crate::capability::csi;
use crate::hook::Hook;
use crate::limits::MIN_DELAY;
use crate::nested::NestedPoints;
use crate::point::Point;
use crate::registry::Registry;
use crate::subject::Subject;

/// How long a shutdown waits for the calls in the background.
const BACKGROUND_TIMEOUT: Duration = Duration::from_secs(30);

/// Resolves when the caller no longer wants to wait. It may be polled again after that.
type GiveUp<'a> = Pin<&'a mut (dyn Future<Output = ()> + Send)>;

/// The futures of its methods may be dropped at any moment, which is how a stop ends a call.
pub struct Dispatcher {
    pub(crate) registry: Arc<Registry>,
    pub(crate) background: TaskTracker,
}

impl Dispatcher {
    pub fn new(registry: Arc<Registry>) -> Arc<Self> {
        Arc::new(Self { registry, background: TaskTracker::new() })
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
        match self.registry.hooks_for(point, subject) {
            hooks if hooks.is_empty() => Ok(()),
            hooks => self.call_these(hooks, point, subject, Box::pin(give_up)).await,
        }
    }

    /// It is boxed, so that a caller's future stays small and its crate does not compile this again.
    pub(crate) fn call_these<'a>(
        self: &'a Arc<Self>,
        hooks: Vec<Arc<Hook>>,
        point: Point,
        subject: &'a Subject,
        give_up: BoxFuture<'a, ()>,
    ) -> BoxFuture<'a, Result<(), Failure>> {
        Box::pin(async move {
            let mut give_up = pin!(maybe_done(give_up));
            for hook in hooks {
                let request = self.request(point, subject);
                if hook.definition.background && subject.alloc().is_some() {
                    self.call_in_background(hook, request);
                    continue;
                }
                let stops = point.is_setup() && hook.definition.on_failure == OnFailure::Fail;
                match self.retry(hook, request, give_up.as_mut()).await {
                    Err(failure) if stops || failure.kind == FailureKind::Abandoned => {
                        return Err(failure);
                    }
                    _ => {}
                }
            }
            Ok(())
        })
    }

    /// Repeats `postrun` for the hooks that can release claims, and says whether there are any.
    pub async fn repeat_release(self: &Arc<Self>, subject: &Subject) -> bool {
        let mut hooks = self.registry.hooks_for(Point::Postrun, subject);
        hooks.retain(|hook| csi::GRANT.is_in(&hook.definition.grants));
        let has_any = !hooks.is_empty();
        _ = self.call_these(hooks, Point::Postrun, subject, Box::pin(pending())).await;
        has_any
    }

    /// For the CSI calls of an operator's command.
    pub fn operator(&self) -> Caller {
        let credentials = Arc::new(NestedPoints { registry: self.registry.clone(), alloc: None });
        Caller { credentials, spans: Spans::default() }
    }

    /// Waits a while for the calls that run in the background.
    pub async fn finish_background(&self) {
        self.background.close();
        if tokio::time::timeout(BACKGROUND_TIMEOUT, self.background.wait()).await.is_err() {
            tracing::warn!(calls = self.background.len(), "giving up on hooks in the background");
        }
    }

    pub(crate) fn request(&self, point: Point, subject: &Subject) -> Request {
        let nested =
            NestedPoints { registry: self.registry.clone(), alloc: subject.alloc().cloned() };
        Request { nested: Some(Arc::new(nested)), ..Request::new(point, subject.clone()) }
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
                    report(self.registry.services(), &hook, &request, Fault::recoverable(cause));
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
            Point::Mutate | Point::Admit => Some(hook.definition.timeout),
            _ if !point.is_setup() || request.in_background => Some(hook.definition.cleanup_wait),
            _ => None,
        };
        let deadline = max_wait.and_then(|max_wait| Instant::now().checked_add(max_wait));
        let waiting_alloc = subject.alloc().filter(|_| !request.in_background);
        let wait = waiting_alloc.map(|alloc| alloc.journal.wait(subject.task_name()));
        let fault = loop {
            let (reason, delay, wakes) =
                match attempt(self.registry.services(), &hook, &request).await {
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
                // A reload is how an operator mends a hook that waits for the wrong thing.
                () = self.replaced(&hook, &request) => {}
            }
            request.attempt = request.attempt.saturating_add(1);
            match self.current(&hook, &request) {
                Some(current) => hook = current,
                None => return Ok(()),
            }
        };
        Err(report(self.registry.services(), &hook, &request, fault))
    }

    /// The hook that now has this one's name, if it is still to get the call.
    fn current(&self, hook: &Hook, request: &Request) -> Option<Arc<Hook>> {
        let hooks = self.registry.hooks_for(request.point, &request.subject);
        hooks.into_iter().find(|it| it.name() == hook.name())
    }

    async fn replaced(&self, hook: &Arc<Hook>, request: &Request) {
        loop {
            let changed = self.registry.changed();
            if !self.current(hook, request).is_some_and(|it| Arc::ptr_eq(&it, hook)) {
                return;
            }
            changed.await;
        }
    }
}
