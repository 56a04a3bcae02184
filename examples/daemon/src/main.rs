//! A node daemon that runs one batch job, bills each run of its tasks and ships their logs.
//!
//! It can be killed at any moment. Started again, it goes on where its ledger ends.

mod keys;
mod ledger;
mod shipper;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use piton::config::{Config, Gc, Hook};
use piton::status::Event;
use piton::{Agent, Builder, JobSource, Updates};

use crate::ledger::{Entry, Ledger, Usage};
use crate::shipper::Shipper;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const JOB: &str = "work";

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [dir, count, task_key @ ..] = &args[..] else {
        eprintln!("usage: daemon DIR TASKS [TASK_KEY.wasm]");
        return ExitCode::from(2);
    };
    let serve = || {
        let dir = PathBuf::from(dir);
        // Without root, this must come before the runtime starts a thread.
        piton::enter_user_namespace(dir.join("piton"))?;
        tokio::runtime::Runtime::new()?.block_on(run(&dir, count, task_key.first()))
    };
    serve().map_or_else(
        |error| {
            eprintln!("Error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn agent_in(dir: &Path, task_key: Option<&String>) -> Result<Builder> {
    let with_keys = || Hook::new().grant("interfaces", ["acme:keys/service"]);
    let config = Config::new()
        // What is finished must stay until it has been shipped.
        .gc(Gc::new()
            .keep_for(Duration::from_secs(24 * 3600))
            .max_finished(100_000)
            .max_events(1_000_000))
        .hook("volume-key", with_keys())
        .hook("task-key", with_keys().grant("env", true).grant("resources", ["volume-key"]));
    let builder = Agent::builder(dir.join("piton"))
        .config(config)
        .interface(keys::service(dir.join("keys"))?)
        .hook("volume-key", include_bytes!("../hooks/volume-key.wasm"));
    let builder = match std::env::var_os("PITON_CACHE_DIR") {
        Some(shared) => builder.cache_dir(shared),
        None => builder,
    };
    Ok(match task_key {
        Some(path) => builder.hook_file("task-key", path),
        None => builder.hook("task-key", include_bytes!("../hooks/task-key.wasm")),
    })
}

async fn run(dir: &Path, count: &str, task_key: Option<&String>) -> Result {
    // The agent's lock comes first, since it keeps a second daemon from the ledger too.
    let opened = agent_in(dir, task_key)?.open().await?;
    let (ledger, progress) = Ledger::open(&dir.join("ledger.jsonl"))?;
    let ledger = Arc::new(ledger);
    let billing = tokio::spawn(bill(opened.agent().events_after(progress.event)?, ledger.clone()));
    let agent = opened.resume().await?;

    let is_new = progress.event == 0 && agent.job(JOB).is_err();
    let worked = work(&agent, is_new.then_some(count), Shipper::new(ledger, progress.logs)).await;
    agent.shutdown().await;
    // The stream of events ends with the shutdown.
    billing.await?.and(worked)
}

/// Submits the job if it has a `count`, and returns once all is shipped and nothing runs.
async fn work(agent: &Agent, count: Option<&str>, mut shipper: Shipper) -> Result {
    if let Some(count) = count {
        agent.create_volume(include_str!("../data.volume.hcl")).await?;
        agent
            .submit(JobSource::from(include_str!("../work.nomad.hcl")).var("count", count))
            .await?;
    }
    let mut updates = agent.watch_job(JOB);
    while let Some(job) = updates.next().await.transpose()? {
        shipper.follow(agent, &job)?;
        if job.status == "dead" && job.allocations.iter().all(|it| it.released) {
            break;
        }
    }
    shipper.finish().await?;
    // This stops the volume's plugin.
    Ok(agent.drain().await?)
}

/// Each record holds its event's number, so none is written twice and none is skipped.
async fn bill(mut events: Updates<Event>, ledger: Arc<Ledger>) -> Result {
    while let Some(event) = events.next().await {
        if event.missed > 0 {
            ledger.append(&Entry::MissedEvents { event: event.number, missed: event.missed })?;
        }
        let Some(run) = event.run.filter(|_| event.job_id == JOB) else { continue };
        let exit = run.exit.unwrap_or_default();
        ledger.append(&Entry::Usage(Usage {
            event: event.number,
            allocation: event.alloc_id,
            task: event.task,
            started: run.start_time,
            ended: Some(event.time).filter(|_| !exit.lost),
            code: exit.code,
            cpu_nanos: exit.cpu_time,
            peak_memory_bytes: exit.peak_memory_bytes,
        }))?;
    }
    Ok(())
}
