//! Releases claims whose allocation has no records.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use piton_lifecycle::{Allocation, Placement, SharedGroup, Stop};
use piton_spec::id::{AllocId, GroupName, JobKey};
use piton_spec::job::{CsiRequest, Group, Job, JobHeader, JobKind, VolumeRequest};
use piton_state::store::Batch;
use piton_volumes::{Claim, Volume};

use crate::planner::Planner;

/// Gives each claim whose allocation is gone a stand-in that is stopped, so that the claim is
/// released like any other. Returns how many there were.
pub async fn adopt_claims(planner: &Arc<Planner>) -> usize {
    let Planner { node, table, .. } = &**planner;
    // Volumes are read first, since an allocation is listed from before its claims until after them.
    let volumes = node.catalog.list();
    let known: BTreeSet<_> = table.allocs().iter().map(|alloc| alloc.id().clone()).collect();
    let mut ownerless = BTreeMap::<&AllocId, Vec<_>>::new();
    for volume in &volumes {
        let claims = volume.claims.iter().filter(|claim| claim.node == node.catalog.node);
        for claim in claims.filter(|claim| !known.contains(&claim.alloc)) {
            ownerless.entry(&claim.alloc).or_default().push((&**volume, claim));
        }
    }
    for (id, claims) in &ownerless {
        let Some(job) = stand_in(claims) else { continue };
        let (entry, _changing) = table.lock_entry(&job.header.key()).await;
        let group = SharedGroup::of(&job, &job.groups[0]);
        let placement =
            Placement { id: (*id).clone(), ..Placement::new(group, 0, node.hooks.generation()) };
        node.store.commit_later(entry.store(Batch::default(), [&placement]));
        let alloc = Allocation::new(node, placement);
        alloc.stop(Stop { reason: "its claims had no owner".into(), next: None });
        entry.add(&alloc);
        planner.start(&alloc, Vec::new());
    }
    ownerless.values().map(Vec::len).sum()
}

/// A job with no tasks that asks for just these claims.
fn stand_in(claims: &[(&Volume, &Claim)]) -> Option<Job> {
    let JobKey { namespace, id } = claims.first()?.1.job.clone();
    let mut group =
        Group::minimal(GroupName::new("(ownerless claims)").ok()?, JobKind::Batch, Vec::new());
    for (volume, claim) in claims {
        let usage = volume.usage.clone()?;
        let (access_mode, attachment_mode) =
            (usage.capability.access_mode, usage.capability.attachment_mode);
        let csi =
            Some(CsiRequest { access_mode, attachment_mode, mount_options: usage.mount_options });
        let (source, read_only) = (volume.spec.id.to_string(), claim.read_only);
        group.volumes.insert(
            claim.label.clone(),
            VolumeRequest { source, read_only, per_alloc: false, csi },
        );
    }
    let header = JobHeader {
        name: id.to_string(),
        id,
        namespace,
        kind: JobKind::Batch,
        meta: [].into(),
        payload: None,
        blocks: Vec::new(),
    };
    Some(Job::minimal(header, vec![group]))
}
