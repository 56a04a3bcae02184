//! Growing a volume: at the controller first, and then on the node, which may have to wait.

use std::path::Path;

use piton_csi as csi;
use piton_spec::id::AllocId;
use piton_state::data_dir::CsiDir;

use crate::lock::Locked;
use crate::plugin::{ControllerCan, NodeCan, Role};
use crate::record::{ClaimStep, Presence, Volume};
use crate::requests::{capacity_range, current_capability, volume_id};
use crate::rules::Step;
use crate::{Caller, Result, VolumeError};

impl Locked {
    /// Grows the storage to the capacity that `wanted` asks for.
    pub(super) async fn grow(&self, wanted: &Volume, caller: &Caller) -> Result<()> {
        let (plugin, plugins) = (&wanted.spec.plugin_id, &self.catalog.plugins);
        let (min_bytes, max_bytes) =
            (wanted.spec.capacity_min_bytes, wanted.spec.capacity_max_bytes);
        let role = if plugins.requires_controller(plugin) { Role::Controller } else { Role::Node };
        self.catalog.await_plugin(plugin, role).await?;
        let mut link = self.link(wanted, role, caller).await?;
        if link.instance.identity.expands_offline_only && !wanted.claims.is_empty() {
            return Err(VolumeError::Refused(format!(
                "plugin {plugin} cannot expand a volume in use; stop the jobs that use {} first",
                self.key.id
            )));
        }
        let node = plugins.serving(plugin, Role::Node);
        let node_expands = node.is_ok_and(|node| node.node_can(NodeCan::ExpandVolume));
        if node_expands && !link.instance.controller_can(ControllerCan::ExpandVolume) {
            return self
                .save(|it| (it.capacity_bytes, it.owes_node_expansion) = (min_bytes, true))
                .await;
        }
        link.require(ControllerCan::ExpandVolume)?;
        let request = csi::ControllerExpandVolumeRequest {
            volume_id: volume_id(wanted),
            capacity_range: capacity_range(min_bytes, max_bytes),
            secrets: link.secrets::<csi::ControllerExpandVolumeRequest>(wanted).await?,
            volume_capability: current_capability(wanted, &link),
        };
        // If the reply is lost, the capacity stays as it was, and submitting again repeats the call.
        let reply = link.call_with_retries(request).await?;
        self.save(|volume| {
            volume.capacity_bytes = u64::try_from(reply.capacity_bytes).unwrap_or(0).max(min_bytes);
            volume.owes_node_expansion |= reply.node_expansion_required;
        })
        .await
    }

    /// Pays an owed node expansion now, if the volume is mounted. Otherwise the next mount does.
    pub(super) async fn expand_in_place(&self, caller: &Caller) -> Result<()> {
        let volume = self.volume()?;
        let mut mounted = volume.claims.iter().filter(|claim| {
            claim.step == ClaimStep::Taken && claim.publication == Presence::Present
        });
        match mounted.find(|claim| !claim.read_only) {
            Some(claim) => self.expand(&claim.alloc, caller).await,
            None => Ok(()),
        }
    }

    pub async fn expand(&self, alloc: &AllocId, caller: &Caller) -> Result<()> {
        let (volume, claim, on_node) = self.permit(alloc, Step::Expand)?;
        if !volume.owes_node_expansion {
            return Ok(());
        }
        let mut link = self.link(&volume, Role::Node, caller).await?;
        if !link.instance.node_can(NodeCan::ExpandVolume) {
            return self.note(|volume| volume.owes_node_expansion = false);
        }
        let staged = on_node.staging == Presence::Present;
        let staging = staged.then(|| link.path(&on_node.staging_dir));
        let request = csi::NodeExpandVolumeRequest {
            volume_id: volume_id(&volume),
            volume_path: link.path(Path::new(&claim.publish_dir).join(CsiDir::TARGET)),
            capacity_range: capacity_range(volume.capacity_bytes, 0),
            staging_target_path: staging.unwrap_or_default(),
            volume_capability: current_capability(&volume, &link),
            secrets: link.secrets::<csi::NodeExpandVolumeRequest>(&volume).await?,
        };
        let reply = link.client.call(request).await.map(drop);
        // CSI forbids repeating the call after these two.
        let code = reply.as_ref().err().and_then(VolumeError::code);
        if matches!(code, None | Some(tonic::Code::FailedPrecondition | tonic::Code::Unimplemented))
        {
            self.note(|volume| volume.owes_node_expansion = false)?;
        }
        reply
    }
}
