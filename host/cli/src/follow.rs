//! Follows a job towards a goal, and says what happens and what it waits for.

use std::collections::BTreeMap;

use piton_api::proto::api::{Allocation, Deployment, Event, Job, Ref};
use tonic::Code;

use crate::alloc::remark;
use crate::client::{Client, Options};
use crate::events::in_brief;
use crate::failure::{Failure, Outcome};
use crate::out::{self, Stream};
use crate::units;
use piton_spec::wording::shell_word;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Goal {
    /// Every main task has started.
    Started,
    /// The deployment has succeeded. For a job whose deployment is not awaited, it is `Started`.
    Deployed,
    /// Every allocation has ended for good, and is released.
    Finished,
    /// After a stop: every allocation is released.
    Released,
    /// After a purge: the job is gone.
    Purged,
}

/// How far a command follows the job that it submits.
#[derive(clap::Args, Default, Clone, Copy)]
pub struct Until {
    /// Return as soon as the agent has the job
    #[arg(long)]
    pub detach: bool,
    /// Follow the job until it has finished, and exit with its status
    #[arg(long, conflicts_with = "detach")]
    wait: bool,
}

impl Until {
    pub fn follower(
        self,
        client: Client,
        namespace: String,
        id: String,
        version: u64,
        since_ns: i64,
    ) -> Follower {
        let mut job = Job::default();
        (job.namespace, job.id, job.version) = (namespace, id, version);
        Follower::new(
            client,
            job,
            if self.wait { Goal::Finished } else { Goal::Deployed },
            since_ns,
        )
    }
}

pub struct Follower {
    client: Client,
    goal: Goal,
    /// The version that the goal is for.
    version: u64,
    job: Job,
    /// Older events are history, and are not shown.
    since_ns: i64,
    /// By allocation: the events shown so far that it still lists.
    shown: BTreeMap<String, Vec<Event>>,
}

impl Follower {
    /// Of `job`, the namespace, id and version count. `since_ns` is from before the agent was asked.
    pub fn new(client: Client, job: Job, goal: Goal, since_ns: i64) -> Self {
        Self { client, goal, version: job.version, job, since_ns, shown: BTreeMap::new() }
    }

    /// With `--json`, progress goes to stderr, and stdout gets the job as it was last seen.
    pub async fn report(mut self, options: &Options, message: &str) -> Outcome {
        let progress = if options.json { Stream::Stderr } else { Stream::Stdout };
        progress.note(message);
        let outcome = self.run(progress).await;
        if options.json {
            out::print_json(&self.job, true)?;
        }
        outcome
    }

    /// Returns when the goal is reached or out of reach.
    async fn run(&mut self, progress: Stream) -> Outcome {
        let name = Ref { namespace: self.job.namespace.clone(), id: self.job.id.clone() };
        let watched: Result<Outcome, tonic::Status> = async {
            let mut updates = self.client.watch_job(name).await?.into_inner();
            while let Some(job) = updates.message().await? {
                let before = stage(&std::mem::replace(&mut self.job, job));
                let stage = stage(&self.job).filter(|it| Some(it) != before.as_ref());
                self.news().iter().chain(&stage).for_each(|line| progress.note(line));
                if let Some(outcome) = verdict(&self.job, self.goal, self.version) {
                    return Ok(outcome);
                }
            }
            Ok(Err(Failure::Disconnected))
        }
        .await;
        let stopping = matches!(self.goal, Goal::Released | Goal::Purged);
        let outcome = match watched {
            Err(status) if status.code() == Code::NotFound && stopping => Ok(()),
            watched => watched?,
        };
        let end = match (&outcome, self.goal) {
            (Ok(()), Goal::Deployed | Goal::Finished) if self.job.next_launch_time != 0 => {
                let next = self.job.next_launch_time;
                format!("launches next at {} ({})", units::time(next), units::relative(next))
            }
            (Ok(()), Goal::Deployed | Goal::Finished) if self.job.parameterized_job => {
                "waits for `piton job dispatch`".into()
            }
            (Ok(()), Goal::Deployed | Goal::Finished) if self.job.periodic => {
                "has no launch ahead".into()
            }
            (Ok(()), Goal::Deployed) if awaited(&self.job, self.version).is_some() => {
                "is deployed".into()
            }
            (Ok(()), Goal::Started | Goal::Deployed) => "has started".into(),
            (Ok(()), Goal::Finished) => "is complete".into(),
            (Ok(()), Goal::Released) => "is stopped".into(),
            (Ok(()), Goal::Purged) => "is purged".into(),
            (Err(Failure::Exit(code)), _) => format!("failed with exit code {code}"),
            (Err(_), _) => return outcome,
        };
        progress.note(&format!("Job {:?} {end}", self.job.id));
        outcome
    }

    /// The events that have not been shown yet.
    fn news(&mut self) -> Vec<String> {
        let mut events = Vec::new();
        for alloc in &self.job.allocations {
            let shown =
                self.shown.insert(alloc.id.clone(), alloc.events.clone()).unwrap_or_default();
            let tasks = alloc.task_states.values().map(|task| &task.waiting_for);
            let waits: Vec<_> =
                tasks.chain([&alloc.waiting_for]).filter(|it| !it.is_empty()).collect();
            // A wait that goes on is news, however long ago it began.
            let matters =
                |event: &Event| event.time >= self.since_ns || waits.contains(&&event.message);
            events.extend(
                alloc.events.iter().filter(|event| matters(event) && !shown.contains(event)),
            );
        }
        events.sort_by_key(|event| event.time);
        events.into_iter().map(in_brief).collect()
    }
}

/// What the running deployment waits for.
fn stage(job: &Job) -> Option<String> {
    let running = job.deployments.first().filter(|it| it.awaited && it.status == "running")?;
    Some(out::line(&format!("  Version {}: {}", running.job_version, running.status_description)))
}

fn awaited(job: &Job, version: u64) -> Option<&Deployment> {
    job.deployments.iter().find(|it| it.job_version == version && it.awaited)
}

/// `None` while it runs, or while the revert that it called for does.
fn end_of(deployment: &Deployment, job: &Job) -> Option<Outcome> {
    let Deployment { job_version: version, status_description: why, .. } = deployment;
    let revert = job.deployments.iter().find(|it| it.job_version == version + 1);
    let has_failed = |earlier: &u64| {
        job.deployments.iter().any(|it| it.job_version == *earlier && it.status == "failed")
    };
    let last_unfailed = || version.checked_sub(1).filter(|it| !has_failed(it));
    let sequel = match (&*deployment.status, deployment.reverts_to, revert.map(|it| &*it.status)) {
        ("successful", ..) => {
            let is_down =
                |it: &&Allocation| !it.up && it.task_states.values().any(|task| task.failing);
            let why = |it: &Allocation| {
                format!("allocation {} is failing: {}", units::short(&it.id), remark(it))
            };
            return Some(
                current(job).find(is_down).map_or(Ok(()), |it| Err(Failure::NotStarted(why(it)))),
            );
        }
        ("running", ..) | (_, Some(_), Some("running")) => return None,
        ("cancelled", ..) => {
            return Some(Err(Failure::Other(format!("the deployment was cancelled: {why}"))));
        }
        (_, Some(_), _) if job.version == *version && !job.stop => return None,
        (_, Some(stable), None | Some("successful")) if !job.stop => {
            format!("\nthe job is back at version {stable}")
        }
        (_, Some(stable), _) => format!("\ngoing back to version {stable} did not succeed either"),
        (_, None, _) => {
            job.stable_version.or_else(last_unfailed).map_or_else(String::new, |earlier| {
                let namespace = match &*job.namespace {
                    "default" => String::new(),
                    name => format!("--namespace={} ", shell_word(name)),
                };
                format!(
                    "\nto go back, run: piton job revert {namespace}{} {earlier}",
                    shell_word(&job.id)
                )
            })
        }
    };
    Some(Err(Failure::NotDeployed(format!("version {version} failed: {why}{sequel}"))))
}

fn has_ended(alloc: &Allocation) -> bool {
    matches!(&*alloc.client_status, "complete" | "failed")
}

fn has_started(alloc: &Allocation) -> bool {
    let mut main = alloc.task_states.values().filter(|task| task.lifecycle.is_none());
    alloc.client_status != "pending" && main.all(|task| task.start_time != 0)
}

/// The allocations that now stand for the job.
fn current(job: &Job) -> impl Iterator<Item = &Allocation> {
    job.allocations.iter().filter(|alloc| alloc.desired_status == "run")
}

/// `None` while the goal is still ahead.
pub fn verdict(job: &Job, goal: Goal, version: u64) -> Option<Outcome> {
    let overtaken = |how| Some(Err(Failure::Other(format!("job {:?} was {how}", job.id))));
    match goal {
        Goal::Released | Goal::Purged if !job.stop => return overtaken("started again"),
        Goal::Released => return job.allocations.iter().all(|a| a.released).then_some(Ok(())),
        Goal::Purged => return None,
        Goal::Deployed
            if let Some(it) = awaited(job, version).filter(|it| it.status != "running") =>
        {
            return end_of(it, job);
        }
        Goal::Finished
            if let Some(it) = awaited(job, version).filter(|it| it.status == "failed") =>
        {
            return end_of(it, job);
        }
        _ if job.stop => return overtaken("stopped"),
        _ if job.version > version => return overtaken("replaced by a newer version"),
        _ if job.periodic || job.parameterized_job => return Some(Ok(())),
        Goal::Started | Goal::Deployed | Goal::Finished => {}
    }
    if let Some(group) = job.task_groups.iter().find(|group| !group.unplaced.is_empty()) {
        let why = format!("group {:?} cannot run on this node: {}", group.name, group.unplaced);
        return Some(Err(Failure::NotStarted(why)));
    }
    let count: u64 = job.task_groups.iter().map(|group| u64::from(group.count)).sum();
    let all =
        |test: fn(&Allocation) -> bool| current(job).filter(|a| test(a)).count() as u64 >= count;
    // The old version runs on until the new one's images are here, or its turn has come.
    let is_ahead = current(job).any(|alloc| alloc.job_version < version && !has_ended(alloc));
    if is_ahead || goal == Goal::Deployed && awaited(job, version).is_some() {
        return None;
    } else if goal != Goal::Finished {
        return match current(job).find(|alloc| has_ended(alloc) && !has_started(alloc)) {
            Some(alloc) => Some(Err(not_started(alloc))),
            None => all(has_started).then_some(Ok(())),
        };
    }
    // A job is not dead while a failed allocation may yet be replaced.
    if job.status != "dead" || !all(|alloc| alloc.released) {
        return None;
    }
    Some(match current(job).find(|alloc| alloc.client_status == "failed") {
        Some(alloc) => Err(failure_of(alloc)),
        None => Ok(()),
    })
}

fn not_started(alloc: &Allocation) -> Failure {
    let id = units::short(&alloc.id);
    let mut why = format!("allocation {id} ended before it started: {}", alloc.failure);
    if alloc.reschedule_time != 0 {
        why += &format!(". It will be replaced {}", units::relative(alloc.reschedule_time));
    }
    Failure::NotStarted(why)
}

/// The exit code of the task that failed first, if that is what failed the allocation.
fn failure_of(alloc: &Allocation) -> Failure {
    let failed = alloc.task_states.values().filter(|task| task.failed);
    let exit = failed.min_by_key(|task| task.finish_time).and_then(|task| task.last_exit);
    match exit.and_then(|exit| Failure::unless_zero(exit.code).err()) {
        Some(exit) => exit,
        None if !has_started(alloc) => not_started(alloc),
        None => {
            let id = units::short(&alloc.id);
            Failure::Other(format!("allocation {id} failed: {}", alloc.failure))
        }
    }
}

#[cfg(test)]
mod tests {
    use piton_api::proto::api::{Exit, TaskGroup, TaskState};

    use super::*;

    /// An allocation whose one task has started, unless it is pending or `code` is `None`.
    fn alloc(status: &str, code: Option<i32>) -> Allocation {
        let task = with!(TaskState::default(), {
            failed: status == "failed",
            start_time: (status == "running" || code.is_some()).into(),
            last_exit: code.map(|code| with!(Exit::default(), { code })) });
        with!(Allocation::default(), {
            desired_status: "run".into(),
            client_status: status.into(),
            released: matches!(status, "complete" | "failed"),
            task_states: [("main".into(), task)].into() })
    }

    fn code(goal: Goal, count: u32, allocations: Vec<Allocation>) -> Option<u8> {
        let task_groups = vec![with!(TaskGroup::default(), { count })];
        let replacing = allocations.iter().any(|alloc| alloc.reschedule_time != 0);
        let status = if replacing { "pending" } else { "dead" }.into();
        let job = with!(Job::default(), { task_groups, allocations, status });
        verdict(&job, goal, 0).map(|outcome| outcome.map_or_else(|f| f.exit_code(), |()| 0))
    }

    #[test]
    fn a_job_has_started_when_all_its_allocations_have() {
        let running = || alloc("running", None);
        assert_eq!(code(Goal::Started, 2, vec![running()]), None);
        assert_eq!(code(Goal::Started, 2, vec![running(), alloc("pending", None)]), None);
        assert_eq!(code(Goal::Started, 2, vec![running(), alloc("failed", Some(7))]), Some(0));
        assert_eq!(code(Goal::Started, 2, vec![running(), alloc("failed", None)]), Some(5));
        assert_eq!(code(Goal::Started, 0, vec![]), Some(0));
    }

    #[test]
    fn a_finished_job_has_the_status_of_its_last_replacement() {
        let failed = alloc("failed", Some(7));
        assert_eq!(code(Goal::Finished, 1, vec![failed.clone()]), Some(7));
        let due = with!(failed.clone(), { reschedule_time: 1 });
        assert_eq!(code(Goal::Finished, 1, vec![due]), None);
        let replaced = with!(failed, { desired_status: "stop".into() });
        assert_eq!(code(Goal::Finished, 1, vec![replaced, alloc("complete", Some(0))]), Some(0));
    }

    #[test]
    fn a_job_is_not_finished_until_it_is_released() {
        let holding = with!(alloc("complete", Some(0)), { released: false });
        assert_eq!(code(Goal::Finished, 1, vec![holding]), None);
    }
}
