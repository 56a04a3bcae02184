//! `piton config`.

use std::path::{Path, PathBuf};

use piton_author::Offline;
use piton_parser::{Parsed, read_config};
use piton_runtime::capability::grant_syntax;

use crate::client::Options;
use crate::failure::{Failure, Outcome};
use crate::out;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check an agent's config file, and load its hooks; needs no agent
    #[command(after_help = "Example:\n  piton config validate /etc/piton/agent.hcl")]
    Validate {
        /// The config file
        file: PathBuf,
    },
}

pub async fn run(Command::Validate { file }: Command, options: &Options) -> Outcome {
    let Parsed { value: offline, warnings } = load(&file).await?;
    let checked = offline.node.hooks.check_all().await;
    let hooks: Vec<_> =
        offline.node.hooks.list().iter().map(|hook| hook.name().to_string()).collect();
    offline.close().await;
    checked.map_err(|error| in_file(&file, error))?;
    out::warn(&warnings);
    let reply = serde_json::json!({ "Hooks": hooks, "Warnings": warnings });
    options.show(&reply, |page, _| {
        page.line(&format!("The config is valid. Its hooks: {}", hooks.join(", ")))
    })
}

/// Loads a config's hooks as an agent's start would. Its data directory is not touched.
pub async fn load(file: &Path) -> Outcome<Parsed<Offline>> {
    let Parsed { value: config, warnings } = read_config(file, &grant_syntax())?;
    let value = Offline::new(config).await.map_err(|error| in_file(file, error))?;
    Ok(Parsed { value, warnings })
}

fn in_file(file: &Path, error: impl std::fmt::Display) -> Failure {
    Failure::other(format_args!("{}: {error}", file.display()))
}
