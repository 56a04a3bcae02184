//! Removes finished allocations, and what only they needed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use piton_lifecycle::{AllocPhase, SharedGroup, collect_hooks_and_images};
use piton_state::store::Batch;

use crate::assignment::Assignment;
use crate::context::Context;
use crate::roster::Held;

const BACKGROUND_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Collected {
    pub allocs: usize,
    pub plugins: usize,
    pub layers: usize,
    /// Why each thing that was due could not be removed.
    pub failures: Vec<String>,
}

pub async fn run(cx: Arc<Context>) {
    let config = &cx.node.config.gc;
    loop {
        tokio::time::sleep(config.interval).await;
        let mut finished: Vec<_> =
            cx.roster.all().iter().filter_map(|it| it.alloc.state().finished).collect();
        finished.sort_unstable();
        let surplus = finished.into_iter().rev().nth(config.max_finished);
        let old = SystemTime::now().checked_sub(config.keep_for);
        let is_due = |held: &Held| {
            held.alloc.state().finished <= old.max(surplus) && !may_be_inherited(held)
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
    let (Context { node, roster, .. }, mut collected) = (cx, Collected::default());
    for held in roster.all() {
        if is_due(&held) && is_done_with(cx, &held) {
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
    node.catalog
        .plugins
        .remove_instances(|it| roster.get(&it.alloc).is_none_or(|held| held.alloc.has_ended()));
    collected.plugins = node.catalog.collect_plugins();
    let (layers, failures) =
        collect_hooks_and_images(node, || roster.allocs(), images_unused_for).await;
    collected.layers = layers;
    collected.failures.extend(failures);
    node.refill_reserve();
    node.bus.changed();
    collected
}

/// One that the servers have not heard the end of would come again as new.
fn is_done_with(cx: &Context, held: &Held) -> bool {
    let (alloc, is_known) = (
        &held.alloc,
        held.is_reported.load(Ordering::SeqCst) || held.has_vanished.load(Ordering::SeqCst),
    );
    let is_heir = |other: &Arc<Held>| {
        other.alloc.placement().previous.as_ref() == Some(alloc.id())
            && other.alloc.state().phase == AllocPhase::Placed
    };
    let is_idle = alloc.state().phase == AllocPhase::Released && !alloc.is_being_read();
    is_known && is_idle && alloc.debts().is_empty() && !cx.roster.all().iter().any(is_heir)
}

async fn destroy(cx: &Context, held: &Held) -> piton_lifecycle::Result<bool> {
    let alloc = &held.alloc;
    alloc.announce_destruction().await;
    // Hooks that still run in the background may want its files.
    let is_idle =
        tokio::time::timeout(BACKGROUND_TIMEOUT, alloc.scope().background.idle()).await.is_ok();
    if !is_idle || !alloc.debts().is_empty() {
        return Ok(false);
    }
    alloc.destroy(Batch::default().delete::<Assignment>(alloc.id())).await?;
    Ok(cx.roster.held.lock().remove(alloc.id()).is_some())
}
