//! `piton events`, and events as text.

use piton_api::proto::api::{Event, EventsRequest};

use crate::client::Options;
use crate::failure::{Failure, Outcome};
use crate::out::{self, Stream};
use crate::units;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  piton events --namespace=*
  piton events --job web --json
  piton events --after 1204")]
pub struct Args {
    /// Only this job's events
    #[arg(long, value_name = "ID")]
    job: Option<String>,
    /// Only this allocation's events; a prefix will do
    #[arg(long, value_name = "ID")]
    alloc: Option<String>,
    /// Start after the event with this number, or with 0 at the first, instead of now
    #[arg(long, value_name = "NUMBER")]
    after: Option<u64>,
}

pub async fn run(args: Args, options: &Options) -> Outcome {
    let request = EventsRequest {
        namespace: options.namespace.clone(),
        job_id: args.job.unwrap_or_default(),
        alloc_id: args.alloc.unwrap_or_default(),
        after: args.after,
    };
    let mut events = options.connect().await?.stream_events(request).await?.into_inner();
    // Once this is printed, nothing is missed.
    Stream::Stderr.note("Waiting for events");
    while let Some(event) = events.message().await? {
        if options.json {
            out::print_json(&event, false)?;
        } else {
            Stream::Stdout.write((in_full(&event) + "\n").as_bytes())?;
        }
    }
    Err(Failure::Disconnected)
}

/// One line of a stream that may be about any job.
fn in_full(event: &Event) -> String {
    let subject = subject(&[&event.job_id, units::short(&event.alloc_id), &event.task]);
    let time = units::time(event.time);
    let what = described(&event.r#type, &event.message);
    out::line(&format!("{}  {time}  {subject}  {what}", event.number))
}

/// One line of a command's progress.
pub fn in_brief(Event { job_id, alloc_id, task, r#type, message, .. }: &Event) -> String {
    let owner = if alloc_id.is_empty() { job_id } else { units::short(alloc_id) };
    // The rest, such as a hook's backtrace, is in `alloc status`.
    let message = message.lines().next().unwrap_or_default();
    out::line(&format!("  {}  {}", subject(&[owner, task]), described(r#type, message)))
}

fn described(kind: &str, message: &str) -> String {
    if message.is_empty() { kind.into() } else { format!("{kind}: {message}") }
}

fn subject(parts: &[&str]) -> String {
    let parts: Vec<_> = parts.iter().copied().filter(|part| !part.is_empty()).collect();
    if parts.is_empty() { "agent".into() } else { parts.join("/") }
}
