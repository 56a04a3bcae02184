//! `piton job`.

use std::path::PathBuf;

use piton_api::proto::api::{Job, StopJobRequest};

use crate::client::Options;
use crate::failure::Outcome;
use crate::files::{JobFile, Variables};
use crate::follow::{Follower, Goal};
use crate::out::{self, Stream};
use crate::page::{Cell, Page, row};
use crate::{alloc, confirm, units, validate};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start or update a job, and follow it until it has started
    #[command(after_help = "Examples:
  piton job run web.nomad.hcl
  piton job run --var version=2 --detach web.nomad.hcl
  piton job run --wait backup.nomad.hcl")]
    Run {
        /// A job file, or - for stdin
        file: PathBuf,
        /// Return as soon as the agent has the job
        #[arg(long)]
        detach: bool,
        /// Follow the job until it has finished, and exit with its status
        #[arg(long, conflicts_with = "detach")]
        wait: bool,
        #[command(flatten)]
        variables: Variables,
    },
    /// Stop a job, and follow it until its volumes are released
    #[command(after_help = "Examples:\n  piton job stop web\n  piton job stop --purge web")]
    Stop {
        /// The job's whole id; at a terminal, a unique prefix that you then confirm
        id: String,
        /// Return as soon as the agent has the request
        #[arg(long)]
        detach: bool,
        /// Also forget the job
        #[arg(long)]
        purge: bool,
        /// Kill its tasks at once, and run no poststop task; also ends a stop that hangs
        #[arg(long)]
        force: bool,
    },
    /// List jobs, or show one
    #[command(after_help = "Examples:\n  piton job status\n  piton job status --json web")]
    Status {
        /// The job's id, or a unique prefix
        id: Option<String>,
    },
    /// Check a job file, with the agent's hooks if one is running
    #[command(after_help = "Example:\n  piton job validate --var-file prod.hcl web.nomad.hcl")]
    Validate {
        /// A job file, or - for stdin
        file: PathBuf,
        /// Use the hooks of this config instead
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
        #[command(flatten)]
        variables: Variables,
    },
}

pub async fn run(command: Command, options: &Options) -> Outcome {
    match command {
        Command::Run { file, detach, wait, variables } => {
            let request = JobFile::read(&file, &variables, &options.namespace)?.request;
            let mut client = options.connect().await?;
            let since_ns = units::now_ns();
            let reply = client.submit_job(request).await?.into_inner();
            out::warn(&reply.warnings);
            let verb = if reply.changed { "submitted" } else { "is unchanged" };
            let message = format!("Job {:?} {verb} (version {})", reply.id, reply.version);
            if detach {
                return options.show(&reply, |page, _| page.line(&message));
            }
            let goal = if wait { Goal::Finished } else { Goal::Started };
            let mut job = Job::default();
            job.namespace = reply.namespace;
            job.id = reply.id;
            job.version = reply.version;
            follow(options, &message, Follower::new(client, job, goal, since_ns)).await
        }
        Command::Stop { id, detach, purge, force } => {
            let mut client = options.connect().await?;
            let job = client.get_job(options.named(id.clone())).await?.into_inner();
            confirm::job(if purge { "Purge" } else { "Stop" }, &id, &job.id)?;
            let (namespace, id) = (job.namespace.clone(), job.id.clone());
            let message = format!("Job {id:?} is stopping");
            let goal = if purge { Goal::Purged } else { Goal::Released };
            let follower = Follower::new(client.clone(), job, goal, units::now_ns());
            client.stop_job(StopJobRequest { namespace, id, purge, force }).await?;
            if detach { options.done(&message) } else { follow(options, &message, follower).await }
        }
        Command::Status { id: None } => {
            let list = options.connect().await?.list_jobs(options.list()).await?.into_inner();
            options.show(&list.jobs, |page, jobs| draw_list(page, jobs))
        }
        Command::Status { id: Some(id) } => {
            let job = options.connect().await?.get_job(options.named(id)).await?.into_inner();
            options.show(&job, draw)
        }
        Command::Validate { file, config, variables } => {
            let file = JobFile::read(&file, &variables, &options.namespace)?;
            let reply = validate::job(file, config.as_deref(), options).await?;
            out::warn(&reply.warnings);
            options.show(&reply, |page, it| page.line(&format!("Job {:?} is valid", it.id)))
        }
    }
}

/// With `--json`, progress goes to stderr, and stdout gets the job as it was last seen.
async fn follow(options: &Options, message: &str, mut follower: Follower) -> Outcome {
    let progress = if options.json { Stream::Stderr } else { Stream::Stdout };
    progress.note(message);
    let outcome = follower.run(progress).await;
    if options.json {
        out::print_json(follower.job(), true)?;
    }
    outcome
}

fn status(job: &Job) -> Cell {
    if job.stop { format!("{} (stopped)", job.status).into() } else { Cell::status(&job.status) }
}

fn running(job: &Job, in_group: impl Fn(&str) -> bool) -> usize {
    let allocs = job.allocations.iter();
    allocs.filter(|alloc| alloc.client_status == "running" && in_group(&alloc.task_group)).count()
}

fn draw_list(page: &mut Page, jobs: &[Job]) {
    let rows = jobs.iter().map(|job| {
        let count: u64 = job.task_groups.iter().map(|group| u64::from(group.count)).sum();
        let running = format!("{}/{count}", running(job, |_| true));
        let submitted = units::relative(job.submit_time);
        row![&job.id, &job.namespace, &job.r#type, status(job), running, submitted]
    });
    page.table(["ID", "Namespace", "Type", "Status", "Running", "Submitted"], rows, "No jobs");
}

fn draw(page: &mut Page, job: &Job) {
    page.fields([
        row!["ID", &job.id],
        row!["Name", &job.name],
        row!["Namespace", &job.namespace],
        row!["Type", &job.r#type],
        row!["Version", job.version],
        row!["Status", status(job)],
        row!["Submitted", units::time(job.submit_time)],
    ]);
    page.heading("Groups");
    let rows = job.task_groups.iter().map(|group| {
        row![&group.name, group.count, running(job, |name| name == group.name), &group.unplaced]
    });
    page.table(["Name", "Count", "Running", "Not placed because"], rows, "None");
    alloc::draw_patches(page, &job.patches);
    page.heading("Allocations");
    alloc::draw_list(page, &job.allocations);
}
