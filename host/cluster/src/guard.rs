//! Starts an allocation once that is safe, and ends it if the servers may have given it up.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use piton_driver::Lease;
use piton_lifecycle::{AllocPhase, Allocation, Stop};
use piton_spec::id::AllocId;
use piton_spec::units::format_duration;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::assignment::{is_final, is_single_writer};
use crate::context::Context;
use crate::roster::Held;

/// How long, after a reboot, an allocation that is no single writer waits for the servers' word.
const REBOOT_TIMEOUT: Duration = Duration::from_secs(10);

const FENCED: &str = "it was fenced: the node lost touch with the servers, who may give its volume to another writer";

pub async fn run(cx: Arc<Context>, held: Arc<Held>) {
    let (alloc, placement) = (&held.alloc, held.alloc.placement());
    let lease = Lease(cx.node.data_dir.lease(alloc.id()));
    match lease.time_left() {
        Some(Duration::ZERO) => alloc.fail(FENCED.into()),
        Some(_) => {}
        None => {
            tokio::select! { biased; () = alloc.until_ending() => {} () = until_it_may_start(&cx, &held, &lease) => {} }
        }
    }
    let has_lease = placement.is_fenced && lease.time_left().is_some();
    if placement.is_fenced && !has_lease {
        // It was stopped before it had a lease, so not even a poststop task may write.
        alloc.force();
    }
    alloc.start(predecessors(&cx, alloc), || ());
    tokio::select! {
        biased;
        () = alloc.reached(AllocPhase::Ended) => {}
        () = keep_lease(&cx, &held, &lease), if has_lease => alloc.fail(FENCED.into()),
        never = stop_when_cut_off(&cx, &held) => never,
    }
}

async fn until_it_may_start(cx: &Context, held: &Held, lease: &Lease) {
    let (alloc, placement) = (&held.alloc, held.alloc.placement());
    let wait = alloc.scope().journal.wait(None);
    if alloc.state().phase == AllocPhase::Placed {
        let earlier = held.assignment.lock().preempted.clone();
        for id in earlier.iter().chain(&placement.previous) {
            let show = || wait.show(format!("allocation {} has yet to stop", id.short()));
            match cx.roster.get(id) {
                Some(it) if it.alloc.has_ended() => {}
                Some(it) => {
                    show();
                    it.alloc.reached(AllocPhase::Ended).await;
                }
                None => until_it_ends_elsewhere(cx, id, show).await,
            }
        }
    }
    if follows_a_reboot(alloc) && !cx.standing().is_synced {
        wait.show("the servers have yet to confirm that it is still to run".into());
        let longest_wait =
            if is_single_writer(placement.group()) { Duration::MAX } else { REBOOT_TIMEOUT };
        _ = timeout(longest_wait, cx.until(|it| it.is_synced)).await;
    }
    if placement.is_fenced {
        // Heartbeats come more often from now on.
        cx.beat_now.notify_one();
        let is_ample = |end: Duration| end > Lease::now() + cx.lease_time() / 2;
        let mut changes = cx.standing.subscribe();
        while !(cx.standing().is_synced && is_ample(end_of_lease(cx, held))) {
            _ = changes.changed().await;
        }
        alloc.scope().journal.retry(None, async || lease.grant(end_of_lease(cx, held))).await;
    }
}

/// Those that held its place on this node, oldest first. Any of them may have its sticky disk, and
/// the one that the servers name may never have run here.
fn predecessors(cx: &Context, alloc: &Allocation) -> Vec<Arc<Allocation>> {
    let own = alloc.placement();
    if own.previous.is_none() || alloc.state().phase > AllocPhase::Placed {
        return Vec::new();
    }
    let mut found = cx.roster.allocs();
    found.retain(|other| {
        let it = other.placement();
        let is_same_place = it.lineage == own.lineage
            && it.index == own.index
            && it.group().name == own.group().name;
        own.previous.as_ref() == Some(&it.id)
            || is_same_place && it.created < own.created && other.is_ending()
    });
    found
}

fn follows_a_reboot(alloc: &Allocation) -> bool {
    alloc.state().tasks.values().any(|task| task.interrupted)
}

/// One on a node that is cut off counts as ended, since the servers have chosen to replace it.
async fn until_it_ends_elsewhere(cx: &Context, id: &AllocId, show: impl Fn()) {
    let (mut index, mut failures) = (0, 0);
    loop {
        match cx
            .servers
            .call("Alloc.GetAlloc", json!({ "AllocID": id }))
            .after(index)
            .send::<Value>()
            .await
        {
            Ok(reply) => {
                let status = reply["Alloc"]["ClientStatus"].as_str();
                if status.is_none_or(|it| is_final(it) || it == "unknown") {
                    return;
                }
                index = reply["Index"].as_u64().unwrap_or(0).max(1);
            }
            Err(_) => cx.pause(&mut failures).await,
        }
        show();
    }
}

/// Servers go on counting `lost_after` until they have heard of the allocation itself.
fn end_of_lease(cx: &Context, held: &Held) -> Duration {
    let (standing, lost_after) = (cx.standing(), held.assignment.lock().lost_after);
    let since =
        standing.heard.max(standing.heard_after_report.map(|it| it.saturating_add(lost_after)));
    since.map_or(Duration::ZERO, |it| it.saturating_add(cx.lease_time()))
}

/// Returns when the lease has run out. One that has is never renewed.
async fn keep_lease(cx: &Context, held: &Held, lease: &Lease) {
    let mut changes = cx.standing.subscribe();
    while let Some(left) = lease.time_left().filter(|it| !it.is_zero()) {
        let end = end_of_lease(cx, held);
        // What an earlier agent granted stands until this one knows as much.
        let is_news = cx.standing().heard_after_report.is_some() || end > Lease::now() + left;
        if is_news && let Err(error) = lease.renew(end) {
            tracing::warn!(%error, "cannot renew a lease");
        }
        _ = timeout(lease.time_left().unwrap_or_default(), changes.changed()).await;
    }
}

async fn stop_when_cut_off(cx: &Context, held: &Held) -> ! {
    let began = Lease::now();
    // It is looked at this often, since an update in place may set it.
    let mut changes = cx.standing.subscribe();
    loop {
        let (standing, limit) = (cx.standing(), held.assignment.lock().stop_on_client_after);
        let Some(limit) = limit else {
            _ = changes.changed().await;
            continue;
        };
        let due = (standing.heard.unwrap_or(began) + standing.ttl).saturating_add(limit);
        match due.checked_sub(Lease::now()) {
            Some(left) => sleep(left.min(cx.lease_time())).await,
            None => {
                let reason = format!(
                    "the node has been cut off for its stop_on_client_after of {}",
                    format_duration(limit)
                );
                held.alloc.stop(Stop { reason, next: None });
                pending().await
            }
        }
    }
}
