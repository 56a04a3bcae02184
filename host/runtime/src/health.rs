//! The one key of hook resources that the agent reads itself.

use piton_spec::id::TaskName;
use piton_spec::secret::redact;
use serde::Deserialize;

use crate::limits::clip;
use crate::resources::Entries;
use crate::subject::AllocScope;

/// What one hook says of a task, or of the allocation.
#[derive(Debug, Clone, PartialEq)]
pub struct Report {
    pub hook: String,
    pub task: Option<TaskName>,
    /// `None` while the hook has yet to find out.
    pub is_healthy: Option<bool>,
    /// Whether a deployment takes it for healthy.
    pub lets_deploy: bool,
    pub reason: String,
}

#[derive(Deserialize)]
struct Written {
    /// It may be null, but not missing.
    #[serde(deserialize_with = "Option::deserialize")]
    healthy: Option<bool>,
    deployable: Option<bool>,
    reason: Option<String>,
}

/// The hook whose `<hook>/health` this is, if it is one.
pub fn reporter(key: &str) -> Option<&str> {
    key.split_once('/').filter(|(_, name)| *name == "health").map(|(hook, _)| hook)
}

/// A value of another shape is an ordinary resource.
pub fn reports(alloc: &AllocScope) -> Vec<Report> {
    let (resources, job) = (alloc.resources.snapshot(), alloc.live.job());
    let of = |task: Option<&TaskName>, entries: &Entries| {
        let reports = entries.iter().filter_map(|(key, entry)| {
            let hook = reporter(key)?.to_owned();
            let Written { healthy, deployable, reason } =
                serde_json::from_slice(&entry.value.0).ok()?;
            let reason = clip(&redact(&reason.unwrap_or_default(), &job.sensitive));
            let lets_deploy = deployable.or(healthy) == Some(true);
            Some(Report { hook, task: task.cloned(), is_healthy: healthy, lets_deploy, reason })
        });
        Vec::from_iter(reports)
    };
    let of_tasks = resources.tasks.iter().flat_map(|(task, entries)| of(Some(task), entries));
    of(None, &resources.entries).into_iter().chain(of_tasks).collect()
}
