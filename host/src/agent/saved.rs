//! What the state file holds when an agent starts, and what a reboot changes in it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::drain::DrainRecord;
use super::entry::JobRecord;
use super::local;
use crate::data_dir::DataDir;
use crate::hook::{Installed, SavedResources};
use crate::runner::{Placement, SavedAlloc, SavedPlacement, SharedGroup, Stage};
use crate::spec::id::{AllocId, JobId, NodeId};
use crate::store::{Batch, Contents, Record, StoreError};
use crate::volumes;

#[derive(PartialEq, Serialize, Deserialize)]
pub struct NodeRecord {
    pub id: NodeId,
    /// Differs from [`crate::os::boot_epoch`] once the mounts that were made have vanished.
    pub epoch: String,
}

impl Record for NodeRecord {
    const TABLE: &'static str = "node";

    fn key(&self) -> String {
        "node".into()
    }
}

/// Every record, decoded before the file is opened for writing.
pub struct Saved {
    pub node: Option<NodeRecord>,
    pub hooks: Option<Installed>,
    pub catalog: volumes::Records,
    pub work: Work,
}

/// The jobs and allocations that the last agent had.
pub struct Work {
    pub(super) draining: bool,
    pub(super) jobs: Vec<JobRecord>,
    pub(super) groups: Vec<Arc<SharedGroup>>,
    pub(super) placements: Vec<Placement>,
    pub(super) allocs: BTreeMap<AllocId, SavedAlloc>,
    pub resources: BTreeMap<AllocId, SavedResources>,
    /// The tables that an agent has no use for.
    pub other: Contents,
}

impl Work {
    pub fn has_jobs(&self) -> bool {
        !self.jobs.is_empty() || !self.placements.is_empty()
    }
}

/// A user's job that an agent on this directory would resume. Nothing is locked or changed.
pub fn job_to_resume(data_dir: &DataDir) -> Result<Option<JobId>, StoreError> {
    let jobs: Vec<JobRecord> = Contents::read(&data_dir.state_file())?.take()?;
    let mut wanted = jobs.iter().filter(|it| !it.stopped).map(|it| &it.job.header.id);
    Ok(wanted.find(|id| ***id != *local::JOB_ID).cloned())
}

impl Saved {
    pub fn read(path: &Path) -> Result<Self, StoreError> {
        let mut contents = Contents::read(path)?;
        let (allocs, resources) =
            (contents.take::<SavedAlloc>()?, contents.take::<SavedResources>()?);
        let (node, hooks) = (contents.take()?.pop(), contents.take()?.pop());
        let catalog = volumes::Records::take(&mut contents)?;
        let groups = contents.take::<SharedGroup>()?.into_iter();
        let groups: BTreeMap<_, _> = groups.map(|it| (it.key.clone(), Arc::new(it))).collect();
        let restore = |saved: SavedPlacement| match groups.get(&saved.shared) {
            Some(group) => Ok(saved.restore(group.clone())),
            None => {
                let cause = format!("allocation {} has no group", saved.id);
                Err(StoreError::Damaged { path: path.to_owned(), cause })
            }
        };
        let placements = contents.take()?.into_iter().map(restore).collect::<Result<_, _>>()?;
        let work = Work {
            groups: groups.into_values().collect(),
            draining: contents.take()?.iter().any(DrainRecord::holds),
            jobs: contents.take()?,
            placements,
            allocs: allocs.into_iter().map(|it| (it.id.clone(), it)).collect(),
            resources: resources.into_iter().map(|it| (it.alloc.clone(), it)).collect(),
            other: contents,
        };
        Ok(Self { node, hooks, catalog, work })
    }

    /// Records, in one batch with the new epoch, that what was set up before must be set up again.
    pub fn note_reboot(&mut self, node: &NodeRecord) -> Batch {
        let mut batch = Batch::of(node);
        for volume in self.catalog.volumes.iter_mut().filter(|volume| volume.occupies(&node.id)) {
            volume.doubt_effects(&node.id);
            batch = batch.put(volume);
        }
        for placement in &self.work.placements {
            let alloc = self
                .work
                .allocs
                .entry(placement.id.clone())
                .or_insert_with(|| SavedAlloc::new(placement));
            if alloc.state.stage < Stage::Ended {
                alloc.state.note_reboot();
                batch = batch.put(alloc);
            }
        }
        batch
    }
}
