//! `piton job dispatch` and `piton job periodic force`.

use std::io::Read;
use std::path::{Path, PathBuf};

use piton_api::proto::api::{DispatchJobRequest, LaunchedJob};
use piton_spec::launcher::MAX_PAYLOAD_BYTES;

use crate::client::{Client, Options};
use crate::failure::{Failure, Outcome};
use crate::flags::key_values;
use crate::follow::Until;
use crate::units;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  piton job dispatch --meta user=ada report
  echo '{}' | piton job dispatch --wait report -")]
pub struct Dispatch {
    /// The job's whole id
    id: String,
    /// A file with the payload, or - for stdin
    input: Option<PathBuf>,
    /// Set one of the job's meta keys; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    meta: Vec<String>,
    /// Launch nothing if a child that is still kept was dispatched with this
    #[arg(long, value_name = "TOKEN")]
    idempotency_token: Option<String>,
    /// Put this into the child's id
    #[arg(long, value_name = "TEXT")]
    id_prefix_template: Option<String>,
    #[command(flatten)]
    until: Until,
}

#[derive(clap::Subcommand)]
pub enum Periodic {
    /// Launch a periodic job now, beside its schedule
    #[command(after_help = "Example:\n  piton job periodic force --wait backup")]
    Force {
        /// The job's whole id
        id: String,
        #[command(flatten)]
        until: Until,
    },
}

pub async fn dispatch(args: Dispatch, options: &Options) -> Outcome {
    let request = DispatchJobRequest {
        namespace: options.namespace.clone(),
        id: args.id,
        meta: key_values("meta", &args.meta)?,
        payload: args.input.as_deref().map(payload).transpose()?.unwrap_or_default(),
        idempotency_token: args.idempotency_token.unwrap_or_default(),
        id_prefix_template: args.id_prefix_template.unwrap_or_default(),
    };
    let (mut client, since_ns) = (options.connect().await?, units::now_ns());
    let child = client.dispatch_job(request).await?.into_inner();
    follow(client, child, args.until, since_ns, options).await
}

pub async fn periodic(Periodic::Force { id, until }: Periodic, options: &Options) -> Outcome {
    let (mut client, since_ns) = (options.connect().await?, units::now_ns());
    let child = client.force_launch(options.named(id)).await?.into_inner();
    follow(client, child, until, since_ns, options).await
}

/// It reads one byte more than the agent takes, which then says so.
fn payload(path: &Path) -> Outcome<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut read =
        |source: &mut dyn Read| source.take(MAX_PAYLOAD_BYTES as u64 + 1).read_to_end(&mut bytes);
    let outcome = match path == Path::new("-") {
        true => read(&mut std::io::stdin()),
        false => std::fs::File::open(path).and_then(|mut file| read(&mut file)),
    };
    outcome.map_err(|error| Failure::other(format!("cannot read {path:?}: {error}")))?;
    Ok(bytes)
}

async fn follow(
    client: Client,
    child: LaunchedJob,
    until: Until,
    since_ns: i64,
    options: &Options,
) -> Outcome {
    let verb = if child.is_new { "launched" } else { "was launched earlier with that token" };
    let message = format!("Job {:?} {verb}", child.dispatched_job_id);
    if until.detach {
        return options.show(&child, |page, _| page.line(&message));
    }
    until
        .follower(client, child.namespace, child.dispatched_job_id, 0, since_ns)
        .report(options, &message)
        .await
}
