//! Makes the ticks that hooks have asked for, at any scope.

use std::future::pending;
use std::sync::Arc;

use futures::future::select_all;
use piton_os::sync::backoff;

use crate::answer::Answer;
use crate::attempt::{attempt, report};
use crate::dispatcher::Dispatcher;
use crate::hook::Hook;
use crate::point::Point;
use crate::subject::Subject;
use crate::wakes::{Pending, WakeRequest, Wakes};

/// Serves one task's, allocation's or node's wakes, a call at a time. It sleeps while there is none.
pub async fn tick(
    dispatcher: &Arc<Dispatcher>,
    point: Point,
    wakes: &Wakes,
    subject: impl Fn() -> Subject,
) -> ! {
    loop {
        wakes.until_any().await;
        // It is boxed only now, since what has no wake should not carry it.
        Box::pin(tick_once(dispatcher, point, wakes, &subject)).await;
    }
}

/// Also gives each hook a first tick as it is loaded, unless it waits for one from before a restart.
pub async fn tick_node(dispatcher: Arc<Dispatcher>) {
    let (registry, point) = (&dispatcher.registry, Point::NodeTick);
    let wakes = &registry.services().node_wakes;
    let greet = async {
        let mut known = registry.list();
        known.retain(|hook| wakes.pending(hook.name()).is_some());
        loop {
            let (changed, hooks) = (registry.changed(), registry.hooks_for(point, &Subject::Node));
            for hook in hooks.iter().filter(|it| known.iter().all(|old| !Arc::ptr_eq(old, it))) {
                wakes.request(
                    hook.name(),
                    WakeRequest::after(Default::default()),
                    tokio::time::Instant::now(),
                );
            }
            known = hooks;
            changed.await;
        }
    };
    tokio::select! { biased; () = greet => {} never = tick(&dispatcher, point, wakes, || Subject::Node) => never }
}

/// Makes the next tick that falls due, unless the hooks or their requests change first.
async fn tick_once(
    dispatcher: &Arc<Dispatcher>,
    point: Point,
    wakes: &Wakes,
    subject: impl Fn() -> Subject,
) {
    let registry = &dispatcher.registry;
    let (requested, reloaded) = (wakes.next_request(), registry.changed());
    // The tick of a hook that is off waits for it to come back.
    let hooks = registry.list().into_iter().filter(|hook| hook.has(point));
    let hooks = hooks.filter(|hook| point == Point::NodeTick || hook.applies(point, &subject()));
    let mut wanted: Vec<_> =
        hooks.filter_map(|hook| Some((wakes.pending(hook.name())?, hook))).collect();
    // The oldest request comes first, so that a busy hook starves no other.
    wanted.sort_by_key(|(pending, _)| pending.made);
    let due = async {
        match wanted.is_empty() {
            true => pending().await,
            false => select_all(wanted.iter().map(|(pending, _)| Box::pin(pending.due()))).await.1,
        }
    };
    let at = tokio::select! { biased; at = due => at, () = requested => return, () = reloaded => return };
    let (served, hook) = &wanted[at];
    if wakes.pending(hook.name()).is_some_and(|latest| Arc::ptr_eq(&latest, served)) {
        call(dispatcher, point, wakes, subject(), hook, served).await;
    }
}

/// It never waits, so that it holds up no other hook's tick.
async fn call(
    dispatcher: &Arc<Dispatcher>,
    point: Point,
    wakes: &Wakes,
    subject: Subject,
    hook: &Hook,
    served: &Arc<Pending>,
) {
    let (request, services) = (dispatcher.request(point, &subject), dispatcher.registry.services());
    let again = match attempt(services, hook, &request).await {
        Answer::Done(_) => None,
        Answer::Retry { delay, wakes, .. } => {
            Some(WakeRequest { watches: wakes, ..WakeRequest::after(delay) })
        }
        Answer::Failed(fault) => {
            report(services, hook, &request, fault);
            Some(WakeRequest::after(backoff(u32::MAX)))
        }
    };
    wakes.finish(hook.name(), served, again);
}
