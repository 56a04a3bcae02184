//! Which plugins the jobs run, so that the catalog waits for them and GC keeps them.

use std::collections::BTreeMap;
use std::sync::Arc;

use piton_lifecycle::{Allocation, Node};
use piton_spec::id::PluginId;
use piton_spec::job::{Job, PluginKind};
use piton_volumes::Expected;

use crate::table::JobTable;

/// Tells the catalog which plugins the current version of each job runs.
pub fn expect(node: &Node, table: &JobTable) {
    // The table stays locked, so that an older count never replaces a newer one.
    let jobs = table.0.lock();
    let mut expected = BTreeMap::<PluginId, Expected>::new();
    for entry in jobs.values() {
        let Some(record) = entry.record.load_full().filter(|record| !record.stopped) else {
            continue;
        };
        // An id with `${…}` in it is known only from the allocations.
        let mut holders = entry.allocs();
        holders.retain(|alloc| alloc.state().stop.is_none());
        let mut found: Vec<_> = holders
            .iter()
            .flat_map(|it| plugins(&it.placement().job).collect::<Vec<_>>())
            .collect();
        let unplaced =
            plugins(&record.job).filter(|it| !it.0.contains("${") && !found.contains(it));
        found.extend(unplaced.collect::<Vec<_>>());
        for (id, kind) in found {
            let Ok(id) = PluginId::new(id) else { continue };
            let failure = failure(&holders, &id);
            let expected = expected
                .entry(id)
                .or_insert(Expected { failure: failure.clone(), ..Expected::default() });
            expected.failure = expected.failure.take().and(failure);
            match kind {
                PluginKind::Node => expected.nodes += 1,
                PluginKind::Controller => expected.controllers += 1,
                PluginKind::Monolith => expected.monoliths += 1,
            }
        }
    }
    node.catalog.plugins.expect(expected);
}

/// Why these allocations do not run the plugin, if all that were to have failed.
fn failure(allocs: &[Arc<Allocation>], id: &str) -> Option<String> {
    let serving = allocs.iter().filter(|it| plugins(&it.placement().job).any(|it| it.0 == id));
    let failures = serving.map(|it| {
        let (name, failure) = (it.scope().name(), it.state().failure.clone()?);
        Some(format!("its allocation {name} has failed: {failure}"))
    });
    failures.collect::<Option<Vec<_>>>()?.pop()
}

/// The id and the type of each `csi_plugin` block.
pub fn plugins(job: &Job) -> impl Iterator<Item = (String, PluginKind)> {
    let tasks = job.groups.iter().flat_map(|group| &group.tasks);
    tasks.filter_map(|task| task.csi_plugin.as_ref()).map(|plugin| (plugin.id.clone(), plugin.kind))
}
