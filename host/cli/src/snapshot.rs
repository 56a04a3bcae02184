//! `piton volume snapshot`.

use std::collections::BTreeMap;

use piton_api::proto::api::{
    CreateSnapshotRequest, DeleteSnapshotRequest, ListSnapshotsRequest, Snapshot,
};

use crate::client::Options;
use crate::failure::Outcome;
use crate::flags::key_values;
use crate::page::{Page, row};
use crate::units;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Take a snapshot of a volume
    #[command(after_help = "Example:
  piton volume snapshot create data before-upgrade

To restore it, create a volume whose file sets snapshot_id.")]
    Create {
        /// The volume's whole id
        volume: String,
        /// A name that no snapshot of the plugin has
        name: String,
        /// A parameter for the plugin; may be repeated
        #[arg(long, value_name = "KEY=VALUE")]
        parameter: Vec<String>,
        #[command(flatten)]
        secrets: Secrets,
    },
    /// List a plugin's snapshots
    #[command(after_help = "Example:\n  piton volume snapshot list --plugin local")]
    List {
        /// The plugin's whole id
        #[arg(long)]
        plugin: String,
        #[command(flatten)]
        secrets: Secrets,
    },
    /// Destroy a snapshot
    #[command(after_help = "Example:\n  piton volume snapshot delete local before-upgrade")]
    Delete {
        /// The plugin's whole id
        plugin: String,
        /// The snapshot's name, or its id as `list` shows it
        id: String,
        #[command(flatten)]
        secrets: Secrets,
    },
}

#[derive(clap::Args)]
pub struct Secrets {
    /// A secret for the plugin; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    secret: Vec<String>,
}

impl Secrets {
    fn parse(&self) -> Outcome<BTreeMap<String, String>> {
        key_values("secret", &self.secret)
    }
}

pub async fn run(command: Command, options: &Options) -> Outcome {
    match command {
        Command::Create { volume, name, parameter, secrets } => {
            let request = CreateSnapshotRequest {
                namespace: options.namespace.clone(),
                volume_id: volume,
                name,
                parameters: key_values("parameter", &parameter)?,
                secrets: secrets.parse()?,
            };
            let snapshot = options.connect().await?.create_snapshot(request).await?.into_inner();
            options.show(&snapshot, |page, one| draw_list(page, std::slice::from_ref(one)))
        }
        Command::List { plugin, secrets } => {
            let request = ListSnapshotsRequest { plugin_id: plugin, secrets: secrets.parse()? };
            let list = options.connect().await?.list_snapshots(request).await?.into_inner();
            options.show(&list.snapshots, |page, snapshots| draw_list(page, snapshots))
        }
        Command::Delete { plugin, id, secrets } => {
            let message = format!("Deleted snapshot {id:?}");
            let request =
                DeleteSnapshotRequest { plugin_id: plugin, id, secrets: secrets.parse()? };
            options.connect().await?.delete_snapshot(request).await?;
            options.done(&message)
        }
    }
}

fn draw_list(page: &mut Page, snapshots: &[Snapshot]) {
    let rows = snapshots.iter().map(|snapshot| {
        row![
            &snapshot.id,
            &snapshot.external_source_volume_id,
            units::size(snapshot.size_bytes),
            units::time(snapshot.create_time),
            snapshot.is_ready,
        ]
    });
    page.table(["ID", "Volume's external ID", "Size", "Created", "Ready"], rows, "No snapshots");
}
