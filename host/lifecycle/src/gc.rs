//! Removes what allocations share, once none of them needs it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::allocation::Allocation;
use crate::node::Node;
use crate::state::AllocPhase;

/// How much was removed.
#[derive(Debug, Default)]
pub struct Collected {
    pub jobs: usize,
    pub allocs: usize,
    /// Claims whose allocation was gone. Their release has begun.
    pub claims: usize,
    pub plugins: usize,
    pub layers: usize,
    /// Why each thing that was due could not be removed.
    pub failures: Vec<String>,
}

/// The latest end of an allocation that is now due, by its age or because there are too many.
pub fn gc_cutoff(node: &Node, allocations: &[Arc<Allocation>]) -> SystemTime {
    let config = &node.config.gc;
    let mut finished: Vec<_> = allocations.iter().filter_map(|it| it.state().finished).collect();
    finished.sort_unstable();
    let surplus = finished.into_iter().rev().nth(config.max_finished);
    let old = SystemTime::now().checked_sub(config.keep_for);
    old.max(surplus).unwrap_or(SystemTime::UNIX_EPOCH)
}

/// Ends a collection of allocations with the plugins, hooks and images that they have left unused.
pub async fn collect_shared(
    node: &Node,
    allocations: impl Fn() -> Vec<Arc<Allocation>>,
    images_unused_for: Duration,
    collected: &mut Collected,
) {
    node.catalog.plugins.remove_instances(|instance| {
        allocations().iter().all(|it| *it.id() != instance.alloc || it.has_ended())
    });
    collected.plugins = node.catalog.collect_plugins();
    let (layers, failures) = collect_hooks_and_images(node, allocations, images_unused_for).await;
    collected.layers = layers;
    collected.failures.extend(failures);
    node.refill_reserve();
    node.bus.changed();
}

/// `allocations` lists all that the node has. Returns how many image layers were removed, and why
/// each thing that was due could not be.
pub async fn collect_hooks_and_images(
    node: &Node,
    allocations: impl Fn() -> Vec<Arc<Allocation>>,
    images_unused_for: Duration,
) -> (usize, Vec<String>) {
    // The generation is read first, since an allocation that is not listed yet may have that one.
    let generation = node.hooks.generation();
    let oldest =
        allocations().iter().map(|it| it.placement().generation).fold(generation, u64::min);
    let mut failures = Vec::new();
    if let Err(error) = node.hooks.collect(oldest).await {
        failures.push(format!("cannot collect removed hooks: {error}"));
    }
    let mut in_use = BTreeSet::new();
    for alloc in allocations().iter().filter(|alloc| alloc.state().phase < AllocPhase::Ended) {
        in_use.extend(alloc.state().tasks.values().filter_map(|task| task.run.image.clone()));
    }
    let layers = node.images.collect(&in_use, images_unused_for).await.unwrap_or_else(|error| {
        failures.push(format!("cannot collect images: {error}"));
        0
    });
    (layers, failures)
}
