//! Removes finished allocations, and what only they needed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use piton_lifecycle::{AllocPhase, Collected, SharedGroup, collect_shared, gc_cutoff};
use piton_state::store::Batch;

use crate::assignment::Assignment;
use crate::context::Context;
use crate::roster::Held;

pub async fn run(cx: Arc<Context>) {
    let config = &cx.node.config.gc;
    loop {
        tokio::time::sleep(config.interval).await;
        let finished_by = gc_cutoff(&cx.node, &cx.roster.allocs());
        let is_due = |held: &Held| {
            held.alloc.state().finished <= Some(finished_by) && !may_be_inherited(held)
        };
        for error in collect(&cx, is_due, config.keep_for).await.failures {
            tracing::warn!(error, "GC will try again");
        }
    }
}

/// Servers send a replacement to the node that has its sticky disk, however much later.
pub fn may_be_inherited(held: &Held) -> bool {
    held.alloc.placement().group().ephemeral_disk.sticky
        && !held.has_vanished.load(Ordering::SeqCst)
}

pub async fn collect(
    cx: &Context,
    is_due: impl Fn(&Held) -> bool,
    images_unused_for: Duration,
) -> Collected {
    let Context { node, roster, .. } = cx;
    let mut collected = Collected::default();
    for held in roster.all() {
        if is_due(&held) && is_done_with(&held) && !has_heir(cx, &held) {
            match destroy(cx, &held).await {
                Ok(is_gone) => collected.allocs += usize::from(is_gone),
                Err(error) => collected.failures.push(format!(
                    "cannot collect allocation {}: {error}",
                    held.alloc.id().short()
                )),
            }
        }
    }

    let mut groups = roster.groups.lock().await;
    let used: BTreeSet<_> =
        roster.all().iter().map(|it| it.alloc.placement().shared.key.clone()).collect();
    for key in groups.extract_if(.., |key| !used.contains(key)) {
        node.store.commit_later(Batch::default().delete::<SharedGroup>(key));
    }
    drop(groups);

    collected.failures.extend(node.catalog.forget_unclaimed().await.err().map(|it| it.to_string()));
    collect_shared(node, || roster.allocs(), images_unused_for, &mut collected).await;
    collected
}

/// One that the servers have not heard the end of would come again as new.
fn is_done_with(held: &Held) -> bool {
    let Held { alloc, is_reported, has_vanished, .. } = held;
    let is_known = is_reported.load(Ordering::SeqCst) || has_vanished.load(Ordering::SeqCst);
    let is_idle = alloc.state().phase == AllocPhase::Released && !alloc.is_being_read();
    is_known && is_idle && alloc.debts().is_empty()
}

/// Whether an allocation that has yet to begin may take its disk.
fn has_heir(cx: &Context, held: &Held) -> bool {
    let is_heir = |other: &Arc<Held>| {
        other.alloc.placement().previous.as_ref() == Some(held.alloc.id())
            && other.alloc.state().phase == AllocPhase::Placed
    };
    cx.roster.held.lock().values().any(is_heir)
}

async fn destroy(cx: &Context, held: &Held) -> piton_lifecycle::Result<bool> {
    let alloc = &held.alloc;
    alloc.announce_destruction().await;
    if !alloc.is_free_to_destroy().await {
        return Ok(false);
    }
    alloc.destroy(Batch::default().delete::<Assignment>(alloc.id())).await?;
    Ok(cx.roster.held.lock().remove(alloc.id()).is_some())
}
