//! What the state file holds for a node when it is opened, and what a reboot changes in it.

use std::collections::BTreeMap;
use std::sync::Arc;

use piton_runtime::{Debt, Installed, SavedResources, SavedWakes};
use piton_spec::id::{AllocId, NodeId};
use piton_state::report::SavedEvents;
use piton_state::store::{Batch, Contents, Record, StoreError};
use serde::{Deserialize, Serialize};

use crate::placement::{Placement, SavedPlacement, SharedGroup};
use crate::state::{AllocPhase, SavedState};

#[derive(PartialEq, Serialize, Deserialize)]
pub struct NodeRecord {
    pub id: NodeId,
    /// Differs from [`piton_os::boot_epoch`] once the mounts that were made have vanished.
    pub epoch: String,
}

impl Record for NodeRecord {
    const TABLE: &'static str = "node";

    fn key(&self) -> String {
        "node".into()
    }
}

/// The records that are not a placer's own.
#[derive(Default)]
pub struct Saved {
    pub(crate) node: Option<NodeRecord>,
    pub(crate) hooks: Option<Installed>,
    pub(crate) catalog: piton_volumes::Records,
    pub(crate) node_resources: Option<SavedResources>,
    pub(crate) variables: Option<SavedResources>,
    pub(crate) wakes: Vec<SavedWakes>,
    pub(crate) debts: Vec<Debt>,
    pub(crate) events: SavedEvents,
    /// Oldest first.
    pub(crate) allocations: Vec<SavedAllocation>,
    /// Deletes the records that no allocation has any more.
    pub(crate) leftovers: Batch,
}

/// What an allocation starts from.
pub struct SavedAllocation {
    pub placement: Placement,
    pub(crate) state: SavedState,
    pub(crate) resources: Option<SavedResources>,
}

/// An allocation that has done nothing yet.
impl From<Placement> for SavedAllocation {
    fn from(placement: Placement) -> Self {
        let mut state = SavedState::new(placement.id.clone(), placement.group());
        // A managed allocation gains each task as its placer orders it.
        state.state.tasks.retain(|_, _| !placement.is_managed());
        Self { placement, state, resources: None }
    }
}

impl Saved {
    pub fn take(contents: &mut Contents) -> Result<Self, StoreError> {
        let states = contents.take::<SavedState>()?.into_iter();
        let mut states: BTreeMap<AllocId, _> = states.map(|it| (it.id.clone(), it)).collect();
        let mut resources = contents.take::<SavedResources>()?;
        let variables = resources.extract_if(.., |it| it.has_variables).next();
        let mut resources: BTreeMap<_, _> =
            resources.into_iter().map(|it| (it.alloc.clone(), it)).collect();
        let groups = contents.take::<SharedGroup>()?.into_iter();
        let groups: BTreeMap<_, _> = groups.map(|it| (it.key.clone(), Arc::new(it))).collect();

        let mut allocations = Vec::new();
        for placement in contents.take::<SavedPlacement>()? {
            let id = placement.id.clone();
            let group = groups.get(&placement.shared);
            let group =
                group.ok_or_else(|| contents.damaged(format!("allocation {id} has no group")))?;
            let mut saved = SavedAllocation::from(placement.restore(group.clone()));
            saved.state = states.remove(&id).unwrap_or(saved.state);
            saved.resources = resources.remove(&Some(id));
            allocations.push(saved);
        }
        allocations.sort_by_key(|saved| saved.placement.created);

        // An allocation that was told to stop as GC removed it leaves its state behind.
        let leftovers = states.keys().fold(Batch::default(), Batch::delete::<SavedState>);
        let unused = groups.values().filter(|group| Arc::strong_count(group) == 1);
        Ok(Self {
            leftovers: unused.map(|group| &group.key).fold(leftovers, Batch::delete::<SharedGroup>),
            node: contents.take()?.pop(),
            hooks: contents.take()?.pop(),
            node_resources: resources.remove(&None),
            variables,
            wakes: contents.take()?,
            debts: contents.take()?,
            events: SavedEvents::take(contents)?,
            catalog: piton_volumes::Records::take(contents)?,
            allocations,
        })
    }

    pub(crate) fn has_work(&self) -> bool {
        let has_variables = self.variables.iter().any(|it| !it.entries.is_empty());
        has_variables || !self.allocations.is_empty() || !self.catalog.volumes.is_empty()
    }

    /// Records, in one batch with the new epoch, that what was set up before must be set up again.
    pub(crate) fn note_reboot(&mut self, node: &NodeRecord) -> Batch {
        let mut batch = Batch::of(node);
        for volume in self.catalog.volumes.iter_mut().filter(|volume| volume.occupies(&node.id)) {
            volume.doubt_effects(&node.id);
            batch = batch.put(volume);
        }
        let states = self.allocations.iter_mut().map(|saved| &mut saved.state);
        for saved in states.filter(|saved| saved.state.phase < AllocPhase::Ended) {
            saved.state.note_reboot();
            batch = batch.put(saved);
        }
        batch
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use redb::TableDefinition;
    use serde_json::{Value, json};

    use super::*;
    use crate::state::{Kill, Order, TaskPhase};

    /// Reads a state file with the Nomad driver's record of format 1, in this `stage`.
    fn read(stage: Value) -> SavedAllocation {
        let fixture = include_str!("../../../tests/fixtures/nomad-alloc-v1.json");
        let mut record: Value = serde_json::from_str(fixture).unwrap();
        record["stage"] = stage;
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("state.redb");
        let transaction = redb::Database::create(&path).unwrap().begin_write().unwrap();
        let format = TableDefinition::<&str, u64>::new("format");
        transaction.open_table(format).unwrap().insert("version", 1).unwrap();
        let node = json!({ "id": "node", "epoch": "epoch" });
        for (table, value) in [("nomad-allocs", record), ("node", node)] {
            let mut table =
                transaction.open_table(TableDefinition::<&str, &[u8]>::new(table)).unwrap();
            table.insert(value["id"].as_str().unwrap(), value.to_string().as_bytes()).unwrap();
        }
        transaction.commit().unwrap();
        Saved::take(&mut Contents::read(&path).unwrap()).unwrap().allocations.pop().unwrap()
    }

    #[test]
    fn the_nomad_drivers_records_of_format_1_are_read_whole() {
        let SavedAllocation { placement, state, .. } = read(json!({ "Prepared": "epoch" }));
        assert_eq!(placement.managed_dir, Some("/nomad/alloc/5f0c1a7e".into()));
        assert_eq!((placement.generation, placement.id.short()), (1, "5f0c1a7e"));
        assert_eq!((state.state.phase, state.state.prepared), (AllocPhase::Running, true));

        let group = placement.group();
        assert_eq!(group.volumes["data"].source, "/srv/db");
        assert_eq!(group.tasks[0].config.container.as_ref().unwrap().image, "postgres:17");
        let task = state.state.task(&group.tasks[0].name);
        assert_eq!(
            (task.phase, task.restarts),
            (TaskPhase::Killing { restart: None, warned: true }, 1)
        );
        assert_eq!(task.run.image.as_deref(), Some("sha256:0123"));
        let Order { id, kill, problem, .. } = task.order.unwrap();
        assert_eq!((&*id, problem.as_deref()), ("run-2", Some("a hook ended it")));
        assert_eq!(
            kill,
            Some(Kill { signal: Some(libc::SIGTERM), timeout: Duration::from_secs(5) })
        );
    }

    #[test]
    fn a_nomad_allocation_keeps_how_far_it_had_come() {
        for (stage, phase, is_stopped) in [
            (json!({ "Prepared": "an earlier boot" }), AllocPhase::Preparing, false),
            (json!("Preparing"), AllocPhase::Preparing, false),
            (json!("Ended"), AllocPhase::Released, true),
        ] {
            let state = read(stage).state.state;
            assert_eq!(
                (state.phase, state.stop.is_some(), state.prepared),
                (phase, is_stopped, false)
            );
        }
    }
}
