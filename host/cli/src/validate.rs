//! `piton job validate`.

use std::path::Path;

use piton_api::proto::api::ValidateJobResponse;
use piton_author::Offline;
use piton_parser::JobText;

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
        Ok(mut client) => return Ok(client.validate_job(file.request).await?.into_inner()),
        Err(Failure::Usage(why)) => return Err(Failure::Usage(why)),
        Err(_) => {}
    }
    with_hooks(Offline::new(Config::default()).await?, file.text, false).await
}

/// Unless the node `is_known`, what it lacks is only a warning.
async fn with_hooks(
    offline: Offline,
    text: JobText,
    is_known: bool,
) -> Outcome<ValidateJobResponse> {
    let check = async {
        let draft = text.read_despite_problems(offline.node.hooks.owners().owned())?;
        let warnings =
            piton_agent::validate(&offline.node, &draft, is_known).await.map_err(Failure::other)?;
        let mut response = ValidateJobResponse::default();
        response.id = draft.job.header.id.to_string();
        response.warnings = warnings;
        Ok(response)
    };
    let outcome = check.await;
    offline.close().await;
    outcome
}
