//! Whether a hook is called for a job, an allocation, a task or a volume.

use piton_spec::hook::Select;
use piton_spec::job::{Group, Job, Task};
use piton_spec::manifest::{Manifest, StorageBlock};
use piton_spec::placed::PlacedBlock;
use wildmatch::WildMatch;

use crate::definition::Definition;
use crate::refs::merged_meta;
use crate::subject::Subject;

/// Starts a pattern that excludes.
const NOT: char = '!';
pub const PLUGINS_GRANT: &str = "plugins";

pub fn matches(hook: &Definition, manifest: &Manifest, subject: &Subject) -> bool {
    let select = &hook.select;
    if subject.job().is_some_and(|job| is_agents_own(&job) && !is_wanted_by(hook, &job)) {
        return false;
    }
    if *select == Select::default() && !manifest.is_conditional() {
        return true;
    }
    let of_volume = |namespace: &str, plugin: &str, volume: &str| {
        any(&select.namespace, namespace)
            && any(&select.plugin, plugin)
            && any(&select.volume, volume)
    };
    let is_its_volume = match subject {
        Subject::VolumeCall(call, _) => {
            of_volume(&call.namespace, &call.plugin, call.volume.as_deref().unwrap_or_default())
        }
        Subject::Staged(volume, _) => {
            of_volume(&volume.key.namespace, &volume.plugin, &volume.key.id)
        }
        _ => true,
    };
    let Some(job) = subject.job() else {
        // The node and an operator's own commands have no job to judge.
        let is_about_a_volume = matches!(subject, Subject::VolumeCall(..))
            && manifest.storage_blocks().any(|it| it == StorageBlock::Volume);
        return is_its_volume && (is_about_a_volume || !manifest.is_conditional());
    };
    let only = subject.task().map(|task| &*task.spec);
    // The job that stands in for ownerless claims has no task to select.
    is_its_volume
        && (*select == Select::default() || job_matches(select, &job, only))
        && (!manifest.is_conditional() || has_use_for(manifest, &job, only))
}

fn has_use_for(manifest: &Manifest, job: &Job, only: Option<&Task>) -> bool {
    let appears = |block: StorageBlock| job.groups.iter().any(|it| block.applies_to(it, only));
    let is_named = |placed: &PlacedBlock| manifest.only_with.iter().any(|it| it == placed.name());
    manifest.storage_blocks().any(appears) || own_blocks(manifest, job, only).iter().any(is_named)
}

fn is_agents_own(job: &Job) -> bool {
    job.groups.first().and_then(|group| group.tasks.first()).is_some_and(|task| task.config.bundled)
}

/// A rule that is meant for users' jobs must not take the agent's volumes away. So its own job is
/// only for a hook that names it, or that runs plugins.
fn is_wanted_by(hook: &Definition, job: &Job) -> bool {
    hook.select.job.iter().any(|name| *name == *job.header.id) || hook.grants.has(PLUGINS_GRANT)
}

/// Without a task, a job matches if any of its tasks does.
pub fn job_matches(select: &Select, job: &Job, only: Option<&Task>) -> bool {
    tasks(select, job).any(|(_, task)| only.is_none_or(|only| only.name == task.name))
}

/// The job's tasks that `select` takes in.
pub fn tasks<'a>(select: &'a Select, job: &'a Job) -> impl Iterator<Item = (&'a Group, &'a Task)> {
    let is_its_job =
        any(&select.namespace, &job.header.namespace) && any(&select.job, job.header.id.written());
    let groups =
        job.groups.iter().filter(move |group| is_its_job && any(&select.group, &group.name));
    let tasks = groups.flat_map(|group| group.tasks.iter().map(move |task| (group, task)));
    tasks.filter(|(group, task)| {
        let meta = merged_meta(job, group, Some(task));
        let has = |(key, pattern): (&String, &String)| {
            let fits =
                |pattern| meta.get(key).is_some_and(|it| WildMatch::new(pattern).matches(it));
            pattern.strip_prefix(NOT).map_or_else(|| fits(pattern), |excluded| !fits(excluded))
        };
        any(&select.task, &task.name)
            && any(&select.driver, task.driver.into())
            && select.meta.iter().all(has)
    })
}

pub fn owns(manifest: &Manifest, placed: PlacedBlock) -> bool {
    manifest.blocks.iter().any(|kind| kind.level == placed.level && kind.name == placed.name())
}

/// A hook's blocks in a job. With `only`, those of other tasks are left out.
pub fn own_blocks<'a>(
    manifest: &Manifest,
    job: &'a Job,
    only: Option<&Task>,
) -> Vec<PlacedBlock<'a>> {
    let mut blocks = job.blocks();
    let is_others =
        |it: &PlacedBlock| it.task.zip(only).is_some_and(|(own, only)| own.name != only.name);
    blocks.retain(|placed| owns(manifest, *placed) && !is_others(placed));
    blocks
}

/// No excluding pattern may match. If there are others, one of those must.
fn any(patterns: &[String], text: &str) -> bool {
    let fits = |pattern: &str| WildMatch::new(pattern).matches(text);
    let mut wanted = patterns.iter().filter(|pattern| !pattern.starts_with(NOT)).peekable();
    !patterns.iter().filter_map(|pattern| pattern.strip_prefix(NOT)).any(fits)
        && (wanted.peek().is_none() || wanted.any(|pattern| fits(pattern)))
}
