//! `piton job`.

mod launch;
mod restart;
mod status;
mod versions;

use std::path::PathBuf;

use piton_api::proto::api::{RevertJobRequest, StopJobRequest, SubmitJobResponse};

use crate::client::{self, Client, Options};
use crate::failure::{Failure, Outcome};
use crate::files::{JobFile, Variables};
use crate::follow::{Follower, Goal, Until};
use crate::{confirm, deployment, out, units, validate};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start or update a job, and follow it until it has started or is deployed
    #[command(after_help = "Examples:
  piton job run web.nomad.hcl
  piton job run --var version=2 --detach web.nomad.hcl
  piton job run --wait backup.nomad.hcl")]
    Run {
        /// A job file, or - for stdin
        file: PathBuf,
        #[command(flatten)]
        until: Until,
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
    /// Show what running a job file would change; exit with 1 if it would start or stop anything
    #[command(after_help = "Example:\n  piton job plan web.nomad.hcl")]
    Plan {
        /// A job file, or - for stdin
        file: PathBuf,
        /// Also list the settings of a new job
        #[arg(long)]
        verbose: bool,
        #[command(flatten)]
        variables: Variables,
    },
    /// Print a job as JSON, with what looks like a secret hidden
    #[command(after_help = "Example:\n  piton job inspect --version 2 web")]
    Inspect {
        /// The job's id, or a unique prefix
        id: String,
        /// An earlier version
        #[arg(long)]
        version: Option<u64>,
    },
    /// List a job's versions
    #[command(after_help = "Example:\n  piton job history -p web")]
    History {
        /// The job's id, or a unique prefix
        id: String,
        /// Show what each changed
        #[arg(short = 'p')]
        diffs: bool,
        /// Only this version
        #[arg(long)]
        version: Option<u64>,
    },
    /// Submit an earlier version again, and follow its deployment
    #[command(after_help = "Example:\n  piton job revert web 2")]
    Revert {
        /// The job's whole id
        id: String,
        /// As `job history` shows it
        version: u64,
        #[command(flatten)]
        until: Until,
    },
    /// List a job's deployments
    #[command(after_help = "Example:\n  piton job deployments web")]
    Deployments {
        /// The job's id, or a unique prefix
        id: String,
        /// Show only the latest, in full
        #[arg(long)]
        latest: bool,
    },
    /// Let a job's healthy canaries take over, and follow its deployment
    #[command(after_help = "Example:\n  piton job promote web")]
    Promote(deployment::Promote),
    /// Restart a job's allocations, a few at a time
    Restart(restart::Args),
    /// Launch a parameterized job
    Dispatch(launch::Dispatch),
    /// Work with periodic jobs
    #[command(subcommand)]
    Periodic(launch::Periodic),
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
        Command::Run { file, until, variables } => {
            let request = JobFile::read(&file, &variables, &options.namespace)?.request;
            let (mut client, since_ns) = (options.connect().await?, units::now_ns());
            let reply = client.submit_job(request).await?.into_inner();
            follow(client, reply, until, since_ns, options).await
        }
        Command::Revert { id, version, until } => {
            let request = RevertJobRequest { namespace: options.namespace.clone(), id, version };
            let (mut client, since_ns) = (options.connect().await?, units::now_ns());
            let reply = client.revert_job(request).await?.into_inner();
            follow(client, reply, until, since_ns, options).await
        }
        Command::Plan { file, verbose, variables } => {
            versions::plan(JobFile::read(&file, &variables, &options.namespace), verbose, options)
                .await
        }
        Command::Inspect { id, version } => versions::inspect(id, version, options).await,
        Command::History { id, diffs, version } => {
            versions::history(id, version, diffs, options).await
        }
        Command::Deployments { id, latest } => {
            let job = options.connect().await?.get_job(options.named(id)).await?.into_inner();
            match job.deployments.first().filter(|_| latest) {
                Some(latest) => options.show(latest, deployment::draw),
                None => {
                    options.show(&job.deployments, |page, all| deployment::draw_list(page, all))
                }
            }
        }
        Command::Promote(args) => {
            let mut client = options.connect().await?;
            let job = client.get_job(options.named(args.id.clone())).await?.into_inner();
            confirm::job("Promote", &args.id, &job.id)?;
            let latest = job
                .deployments
                .first()
                .ok_or_else(|| Failure::other("the job has no deployment"))?;
            deployment::promote(client, latest, args, options).await
        }
        Command::Restart(args) => restart::run(args, options).await,
        Command::Dispatch(args) => launch::dispatch(args, options).await,
        Command::Periodic(command) => launch::periodic(command, options).await,
        Command::Stop { id, detach, purge, force } => {
            let mut client = options.connect().await?;
            let job = client.get_job(options.named(id.clone())).await?.into_inner();
            confirm::job(if purge { "Purge" } else { "Stop" }, &id, &job.id)?;
            let (namespace, id) = (job.namespace.clone(), job.id.clone());
            let message = format!("Job {id:?} is stopping");
            let goal = if purge { Goal::Purged } else { Goal::Released };
            let follower = Follower::new(client.clone(), job, goal, units::now_ns());
            client.stop_job(StopJobRequest { namespace, id, purge, force }).await?;
            if detach { options.done(&message) } else { follower.report(options, &message).await }
        }
        Command::Status { id: None } => {
            let list = options.connect().await?.list_jobs(options.list()).await?.into_inner();
            options.show(&list.jobs, |page, jobs| status::draw_list(page, jobs))
        }
        Command::Status { id: Some(id) } => {
            let mut client = options.connect().await?;
            let job = client.get_job(options.named(id)).await?.into_inner();
            let children = client::children(&mut client, &job).await?;
            options.show(&job, |page, job| status::draw(page, job, &children))
        }
        Command::Validate { file, config, variables } => {
            let file = JobFile::read(&file, &variables, &options.namespace)?;
            let reply = validate::job(file, config.as_deref(), options).await?;
            out::warn(&reply.warnings);
            options.show(&reply, |page, it| page.line(&format!("Job {:?} is valid", it.id)))
        }
    }
}

async fn follow(
    client: Client,
    reply: SubmitJobResponse,
    until: Until,
    since_ns: i64,
    options: &Options,
) -> Outcome {
    out::warn(&reply.warnings);
    let verb = if reply.changed { "submitted" } else { "is unchanged" };
    let message = format!("Job {:?} {verb} (version {})", reply.id, reply.version);
    if until.detach {
        return options.show(&reply, |page, _| page.line(&message));
    }
    until
        .follower(client, reply.namespace, reply.id, reply.version, since_ns)
        .report(options, &message)
        .await
}
