//! `piton job validate`.

use std::path::Path;

use piton_api::proto::api::ValidateJobResponse;
use piton_author::Offline;
use piton_parser::JobText;
use piton_runtime::{Owners, check_blocks};
use piton_spec::config::Config;

use crate::client::Options;
use crate::config;
use crate::failure::{Failure, Outcome};
use crate::files::JobFile;

/// With the hooks of the config that is named, or else the agent's, or else the default ones.
pub async fn job(
    file: JobFile,
    config: Option<&Path>,
    options: &Options,
) -> Outcome<ValidateJobResponse> {
    if let Some(path) = config {
        return with_hooks(config::load(path).await?.value, file.text, true).await;
    }
    match options.connect().await {
        Ok(mut client) => match client.validate_job(file.request).await {
            // An agent of an earlier release has no hook that owns a block.
            Err(status) if status.code() == tonic::Code::Unimplemented => {}
            reply => return Ok(reply?.into_inner()),
        },
        Err(Failure::Usage(why)) => return Err(Failure::Usage(why)),
        Err(_) => {}
    }
    let draft = file.text.clone().read(Owners::shipped().owned())?;
    if draft.job.blocks().is_empty() {
        return Ok(ValidateJobResponse {
            id: draft.job.header.id.to_string(),
            warnings: draft.warnings,
        });
    }
    with_hooks(Offline::new(Config::default()).await?, file.text, false).await
}

/// Unless the node `is_known`, a block whose hook is off is only a warning.
async fn with_hooks(
    offline: Offline,
    text: JobText,
    is_known: bool,
) -> Outcome<ValidateJobResponse> {
    let hooks = &offline.node.hooks;
    let check = async {
        let draft = text.read(hooks.owners().owned())?;
        let mut remarks = check_blocks(hooks, &draft).await;
        if is_known { &mut remarks.errors } else { &mut remarks.warnings }
            .append(&mut remarks.unserved);
        if !remarks.errors.is_empty() {
            return Err(Failure::Other(remarks.errors.join("\n")));
        }
        let warnings = [draft.warnings, remarks.warnings].concat();
        Ok(ValidateJobResponse { id: draft.job.header.id.to_string(), warnings })
    };
    let outcome = check.await;
    offline.close().await;
    outcome
}
