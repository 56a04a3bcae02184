//! What CSI demands of an orchestrator, checked against one call as it arrives.

use super::call::{Call, Expansion, Features, Found, Kind, NODE_ID, Role};
use super::storage::{Publication, Storage, Volume};

const MAX_STRING_BYTES: usize = 128;
const MAX_MAP_BYTES: usize = 4096;

/// Every duty that `call` breaks.
pub fn check(call: &Call, found: Found, features: &Features, storage: &Storage) -> Vec<String> {
    let mut check = Check { call, found, features, storage, broken: Vec::new() };
    check.gates();
    check.fields();
    if let Some(volume) = storage.volumes.get(&call.volume_id) {
        check.contexts(volume);
        check.setup(volume);
        check.teardown(volume);
        check.expansion(volume);
    }
    check.broken
}

struct Check<'a> {
    call: &'a Call,
    found: Found,
    features: &'a Features,
    storage: &'a Storage,
    broken: Vec<String>,
}

impl Check<'_> {
    fn require(&mut self, kept: bool, otherwise: &str) {
        if !kept {
            self.broken.push(otherwise.to_owned());
        }
    }

    fn gates(&mut self) {
        use Kind::*;
        let Self { call, features, .. } = *self;
        let controller = call.instance.role != Role::Node;
        let node = call.instance.role != Role::Controller;
        let offered = match call.kind {
            PluginInfo | PluginCapabilities | Probe => true,
            ControllerCapabilities | Validate => controller,
            Create | Delete => controller && features.create,
            Attach | Detach => controller && features.attach,
            CreateSnapshot | DeleteSnapshot | ListSnapshots => controller && features.snapshots,
            ControllerExpand => controller && features.expansion != Expansion::None,
            NodeCapabilities | NodeInfo | Publish | Unpublish => node,
            Stage | Unstage => node && features.stage,
            NodeExpand => node && features.node_expansion,
        };
        self.require(offered, "this instance does not offer the call");
        let new_modes = call.capabilities.iter().any(|capability| capability.mode > 5);
        let to_node = matches!(call.kind, Stage | Publish | NodeExpand);
        let knows_modes =
            features.single_node_multi_writer && (to_node || !features.only_node_multi_writer);
        let (create, attach) = (call.kind == Create, call.kind == Attach);
        for (used, advertised, capability) in [
            (new_modes, knows_modes, "SINGLE_NODE_MULTI_WRITER"),
            (attach && call.readonly, features.publish_readonly, "PUBLISH_READONLY"),
            (create && !call.snapshot_id.is_empty(), features.snapshots, "CREATE_DELETE_SNAPSHOT"),
            (create && !call.source_volume_id.is_empty(), features.clone, "CLONE_VOLUME"),
            (!call.staging_path.is_empty(), features.stage, "STAGE_UNSTAGE_VOLUME"),
            (!call.publish_context.is_empty(), features.attach, "PUBLISH_UNPUBLISH_VOLUME"),
            (
                !call.requisite.is_empty() || !call.preferred.is_empty(),
                !features.topology.is_empty(),
                "VOLUME_ACCESSIBILITY_CONSTRAINTS",
            ),
        ] {
            self.require(!used || advertised, &format!("it needs the capability {capability}"));
        }
    }

    fn fields(&mut self) {
        use Kind::*;
        let Self { call, storage, .. } = *self;
        let host_letter = |c: char| c.is_ascii_alphanumeric() || "-.:[]".contains(c);
        let authority = !call.authority.is_empty() && call.authority.chars().all(host_letter);
        self.require(authority, "its :authority is not a host name");

        // Validation is how an orchestrator learns that a user's id is wrong.
        if let Delete | Attach | Detach | ControllerExpand | Stage | Unstage | Publish | Unpublish
        | NodeExpand = call.kind
        {
            self.require(
                storage.issued.contains(&call.volume_id),
                "the volume id is not the plugin's",
            );
        }
        if call.kind == Detach && call.node_id.is_empty() {
            self.require(false, "an empty node id detaches every node");
        } else if let Attach | Detach = call.kind {
            self.require(call.node_id == NODE_ID, "the node id is not the plugin's");
        }
        if let Create | Validate | Attach | Stage | Publish = call.kind {
            let modes = call.capabilities.iter().all(|capability| capability.mode > 0);
            self.require(
                modes && !call.capabilities.is_empty(),
                "a capability is missing or partial",
            );
        }
        if let Create | CreateSnapshot = call.kind {
            let printable = !call.name.chars().any(|c| c.is_control() && !c.is_whitespace());
            let fits = (1..=MAX_STRING_BYTES).contains(&call.name.len());
            self.require(
                printable && fits,
                "the name is empty, too long or has control characters",
            );
        }
        if let Stage | Unstage = call.kind {
            self.require(call.staging_path.starts_with('/'), "the staging path is not absolute");
        }
        if let Publish | Unpublish | NodeExpand = call.kind {
            self.require(call.target_path.starts_with('/'), "the target path is not absolute");
        }
        let key_letter = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let keys = call.secrets.keys().all(|key| !key.is_empty() && key.chars().all(key_letter));
        self.require(keys, "a secret's key has a forbidden character");
        for map in [&call.secrets, &call.parameters, &call.volume_context] {
            let size_bytes: usize = map.iter().map(|(key, value)| key.len() + value.len()).sum();
            self.require(size_bytes <= MAX_MAP_BYTES, "a map is over 4 KiB");
        }
        let within = call.preferred.iter().all(|wish| call.requisite.contains(wish));
        self.require(within || call.requisite.is_empty(), "a preferred topology is not requisite");
        if let (Create, Some(snapshot)) = (call.kind, storage.snapshots.get(&call.snapshot_id)) {
            self.require(snapshot.polls_left == 0, "the snapshot is not ready");
        }
    }

    fn contexts(&mut self, volume: &Volume) {
        let call = self.call;
        if let Kind::Validate | Kind::Attach | Kind::Stage | Kind::Publish = call.kind {
            // A volume file may add keys of its own.
            let kept = volume
                .context
                .iter()
                .all(|(key, value)| call.volume_context.get(key) == Some(value));
            self.require(kept, "the volume context was not passed back");
        }
        if let (Kind::Stage | Kind::Publish, Some(attachment)) = (call.kind, &volume.attachment) {
            let same = call.publish_context == attachment.publish_context;
            self.require(same, "the publish context was not passed back");
        }
    }

    fn setup(&mut self, volume: &Volume) {
        let Self { call, found, features, storage, .. } = *self;
        if !matches!(call.kind, Kind::Attach | Kind::Stage | Kind::Publish) {
            return;
        }
        let reachable = volume.topology.iter().all(|(key, value)| {
            features.topology.iter().any(|(ours, is)| ours.eq_ignore_ascii_case(key) && is == value)
        });
        self.require(reachable, "the volume's topology excludes this node");
        let others = || storage.volumes.values().filter(|other| other.id != volume.id);
        if features.max_volumes > 0 {
            let in_use = others().filter(|other| !other.uses().is_empty()).count();
            self.require(in_use < features.max_volumes, "the node's volume limit is reached");
        }
        if call.kind == Kind::Attach {
            let same = volume.attachment.as_ref().is_none_or(|old| old.readonly == call.readonly);
            return self.require(same, "it is attached with other arguments");
        }
        let attached = volume.attachment.as_ref().is_some_and(|attachment| attachment.confirmed);
        self.require(attached || !features.attach, "no attach has succeeded");
        if call.kind == Kind::Stage {
            let path = &call.staging_path;
            self.require(
                volume.staging.is_none() || volume.is_staged_at(path),
                "it has a second staging path",
            );
            self.require(
                !others().any(|other| other.is_mounted_at(path)),
                "another volume has that path",
            );
            return self.require(found.staging_dir, "the staging directory is missing");
        }

        let path = &call.target_path;
        match volume.staging.as_ref().filter(|staging| staging.confirmed) {
            Some(staging) => {
                self.require(staging.path == call.staging_path, "it is staged elsewhere")
            }
            None => self.require(!features.stage, "no stage has succeeded"),
        }
        let taken = volume.is_staged_at(path) || others().any(|other| other.is_mounted_at(path));
        self.require(!taken, "the target path is not unique");
        self.require(found.target_parent, "the target's parent is missing");
        self.require(
            !found.target || storage.own_targets.contains(path),
            "the caller created the target",
        );
        let wanted = Publication::of(call);
        for (other, existing) in &volume.publications {
            if other == path {
                self.require(*existing == wanted, "it is published there with other arguments");
            } else {
                let mut both = existing.capabilities.iter().chain(&wanted.capabilities);
                let shared = both.all(|capability| capability.allows_second_target());
                self.require(shared, "the access mode allows no second target");
            }
        }
    }

    fn teardown(&mut self, volume: &Volume) {
        let call = self.call;
        if let Kind::Unstage | Kind::Detach | Kind::Delete = call.kind {
            self.require(volume.publications.is_empty(), "it is still published");
        }
        if let Kind::Detach | Kind::Delete = call.kind {
            self.require(volume.staging.is_none(), "it is still staged");
        }
        match (call.kind, &volume.attachment) {
            (Kind::Unstage, _) => {
                let same = volume.staging.is_none() || volume.is_staged_at(&call.staging_path);
                self.require(same, "it is staged elsewhere");
            }
            (Kind::Detach, Some(attachment)) => {
                // The values may differ, since credentials can be issued for each call.
                let kept = attachment.secrets.keys().all(|key| call.secrets.contains_key(key));
                self.require(kept, "the secrets of the attach are missing");
            }
            (Kind::Delete, Some(_)) => self.require(false, "it is still attached"),
            _ => {}
        }
    }

    fn expansion(&mut self, volume: &Volume) {
        let Self { call, features, .. } = *self;
        if call.kind == Kind::ControllerExpand && features.expansion == Expansion::Offline {
            self.require(
                volume.uses().is_empty(),
                "the volume is in use, and expands only offline",
            );
        }
        if call.kind == Kind::NodeExpand {
            self.require(volume.is_mounted_at(&call.target_path), "it is not mounted at that path");
            let staging = volume.staging.is_none() || volume.is_staged_at(&call.staging_path);
            self.require(staging, "the staging path was not passed");
            let grown = call.required_bytes <= volume.capacity_bytes;
            self.require(
                grown || features.expansion == Expansion::None,
                "the controller has not expanded it",
            );
        }
    }
}
