//! Groups and tasks that share their job, so that a handle copies nothing.

use std::sync::Arc;

use piton_spec::job::{Group, Job, Task, Vars};

/// A group within a shared job.
#[derive(Clone)]
pub struct GroupRef {
    pub job: Arc<Job>,
    group: usize,
}

impl GroupRef {
    /// The only group of an allocation's job.
    pub fn only(job: Arc<Job>) -> Self {
        Self { job, group: 0 }
    }

    pub fn all(job: &Arc<Job>) -> impl Iterator<Item = Self> {
        (0..job.groups.len()).map(|group| Self { job: job.clone(), group })
    }

    pub fn task_refs(&self) -> impl Iterator<Item = TaskRef> + use<> {
        let Self { job, group } = self.clone();
        (0..self.tasks.len()).map(move |task| TaskRef { job: job.clone(), group, task })
    }
}

impl std::ops::Deref for GroupRef {
    type Target = Group;

    fn deref(&self) -> &Group {
        &self.job.groups[self.group]
    }
}

/// A task within a shared job.
#[derive(Clone)]
pub struct TaskRef {
    pub job: Arc<Job>,
    group: usize,
    task: usize,
}

impl TaskRef {
    pub fn group(&self) -> &Group {
        &self.job.groups[self.group]
    }

    pub fn merged_meta(&self) -> Vars {
        merged_meta(&self.job, self.group(), Some(self))
    }
}

impl std::ops::Deref for TaskRef {
    type Target = Task;

    fn deref(&self) -> &Task {
        &self.group().tasks[self.task]
    }
}

/// The innermost `meta` wins.
pub fn merged_meta(job: &Job, group: &Group, task: Option<&Task>) -> Vars {
    let layers = [&job.header.meta, &group.meta].into_iter().chain(task.map(|task| &task.meta));
    layers.flatten().map(|(key, value)| (key.clone(), value.clone())).collect()
}
