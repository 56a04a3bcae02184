//! Volumes, snapshots and plugins. Secrets, mount flags, parameters and contexts stay out.

use std::time::SystemTime;

use piton_csi as csi;
use piton_spec::volume::Topology;
use piton_volumes::{
    Catalog, Claim, ControllerCan, Instance, NodeCan, Phase, Plugin, Role, Volume,
};

use super::{count, text, time};
use crate::proto::api;

pub fn volume(catalog: &Catalog, volume: &Volume) -> api::Volume {
    let spec = &volume.spec;
    let plugin = catalog.plugins.get(&spec.plugin_id);
    let plugin = plugin.map(|it| self::plugin(catalog, &it)).unwrap_or_default();
    let capability = volume.usage.as_ref().map(|usage| usage.capability);
    let readers = volume.claims.iter().filter(|claim| claim.read_only).count();
    let has_controller = plugin.controllers_healthy > 0 || !plugin.controller_required;
    api::Volume {
        id: spec.id.to_string(),
        namespace: spec.namespace.to_string(),
        name: spec.name.clone().unwrap_or_else(|| spec.id.to_string()),
        external_id: text(volume.external_id.as_ref()),
        topologies: volume.topologies.iter().map(topology).collect(),
        access_mode: text(capability.map(|it| it.access_mode)),
        attachment_mode: text(capability.map(|it| it.attachment_mode)),
        current_readers: count(readers),
        current_writers: count(volume.claims.len() - readers),
        schedulable: volume.phase == Phase::Ready && plugin.nodes_healthy > 0 && has_controller,
        plugin_id: spec.plugin_id.to_string(),
        provider: plugin.provider,
        controller_required: plugin.controller_required,
        controllers_healthy: plugin.controllers_healthy,
        controllers_expected: plugin.controllers_expected,
        nodes_healthy: plugin.nodes_healthy,
        nodes_expected: plugin.nodes_expected,
        create_time: time(volume.created),
        modify_time: time(volume.modified),
        capacity: volume.capacity_bytes,
        attachment: volume.attachment(&catalog.node).to_string(),
        staging: volume.staging(&catalog.node).to_string(),
        node_expansion_owed: volume.owes_node_expansion,
        claims: volume.claims.iter().map(claim).collect(),
        state: volume.phase.to_string(),
    }
}

fn topology(segments: &Topology) -> api::Topology {
    api::Topology { segments: segments.clone() }
}

fn claim(claim: &Claim) -> api::Claim {
    api::Claim {
        alloc_id: claim.alloc.to_string(),
        node_id: claim.node.to_string(),
        mode: if claim.read_only { "read" } else { "write" }.into(),
        step: claim.step.to_string(),
        publication: claim.publication.to_string(),
        last_error: text(claim.last_error.as_ref()),
    }
}

pub fn snapshot(snapshot: csi::Snapshot, name: Option<String>) -> api::Snapshot {
    api::Snapshot {
        name: name.unwrap_or_default(),
        id: snapshot.snapshot_id,
        external_source_volume_id: snapshot.source_volume_id,
        size_bytes: snapshot.size_bytes.try_into().unwrap_or(0),
        create_time: time(snapshot.creation_time.and_then(|at| SystemTime::try_from(at).ok())),
        is_ready: snapshot.ready_to_use,
    }
}

/// Without its allocations.
pub fn plugin(catalog: &Catalog, plugin: &Plugin) -> api::Plugin {
    let expected = catalog.plugins.expected(&plugin.id).unwrap_or_default();
    let controller_required = catalog.plugins.requires_controller(&plugin.id);
    let monolith_controllers = if controller_required { expected.monoliths } else { 0 };
    let by_node = |role| {
        let newest = || plugin.instances.iter().rfind(|it| it.plays(role));
        let shown = plugin.serving(role).next().or_else(newest);
        shown.map(|it| (catalog.node.to_string(), instance(plugin, it, role))).into_iter().collect()
    };
    let identity = plugin.instances.last().map(|newest| &newest.identity);
    api::Plugin {
        id: plugin.id.to_string(),
        provider: text(identity.map(|it| &it.name)),
        version: text(identity.map(|it| &it.version)),
        controller_required,
        controllers: by_node(Role::Controller),
        nodes: by_node(Role::Node),
        allocations: Vec::new(),
        controllers_healthy: count(plugin.serving(Role::Controller).count()),
        controllers_expected: expected.controllers.saturating_add(monolith_controllers),
        nodes_healthy: count(plugin.serving(Role::Node).count()),
        nodes_expected: expected.nodes.saturating_add(expected.monoliths),
    }
}

fn instance(plugin: &Plugin, instance: &Instance, role: Role) -> api::PluginInstance {
    let node = instance.node.as_ref().filter(|_| role == Role::Node);
    let can = |what| instance.controller_can(what);
    api::PluginInstance {
        plugin_id: plugin.id.to_string(),
        alloc_id: instance.key.alloc.to_string(),
        healthy: instance.unhealthy.is_none(),
        health_description: instance.unhealthy.clone().unwrap_or_else(|| "healthy".into()),
        node_info: node.map(|node| api::NodeInfo {
            id: node.id.clone(),
            max_volumes: node
                .max_volumes
                .try_into()
                .ok()
                .filter(|max| *max > 0)
                .unwrap_or(i64::MAX),
            accessible_topology: (!node.topology.is_empty()).then(|| topology(&node.topology)),
            requires_node_stage_volume: instance.node_can(NodeCan::StageUnstageVolume),
            supports_expand: instance.node_can(NodeCan::ExpandVolume),
        }),
        controller_info: (role == Role::Controller).then(|| api::ControllerInfo {
            supports_create_delete: can(ControllerCan::CreateDeleteVolume),
            supports_attach_detach: can(ControllerCan::PublishUnpublishVolume),
            supports_read_only_attach: can(ControllerCan::PublishReadonly),
            supports_create_delete_snapshot: can(ControllerCan::CreateDeleteSnapshot),
            supports_list_snapshots: can(ControllerCan::ListSnapshots),
            supports_clone: can(ControllerCan::CloneVolume),
            supports_expand: can(ControllerCan::ExpandVolume),
        }),
    }
}
