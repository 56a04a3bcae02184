//! The calls about allocations and their tasks.

use std::collections::BTreeMap;
use std::sync::Arc;

use piton_lifecycle::Allocation;
use piton_spec::id::TaskName;
use piton_spec::secret::Secret;
use piton_spec::signal;

use crate::error::{Error, ErrorKind, Result};
use crate::proto::api;
use crate::{Agent, prefix, status};

impl Agent {
    /// An allocation of any namespace, by its id or a unique prefix.
    pub fn allocation(&self, id: &str) -> Result<api::Allocation> {
        Ok(self.describe(&self.alloc(id)?))
    }

    /// Like [`Agent::allocation`], with the last lines of each failing task's stderr.
    pub async fn explain_allocation(&self, id: &str) -> Result<api::Allocation> {
        let mut alloc = self.allocation(id)?;
        self.explain(std::slice::from_mut(&mut alloc)).await;
        Ok(alloc)
    }

    /// The namespace's allocations, those of purged jobs too.
    pub fn allocations(&self) -> Vec<api::Allocation> {
        let mut allocs = self.shared.placer.allocs();
        allocs.retain(|alloc| self.covers(&alloc.placement().job.header.namespace));
        allocs.iter().map(|alloc| self.describe(alloc)).collect()
    }

    /// Sends a signal such as `SIGHUP` to one task, or with an empty `task` to all that run.
    pub async fn signal_allocation(
        &self,
        allocation: &str,
        task: &str,
        signal: &str,
    ) -> Result<()> {
        let number = signal::parse(signal).map_err(|why| ErrorKind::Invalid.because(why))?;
        let (alloc, task) = self.target(allocation, task)?;
        alloc.signal(task.as_deref(), number).await.map_err(|why| ErrorKind::Refused.because(why))
    }

    /// Begins to restart one task, or with an empty `task` all that run. It does not count against
    /// their restart policy.
    pub fn restart_allocation(&self, allocation: &str, task: &str) -> Result<()> {
        let (alloc, task) = self.target(allocation, task)?;
        alloc.restart(task.as_deref()).map_err(|why| ErrorKind::Refused.because(why))
    }

    /// Begins to stop an allocation, and places another for it.
    pub async fn stop_allocation(&self, id: &str) -> Result<()> {
        let (alloc, _) = self.target(id, "")?;
        self.core("alloc stop")?.jobs.replace(alloc).await.map_err(Error::of)
    }

    /// What a call is to change. That takes more than a short prefix.
    fn target(&self, alloc: &str, task: &str) -> Result<(Arc<Allocation>, Option<TaskName>)> {
        self.check_ready()?;
        let alloc = self.alloc(prefix::whole_alloc_id(alloc)?)?;
        let task = (!task.is_empty()).then(|| task_of(&alloc, task)).transpose()?;
        Ok((alloc, task))
    }

    pub(super) fn alloc(&self, id: &str) -> Result<Arc<Allocation>> {
        prefix::find("allocation", id, self.shared.placer.allocs(), |alloc| alloc.id()).map_err(
            |error| match error.kind() {
                kind @ ErrorKind::NotFound => {
                    kind.because(format_args!("{error}; `piton job status JOB` lists a job's"))
                }
                _ => error,
            },
        )
    }

    /// By allocation, for those whose job has any.
    pub(super) fn sensitive_values(&self) -> BTreeMap<String, Vec<Secret>> {
        let of = |alloc: Arc<Allocation>| {
            let values = &alloc.placement().job.sensitive;
            (!values.is_empty()).then(|| (alloc.id().to_string(), values.clone()))
        };
        self.shared.placer.allocs().into_iter().filter_map(of).collect()
    }

    pub(super) fn describe(&self, alloc: &Arc<Allocation>) -> api::Allocation {
        let job = self
            .shared
            .placer
            .own()
            .and_then(|it| it.table.job(&alloc.placement().job.header.key()));
        status::jobs::allocation(alloc, job.as_ref())
    }
}

/// The task of this name. An empty name stands for the only main task.
pub fn task_of(alloc: &Allocation, name: &str) -> Result<TaskName> {
    let placement = alloc.placement();
    let mut main = placement.group().tasks.iter().filter(|task| task.lifecycle.is_none());
    let task = match (name, main.next(), main.next()) {
        ("", Some(only), None) => return Ok(only.name.clone()),
        ("", ..) => alloc.task(None).map_err(|why| ErrorKind::Invalid.because(why)),
        _ => alloc.task(Some(name)).map_err(|why| ErrorKind::NotFound.because(why)),
    };
    Ok(task?.spec.name.clone())
}
