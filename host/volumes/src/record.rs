//! A volume's record: its claims, and what has been done for them.

use std::collections::BTreeMap;
use std::time::SystemTime;

use piton_spec::id::{AllocId, ExternalId, HookName, JobKey, NodeId};
use piton_spec::job::Vars;
use piton_spec::keywords;
use piton_spec::volume::{Capability, MountOptions, Topology, VolumeSpec};
use piton_state::data_dir::CsiDir;
use piton_state::store::Record;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Volume {
    pub spec: VolumeSpec,
    pub phase: Phase,
    /// Whether `volume create` made its storage, under a name that it still holds.
    pub created_here: bool,
    /// The hook that created it, and may delete it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<HookName>,
    /// Whether this is only a note of a volume that a cluster's servers keep.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_delegated: bool,
    /// Whether it may have snapshots whose names the catalog does not know.
    pub has_unnamed_snapshots: bool,
    /// Unknown until `CreateVolume` has answered.
    pub external_id: Option<ExternalId>,
    /// The plugin's `volume_context`, which it gets back unchanged.
    pub context: Vars,
    /// Zero when unknown.
    pub capacity_bytes: u64,
    /// Where it can be used. None means anywhere.
    pub topologies: Vec<Topology>,
    pub owes_node_expansion: bool,
    /// Set by the first claim, and kept until the last is freed.
    pub usage: Option<Usage>,
    /// The volume's users. There is no other count.
    pub claims: Vec<Claim>,
    /// Only nodes with a claim have an entry.
    pub nodes: BTreeMap<NodeId, NodeUse>,
    /// Raised by every change. One agent needs only its lock; agents that share a store would
    /// compare-and-swap on this.
    pub version: u64,
    pub created: SystemTime,
    pub modified: SystemTime,
}

impl Record for Volume {
    const TABLE: &'static str = "volumes";

    fn key(&self) -> String {
        self.spec.key().to_string()
    }
}

keywords! {
    /// Whether the storage exists. The first and the last are written before the call.
    Phase { Creating = "creating", Ready = "ready", Deleting = "deleting" }
}

keywords! {
    /// What is known of one effect. `Uncertain` is written before each call that changes it.
    Presence { Absent = "absent", Uncertain = "uncertain", Present = "present" }
}

keywords! {
    /// How far a release has come. A claim that is free is removed.
    ClaimStep {
        Taken = "taken",
        Unpublishing = "unpublishing",
        NodeDetached = "node-detached",
        ControllerDetached = "controller-detached",
    }
}

/// How a volume is attached and staged. That is done once, so all its users must agree.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub capability: Capability,
    pub mount_options: MountOptions,
}

/// What an allocation asks of a volume.
#[derive(Debug, Clone)]
pub struct ClaimRequest {
    pub alloc: AllocId,
    pub job: JobKey,
    pub label: String,
    pub read_only: bool,
    /// With the job's own mount options, not yet laid over the volume's.
    pub usage: Usage,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub alloc: AllocId,
    pub job: JobKey,
    pub node: NodeId,
    /// The label of the group's `volume` block.
    pub label: String,
    pub read_only: bool,
    pub step: ClaimStep,
    pub publication: Presence,
    /// The target's parent, within the plugin's mount directory. It is replayed, never rebuilt.
    pub publish_dir: String,
    /// Whether the plugin made the target a mount point, so that its loss can be noticed.
    pub mounted: bool,
    pub last_error: Option<String>,
    /// Set from asking another owner for it until that has said yes. So long it is no user.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unconfirmed: bool,
}

impl Claim {
    /// A release starts without the setup's last error, or it would count as failing already.
    pub(super) fn advance(&mut self, step: ClaimStep) {
        if self.step == ClaimStep::Taken && step != ClaimStep::Taken {
            self.last_error = None;
        }
        self.step = self.step.max(step);
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeUse {
    pub attachment: Presence,
    /// The plugin's name for the node, as it was sent to attach.
    pub vendor_node_id: String,
    pub publish_context: Vars,
    pub staging: Presence,
    /// Within the plugin's mount directory.
    pub staging_dir: String,
    /// The allocations whose claims another owner has yet to hear the end of.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub departed: Vec<AllocId>,
}

impl Volume {
    pub fn new(spec: VolumeSpec, phase: Phase) -> Self {
        let now = SystemTime::now();
        Self {
            context: spec.context.clone(),
            spec,
            phase,
            created_here: phase == Phase::Creating,
            has_unnamed_snapshots: phase != Phase::Creating,
            owner: None,
            is_delegated: false,
            external_id: None,
            capacity_bytes: 0,
            topologies: Vec::new(),
            owes_node_expansion: false,
            usage: None,
            claims: Vec::new(),
            nodes: BTreeMap::new(),
            version: 0,
            created: now,
            modified: now,
        }
    }

    pub fn claim(&self, alloc: &AllocId) -> Option<&Claim> {
        self.claims.iter().find(|claim| claim.alloc == *alloc)
    }

    /// The claims on a node, other than this allocation's.
    pub fn other_users(&self, node: &NodeId, alloc: &AllocId) -> usize {
        let confirmed = self.claims.iter().filter(|claim| !claim.is_unconfirmed);
        confirmed.filter(|claim| claim.node == *node && claim.alloc != *alloc).count()
    }

    pub fn attachment(&self, node: &NodeId) -> Presence {
        self.nodes.get(node).map_or(Presence::Absent, |on_node| on_node.attachment)
    }

    pub fn staging(&self, node: &NodeId) -> Presence {
        self.nodes.get(node).map_or(Presence::Absent, |on_node| on_node.staging)
    }

    pub fn publication(&self, alloc: &AllocId) -> Presence {
        self.claim(alloc).map_or(Presence::Absent, |claim| claim.publication)
    }

    pub fn is_published_on(&self, node: &NodeId) -> bool {
        self.claims.iter().any(|claim| claim.node == *node && claim.publication != Presence::Absent)
    }

    /// Whether it counts against the node's volume limit.
    pub fn occupies(&self, node: &NodeId) -> bool {
        self.attachment(node) != Presence::Absent
            || self.staging(node) != Presence::Absent
            || self.is_published_on(node)
    }

    /// After a reboot, nothing that was done on the node can be relied on.
    pub fn doubt_effects(&mut self, node: &NodeId) {
        let on_node = self.nodes.get_mut(node).into_iter();
        let shared = on_node.flat_map(|on_node| [&mut on_node.attachment, &mut on_node.staging]);
        let claims = self.claims.iter_mut().filter(|claim| claim.node == *node);
        for presence in shared.chain(claims.map(|claim| &mut claim.publication)) {
            if *presence == Presence::Present {
                *presence = Presence::Uncertain;
            }
        }
    }

    pub(super) fn change_claim(&mut self, alloc: &AllocId, change: impl FnOnce(&mut Claim)) {
        self.claims.iter_mut().find(|claim| claim.alloc == *alloc).map(change);
    }

    pub(super) fn change_node(&mut self, node: &NodeId, change: impl FnOnce(&mut NodeUse)) {
        self.nodes.get_mut(node).map(change);
    }

    pub(super) fn add_claim(&mut self, node: &NodeId, request: ClaimRequest) {
        let key = self.spec.key();
        self.usage = Some(request.usage);
        self.nodes.entry(node.clone()).or_insert_with(|| NodeUse {
            attachment: Presence::Absent,
            vendor_node_id: String::new(),
            publish_context: [].into(),
            staging: Presence::Absent,
            staging_dir: CsiDir::staging_name(&key),
            departed: Vec::new(),
        });
        self.claims.push(Claim {
            publish_dir: CsiDir::publish_name(&key, &request.alloc),
            alloc: request.alloc,
            job: request.job,
            node: node.clone(),
            label: request.label,
            read_only: request.read_only,
            step: ClaimStep::Taken,
            publication: Presence::Absent,
            mounted: false,
            last_error: None,
            is_unconfirmed: self.is_delegated,
        });
    }

    pub(super) fn remove_claim(&mut self, alloc: &AllocId) {
        self.claims.retain(|claim| claim.alloc != *alloc);
        self.nodes.retain(|node, _| self.claims.iter().any(|claim| claim.node == *node));
        if self.claims.is_empty() {
            self.usage = None;
        }
    }
}
