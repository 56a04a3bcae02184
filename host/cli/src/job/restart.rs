//! `piton job restart`: a job's allocations, a few at a time.

use std::time::Duration;

use piton_api::proto::api::{Allocation, AllocationRef, Job, Ref, RestartRequest};
use piton_spec::units::parse_duration;

use crate::client::{Client, Options};
use crate::failure::{Failure, Outcome};
use crate::out::Stream;
use crate::{confirm, units};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  piton job restart web
  piton job restart --group app --batch-size 25% --batch-wait 30s web")]
pub struct Args {
    /// The job's whole id; at a terminal, a unique prefix that you then confirm
    id: String,
    /// Only this group; may be repeated
    #[arg(long)]
    group: Vec<String>,
    /// Only this task; may be repeated
    #[arg(long, conflicts_with = "reschedule")]
    task: Vec<String>,
    /// Replace the allocations, in place of restarting their tasks
    #[arg(long)]
    reschedule: bool,
    /// How many at a time, or a percentage
    #[arg(long, default_value = "1", value_name = "N | N%", value_parser = batch_size)]
    batch_size: BatchSize,
    /// How long to wait between batches
    #[arg(long, default_value = "0s", value_name = "DURATION", value_parser = parse_duration)]
    batch_wait: Duration,
    /// After an allocation has failed to come back, "fail" stops and "ask" does too, unless --yes is given
    #[arg(long, default_value = "ask", value_parser = ["ask", "fail"])]
    on_error: String,
    /// Go on after an error
    #[arg(long)]
    yes: bool,
}

#[derive(Clone, Copy)]
enum BatchSize {
    Count(usize),
    Percent(usize),
}

fn batch_size(text: &str) -> Result<BatchSize, &'static str> {
    let size = match text.strip_suffix('%') {
        Some(share) => {
            share.parse().ok().filter(|it| (1..=100).contains(it)).map(BatchSize::Percent)
        }
        None => text.parse().ok().filter(|it| *it > 0).map(BatchSize::Count),
    };
    size.ok_or("use a number from 1, or a percentage")
}

pub async fn run(args: Args, options: &Options) -> Outcome {
    let mut client = options.connect().await?;
    let job = client.get_job(options.named(args.id.clone())).await?.into_inner();
    confirm::job("Restart", &args.id, &job.id)?;
    let allocs = chosen(&job, &args)?;
    let size = match args.batch_size {
        BatchSize::Count(count) => count,
        BatchSize::Percent(share) => (allocs.len() * share).div_ceil(100),
    };
    let (progress, mut failures) =
        (if options.json { Stream::Stderr } else { Stream::Stdout }, Vec::new());
    for (number, batch) in allocs.chunks(size).enumerate() {
        tokio::time::sleep(if number == 0 { Duration::ZERO } else { args.batch_wait }).await;
        for alloc in batch {
            progress.note(&format!("Restarting {} ({})", alloc.name, units::short(&alloc.id)));
        }
        let restarts = batch.iter().map(|alloc| restart(client.clone(), alloc, &args));
        failures
            .extend(futures::future::join_all(restarts).await.into_iter().filter_map(Result::err));
        if !failures.is_empty() && (args.on_error == "fail" || !args.yes) {
            break;
        }
    }
    match failures.is_empty() {
        true => options.done(&format!("Job {:?} is restarted", job.id)),
        false => {
            Err(Failure::Other(Vec::from_iter(failures.iter().map(Failure::to_string)).join("\n")))
        }
    }
}

fn chosen<'a>(job: &'a Job, args: &Args) -> Outcome<Vec<&'a Allocation>> {
    let is_running = |it: &&Allocation| it.desired_status == "run" && it.client_status == "running";
    let mut allocs: Vec<_> = job.allocations.iter().filter(is_running).collect();
    let missing = |what: String| {
        Err(tonic::Status::not_found(format!("job {:?} has no running {what}", job.id)).into())
    };
    if let Some(group) =
        args.group.iter().find(|name| allocs.iter().all(|it| it.task_group != **name))
    {
        return missing(format!("group {group:?}"));
    }
    allocs.retain(|it| args.group.is_empty() || args.group.contains(&it.task_group));
    if let Some(task) =
        args.task.iter().find(|name| allocs.iter().all(|it| !it.task_states.contains_key(*name)))
    {
        return missing(format!("task {task:?}"));
    }
    allocs.retain(|it| {
        args.task.is_empty() || args.task.iter().any(|name| it.task_states.contains_key(name))
    });
    if allocs.is_empty() { missing("allocation".into()) } else { Ok(allocs) }
}

/// Returns once it runs again, and the hooks that report on it have had their say.
async fn restart(mut client: Client, alloc: &Allocation, args: &Args) -> Outcome {
    let before = client.get_allocation(AllocationRef { id: alloc.id.clone() }).await?.into_inner();
    let is_meant = |name: &String| args.task.is_empty() || args.task.contains(name);
    let tasks: Vec<_> =
        before.task_states.iter().filter(|(name, it)| it.pid != 0 && is_meant(name)).collect();
    if args.reschedule {
        client.stop_allocation(AllocationRef { id: alloc.id.clone() }).await?;
    } else {
        for (task, _) in &tasks {
            client
                .restart(RestartRequest { alloc_id: alloc.id.clone(), task: (*task).clone() })
                .await?;
        }
    }

    let name = Ref { namespace: alloc.namespace.clone(), id: alloc.job_id.clone() };
    let mut updates = client.watch_job(name).await?.into_inner();
    while let Some(job) = updates.message().await? {
        let is_it = |it: &&Allocation| match args.reschedule {
            true => {
                it.name == alloc.name
                    && it.create_time > alloc.create_time
                    && it.canary == alloc.canary
            }
            false => it.id == alloc.id,
        };
        let Some(now) = job.allocations.iter().rfind(is_it) else {
            match job
                .task_groups
                .iter()
                .find(|it| it.name == alloc.task_group && !it.unplaced.is_empty())
            {
                Some(group) => {
                    return Err(Failure::Other(format!(
                        "{} is not placed: {}",
                        alloc.name, group.unplaced
                    )));
                }
                None if job.stop => return Err(Failure::other("the job was stopped")),
                None => continue,
            }
        };
        let is_new = args.reschedule
            || tasks.iter().all(|(name, it)| now.task_states[*name].restarts > it.restarts);
        let has_failed_since = |(name, it): (&String, &piton_api::proto::api::TaskState)| {
            it.failing
                && (args.reschedule
                    || it.restarts > before.task_states[name].restarts + 1
                    || it.failed)
        };
        if now.finish_time != 0 && now.failure.is_empty() && now.desired_status == "run" {
            return Ok(());
        } else if now.finish_time != 0 || now.task_states.iter().any(has_failed_since) {
            let id = units::short(&now.id);
            return Err(Failure::Other(format!(
                "allocation {id} did not come back; see `piton alloc status {id}`"
            )));
        } else if is_new
            && now.up
            && (matches!(&*now.health, "" | "healthy") || before.health != "healthy")
        {
            return Ok(());
        }
    }
    Err(Failure::Disconnected)
}
