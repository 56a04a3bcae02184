//! Removes what allocations share, once none of them needs it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use crate::allocation::Allocation;
use crate::node::Node;
use crate::state::AllocPhase;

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
