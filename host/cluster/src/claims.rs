//! Claims on CSI volumes, which the servers own.

use std::sync::Arc;
use std::time::Duration;

use piton_spec::id::{AllocId, ExternalId, PluginId, VolumeKey};
use piton_spec::job::Vars;
use piton_spec::secret::{Secret, Secrets};
use piton_spec::volume::{Capability, MountOptions};
use piton_volumes::{Authority, Granted, NotGranted};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::rpc::Servers;

/// The state of a claim whose volume the node has unmounted.
const NODE_DETACHED: u8 = 1;

/// Servers answer these before they record a claim.
const REFUSALS: [&str; 4] = [
    "max claims reached",
    "currently unschedulable",
    "volume not found",
    "cannot change attachment mode",
];

pub struct Claims {
    pub servers: Arc<Servers>,
    /// Each call waits for a controller's.
    pub timeout: Duration,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Claimed {
    #[serde(default)]
    publish_context: Vars,
    volume: Volume,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Volume {
    #[serde(rename = "PluginID")]
    plugin_id: String,
    #[serde(rename = "ExternalID")]
    external_id: String,
    capacity: u64,
    context: Vars,
    secrets: Secrets,
    mount_options: SentMountOptions,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SentMountOptions {
    #[serde(rename = "FSType", alias = "Filesystem")]
    fs_type: String,
    #[serde(rename = "MountFlags")]
    mount_flags: Vec<Secret>,
}

impl SentMountOptions {
    pub fn read(&self) -> MountOptions {
        MountOptions {
            fs_type: Some(self.fs_type.clone()).filter(|it| !it.is_empty()),
            mount_flags: self.mount_flags.clone(),
        }
    }
}

#[async_trait::async_trait]
impl Authority for Claims {
    async fn claim(
        &self,
        key: &VolumeKey,
        alloc: &AllocId,
        capability: Capability,
        read_only: bool,
    ) -> Result<Granted, NotGranted> {
        let request = json!({
            "VolumeID": key.id, "AllocationID": alloc, "NodeID": self.servers.node_id(), "Claim": u8::from(!read_only),
            "AccessMode": capability.access_mode.to_string(), "AttachmentMode": capability.attachment_mode.to_string(),
        });
        let call = self
            .servers
            .call("CSIVolume.Claim", request)
            .namespace(&key.namespace)
            .timeout(self.timeout);
        let Claimed { publish_context, volume } = call.send().await.map_err(|error| {
            let why = format!("the servers have not granted volume {}: {error}", key.id);
            let is_refused =
                !error.says("controller publish") && REFUSALS.iter().any(|words| error.says(words));
            if is_refused { NotGranted::Refused(why) } else { NotGranted::Uncertain(why) }
        })?;
        let invalid = |error: piton_spec::id::InvalidId| NotGranted::Uncertain(error.to_string());
        Ok(Granted {
            plugin_id: PluginId::new(volume.plugin_id).map_err(invalid)?,
            // A volume that was registered without one goes by its own id.
            external_id: ExternalId::new(volume.external_id)
                .or_else(|_| ExternalId::new(&*key.id))
                .map_err(invalid)?,
            capacity_bytes: volume.capacity,
            mount_options: volume.mount_options.read(),
            context: volume.context,
            secrets: volume.secrets,
            publish_context,
        })
    }

    async fn release(&self, key: &VolumeKey, alloc: &AllocId) -> Result<(), String> {
        let claim = json!({ "AllocationID": alloc, "NodeID": self.servers.node_id(), "State": NODE_DETACHED });
        let call =
            self.servers.call("CSIVolume.Unpublish", json!({ "VolumeID": key.id, "Claim": claim }));
        match call.namespace(&key.namespace).timeout(self.timeout).send::<Value>().await {
            Err(error) if !error.says("no such volume") => {
                Err(format!("the servers have not freed volume {}: {error}", key.id))
            }
            _ => Ok(()),
        }
    }
}
