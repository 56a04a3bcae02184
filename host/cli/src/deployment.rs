//! `piton deployment`, and deployments as text.

use piton_api::proto::api::{Deployment, DeploymentRequest};

use crate::client::{Client, Options};
use crate::failure::{Failure, Outcome};
use crate::follow::Until;
use crate::page::{Cell, Page, row};
use crate::units;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the deployments of the versions that are kept
    #[command(after_help = "Example:\n  piton deployment list")]
    List,
    /// Show a deployment
    #[command(after_help = "Example:\n  piton deployment status 7c41")]
    Status {
        /// The deployment's id, or a unique prefix
        id: String,
    },
    /// Let a deployment's healthy canaries take over, and follow it
    #[command(after_help = "Example:\n  piton deployment promote 7c41")]
    Promote(Promote),
    /// End a deployment as failed; its job is reverted if it has auto_revert
    #[command(after_help = "Example:\n  piton deployment fail 7c41")]
    Fail {
        /// The deployment's id, or a unique prefix
        id: String,
    },
}

#[derive(clap::Args)]
pub struct Promote {
    /// For `job promote` the job's id, and otherwise the deployment's or a unique prefix
    pub id: String,
    /// Only this group's canaries; may be repeated
    #[arg(long)]
    group: Vec<String>,
    /// Return as soon as the agent has the request
    #[arg(long)]
    detach: bool,
}

pub async fn run(command: Command, options: &Options) -> Outcome {
    let mut client = options.connect().await?;
    let jobs = client.list_jobs(options.list()).await?.into_inner().jobs;
    let mut all: Vec<_> = jobs.into_iter().flat_map(|job| job.deployments).collect();
    all.sort_by_key(|it| -it.create_time);
    match command {
        Command::List => options.show(&all, |page, all| draw_list(page, all)),
        Command::Status { id } => options.show(find(&all, &id)?, draw),
        Command::Promote(args) => promote(client, find(&all, &args.id)?, args, options).await,
        Command::Fail { id } => {
            client.fail_deployment(request(find(&all, &id)?, Vec::new())).await?;
            options.done("The deployment has failed")
        }
    }
}

fn find<'a>(all: &'a [Deployment], prefix: &str) -> Outcome<&'a Deployment> {
    match Vec::from_iter(all.iter().filter(|it| !prefix.is_empty() && it.id.starts_with(prefix)))[..]
    {
        [only] => Ok(only),
        [] => Err(tonic::Status::not_found(format!("no deployment matches {prefix:?}")).into()),
        _ => Err(Failure::Other(format!(
            "{prefix:?} matches several deployments; give more of the id"
        ))),
    }
}

fn request(it: &Deployment, groups: Vec<String>) -> DeploymentRequest {
    DeploymentRequest {
        namespace: it.namespace.clone(),
        job_id: it.job_id.clone(),
        deployment_id: it.id.clone(),
        groups,
    }
}

pub async fn promote(
    mut client: Client,
    it: &Deployment,
    args: Promote,
    options: &Options,
) -> Outcome {
    let (since_ns, message) = (units::now_ns(), format!("Job {:?} is promoted", it.job_id));
    // Other groups' canaries may still wait, and the deployment with them.
    let is_partial = !args.group.is_empty();
    client.promote_deployment(request(it, args.group)).await?;
    if args.detach || is_partial {
        return options.done(&message);
    }
    let follower = Until::default().follower(
        client,
        it.namespace.clone(),
        it.job_id.clone(),
        it.job_version,
        since_ns,
    );
    follower.report(options, &message).await
}

pub fn draw_list(page: &mut Page, all: &[Deployment]) {
    let rows = all.iter().map(|it| {
        row![
            units::short(&it.id),
            &it.job_id,
            it.job_version,
            Cell::status(&it.status),
            &it.status_description
        ]
    });
    page.table(["ID", "Job", "Version", "Status", "Description"], rows, "No deployments");
}

pub fn draw(page: &mut Page, it: &Deployment) {
    page.fields([
        row!["ID", &it.id],
        row!["Job", format!("{} (version {})", it.job_id, it.job_version)],
        row!["Status", Cell::status(&it.status)],
        row!["Description", &it.status_description],
        row!["Reverts to", it.reverts_to.map(|it| format!("version {it}")).unwrap_or_default()],
    ]);
    let rows = it.task_groups.iter().map(|(name, it)| {
        let canaries =
            format!("{}{}", it.desired_canaries, if it.promoted { ", promoted" } else { "" });
        let deadline = units::relative(it.require_progress_by);
        row![
            name,
            it.desired_total,
            canaries,
            it.placed_allocs,
            it.healthy_allocs,
            it.unhealthy_allocs,
            deadline
        ]
    });
    page.table(
        ["Group", "Desired", "Canaries", "Placed", "Healthy", "Unhealthy", "Deadline"],
        rows,
        "None",
    );
}
