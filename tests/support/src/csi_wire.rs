//! Translates between CSI messages and the model's plain data.

use std::io;

use bytes::{BufMut, Bytes};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body, Frame, Incoming};
use piton_csi::{self as csi, *};
use prost::Message;
use tonic::Status;

use super::csi_model::{
    self as model, Answer, Call, Capability, Expansion, Features, Kind, Map, Role,
};

/// A compression flag and a length come before each gRPC message.
const PREFIX_BYTES: usize = 5;

/// A gRPC request's path, `:authority` and message.
pub async fn request(request: http::Request<Incoming>) -> io::Result<(String, String, Vec<u8>)> {
    let path = request.uri().path().to_owned();
    let authority = request.uri().authority().map(ToString::to_string).unwrap_or_default();
    let body = request.collect().await.map_err(io::Error::other)?.to_bytes();
    let body = body.get(PREFIX_BYTES..).unwrap_or_default().to_vec();
    Ok((path, authority, body))
}

/// Frames a message or a status as a gRPC response.
pub fn response(
    reply: Result<Vec<u8>, Status>,
) -> io::Result<http::Response<impl Body<Data = Bytes, Error = io::Error>>> {
    let mut frames = Vec::new();
    let status = match reply {
        Ok(message) => {
            let mut data = vec![0];
            data.put_u32(message.len().try_into().map_err(io::Error::other)?);
            data.extend(message);
            frames.push(Ok(Frame::data(data.into())));
            Status::ok("")
        }
        Err(status) => status,
    };
    let mut trailers = http::HeaderMap::new();
    status.add_header(&mut trailers).map_err(io::Error::other)?;
    frames.push(Ok(Frame::trailers(trailers)));
    let response = http::Response::builder().header("content-type", "application/grpc");
    response.body(StreamBody::new(futures::stream::iter(frames))).map_err(io::Error::other)
}

/// Reads the request of the method at `path`, such as `/csi.v1.Node/NodeStageVolume`.
pub fn decode(path: &str, body: &[u8]) -> Result<Call, Status> {
    let method = path.strip_prefix("/csi.v1.").unwrap_or_default();
    let mut call = Call::default();
    /// Sets the kind, moves the fields that have the same name, and gives the request.
    macro_rules! read {
        ($kind:ident, $request:ty $(, $field:ident)*) => {{
            let request = <$request>::decode(body).map_err(|e| Status::internal(e.to_string()))?;
            call.kind = Kind::$kind;
            $(call.$field = request.$field.clone();)*
            request
        }};
    }
    let (mut capabilities, mut range) = (Vec::new(), None);
    match method {
        "Identity/GetPluginInfo" => call.kind = Kind::PluginInfo,
        "Identity/GetPluginCapabilities" => call.kind = Kind::PluginCapabilities,
        "Identity/Probe" => call.kind = Kind::Probe,
        "Controller/ControllerGetCapabilities" => call.kind = Kind::ControllerCapabilities,
        "Node/NodeGetCapabilities" => call.kind = Kind::NodeCapabilities,
        "Node/NodeGetInfo" => call.kind = Kind::NodeInfo,
        "Controller/CreateVolume" => {
            let request = read!(Create, CreateVolumeRequest, name, parameters, secrets);
            call.volume_id = model::vendor_id(&call.name);
            (capabilities, range) = (request.volume_capabilities, request.capacity_range);
            let wishes = request.accessibility_requirements.unwrap_or_default();
            let segments = |list: Vec<Topology>| list.into_iter().map(|one| one.segments).collect();
            (call.requisite, call.preferred) =
                (segments(wishes.requisite), segments(wishes.preferred));
            match request.volume_content_source.and_then(|source| source.r#type) {
                Some(volume_content_source::Type::Snapshot(from)) => {
                    call.snapshot_id = from.snapshot_id
                }
                Some(volume_content_source::Type::Volume(from)) => {
                    call.source_volume_id = from.volume_id
                }
                None => {}
            }
        }
        "Controller/DeleteVolume" => _ = read!(Delete, DeleteVolumeRequest, volume_id, secrets),
        "Controller/ControllerPublishVolume" => {
            let request = read! {
                Attach, ControllerPublishVolumeRequest, volume_id, node_id, readonly, secrets, volume_context
            };
            capabilities.extend(request.volume_capability);
        }
        "Controller/ControllerUnpublishVolume" => {
            read!(Detach, ControllerUnpublishVolumeRequest, volume_id, node_id, secrets);
        }
        "Controller/ValidateVolumeCapabilities" => {
            let request = read! {
                Validate, ValidateVolumeCapabilitiesRequest, volume_id, volume_context, parameters, secrets
            };
            capabilities = request.volume_capabilities;
        }
        "Controller/CreateSnapshot" => {
            read!(
                CreateSnapshot,
                CreateSnapshotRequest,
                name,
                source_volume_id,
                parameters,
                secrets
            );
            call.snapshot_id = model::snapshot_id(&call.name);
        }
        "Controller/DeleteSnapshot" => {
            read!(DeleteSnapshot, DeleteSnapshotRequest, snapshot_id, secrets);
        }
        "Controller/ListSnapshots" => {
            let request =
                read!(ListSnapshots, ListSnapshotsRequest, snapshot_id, source_volume_id, secrets);
            (call.token, call.max_entries) = (request.starting_token, count(request.max_entries)?);
        }
        "Controller/ControllerExpandVolume" => {
            let request =
                read!(ControllerExpand, ControllerExpandVolumeRequest, volume_id, secrets);
            capabilities.extend(request.volume_capability);
            range = request.capacity_range;
        }
        "Node/NodeStageVolume" => {
            let request = read! {
                Stage, NodeStageVolumeRequest, volume_id, secrets, volume_context, publish_context
            };
            capabilities.extend(request.volume_capability);
            call.staging_path = request.staging_target_path;
        }
        "Node/NodeUnstageVolume" => {
            call.staging_path =
                read!(Unstage, NodeUnstageVolumeRequest, volume_id).staging_target_path;
        }
        "Node/NodePublishVolume" => {
            let request = read! {
                Publish, NodePublishVolumeRequest, volume_id, target_path, readonly, secrets,
                volume_context, publish_context
            };
            capabilities.extend(request.volume_capability);
            call.staging_path = request.staging_target_path;
        }
        "Node/NodeUnpublishVolume" => {
            read!(Unpublish, NodeUnpublishVolumeRequest, volume_id, target_path);
        }
        "Node/NodeExpandVolume" => {
            let request = read!(NodeExpand, NodeExpandVolumeRequest, volume_id, secrets);
            (call.target_path, call.staging_path) =
                (request.volume_path, request.staging_target_path);
            capabilities.extend(request.volume_capability);
            range = request.capacity_range;
        }
        _ => return Err(Status::unimplemented(path)),
    }
    call.capabilities = capabilities.into_iter().map(capability).collect();
    let range = range.unwrap_or_default();
    (call.required_bytes, call.limit_bytes) = (range.required_bytes, range.limit_bytes);
    Ok(call)
}

fn count(max_entries: i32) -> Result<usize, Status> {
    max_entries.try_into().map_err(|_| Status::invalid_argument("max_entries is negative"))
}

fn capability(capability: VolumeCapability) -> Capability {
    let mode = capability.access_mode.unwrap_or_default().mode;
    match capability.access_type {
        Some(volume_capability::AccessType::Mount(mount)) => Capability {
            mode,
            block: false,
            fs_type: mount.fs_type,
            mount_flags: mount.mount_flags,
        },
        Some(volume_capability::AccessType::Block(_)) => {
            Capability { mode, block: true, ..Capability::default() }
        }
        None => Capability::default(),
    }
}

/// The response to `call`, whose request was `body`.
pub fn encode(call: &Call, body: &[u8], answer: Answer, features: &Features) -> Vec<u8> {
    match (call.kind, answer) {
        (Kind::Probe, Answer::No) => ProbeResponse { ready: Some(false) }.encode_to_vec(),
        (Kind::PluginInfo, _) => GetPluginInfoResponse {
            name: "scripted.csi.test".into(),
            vendor_version: "1.0.0".into(),
            manifest: Map::new(),
        }
        .encode_to_vec(),
        (Kind::PluginCapabilities, _) => plugin_capabilities(call.instance.role, features),
        (Kind::ControllerCapabilities, _) => controller_capabilities(features),
        (Kind::NodeCapabilities, _) => node_capabilities(features),
        (Kind::NodeInfo, _) => NodeGetInfoResponse {
            node_id: model::NODE_ID.into(),
            max_volumes_per_node: features.max_volumes.try_into().unwrap_or(i64::MAX),
            accessible_topology: topology(features.topology.clone()),
        }
        .encode_to_vec(),
        (Kind::Validate, Answer::No) => ValidateVolumeCapabilitiesResponse {
            confirmed: None,
            message: "the script says no".into(),
        }
        .encode_to_vec(),
        (Kind::Validate, _) => {
            let request = ValidateVolumeCapabilitiesRequest::decode(body).ok();
            let request = request.filter(|_| features.confirmation != model::Confirmation::Nothing);
            let confirmed = request.map(|mut request| {
                if features.confirmation == model::Confirmation::OnlyModes {
                    request.volume_capabilities.iter_mut().for_each(|it| it.access_type = None);
                }
                validate_volume_capabilities_response::Confirmed {
                    volume_context: request.volume_context,
                    volume_capabilities: request.volume_capabilities,
                    parameters: request.parameters,
                    mutable_parameters: request.mutable_parameters,
                }
            });
            ValidateVolumeCapabilitiesResponse { confirmed, message: String::new() }.encode_to_vec()
        }
        (kind, Answer::Volume(mut found)) => {
            let padding = Some(features.context_padding_bytes).filter(|bytes| *bytes > 0);
            let padding = padding.map(|bytes| ("padding".to_owned(), "x".repeat(bytes)));
            found.context.extend(padding.clone());
            found.attachment.iter_mut().for_each(|it| it.publish_context.extend(padding.clone()));
            about_volume(kind, found)
        }
        (_, Answer::Snapshot(made)) => {
            CreateSnapshotResponse { snapshot: Some(snapshot(made)) }.encode_to_vec()
        }
        (_, Answer::Snapshots(snapshots, next_token)) => {
            let entry = |one| list_snapshots_response::Entry { snapshot: Some(snapshot(one)) };
            ListSnapshotsResponse {
                entries: snapshots.into_iter().map(entry).collect(),
                next_token,
            }
            .encode_to_vec()
        }
        // This includes Probe, whose unset `ready` has to be taken for yes.
        (_, Answer::Done | Answer::No) => Vec::new(),
    }
}

fn about_volume(kind: Kind, found: model::Volume) -> Vec<u8> {
    let capacity_bytes = found.capacity_bytes;
    match kind {
        Kind::Create => CreateVolumeResponse { volume: Some(volume(found)) }.encode_to_vec(),
        Kind::Attach => {
            let publish_context =
                found.attachment.map(|made| made.publish_context).unwrap_or_default();
            ControllerPublishVolumeResponse { publish_context }.encode_to_vec()
        }
        Kind::ControllerExpand => {
            let node_expansion_required = found.node_expansion_owed;
            ControllerExpandVolumeResponse { capacity_bytes, node_expansion_required }
                .encode_to_vec()
        }
        Kind::NodeExpand => NodeExpandVolumeResponse { capacity_bytes }.encode_to_vec(),
        _ => Vec::new(),
    }
}

fn topology(segments: Map) -> Option<Topology> {
    (!segments.is_empty()).then_some(Topology { segments })
}

fn volume(volume: model::Volume) -> csi::Volume {
    csi::Volume {
        volume_id: volume.id,
        capacity_bytes: volume.capacity_bytes,
        volume_context: volume.context,
        accessible_topology: Vec::from_iter(topology(volume.topology)),
        content_source: None,
    }
}

fn snapshot(snapshot: model::Snapshot) -> csi::Snapshot {
    csi::Snapshot {
        snapshot_id: snapshot.id,
        source_volume_id: snapshot.source_volume_id,
        size_bytes: snapshot.size_bytes,
        creation_time: Some(prost_types::Timestamp { seconds: 1_700_000_000, nanos: 0 }),
        ready_to_use: snapshot.polls_left == 0,
        group_snapshot_id: String::new(),
    }
}

fn offered<T, U>(all: impl IntoIterator<Item = (bool, T)>, wrap: impl Fn(T) -> U) -> Vec<U> {
    all.into_iter().filter_map(|(on, capability)| on.then(|| wrap(capability))).collect()
}

fn plugin_capabilities(role: Role, features: &Features) -> Vec<u8> {
    use plugin_capability::service::Type::{ControllerService, VolumeAccessibilityConstraints};
    use plugin_capability::volume_expansion::Type::{Offline, Online};
    use plugin_capability::{Service, Type, VolumeExpansion};
    let service = |r#type| Type::Service(Service { r#type });
    let expansion = |r#type| Type::VolumeExpansion(VolumeExpansion { r#type });
    let all = [
        (role != Role::Node, service(ControllerService.into())),
        (!features.topology.is_empty(), service(VolumeAccessibilityConstraints.into())),
        (features.expansion == Expansion::Online, expansion(Online.into())),
        (features.expansion == Expansion::Offline, expansion(Offline.into())),
    ];
    let capabilities = offered(all, |one| PluginCapability { r#type: Some(one) });
    GetPluginCapabilitiesResponse { capabilities }.encode_to_vec()
}

fn controller_capabilities(features: &Features) -> Vec<u8> {
    use controller_service_capability::rpc::Type::*;
    use controller_service_capability::{Rpc, Type};
    let all = [
        (features.create, CreateDeleteVolume),
        (features.attach, PublishUnpublishVolume),
        (features.snapshots, CreateDeleteSnapshot),
        (features.snapshots, ListSnapshots),
        (features.clone, CloneVolume),
        (features.publish_readonly, PublishReadonly),
        (features.expansion != Expansion::None, ExpandVolume),
        (
            features.single_node_multi_writer && !features.only_node_multi_writer,
            SingleNodeMultiWriter,
        ),
    ];
    let capabilities = offered(all, |rpc| ControllerServiceCapability {
        r#type: Some(Type::Rpc(Rpc { r#type: rpc.into() })),
    });
    ControllerGetCapabilitiesResponse { capabilities }.encode_to_vec()
}

fn node_capabilities(features: &Features) -> Vec<u8> {
    use node_service_capability::rpc::Type::*;
    use node_service_capability::{Rpc, Type};
    let all = [
        (features.stage, StageUnstageVolume),
        (features.node_expansion, ExpandVolume),
        (features.single_node_multi_writer, SingleNodeMultiWriter),
    ];
    let capabilities = offered(all, |rpc| NodeServiceCapability {
        r#type: Some(Type::Rpc(Rpc { r#type: rpc.into() })),
    });
    NodeGetCapabilitiesResponse { capabilities }.encode_to_vec()
}
