//! Tells a wait at the node's volume limit that will end from one that cannot.
//!
//! Claims are taken in a fixed order, but places under the limit are not, and an allocation keeps
//! what it has while it waits for more. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use piton_spec::id::{AllocId, NodeId, VolumeKey};

use crate::record::{Claim, ClaimStep, Usage, Volume};
use crate::rules;

/// What an allocation lacks of a volume.
pub enum Lack {
    Claim { usage: Usage, read_only: bool },
    Place { limit: u64 },
}

/// The latest wait of each allocation that holds a claim. Retries fill it again after a restart.
#[derive(Default)]
pub struct Waits(BTreeMap<AllocId, (VolumeKey, Lack)>);

impl Waits {
    pub fn note(&mut self, alloc: &AllocId, wait: (VolumeKey, Lack), volumes: &[Arc<Volume>]) {
        self.0.insert(alloc.clone(), wait);
        let claims = volumes.iter().flat_map(|volume| &volume.claims);
        let holders: BTreeSet<_> =
            claims.filter(|it| it.step == ClaimStep::Taken).map(|it| &it.alloc).collect();
        self.0.retain(|alloc, _| holders.contains(alloc));
    }

    pub fn end(&mut self, alloc: &AllocId) {
        self.0.remove(alloc);
    }

    /// Whether the allocation would wait for ever, while it holds something that is waited for.
    pub fn must_give_way(&self, alloc: &AllocId, volumes: &[Arc<Volume>], node: &NodeId) -> bool {
        let stuck = self.stuck(volumes, node);
        let is_wanted = |volume: &Volume| {
            let wants = |(other, (key, lack)): (&AllocId, &(VolumeKey, Lack))| {
                stuck.contains(other)
                    && matches!(lack, Lack::Claim { .. })
                    && *key == volume.spec.key()
            };
            volume.occupies(node) || self.0.iter().any(wants)
        };
        stuck.contains(alloc) && volumes.iter().any(|it| it.claim(alloc).is_some() && is_wanted(it))
    }

    /// Those who would still wait after everybody who can finish has finished.
    fn stuck(&self, volumes: &[Arc<Volume>], node: &NodeId) -> BTreeSet<&AllocId> {
        let mut stuck: BTreeSet<_> = self.0.keys().collect();
        loop {
            let stays = |claim: &Claim| stuck.contains(&claim.alloc);
            let is_blocked = |wanted: &Volume, lack: &Lack| match lack {
                Lack::Claim { usage, read_only } => {
                    let mut left = wanted.clone();
                    left.claims.retain(stays);
                    rules::admit(&left, usage, *read_only).is_err()
                }
                Lack::Place { limit } => {
                    let kept = volumes.iter().filter(|it| {
                        it.spec.plugin_id == wanted.spec.plugin_id
                            && it.occupies(node)
                            && it.claims.iter().any(stays)
                    });
                    !wanted.occupies(node) && kept.count() as u64 >= *limit
                }
            };
            let blocked = self.0.iter().filter(|(alloc, (key, lack))| {
                stuck.contains(alloc)
                    && volumes.iter().any(|it| it.spec.key() == *key && is_blocked(it, lack))
            });
            let blocked: BTreeSet<_> = blocked.map(|(alloc, _)| alloc).collect();
            if blocked.len() == stuck.len() {
                return stuck;
            }
            stuck = blocked;
        }
    }
}
