//! Whether a hook's `select` block takes in a job, an allocation, a task or a volume.

use piton_spec::hook::Select;
use piton_spec::job::{Job, Task};
use wildmatch::WildMatch;

use crate::refs::merged_meta;
use crate::subject::Subject;

pub fn matches(select: &Select, subject: &Subject) -> bool {
    if *select == Select::default() {
        return true;
    }
    match subject {
        Subject::None => false,
        Subject::Job(job) => job_matches(select, job, None),
        Subject::Alloc(alloc) => job_matches(select, &alloc.live.job(), None),
        Subject::Task(task, _) => job_matches(select, &task.spec.job, Some(&task.spec)),
        Subject::VolumeCall(call, alloc) => {
            // An operator's own commands have no job to judge.
            alloc.as_ref().is_none_or(|alloc| job_matches(select, &alloc.live.job(), None))
                && any(&select.namespace, &call.namespace)
                && any(&select.plugin, &call.plugin)
                && any(&select.volume, call.volume.as_deref().unwrap_or_default())
        }
    }
}

/// Without a task, a job matches if any of its tasks does.
pub fn job_matches(select: &Select, job: &Job, only: Option<&Task>) -> bool {
    let groups = job.groups.iter().filter(|group| any(&select.group, &group.name));
    let tasks = groups.flat_map(|group| group.tasks.iter().map(move |task| (group, task)));
    let mut tasks = tasks.filter(|(_, task)| only.is_none_or(|only| only.name == task.name));
    any(&select.namespace, &job.header.namespace)
        && any(&select.job, &job.header.id)
        && tasks.any(|(group, task)| {
            let meta = merged_meta(job, group, Some(task));
            let has = |(key, pattern): (&String, &String)| {
                meta.get(key).is_some_and(|value| WildMatch::new(pattern).matches(value))
            };
            any(&select.task, &task.name)
                && any(&select.driver, task.driver.into())
                && select.meta.iter().all(has)
        })
}

fn any(patterns: &[String], text: &str) -> bool {
    patterns.is_empty() || patterns.iter().any(|pattern| WildMatch::new(pattern).matches(text))
}
