//! `piton volume snapshot`.

use std::collections::BTreeMap;

use piton_api::proto::api::{
    CreateSnapshotRequest, DeleteSnapshotRequest, ListSnapshotsRequest, RestoreSnapshotRequest,
    Snapshot,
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
  piton volume snapshot create data before-upgrade")]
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
    /// Create a new volume from a snapshot, with the settings of the volume that it was taken of
    #[command(
        after_help = "Example:\n  piton volume snapshot restore before-upgrade data-restored"
    )]
    Restore {
        /// The snapshot's name, or its id
        snapshot: String,
        /// The new volume's id
        volume: String,
        /// Take the plugin and the settings from this volume instead
        #[arg(long, value_name = "VOLUME")]
        like: Option<String>,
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
        Command::Restore { snapshot, volume, like } => {
            let message = format!("Volume {volume:?} is restored from {snapshot:?}");
            let (namespace, like_volume_id) = (options.namespace.clone(), like.unwrap_or_default());
            let request =
                RestoreSnapshotRequest { namespace, snapshot, volume_id: volume, like_volume_id };
            let reply = options.connect().await?.restore_snapshot(request).await?.into_inner();
            options.show(&reply.volume, |page, _| page.line(&message))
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
            &snapshot.name,
            &snapshot.external_source_volume_id,
            units::size(snapshot.size_bytes),
            units::time(snapshot.create_time),
            snapshot.is_ready,
        ]
    });
    page.table(
        ["ID", "Name", "Volume's external ID", "Size", "Created", "Ready"],
        rows,
        "No snapshots",
    );
}
