//! Which plugins the jobs run, so that the catalog waits for them and GC keeps them.

use std::collections::BTreeMap;

use piton_lifecycle::Node;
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
        let holders = entry.allocs().into_iter().filter(|alloc| alloc.state().stop.is_none());
        let mut found: Vec<_> =
            holders.flat_map(|it| plugins(&it.placement().job).collect::<Vec<_>>()).collect();
        let unplaced =
            plugins(&record.job).filter(|it| !it.0.contains("${") && !found.contains(it));
        found.extend(unplaced.collect::<Vec<_>>());
        for (id, kind) in found {
            let Ok(id) = PluginId::new(id) else { continue };
            let expected = expected.entry(id).or_default();
            match kind {
                PluginKind::Node => expected.nodes += 1,
                PluginKind::Controller => expected.controllers += 1,
                PluginKind::Monolith => expected.monoliths += 1,
            }
        }
    }
    node.catalog.plugins.expect(expected);
}

/// The id and the type of each `csi_plugin` block.
pub fn plugins(job: &Job) -> impl Iterator<Item = (String, PluginKind)> {
    let tasks = job.groups.iter().flat_map(|group| &group.tasks);
    tasks.filter_map(|task| task.csi_plugin.as_ref()).map(|plugin| (plugin.id.clone(), plugin.kind))
}
