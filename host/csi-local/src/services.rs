//! The three gRPC services: what the plugin says of itself, and the way to the blocking pool.

use std::sync::Arc;

use piton_csi::{BUNDLED_PLUGIN_NAME, *};
use tonic::{Request, Response, Status};

use crate::Plugin;

/// Implements a service. A `fixed` answer is given at once, so that busy threads cannot delay it.
pub struct Service(pub Arc<Plugin>);

/// A `blocking` call runs the `Plugin` method of its name to the end, even if the caller leaves.
macro_rules! service {
    (
        $service:path, $plugin:ident;
        fixed { $($fixed:ident($question:ty) -> $answer:ty { $body:expr })* }
        blocking { $($call:ident($request:ty) -> $response:ty;)* }
    ) => {
        #[tonic::async_trait]
        impl $service for Service {
            $(async fn $fixed(&self, _: Request<$question>) -> Result<Response<$answer>, Status> {
                let $plugin = &self.0;
                Ok(Response::new($body))
            })*

            $(async fn $call(&self, request: Request<$request>) -> Result<Response<$response>, Status> {
                let plugin = self.0.clone();
                let work = move || Plugin::$call(&plugin, request.into_inner());
                let result = tokio::task::spawn_blocking(work).await;
                Ok(Response::new(result.map_err(|error| Status::internal(error.to_string()))??))
            })*
        }
    };
}

service! {
    identity_server::Identity, _plugin;
    fixed {
        get_plugin_info(GetPluginInfoRequest) -> GetPluginInfoResponse {
            GetPluginInfoResponse {
                name: BUNDLED_PLUGIN_NAME.into(),
                vendor_version: env!("CARGO_PKG_VERSION").into(),
                ..Default::default()
            }
        }
        get_plugin_capabilities(GetPluginCapabilitiesRequest) -> GetPluginCapabilitiesResponse {
            GetPluginCapabilitiesResponse { capabilities: plugin_capabilities() }
        }
        probe(ProbeRequest) -> ProbeResponse { ProbeResponse { ready: Some(true) } }
    }
    blocking {}
}

service! {
    controller_server::Controller, _plugin;
    fixed {
        controller_get_capabilities(ControllerGetCapabilitiesRequest) -> ControllerGetCapabilitiesResponse {
            ControllerGetCapabilitiesResponse { capabilities: controller_capabilities() }
        }
    }
    blocking {
        create_volume(CreateVolumeRequest) -> CreateVolumeResponse;
        delete_volume(DeleteVolumeRequest) -> DeleteVolumeResponse;
        controller_publish_volume(ControllerPublishVolumeRequest) -> ControllerPublishVolumeResponse;
        controller_unpublish_volume(ControllerUnpublishVolumeRequest) -> ControllerUnpublishVolumeResponse;
        validate_volume_capabilities(ValidateVolumeCapabilitiesRequest) -> ValidateVolumeCapabilitiesResponse;
        list_volumes(ListVolumesRequest) -> ListVolumesResponse;
        get_capacity(GetCapacityRequest) -> GetCapacityResponse;
        controller_expand_volume(ControllerExpandVolumeRequest) -> ControllerExpandVolumeResponse;
        create_snapshot(CreateSnapshotRequest) -> CreateSnapshotResponse;
        delete_snapshot(DeleteSnapshotRequest) -> DeleteSnapshotResponse;
        list_snapshots(ListSnapshotsRequest) -> ListSnapshotsResponse;
    }
}

service! {
    node_server::Node, _plugin;
    fixed {
        node_get_capabilities(NodeGetCapabilitiesRequest) -> NodeGetCapabilitiesResponse {
            NodeGetCapabilitiesResponse { capabilities: node_capabilities() }
        }
        node_get_info(NodeGetInfoRequest) -> NodeGetInfoResponse {
            NodeGetInfoResponse { node_id: _plugin.node_id.clone(), ..Default::default() }
        }
    }
    blocking {
        node_stage_volume(NodeStageVolumeRequest) -> NodeStageVolumeResponse;
        node_unstage_volume(NodeUnstageVolumeRequest) -> NodeUnstageVolumeResponse;
        node_publish_volume(NodePublishVolumeRequest) -> NodePublishVolumeResponse;
        node_unpublish_volume(NodeUnpublishVolumeRequest) -> NodeUnpublishVolumeResponse;
        node_get_volume_stats(NodeGetVolumeStatsRequest) -> NodeGetVolumeStatsResponse;
        node_expand_volume(NodeExpandVolumeRequest) -> NodeExpandVolumeResponse;
    }
}

fn plugin_capabilities() -> Vec<PluginCapability> {
    use plugin_capability::{Service, Type, VolumeExpansion, service, volume_expansion};
    [
        Type::Service(Service { r#type: service::Type::ControllerService.into() }),
        Type::VolumeExpansion(VolumeExpansion { r#type: volume_expansion::Type::Online.into() }),
    ]
    .map(|capability| PluginCapability { r#type: Some(capability) })
    .into()
}

fn controller_capabilities() -> Vec<ControllerServiceCapability> {
    use controller_service_capability::rpc::Type::*;
    use controller_service_capability::{Rpc, Type};
    [
        CreateDeleteVolume,
        PublishUnpublishVolume,
        PublishReadonly,
        ListVolumes,
        ListVolumesPublishedNodes,
        GetCapacity,
        CreateDeleteSnapshot,
        ListSnapshots,
        CloneVolume,
        ExpandVolume,
        SingleNodeMultiWriter,
    ]
    .map(|rpc| ControllerServiceCapability { r#type: Some(Type::Rpc(Rpc { r#type: rpc.into() })) })
    .into()
}

fn node_capabilities() -> Vec<NodeServiceCapability> {
    use node_service_capability::rpc::Type::*;
    use node_service_capability::{Rpc, Type};
    [StageUnstageVolume, GetVolumeStats, ExpandVolume, SingleNodeMultiWriter]
        .map(|rpc| NodeServiceCapability { r#type: Some(Type::Rpc(Rpc { r#type: rpc.into() })) })
        .into()
}
