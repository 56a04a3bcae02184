//! `piton volume`.

use std::path::PathBuf;

use piton_api::proto::api::{DetachVolumeRequest, Volume, VolumeResponse};

use crate::client::Options;
use crate::failure::Outcome;
use crate::files::{self, VolumeFile};
use crate::page::{Cell, Page, row};
use crate::{out, snapshot, units};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Have a plugin create a volume, or expand one to a larger capacity
    #[command(after_help = "Example:\n  piton volume create data.volume.hcl")]
    Create {
        /// A volume file, or - for stdin
        file: PathBuf,
    },
    /// Record storage that already exists
    #[command(after_help = "Example:\n  piton volume register data.volume.hcl")]
    Register {
        /// A volume file, or - for stdin
        file: PathBuf,
    },
    /// List volumes, or show one with its claims
    #[command(after_help = "Examples:\n  piton volume status\n  piton volume status --json data")]
    Status {
        /// The volume's id, or a unique prefix
        id: Option<String>,
    },
    /// Forget a volume, and keep its storage
    #[command(after_help = "Example:\n  piton volume deregister data")]
    Deregister {
        /// The volume's whole id
        id: String,
    },
    /// Destroy a volume and its data
    #[command(after_help = "Example:\n  piton volume delete data")]
    Delete {
        /// The volume's whole id
        id: String,
    },
    /// Free claims whose release is stuck; without --force, say what that risks
    #[command(after_help = "Example:\n  piton volume detach --force data 5f3a09c1")]
    Detach {
        /// The volume's whole id
        id: String,
        /// Only this allocation's claim
        allocation: Option<String>,
        /// Accept the risk
        #[arg(long)]
        force: bool,
    },
    /// Create, list and delete snapshots
    #[command(subcommand)]
    Snapshot(snapshot::Command),
}

pub async fn run(command: Command, options: &Options) -> Outcome {
    match command {
        Command::Create { file } => {
            let request = VolumeFile::parse(files::read(&file)?, &options.namespace)?.request;
            let reply = options.connect().await?.create_volume(request).await?;
            confirm(options, "ready", reply.into_inner())
        }
        Command::Register { file } => {
            let request = VolumeFile::parse(files::read(&file)?, &options.namespace)?.request;
            let reply = options.connect().await?.register_volume(request).await?;
            confirm(options, "registered", reply.into_inner())
        }
        Command::Status { id: None } => {
            let list = options.connect().await?.list_volumes(options.list()).await?.into_inner();
            options.show(&list.volumes, |page, volumes| draw_list(page, volumes))
        }
        Command::Status { id: Some(id) } => {
            let volume = options.connect().await?.get_volume(options.named(id)).await?;
            options.show(volume.get_ref(), draw)
        }
        Command::Deregister { id } => {
            options.connect().await?.deregister_volume(options.named(id.clone())).await?;
            options.done(&format!("Deregistered volume {id:?}; its storage remains"))
        }
        Command::Delete { id } => {
            options.connect().await?.delete_volume(options.named(id.clone())).await?;
            options.done(&format!("Deleted volume {id:?}"))
        }
        Command::Detach { id, allocation, force } => {
            let message = format!("Detached volume {id:?}");
            let (mut client, namespace) = (options.connect().await?, options.namespace.clone());
            let given = allocation.unwrap_or_default();
            let alloc_id =
                super::confirm::allocation(&mut client, "Free the claim of", given).await?;
            if force {
                let why = "Each call to a plugin that hangs takes the config's call_timeout";
                out::Stream::Stderr.note(why);
            }
            let request = DetachVolumeRequest { namespace, id, alloc_id, force };
            let reply = client.detach_volume(request).await?;
            options.show(reply.get_ref(), |page, reply| {
                page.line(&message);
                if !reply.unconfirmed.is_empty() {
                    page.heading("The plugin did not confirm these; check them on the storage");
                    reply.unconfirmed.iter().for_each(|step| page.line(step));
                }
            })
        }
        Command::Snapshot(command) => snapshot::run(command, options).await,
    }
}

fn confirm(options: &Options, state: &str, reply: VolumeResponse) -> Outcome {
    out::warn(&reply.warnings);
    options.show(&reply.volume.unwrap_or_default(), |page, volume| {
        page.line(&format!(
            "Volume {:?} is {state} (external id {})",
            volume.id, volume.external_id
        ));
    })
}

fn draw_list(page: &mut Page, volumes: &[Volume]) {
    let rows = volumes.iter().map(|volume| {
        row![
            &volume.id,
            &volume.namespace,
            &volume.plugin_id,
            units::size(volume.capacity),
            volume.schedulable,
            volume.current_readers,
            volume.current_writers,
            &volume.access_mode,
        ]
    });
    let header =
        ["ID", "Namespace", "Plugin", "Capacity", "Schedulable", "Readers", "Writers", "Access"];
    page.table(header, rows, "No volumes");
}

fn draw(page: &mut Page, volume: &Volume) {
    let topologies: Vec<_> = volume.topologies.iter().map(|t| units::pairs(&t.segments)).collect();
    let owed = if volume.node_expansion_owed { "owed until the next mount" } else { "" };
    page.fields([
        row!["ID", &volume.id],
        row!["Name", &volume.name],
        row!["Namespace", &volume.namespace],
        row!["State", &volume.state],
        row!["External ID", &volume.external_id],
        row!["Plugin", &volume.plugin_id],
        row!["Provider", &volume.provider],
        row!["Capacity", units::size(volume.capacity)],
        row!["Node expansion", owed],
        row!["Topologies", topologies.join("; ")],
        row!["Schedulable", volume.schedulable],
        row![
            "Controllers",
            units::healthy(volume.controllers_healthy, volume.controllers_expected)
        ],
        row!["Nodes", units::healthy(volume.nodes_healthy, volume.nodes_expected)],
        row!["Access mode", &volume.access_mode],
        row!["Attachment mode", &volume.attachment_mode],
        row!["Readers", volume.current_readers],
        row!["Writers", volume.current_writers],
        row!["Attachment", Cell::status(&volume.attachment)],
        row!["Staging", Cell::status(&volume.staging)],
    ]);
    page.heading("Claims");
    let rows = volume.claims.iter().map(|claim| {
        let publication = Cell::status(&claim.publication);
        row![
            units::short(&claim.alloc_id),
            &claim.mode,
            &claim.step,
            publication,
            &claim.last_error
        ]
    });
    page.table(["Allocation", "Mode", "Step", "Publication", "Last error"], rows, "None");
}
