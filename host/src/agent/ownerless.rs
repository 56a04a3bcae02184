//! Releases claims whose allocation has no records.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Agent;
use crate::runner::{Alloc, Placement, SavedAlloc, SharedGroup, Stage, Stop};
use crate::spec::id::{AllocId, GroupName, JobKey};
use crate::spec::job::{CsiRequest, Group, Job, JobHeader, JobKind, VolumeRequest};
use crate::store::Batch;
use crate::volumes::{Claim, Volume};

impl Agent {
    /// Gives each claim whose allocation is gone a stand-in that has ended, so that the claim is
    /// released like any other. Returns how many there were.
    pub(super) async fn adopt_ownerless_claims(self: &Arc<Self>) -> usize {
        // In this order, since an allocation is listed from before its claims until after them.
        let volumes = self.node.catalog.list();
        let known: BTreeSet<_> = self.allocs().iter().map(|alloc| alloc.id().clone()).collect();
        let mut ownerless = BTreeMap::<&AllocId, Vec<_>>::new();
        for volume in &volumes {
            let claims = volume.claims.iter().filter(|claim| claim.node == self.node.catalog.node);
            for claim in claims.filter(|claim| !known.contains(&claim.alloc)) {
                ownerless.entry(&claim.alloc).or_default().push((&**volume, claim));
            }
        }
        for (id, claims) in &ownerless {
            let Some(job) = stand_in(claims) else { continue };
            let (entry, _changing) = self.lock_entry(&job.header.key()).await;
            let draft = self.draft(SharedGroup::of(&job, &job.groups[0]), 0);
            let placement = Placement { id: (*id).clone(), ..draft };
            let mut saved = SavedAlloc::new(&placement);
            (saved.state.stage, saved.state.finished) = (Stage::Ended, Some(placement.created));
            saved.state.stop = Some(Stop { reason: "its claims had no owner".into(), next: None });
            self.node.store.commit_later(entry.store(Batch::of(&saved), [&placement]));
            let alloc = Alloc::new(&self.node, placement, Some(saved), None);
            entry.add(&alloc);
            self.start(&alloc, Vec::new());
        }
        ownerless.values().map(Vec::len).sum()
    }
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
    let header =
        JobHeader { name: id.to_string(), id, namespace, kind: JobKind::Batch, meta: [].into() };
    Some(Job {
        header,
        datacenters: Vec::new(),
        priority: 0,
        constraints: Vec::new(),
        groups: vec![group],
    })
}
