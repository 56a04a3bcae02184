//! A task's steps on its way to serving as a plugin instance.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use piton_csi as csi;
use piton_csi::plugin_capability::{self, service, volume_expansion};
use piton_spec::id::PluginId;
use piton_spec::job::PluginKind;
use piton_state::data_dir::SocketUser;
use piton_state::report::Spans;

use crate::client::{Client, MAX_KEPT_REPLY_BYTES};
use crate::plugin::{ControllerCan, Identity, Instance, InstanceKey, NodeInfo, Role};
use crate::record::{Claim, ClaimStep};
use crate::{Catalog, Result, VolumeError};

/// These calls change nothing, and a plugin that is slow to answer them is not ready.
const QUERY_TIMEOUT: Duration = Duration::from_secs(5);

/// A plugin's task, with what has been read from it so far.
pub struct Candidate {
    catalog: Arc<Catalog>,
    plugin: PluginId,
    key: InstanceKey,
    kind: PluginKind,
    /// Where an isolated task sees the mount directory.
    base_dir: Option<PathBuf>,
    spans: Spans,
    identity: Option<Identity>,
    controller: Option<BTreeSet<i32>>,
    node: Option<NodeInfo>,
}

impl Candidate {
    pub fn new(
        catalog: Arc<Catalog>,
        plugin: PluginId,
        kind: PluginKind,
        key: InstanceKey,
        base_dir: Option<PathBuf>,
        spans: Spans,
    ) -> Self {
        let (identity, controller, node) = (None, None, None);
        Self { catalog, plugin, key, kind, base_dir, spans, identity, controller, node }
    }

    pub fn socket_dir(&self, user: SocketUser) -> io::Result<PathBuf> {
        self.catalog.dir.create_socket_dir(&self.key.alloc, &self.key.task, user)
    }

    pub fn mount_dir(&self) -> io::Result<PathBuf> {
        self.catalog.dir.create_mount_dir(&self.plugin)
    }

    pub async fn probe(&self) -> Result<bool> {
        let reply = self.client().await?.call(csi::ProbeRequest {}).await?;
        Ok(reply.ready.unwrap_or(true))
    }

    pub async fn read_identity(&mut self) -> Result<()> {
        let client = self.client().await?;
        let info = client.call(csi::GetPluginInfoRequest {}).await?;
        let reply = client.call(csi::GetPluginCapabilitiesRequest {}).await?;
        let (mut services, mut expansion) = (Vec::new(), Vec::new());
        for capability in reply.capabilities.into_iter().filter_map(|it| it.r#type) {
            match capability {
                plugin_capability::Type::Service(it) => services.push(it.r#type()),
                plugin_capability::Type::VolumeExpansion(it) => expansion.push(it.r#type()),
            }
        }
        self.identity = Some(Identity {
            name: info.name,
            version: info.vendor_version,
            controller_service: services.contains(&service::Type::ControllerService),
            topologies: services.contains(&service::Type::VolumeAccessibilityConstraints),
            expands_offline_only: expansion == [volume_expansion::Type::Offline],
        });
        Ok(())
    }

    pub async fn read_controller(&mut self) -> Result<()> {
        use csi::controller_service_capability::Type::Rpc;
        // Without this capability, no controller call may be made.
        if self.identity()?.controller_service {
            let reply = self.client().await?.call(csi::ControllerGetCapabilitiesRequest {}).await?;
            let can = reply.capabilities.into_iter().filter_map(|it| it.r#type);
            self.controller = Some(can.map(|Rpc(rpc)| rpc.r#type).collect());
        }
        Ok(())
    }

    pub async fn read_node(&mut self) -> Result<()> {
        use csi::node_service_capability::Type::Rpc;
        let client = self.client().await?;
        let reply = client.call(csi::NodeGetCapabilitiesRequest {}).await?;
        let can = reply.capabilities.into_iter().filter_map(|it| it.r#type);
        let attaches = ControllerCan::PublishUnpublishVolume.into();
        let attaches = self.controller.as_ref().is_some_and(|can| can.contains(&attaches));
        let info = match client.call(csi::NodeGetInfoRequest {}).await {
            // Only plugins that attach must offer it, and the others never see the node's id.
            Err(error) if error.code() == Some(tonic::Code::Unimplemented) && !attaches => {
                csi::NodeGetInfoResponse {
                    node_id: self.catalog.node.to_string(),
                    ..Default::default()
                }
            }
            info => info?,
        };
        if info.node_id.is_empty() {
            return Err(VolumeError::Refused("NodeGetInfo gave no node id".into()));
        }
        self.node = Some(NodeInfo {
            id: info.node_id,
            capabilities: can.map(|Rpc(rpc)| rpc.r#type).collect(),
            max_volumes: info.max_volumes_per_node.try_into().unwrap_or(0),
            topology: info.accessible_topology.unwrap_or_default().segments,
        });
        Ok(())
    }

    pub fn register(&self) -> Result<()> {
        let identity = self.identity()?.clone();
        let (is_node, is_controller) =
            (self.kind != PluginKind::Controller, self.kind != PluginKind::Node);
        let refuse = |why: &str| Err(VolumeError::Refused(why.into()));
        if is_node && self.node.is_none() {
            return refuse("read-node must come before register");
        } else if !is_node && !identity.controller_service {
            return refuse("the plugin has no controller service; change the csi_plugin's type");
        } else if is_controller && identity.controller_service && self.controller.is_none() {
            return refuse("read-controller must come before register");
        }
        let on_host = self.mount_dir()?;
        let instance = Instance {
            key: self.key.clone(),
            kind: self.kind,
            base_dir: self.base_dir.clone().unwrap_or(on_host),
            identity,
            controller: self.controller.clone().filter(|_| is_controller),
            node: self.node.clone().filter(|_| is_node),
            unhealthy: None,
        };
        self.catalog.plugins.change(&self.plugin, |plugin| {
            plugin.has_controller |= instance.controller.is_some();
            plugin.instances.retain(|it| it.key != self.key);
            plugin.instances.push(instance);
        });
        Ok(())
    }

    pub fn is_registered(&self) -> bool {
        let plugin = self.catalog.plugins.get(&self.plugin);
        plugin.is_some_and(|plugin| plugin.instances.iter().any(|it| it.key == self.key))
    }

    pub fn set_unhealthy(&self, why: Option<String>) {
        self.catalog.plugins.change(&self.plugin, |plugin| {
            if let Some(instance) = plugin.instances.iter_mut().find(|it| it.key == self.key) {
                instance.unhealthy = why;
            }
        });
    }

    pub fn deregister(&self) {
        self.catalog.plugins.remove_instances(|key| *key == self.key);
    }

    /// Busy while a stopping allocation has a release to make that only this instance can serve.
    pub fn check_unneeded(&self) -> Result<()> {
        let wake = self.catalog.next_change();
        let Some(plugin) = self.catalog.plugins.get(&self.plugin) else { return Ok(()) };
        let leaving = self.catalog.leaving.lock().clone();
        let irreplaceable = [Role::Node, Role::Controller].into_iter().any(|role| {
            plugin.instances.iter().any(|it| it.key == self.key && it.plays(role))
                && plugin.serving(role).all(|it| leaving.contains(&it.key.alloc))
        });
        // The operator may be stopping the plugin to mend a release that keeps failing.
        let pending = |claim: &&Claim| {
            let failing = claim.step != ClaimStep::Taken && claim.last_error.is_some();
            leaving.contains(&claim.alloc) && claim.alloc != self.key.alloc && !failing
        };
        let volumes = self.catalog.list();
        let mut own = volumes.iter().filter(|volume| volume.spec.plugin_id == self.plugin);
        match own.find_map(|volume| Some((&volume.spec.id, volume.claims.iter().find(pending)?))) {
            Some((volume, claim)) if irreplaceable => {
                let alloc = claim.alloc.short();
                let why = format!("allocation {alloc} has yet to release volume {volume}");
                Err(VolumeError::Busy(why, Some(wake)))
            }
            _ => Ok(()),
        }
    }

    fn identity(&self) -> Result<&Identity> {
        let missing = || VolumeError::Refused("read-identity must come first".into());
        self.identity.as_ref().ok_or_else(missing)
    }

    async fn client(&self) -> Result<Client> {
        let socket = self.catalog.dir.socket(&self.key.alloc, &self.key.task);
        let client = Client::connect(
            self.catalog.connector.clone(),
            socket,
            QUERY_TIMEOUT,
            self.catalog.closed.clone(),
            self.spans.clone(),
        );
        let mut client = client.await.map_err(|cause| VolumeError::Plugin {
            code: tonic::Code::Unavailable,
            message: format!("nothing listens at CSI_ENDPOINT: {cause}"),
        })?;
        client.max_reply_bytes = MAX_KEPT_REPLY_BYTES;
        Ok(client)
    }
}
