//! `piton hook`.

use piton_api::proto::api::{CaptureRequest, Empty, Hook};

use crate::client::Options;
use crate::failure::Outcome;
use crate::page::{Page, row};
use crate::{alloc, author, block_on, units};

/// `sha256:` and twelve digits.
const SHORT_DIGEST_BYTES: usize = 19;

#[derive(clap::Subcommand)]
pub enum Command {
    #[command(flatten)]
    Author(author::Command),
    /// List the agent's hooks, with their grants, calls and latency
    #[command(after_help = "Example:\n  piton hook list --json")]
    List,
    /// Read the agent's config file again, and swap all its hooks at once
    #[command(after_help = "Example:\n  piton hook reload")]
    Reload,
    /// Print an allocation's latest failed hook call as a test case
    #[command(
        after_help = "Example:\n  piton hook capture 5f3a >region/failure.hcl\n  piton hook test region/failure.hcl"
    )]
    Capture {
        /// The allocation's id, or a prefix of it
        alloc: String,
        /// Take this hook's latest
        #[arg(long, value_name = "NAME")]
        hook: Option<String>,
        /// Include HTTP bodies, commands' output and files, which may hold secrets
        #[arg(long)]
        sensitive: bool,
    },
    /// Show the data that hooks share across allocations, and who holds each lease
    #[command(after_help = "Example:\n  piton hook resources")]
    Resources,
}

pub fn run(command: Command, options: &Options) -> Outcome {
    match command {
        Command::Author(command) => author::run(command, options),
        Command::List => block_on(async {
            let list = options.connect().await?.list_hooks(Empty {}).await?.into_inner();
            options.show(&list.hooks, |page, hooks| draw_list(page, hooks))
        }),
        Command::Capture { alloc, hook, sensitive } => block_on(async {
            let request =
                CaptureRequest { alloc_id: alloc, hook: hook.unwrap_or_default(), sensitive };
            let capture = options.connect().await?.capture_hook_call(request).await?;
            options.show(capture.get_ref(), |page, it| {
                it.cases.lines().for_each(|line| page.line(line))
            })
        }),
        Command::Resources => block_on(async {
            let resources = options.connect().await?.get_node_resources(Empty {}).await?;
            options.show(resources.get_ref(), alloc::draw_resources)
        }),
        Command::Reload => block_on(async {
            let list = options.connect().await?.reload_hooks(Empty {}).await?.into_inner();
            options.show(&list.hooks, |page, hooks| {
                let names: Vec<_> = hooks.iter().map(|hook| &*hook.name).collect();
                page.line(&format!("Reloaded hooks: {}", names.join(", ")));
            })
        }),
    }
}

fn draw_list(page: &mut Page, hooks: &[Hook]) {
    let rows = hooks.iter().map(|hook| {
        row![
            &hook.name,
            hook.order,
            &hook.source,
            hook.digest.get(..SHORT_DIGEST_BYTES).unwrap_or(&hook.digest),
            hook.calls,
            hook.failures,
            units::duration(hook.total_latency / hook.calls.max(1).cast_signed()),
            units::duration(hook.max_latency),
        ]
    });
    let header = ["Name", "Order", "Source", "Digest", "Calls", "Failures", "Mean", "Max"];
    page.table(header, rows, "No hooks");
    for hook in hooks {
        page.heading(&hook.name);
        let grants = if hook.grants.is_empty() { "none".into() } else { hook.grants.join(", ") };
        page.fields([
            row!["Points", hook.points.join(", ")],
            row!["Grants", grants],
            row!["Blocks", hook.blocks.join(", ")],
        ]);
    }
}
