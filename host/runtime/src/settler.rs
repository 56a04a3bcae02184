//! Repeats each cleanup that is due until it succeeds. Each has a loop of its own.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::select_all;
use futures::stream::FuturesUnordered;
use piton_os::sync::uninterrupted;
use piton_volumes::Wake;

use crate::answer::{Answer, Fault};
use crate::attempt::{attempt, report};
use crate::call::Request;
use crate::debt::{Debt, Due};
use crate::dispatcher::Dispatcher;
use crate::ledger::{Assignment, Attempt};
use crate::limits::MIN_DELAY;
use crate::point::Point;
use crate::subject::Subject;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// How long to leave a cleanup that has not succeeded, and what may end that sooner.
pub struct Pause {
    pub delay: Duration,
    pub wakes: Vec<Wake>,
}

/// The loop of every debt and every claim. `attempt` is told how many came before it.
pub async fn repeat_until_settled<F>(mut attempt: impl FnMut(u32) -> F)
where
    F: Future<Output = Result<(), Pause>>,
{
    let mut failures = 0;
    while let Err(Pause { delay, mut wakes }) = attempt(failures).await {
        wakes.push(Box::pin(tokio::time::sleep(delay.max(MIN_DELAY))));
        select_all(wakes).await;
        failures = failures.saturating_add(1);
    }
}

/// Runs until the node shuts down.
pub async fn settle_debts(dispatcher: Arc<Dispatcher>) {
    let (ledger, mut loops) = (&dispatcher.registry.services().debts, FuturesUnordered::new());
    loop {
        tokio::select! {
            biased;
            Some(assignment) = ledger.next_assignment() => loops.push(work_on(&dispatcher, assignment)),
            Some(()) = loops.next() => {}
        }
    }
}

fn work_on(
    dispatcher: &Arc<Dispatcher>,
    Assignment { debt, changed }: Assignment,
) -> impl Future<Output = ()> + use<> {
    let dispatcher = dispatcher.clone();
    let alloc = dispatcher.registry.services().debts.alloc_of(&debt);
    // A first attempt at what was due at once is a call in the background: it keeps its order, and
    // an agent that shuts down waits for it.
    let in_order = alloc.filter(|_| debt.due == Due::Now);
    let mut place =
        in_order.and_then(|alloc| alloc.background.join(&debt.hook, Point::Settle).ok());
    let mut tracked = Some(dispatcher.background.token());
    repeat_until_settled(move |_| {
        let (dispatcher, debt, changed) = (dispatcher.clone(), debt.clone(), changed.clone());
        let (mut place, tracked) = (place.take(), tracked.take());
        uninterrupted(async move {
            let _tracked = tracked;
            if let Some(place) = &mut place {
                place.turn().await;
            }
            let reloaded = dispatcher.registry.changed();
            settle(&dispatcher, &debt).await.map_err(|mut pause| {
                pause
                    .wakes
                    .extend([Box::pin(reloaded) as Wake, Box::pin(changed.notified_owned())]);
                pause
            })
        })
    })
}

/// Makes one attempt at a debt, if it is still due.
pub async fn settle(dispatcher: &Arc<Dispatcher>, debt: &Debt) -> Result<(), Pause> {
    let (registry, services) = (&dispatcher.registry, dispatcher.registry.services());
    let Some(Attempt { status, alloc }) = services.debts.begin_attempt(debt) else { return Ok(()) };
    let backoff =
        FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(status.attempts)).min(LONGEST_PAUSE);
    let Some(hook) = registry.debtor(&debt.hook) else {
        let why =
            format!("hook \"{}\" cannot be loaded; install it again, or write this off", debt.hook);
        services.debts.note_failure(debt, why);
        return Err(Pause { delay: LONGEST_PAUSE, wakes: Vec::new() });
    };
    let request = dispatcher.request(Point::Settle, &Subject::Debt(status.debt, alloc));
    let request = Request { attempt: status.attempts, ..request };
    let (why, pause) = match attempt(services, &hook, &request).await {
        Answer::Done(_) => {
            services.debts.remove(debt);
            return Ok(());
        }
        Answer::Retry { reason, delay, wakes } => (reason, Pause { delay, wakes }),
        Answer::Failed(fault) => {
            let why = fault.cause.clone();
            if status.last_error.as_ref() != Some(&why) {
                let cause = format!("{}: {why}", debt.name);
                report(services, &hook, &request, Fault { cause, ..fault });
            }
            (why, Pause { delay: backoff, wakes: Vec::new() })
        }
    };
    services.debts.note_failure(debt, why);
    Err(pause)
}
