//! The operator's commands about jobs.

use std::sync::Arc;
use std::time::SystemTime;

use piton_lifecycle::{AllocPhase, Error, Node, Result, SharedGroup, unserved_block};
use piton_os::sync::uninterrupted;
use piton_parser::JobDraft;
use piton_runtime::Failure;
use piton_spec::id::JobKey;
use piton_spec::job::{Group, Job, Task};
use piton_state::report::EventKind;
use piton_state::store::Batch;

use crate::checks::check;
use crate::local::{self, LocalPlugin};
use crate::planner::{Planner, Submitted};
use crate::review::{Reviewed, review, validate};
use crate::table::JobRecord;

pub struct Jobs(pub(crate) Arc<Planner>);

pub fn no_such_job(JobKey { namespace, id }: &JobKey) -> Error {
    Error::NotFound(format!("there is no job {id} in namespace {namespace}"))
}

impl Jobs {
    /// Returns once the job and its new allocations are on disk. With `piped`, somebody reads all
    /// its tasks' output, which is kept until then.
    pub async fn submit(&self, draft: JobDraft, piped: bool) -> Result<Submitted> {
        let planner = self.0.clone();
        uninterrupted(async move {
            planner.draining.refuse_if_on()?;
            planner.node.store.check_space()?;
            let key = draft.job.header.key();
            let refused = |failure: Failure| {
                let why = format!("hook \"{}\" refused the job: {}", failure.hook, failure.cause);
                planner.announce(&key, EventKind::JobRefused, &why);
                Error::Refused(why)
            };
            let Reviewed { mut job, changes, warnings } =
                review(&planner.node, draft, refused).await?;
            if piped {
                let tasks = Arc::make_mut(&mut job).groups.iter_mut().flat_map(|it| &mut it.tasks);
                tasks.for_each(|task| task.logs.piped = true);
            }

            planner.node.admit(job.clone()).await.map_err(refused)?;
            LocalPlugin(&planner).start_if_used_by(&job).await?;
            Ok(Submitted { warnings, ..planner.store_job(job, changes).await? })
        })
        .await
    }

    /// Checks the job against this node and its hooks, and returns its warnings. Nothing changes.
    pub async fn validate(&self, draft: &JobDraft) -> Result<Vec<String>> {
        validate(&self.0.node, draft, true).await
    }

    /// Returns once the stop is on disk, and the job's allocations have been told. It also reaches
    /// those of a purged job.
    pub async fn stop(&self, key: JobKey, purge: bool, force: bool) -> Result<()> {
        let planner = self.0.clone();
        uninterrupted(async move {
            let missing = || no_such_job(&key);
            planner.table.0.lock().get(&key).ok_or_else(missing)?;
            let (entry, changing) = planner.table.lock_entry(&key).await;
            let force_all = async || match force {
                true => {
                    entry.allocs().iter().for_each(|alloc| alloc.force());
                    planner.node.store.commit(Batch::default()).await
                }
                false => Ok(()),
            };
            let Some(record) = entry.record.load_full() else {
                let mut allocs = entry.allocs().into_iter();
                allocs.find(|it| it.state().phase < AllocPhase::Released).ok_or_else(missing)?;
                return Ok(force_all().await?);
            };
            let record = JobRecord::clone(&record);
            let record = JobRecord { stopped: true, modified: SystemTime::now(), ..record };
            let announce = || {
                planner.announce(
                    &key,
                    EventKind::JobStopped,
                    if purge { "purged" } else { "stopped" },
                )
            };
            planner.commit(&entry, (!purge).then(|| Arc::new(record)), announce).await?;
            force_all().await?;
            drop(changing);
            if *key.id != *local::JOB_ID {
                LocalPlugin(&planner).resume().await;
            }
            Ok(())
        })
        .await
    }

    /// Names each stored job that would be refused now. Its tasks go on, but cannot start again.
    pub(crate) fn report_refused(&self) {
        for view in self.0.table.jobs().iter().filter(|view| !view.record.stopped) {
            let (job, mut live) = (&view.record.job, view.allocs.clone());
            live.retain(|alloc| !alloc.has_ended());
            let is_finished = job.header.kind.runs_to_completion() && view.word() == "dead";
            let Some(why) = job
                .groups
                .iter()
                .filter(|_| !is_finished)
                .find_map(|it| refusal(&self.0.node, job, it))
            else {
                continue;
            };
            let why = format!("it is refused from its next start: {why}");
            live.iter().for_each(|it| it.scope().journal.note(None, EventKind::JobRefused, &why));
            if live.is_empty() {
                self.0.announce(&job.header.key(), EventKind::JobRefused, &why);
            }
        }
    }
}

fn refusal(node: &Node, job: &Job, group: &Group) -> Option<String> {
    let found = check(node, job, group);
    let alone = SharedGroup::of(job, group);
    let unserved = |task: &Task| {
        Some(format!("task {:?} {}", &*task.name, unserved_block(node, &alone.job, task).err()?))
    };
    found
        .error
        .or(found.lacks.into_iter().next().map(|(_, why)| why))
        .or_else(|| group.tasks.iter().find_map(unserved))
}
