//! The servers' calls of a CSI controller that runs here.

use piton_csi as csi;
use piton_csi::volume_content_source::{SnapshotSource, Type as Source, VolumeSource};
use piton_spec::id::{Namespace, PluginId};
use piton_spec::job::Vars;
use piton_spec::secret::Secrets;
use piton_spec::volume::{AccessMode, AttachmentMode, Capability, MountOptions};
use piton_volumes::{
    Code, ControllerCan, Link, Role, Rpc, SecretsRequest, Usage, VolumeError, capability,
    capacity_range,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::request::Outcome;
use crate::assignment::list;
use crate::claims::SentMountOptions;
use crate::context::Context;
use crate::rpc::codec::decode;

/// Servers try another controller after these words.
const RETRYABLE: &str = "CSI client error (retryable)";

/// No name means two things, so one type has the arguments of all the calls.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Arguments {
    #[serde(rename = "PluginID")]
    plugin_id: String,
    /// The plugin's own id for the volume.
    #[serde(rename = "VolumeID", alias = "ExternalVolumeID", alias = "ExternalSourceVolumeID")]
    volume_id: String,
    #[serde(rename = "ClientCSINodeID")]
    node_id: String,
    #[serde(rename = "SnapshotID", alias = "ID")]
    snapshot_id: String,
    #[serde(rename = "CloneID")]
    clone_id: String,
    name: String,
    secrets: Secrets,
    parameters: Vars,
    #[serde(alias = "VolumeContext")]
    context: Vars,
    access_mode: String,
    attachment_mode: String,
    volume_capabilities: Vec<Value>,
    volume_capability: Value,
    mount_options: SentMountOptions,
    read_only: bool,
    capacity_min: u64,
    capacity_max: u64,
    capacity_range: Value,
    requested_topologies: Value,
    max_entries: i32,
    starting_token: String,
}

struct Controller<'a> {
    cx: &'a Context,
    link: Link,
    with: Arguments,
}

pub async fn answer(cx: &Context, call: &str, with: Arguments) -> Outcome<Value> {
    let (plugin, caller) = (PluginId::new(&*with.plugin_id)?, cx.node.dispatcher.operator());
    let mut link = cx
        .node
        .catalog
        .link(&plugin, Role::Controller, &caller)
        .await
        .map_err(|why| format!("{RETRYABLE}: {why}"))?;
    link.client.hide(with.mount_options.read().mount_flags);
    let mut controller = Controller { cx, link, with };
    match call {
        "ValidateVolume" => controller.validate().await,
        "CreateVolume" => controller.create().await,
        "DeleteVolume" => controller.delete().await,
        "AttachVolume" => controller.attach().await,
        "DetachVolume" => controller.detach().await,
        "ExpandVolume" => controller.expand().await,
        "ListVolumes" => controller.list().await,
        "CreateSnapshot" => controller.create_snapshot().await,
        "DeleteSnapshot" => controller.delete_snapshot().await,
        "ListSnapshots" => controller.list_snapshots().await,
        _ => Err(format!("this node runs Piton, which does not support Controller{call}").into()),
    }
}

impl Controller<'_> {
    async fn validate(&mut self) -> Outcome<Value> {
        let request = csi::ValidateVolumeCapabilitiesRequest {
            secrets: self.secrets::<csi::ValidateVolumeCapabilitiesRequest>().await?,
            volume_id: self.with.volume_id.clone(),
            volume_context: self.with.context.clone(),
            volume_capabilities: self.capabilities()?,
            parameters: self.with.parameters.clone(),
            ..Default::default()
        };
        let reply = self.link.client.call(request).await?;
        if reply.confirmed.is_none() && !reply.message.is_empty() {
            return Err(format!(
                "the plugin does not confirm the volume's capabilities: {}",
                self.link.client.redact(&reply.message)
            )
            .into());
        }
        Ok(json!({}))
    }

    async fn create(&mut self) -> Outcome<Value> {
        let secrets = self.secrets::<csi::CreateVolumeRequest>().await?;
        let Arguments {
            name,
            parameters,
            snapshot_id,
            clone_id,
            capacity_min,
            capacity_max,
            requested_topologies,
            ..
        } = &self.with;
        let source = match (snapshot_id.clone(), clone_id.clone()) {
            (snapshot_id, _) if !snapshot_id.is_empty() => {
                Some(Source::Snapshot(SnapshotSource { snapshot_id }))
            }
            (_, volume_id) => {
                (!volume_id.is_empty()).then_some(Source::Volume(VolumeSource { volume_id }))
            }
        };
        let topologies = |kind: &str| -> Result<Vec<_>, String> {
            let segments = |it: &Value| {
                decode::<Option<Vars>>(it["Segments"].clone()).map(Option::unwrap_or_default)
            };
            list(&requested_topologies[kind])
                .iter()
                .map(|it| Ok(csi::Topology { segments: segments(it)? }))
                .collect()
        };
        let wanted = csi::TopologyRequirement {
            requisite: topologies("Required")?,
            preferred: topologies("Preferred")?,
        };
        let request = csi::CreateVolumeRequest {
            name: name.clone(),
            capacity_range: capacity_range(*capacity_min, *capacity_max),
            volume_capabilities: self.capabilities()?,
            parameters: parameters.clone(),
            secrets,
            volume_content_source: source.map(|it| csi::VolumeContentSource { r#type: Some(it) }),
            accessibility_requirements: (wanted != Default::default()).then_some(wanted),
            ..Default::default()
        };
        let volume = self
            .link
            .client
            .call(request)
            .await?
            .volume
            .filter(|it| !it.volume_id.is_empty())
            .ok_or("the plugin named no volume")?;
        let topologies =
            volume.accessible_topology.iter().map(|it| json!({ "Segments": it.segments }));
        Ok(json!({
            "ExternalVolumeID": volume.volume_id, "CapacityBytes": volume.capacity_bytes,
            "VolumeContext": volume.volume_context, "Topologies": Value::from_iter(topologies),
        }))
    }

    /// Servers ask for this before they look for claims.
    async fn delete(&mut self) -> Outcome<Value> {
        let secrets = self.secrets::<csi::DeleteVolumeRequest>().await?;
        self.refuse_if_in_use("deleted")?;
        done(
            self.link
                .client
                .call(csi::DeleteVolumeRequest { volume_id: self.with.volume_id.clone(), secrets })
                .await,
        )
    }

    async fn attach(&mut self) -> Outcome<Value> {
        let request = csi::ControllerPublishVolumeRequest {
            secrets: self.secrets::<csi::ControllerPublishVolumeRequest>().await?,
            volume_id: self.with.volume_id.clone(),
            node_id: self.node_id()?,
            volume_capability: Some(
                self.capability(&self.with.access_mode, &self.with.attachment_mode)?,
            ),
            readonly: self.with.read_only
                && self.link.instance.controller_can(ControllerCan::PublishReadonly),
            volume_context: self.with.context.clone(),
        };
        Ok(json!({ "PublishContext": self.link.client.call(request).await?.publish_context }))
    }

    /// It names no allocation, and a repeat may come after the volume's next attachment.
    async fn detach(&mut self) -> Outcome<Value> {
        let (secrets, node_id) =
            (self.secrets::<csi::ControllerUnpublishVolumeRequest>().await?, self.node_id()?);
        if self.may_be_this_node(&node_id) {
            self.refuse_if_in_use("detached")?;
        }
        done(
            self.link
                .client
                .call(csi::ControllerUnpublishVolumeRequest {
                    volume_id: self.with.volume_id.clone(),
                    node_id,
                    secrets,
                })
                .await,
        )
    }

    async fn expand(&mut self) -> Outcome<Value> {
        let secrets = self.secrets::<csi::ControllerExpandVolumeRequest>().await?;
        let bytes = |name: &str| self.with.capacity_range[name].as_u64().unwrap_or(0);
        let used_as = usage_by_numbers(&self.with.volume_capability)?;
        self.link.client.hide(used_as.iter().flat_map(|it| it.mount_options.mount_flags.clone()));
        let request = csi::ControllerExpandVolumeRequest {
            volume_id: self.with.volume_id.clone(),
            capacity_range: capacity_range(bytes("RequiredBytes"), bytes("LimitBytes")),
            volume_capability: used_as.map(|usage| capability(&usage, &self.link)),
            secrets,
        };
        let reply = self.link.client.call(request).await?;
        Ok(
            json!({ "CapacityBytes": reply.capacity_bytes, "NodeExpansionRequired": reply.node_expansion_required }),
        )
    }

    async fn list(&self) -> Outcome<Value> {
        let request = csi::ListVolumesRequest {
            max_entries: self.with.max_entries,
            starting_token: self.with.starting_token.clone(),
        };
        let reply = self.link.client.call(request).await?;
        let entries = reply.entries.into_iter().map(|entry| {
            let (volume, status) = (entry.volume.unwrap_or_default(), entry.status.unwrap_or_default());
            let condition = status.volume_condition.unwrap_or_default();
            json!({
                "ExternalID": volume.volume_id, "CapacityBytes": volume.capacity_bytes, "VolumeContext": volume.volume_context,
                "PublishedExternalNodeIDs": status.published_node_ids, "IsAbnormal": condition.abnormal, "Status": condition.message,
            })
        });
        Ok(json!({ "Entries": Value::from_iter(entries), "NextToken": reply.next_token }))
    }

    async fn create_snapshot(&mut self) -> Outcome<Value> {
        let request = csi::CreateSnapshotRequest {
            secrets: self.secrets::<csi::CreateSnapshotRequest>().await?,
            source_volume_id: self.with.volume_id.clone(),
            name: self.with.name.clone(),
            parameters: self.with.parameters.clone(),
        };
        Ok(self.describe(
            self.link.client.call(request).await?.snapshot.ok_or("the plugin named no snapshot")?,
        ))
    }

    async fn delete_snapshot(&mut self) -> Outcome<Value> {
        let secrets = self.secrets::<csi::DeleteSnapshotRequest>().await?;
        done(
            self.link
                .client
                .call(csi::DeleteSnapshotRequest {
                    snapshot_id: self.with.snapshot_id.clone(),
                    secrets,
                })
                .await,
        )
    }

    async fn list_snapshots(&mut self) -> Outcome<Value> {
        let request = csi::ListSnapshotsRequest {
            secrets: self.secrets::<csi::ListSnapshotsRequest>().await?,
            max_entries: self.with.max_entries,
            starting_token: self.with.starting_token.clone(),
            ..Default::default()
        };
        let reply = self.link.client.call(request).await?;
        let entries =
            reply.entries.into_iter().flat_map(|it| it.snapshot).map(|it| self.describe(it));
        Ok(json!({ "Entries": Value::from_iter(entries), "NextToken": reply.next_token }))
    }

    fn describe(&self, snapshot: csi::Snapshot) -> Value {
        json!({
            "ID": snapshot.snapshot_id, "ExternalSourceVolumeID": snapshot.source_volume_id, "PluginID": self.with.plugin_id,
            "SizeBytes": snapshot.size_bytes, "CreateTime": snapshot.creation_time.map_or(0, |it| it.seconds), "IsReady": snapshot.ready_to_use,
        })
    }

    /// The volume's own, and those that hooks supply. Servers name neither its id nor its namespace.
    async fn secrets<R: Rpc>(&mut self) -> Outcome<Vars> {
        let (plugin, parameters) = (self.link.plugin.clone(), self.with.parameters.clone());
        let request = SecretsRequest {
            method: R::METHOD,
            plugin,
            namespace: Namespace::default(),
            volume: None,
            parameters,
        };
        Ok(self.link.secrets_over(self.with.secrets.clone(), request).await?)
    }

    /// To a plugin, none would mean every node.
    fn node_id(&self) -> Outcome<String> {
        Ok(Some(self.with.node_id.clone())
            .filter(|it| !it.is_empty())
            .ok_or("the servers named no node")?)
    }

    fn may_be_this_node(&self, id: &str) -> bool {
        let plugin = self.cx.node.catalog.plugins.get(&self.with.plugin_id);
        let own: Vec<_> =
            plugin.iter().flat_map(|it| &it.instances).flat_map(|it| &it.node).collect();
        own.is_empty() || own.iter().any(|it| it.id == id)
    }

    fn refuse_if_in_use(&self, what: &str) -> Outcome<()> {
        let catalog = &self.cx.node.catalog;
        let is_it = |it: &piton_volumes::Volume| {
            it.spec.plugin_id == self.link.plugin
                && it.external_id.as_deref() == Some(&self.with.volume_id)
        };
        match catalog.list().iter().find(|it| is_it(it) && it.occupies(&catalog.node)) {
            Some(volume) => Err(format!(
                "volume {} is in use on this node, and cannot be {what}; stop its jobs first",
                volume.spec.id
            )
            .into()),
            None => Ok(()),
        }
    }

    fn capabilities(&self) -> Outcome<Vec<csi::VolumeCapability>> {
        let each = |it: &Value| {
            self.capability(
                it["AccessMode"].as_str().unwrap_or_default(),
                it["AttachmentMode"].as_str().unwrap_or_default(),
            )
        };
        self.with.volume_capabilities.iter().map(each).collect()
    }

    fn capability(&self, access: &str, attachment: &str) -> Outcome<csi::VolumeCapability> {
        let modes = access.parse().ok().zip(attachment.parse().ok());
        let (access_mode, attachment_mode) = modes
            .ok_or_else(|| format!("the modes {access:?} and {attachment:?} are not supported"))?;
        let usage = Usage {
            capability: Capability { access_mode, attachment_mode },
            mount_options: self.with.mount_options.read(),
        };
        Ok(capability(&usage, &self.link))
    }
}

/// What is gone needs no deleting or detaching.
fn done<T>(outcome: Result<T, VolumeError>) -> Outcome<Value> {
    match outcome {
        Ok(_) | Err(VolumeError::Plugin { code: Code::NotFound, .. }) => Ok(json!({})),
        Err(error) => Err(error.into()),
    }
}

/// An expansion has the modes as CSI numbers them. A volume that is not in use has none.
fn usage_by_numbers(sent: &Value) -> Outcome<Option<Usage>> {
    let access_mode = match sent["AccessMode"].as_u64() {
        Some(1) => AccessMode::SingleNodeWriter,
        Some(2) => AccessMode::SingleNodeReaderOnly,
        Some(3) => AccessMode::MultiNodeReaderOnly,
        Some(4) => AccessMode::MultiNodeSingleWriter,
        Some(5) => AccessMode::MultiNodeMultiWriter,
        _ => return Ok(None),
    };
    let attachment_mode = if sent["AccessType"] == 1 {
        AttachmentMode::BlockDevice
    } else {
        AttachmentMode::FileSystem
    };
    let mount_options = decode::<Option<SentMountOptions>>(sent["MountVolume"].clone())?
        .map_or_else(MountOptions::default, |it| it.read());
    Ok(Some(Usage { capability: Capability { access_mode, attachment_mode }, mount_options }))
}
