//! The `piton` command. Each subcommand is a variant of `Command` and a module.

/// Struct update syntax, for the status types that are not exhaustive.
#[cfg(test)]
macro_rules! with {
    ($base:expr, { $($field:ident $(: $value:expr)?),* }) => {{
        let mut message = $base;
        $($(let $field = $value;)? message.$field = $field;)*
        message
    }};
}

mod agent;
mod alloc;
mod author;
mod client;
mod config;
mod confirm;
mod debt;
mod deployment;
mod events;
mod exec;
mod failure;
mod files;
mod flags;
mod follow;
mod hook;
mod host;
mod job;
mod log;
mod of_job;
mod out;
mod page;
mod plugin;
mod run;
mod service;
mod snapshot;
mod system;
mod top;
mod ui;
mod units;
mod validate;
mod var;
mod volume;
mod waterfall;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};
use client::Options;
use failure::{Failure, Outcome};
use out::Stream;

/// Runs Nomad-style jobs and their CSI volumes on this machine
#[derive(clap::Parser)]
#[command(name = "piton", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

const AFTER_HELP: &str = "Examples:
  piton run examples/quickstart    Run a folder of jobs and volumes, then clean up
  piton agent                      Start an agent
  piton job run web.nomad.hcl      Give it a job

Exit codes:
  0 done    1 failed    2 bad usage    3 not found    4 no agent    5 the job did not start
  6 its deployment failed";

#[derive(clap::Subcommand)]
enum Command {
    /// Run job and volume files on an agent of their own, then clean up
    Run(run::Args),
    /// Run an agent; its tasks outlive it
    #[command(
        after_help = "Examples:\n  piton agent\n  piton agent --config agent.hcl --data-dir ./state"
    )]
    Agent(host::Args),
    /// Run, stop and inspect jobs
    #[command(subcommand)]
    Job(job::Command),
    /// Inspect and control allocations
    #[command(subcommand)]
    Alloc(alloc::Command),
    /// Inspect, promote and fail deployments
    #[command(subcommand)]
    Deployment(deployment::Command),
    /// Show what each task uses, live
    Top(top::Args),
    /// Serve a read-only web view of the agent, and print its address
    Ui(ui::Args),
    /// Manage CSI volumes and their snapshots
    #[command(subcommand)]
    Volume(volume::Command),
    /// Inspect CSI plugins
    #[command(subcommand)]
    Plugin(plugin::Command),
    /// Store the secret values that templates read
    #[command(subcommand)]
    Var(var::Command),
    /// Inspect the services that jobs have registered
    #[command(subcommand)]
    Service(service::Command),
    /// Work with hooks
    #[command(subcommand)]
    Hook(hook::Command),
    /// Inspect and write off the cleanups that hooks owe
    #[command(subcommand)]
    Debt(debt::Command),
    /// Check the agent's config
    #[command(subcommand)]
    Config(config::Command),
    /// Print events as they happen
    Events(events::Args),
    /// Maintain the agent
    #[command(subcommand)]
    System(system::Command),
    /// Serve directories as CSI volumes; the agent starts this by itself
    #[command(
        after_help = "Example:\n  piton csi-local --endpoint unix:///run/csi.sock --root /srv/volumes"
    )]
    CsiLocal(piton_csi_local::Options),
    /// Serve as a task driver; Nomad starts this by itself
    #[cfg(feature = "nomad")]
    #[command(after_help = "In Nomad's config:\n  plugin \"piton\" { args = [\"nomad-driver\"] }")]
    NomadDriver(piton_nomad::Options),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(piton completions bash)")]
    Completions { shell: clap_complete::Shell },
}

/// Runs the command that this process's arguments name.
pub fn main() -> ExitCode {
    let command = Cli::command();
    let args = flags::with_double_dashes(&command, std::env::args_os());
    let cli = Cli::from_arg_matches(&command.get_matches_from(args));
    let Cli { command, options } = cli.unwrap_or_else(|error| error.exit());
    let Err(failure) = run(command, &options) else { return ExitCode::SUCCESS };
    if !matches!(failure, Failure::Exit(_)) {
        // Several problems of one file come one to a line.
        failure.to_string().lines().for_each(|line| Stream::Stderr.note(&format!("Error: {line}")));
    }
    failure.exit_code().into()
}

/// No thread has started yet, which commands that enter a namespace rely on.
fn run(command: Command, options: &Options) -> Outcome {
    match command {
        Command::Run(_) | Command::Alloc(alloc::Command::Exec(_)) if options.json => {
            Err(Failure::Usage("this command passes on a task's output, and has no --json".into()))
        }
        Command::Run(args) => run::run(args, &options.namespace),
        Command::Agent(args) => agent::run(args, options.json),
        Command::Job(command) => block_on(job::run(command, options)),
        Command::Alloc(command) => block_on(alloc::run(command, options)),
        Command::Deployment(command) => block_on(deployment::run(command, options)),
        Command::Top(args) => block_on(top::run(args, options)),
        Command::Ui(args) => block_on(ui::run(args, options)),
        Command::Volume(command) => block_on(volume::run(command, options)),
        Command::Plugin(command) => block_on(plugin::run(command, options)),
        Command::Var(command) => block_on(var::run(command, options)),
        Command::Service(command) => block_on(service::run(command, options)),
        Command::Hook(command) => hook::run(command, options),
        Command::Debt(command) => block_on(debt::run(command, options)),
        Command::Config(command) => block_on(config::run(command, options)),
        Command::Events(args) => block_on(events::run(args, options)),
        Command::System(command) => block_on(system::run(command, options)),
        Command::CsiLocal(options) => piton_csi_local::run(options).map_err(Failure::other),
        #[cfg(feature = "nomad")]
        Command::NomadDriver(options) => piton_nomad::run(options).map_err(Failure::other),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "piton", &mut script);
            Stream::Stdout.write(&script)
        }
    }
}

/// Runs a client command on this thread, which is quicker than starting a pool.
fn block_on(command: impl Future<Output = Outcome>) -> Outcome {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(Failure::other)?;
    let outcome = runtime.block_on(command);
    // A read of stdin may still be blocked, and would hold up an orderly shutdown.
    runtime.shutdown_background();
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    fn examples(command: &clap::Command) -> Vec<String> {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let own = help.lines().filter_map(|line| line.strip_prefix("  piton "));
        let own =
            own.filter_map(|line| line.split("  ").next()?.split(" >").next()).map(str::to_owned);
        own.chain(command.get_subcommands().flat_map(examples)).collect()
    }

    #[test]
    fn every_example_in_the_help_parses() {
        Cli::command().debug_assert();
        let examples = examples(&Cli::command());
        assert!(examples.len() > 20);
        for example in examples {
            let args = ["piton"].into_iter().chain(example.split(' ')).map(Into::into);
            let args = flags::with_double_dashes(&Cli::command(), args);
            if let Err(error) = Cli::command().try_get_matches_from(args) {
                panic!("piton {example}: {error}");
            }
        }
    }
}
