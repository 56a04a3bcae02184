//! `piton system`.

use piton_api::proto::api::{DrainRequest, Empty};

use crate::client::Options;
use crate::failure::Outcome;
use crate::out::Stream;
use crate::page::row;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Remove finished allocations and jobs, and unused plugins and images, whatever their age
    #[command(after_help = "Example:\n  piton system gc")]
    Gc,
    /// Stop every allocation, plugins last, and refuse new jobs
    #[command(after_help = "Examples:\n  piton system drain\n  piton system drain --disable")]
    Drain {
        /// End the drain: jobs start again, and new ones are accepted
        #[arg(long)]
        disable: bool,
        /// End it by itself after the host's next boot, as for a shutdown
        #[arg(long, conflicts_with = "disable")]
        until_reboot: bool,
    },
}

pub async fn run(command: Command, options: &Options) -> Outcome {
    let mut client = options.connect().await?;
    match command {
        Command::Gc => {
            let removed = client.collect_garbage(Empty {}).await?.into_inner();
            options.show(&removed, |page, removed| {
                page.heading("Removed");
                page.fields([
                    row!["Allocations", removed.allocations],
                    row!["Jobs", removed.jobs],
                    row!["Claims", removed.claims],
                    row!["Plugins", removed.plugins],
                    row!["Image layers", removed.image_layers],
                ]);
            })
        }
        Command::Drain { disable: true, until_reboot } => {
            client.drain(DrainRequest { disable: true, until_reboot }).await?;
            options.done("The agent runs jobs again")
        }
        Command::Drain { disable: false, until_reboot } => {
            Stream::Stderr.note("Draining; `piton alloc status` shows what is left");
            client.drain(DrainRequest { disable: false, until_reboot }).await?;
            let boot = if until_reboot { "the next boot or " } else { "" };
            options.done(&format!(
                "Drained; {boot}`piton system drain --disable` starts the jobs again"
            ))
        }
    }
}
