//! `piton events`.

use super::client::Options;
use super::failure::{Failure, Outcome};
use super::out::{self, Stream};
use super::units;
use crate::proto::api::{Event, EventsRequest};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  piton events --namespace=*
  piton events --job web --json")]
pub struct Args {
    /// Only this job's events
    #[arg(long, value_name = "ID")]
    job: Option<String>,
    /// Only this allocation's events; a prefix will do
    #[arg(long, value_name = "ID")]
    alloc: Option<String>,
}

pub async fn run(args: Args, options: &Options) -> Outcome {
    let request = EventsRequest {
        namespace: options.namespace.clone(),
        job_id: args.job.unwrap_or_default(),
        alloc_id: args.alloc.unwrap_or_default(),
    };
    let mut events = options.connect().await?.stream_events(request).await?.into_inner();
    // Once this is printed, nothing is missed.
    Stream::Stderr.note("Waiting for events");
    while let Some(event) = events.message().await? {
        if options.json {
            out::print_json(&event, false)?;
        } else {
            Stream::Stdout.write(format!("{}\n", out::line(&describe(&event))).as_bytes())?;
        }
    }
    Err(Failure::Disconnected)
}

fn describe(event: &Event) -> String {
    let subject = [&event.job_id, units::short(&event.alloc_id), &event.task];
    let subject: Vec<_> = subject.into_iter().filter(|part| !part.is_empty()).collect();
    let subject = if subject.is_empty() { "agent".into() } else { subject.join("/") };
    let time = units::time(event.time);
    format!("{time}  {subject}  {}: {}", event.r#type, event.message)
}
