//! `piton run`: an agent that lives for one set of files.

mod echo;
pub mod owner;
mod plan;

use std::path::PathBuf;
use std::time::Duration;

use futures::future::try_join_all;
use piton_api::{Agent, Internal};
use piton_parser::JobDraft;
use piton_spec::config::LogLevel;

use self::echo::Echo;
use self::plan::Plan;
use super::client::{Client, connect};
use super::failure::{Failure, Outcome};
use super::files::{JobFile, Variables, VolumeFile};
use super::follow::{self, Goal};
use super::host::{self, Host, Signals};
use super::out::{self, Stream};
use super::page::Page;
use super::{units, waterfall};

/// Unused images stay this long, so that the next run need not pull them again.
const KEEP_IMAGES_FOR: Duration = Duration::from_hours(30 * 24);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  piton run examples/quickstart
  piton run --data-dir ./state --var version=2 data.volume.hcl web.nomad.hcl")]
pub struct Args {
    /// Files of jobs, volumes and variables, or folders of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    agent: host::Args,
    #[command(flatten)]
    variables: Variables,
}

pub fn run(args: Args, namespace: &str) -> Outcome {
    let plan = Plan::read(&args.paths, &args.variables, args.agent.config.as_deref(), namespace)?;
    out::warn(&plan.warnings);
    let host = Host::prepare(args.agent, "piton-run", LogLevel::Error, false)?;
    if host.is_in_cluster {
        return Err(Failure::other(
            "the config has a `cluster` block; start the node with `piton agent`, and use `nomad job run`",
        ));
    }
    owner::check(&host.data_dir)?;
    let outcome = host.runtime.block_on(session(&host, plan));
    host.runtime.shutdown_background();
    outcome
}

async fn session(host: &Host, plan: Plan) -> Outcome {
    let mut endings = Signals::catch(&[libc::SIGINT, libc::SIGTERM, libc::SIGHUP])?;
    // Not cut short by a signal, since it may resume tasks that then have to be stopped.
    let agent = host.start().await?.in_namespace("*");
    let outcome = async {
        owner::own(&host.data_dir, &agent)?;
        let client = connect(&host.data_dir.socket()).await?;
        let run = Foreground { agent: &agent, client, echo: Echo::start(&agent) };
        let outcome = tokio::select! {
            outcome = run.execute(plan) => outcome,
            failure = run.echo.failure() => Err(failure),
            number = endings.next() => {
                Stream::Stderr.note("Stopping; press Ctrl-C again to leave that to the next run");
                Failure::unless_zero(128 + number)
            }
        };
        tokio::select! {
            finished = run.finish() => outcome.and(finished),
            number = endings.next() => Failure::unless_zero(128 + number),
        }
    };
    let outcome = outcome.await;
    agent.shutdown().await;
    let unsettled = agent.debts().into_iter().map(|debt| {
        format!(
            "hook {:?} still owes {:?} ({}); the next run tries again",
            debt.hook, debt.name, debt.last_error
        )
    });
    out::warn(&Vec::from_iter(unsettled));
    outcome
}

struct Foreground<'a> {
    agent: &'a Agent,
    client: Client,
    echo: Echo,
}

impl Foreground<'_> {
    async fn execute(&self, plan: Plan) -> Outcome {
        let is_plugin = |draft: &JobDraft| {
            draft.job.groups.iter().flat_map(|group| &group.tasks).any(|it| it.csi_plugin.is_some())
        };
        for variable in plan.variables {
            self.client.clone().put_variable(variable).await?;
        }
        let (plugins, jobs): (Vec<_>, Vec<_>) =
            self.read(plan.jobs).await?.into_iter().partition(is_plugin);
        if !self.agent.allocations().is_empty() || !self.agent.jobs().is_empty() {
            Stream::Stderr.note("Cleaning up after an earlier run");
            self.agent.drain().await?;
            self.forget_jobs().await?;
        }
        self.agent.resume();
        let only_plugins = jobs.is_empty() && plan.volumes.is_empty();
        try_join_all(plugins.into_iter().map(|job| self.run_job(job, Goal::Started))).await?;
        for volume in plan.volumes {
            self.provide(volume).await?;
        }
        if only_plugins {
            std::future::pending::<()>().await;
        }
        let jobs = jobs.into_iter().map(|job| self.run_job(job, Goal::Finished));
        try_join_all(jobs).await.map(drop)
    }

    /// Checks every job before any runs.
    async fn read(&self, files: Vec<JobFile>) -> Outcome<Vec<JobDraft>> {
        let mut drafts: Vec<JobDraft> = Vec::new();
        for JobFile { text, request } in files {
            let draft = Internal(self.agent).read(text).await?;
            if drafts.iter().any(|other| other.job.header.key() == draft.job.header.key()) {
                let (name, id) = (request.file.unwrap_or_default().name, &*draft.job.header.id);
                return Err(Failure::other(format!("{name:?} defines job {id:?} a second time")));
            }
            if draft.job.is_launcher() {
                let id = &*draft.job.header.id;
                return Err(Failure::other(format!(
                    "job {id:?} only launches others, so it needs a lasting agent; use `piton agent` and `piton job run`"
                )));
            }
            drafts.push(draft);
        }
        Ok(drafts)
    }

    async fn provide(&self, VolumeFile { volume, request }: VolumeFile) -> Outcome {
        let mut client = self.client.clone();
        let reply = match volume.external_id {
            Some(_) => client.register_volume(request).await,
            None => client.create_volume(request).await,
        };
        out::warn(&reply?.get_ref().warnings);
        Ok(())
    }

    /// A plugin is only followed until it has started, and its output is left in its logs.
    async fn run_job(&self, job: JobDraft, goal: Goal) -> Outcome {
        let reply = Internal(self.agent).submit(job, goal == Goal::Finished).await?;
        out::warn(&reply.warnings);
        let mut updates = self.agent.in_namespace(&reply.namespace).watch_job(&reply.id);
        loop {
            let job = updates.next().await.ok_or(Failure::Disconnected)??;
            for alloc in &job.allocations {
                if goal == Goal::Finished && !self.echo.has_shown(alloc) {
                    self.echo.output_of(alloc)?;
                }
            }
            if let Some(outcome) = follow::verdict(&job, goal, reply.version) {
                return outcome;
            }
        }
    }

    /// Leaves no process, mount or job behind, and prints the timeline.
    async fn finish(&self) -> Outcome {
        self.agent.drain().await?;
        let echoed = self.echo.finish().await.and_then(|()| self.check_nothing_dropped());
        let mut page = Page::new(Stream::Stderr);
        let mut allocs = self.agent.allocations();
        allocs.sort_by_key(|alloc| alloc.create_time);
        for alloc in allocs {
            page.heading(&format!("Hooks of {} ({})", alloc.name, units::short(&alloc.id)));
            waterfall::draw(&mut page, &self.agent.trace(&alloc.id)?);
        }
        self.forget_jobs().await?;
        Stream::Stderr.note("");
        let _ = page.print();
        echoed
    }

    fn check_nothing_dropped(&self) -> Outcome {
        let mut allocs = self.agent.allocations();
        allocs.retain(|alloc| self.echo.has_shown(alloc));
        let tasks = allocs.iter().flat_map(|alloc| alloc.task_states.values());
        match tasks.map(|task| task.dropped_bytes).sum::<u64>() {
            0 => Ok(()),
            bytes => Err(Failure::Other(format!(
                "{bytes} bytes of output were dropped; free space for the data directory"
            ))),
        }
    }

    async fn forget_jobs(&self) -> Outcome {
        for job in self.agent.jobs() {
            self.agent.in_namespace(&job.namespace).purge_job(&job.id).await?;
        }
        Internal(self.agent).collect(KEEP_IMAGES_FOR).await?;
        Ok(())
    }
}
