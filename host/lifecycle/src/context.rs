//! The state that an allocation shares with its tasks, and that hooks read.

use std::sync::Arc;

use arc_swap::ArcSwap;
use piton_os::sync::blocking;
use piton_runtime::{AllocScope, Condition, LiveAllocation, PlacementFacts, Resources, Subject};
use piton_spec::config::HostVolume;
use piton_spec::job::{Job, Task, Vars};
use piton_state::data_dir::AllocDir;
use piton_state::report::Journal;
use piton_state::store::Batch;
use piton_volumes::Steps;
use tokio::sync::watch;

use crate::node::Node;
use crate::order::is_ending;
use crate::placement::Placement;
use crate::saved::SavedAllocation;
use crate::state::{AllocPhase, AllocState, SavedState};

#[derive(Clone)]
pub struct Context {
    pub scope: Arc<AllocScope>,
    live: Arc<Live>,
}

struct Live {
    node: Arc<Node>,
    placement: ArcSwap<Placement>,
    state: watch::Sender<AllocState>,
    steps: Steps,
    /// Held by the thread that makes the directories, which a stop cannot cancel.
    making_dirs: Arc<tokio::sync::Mutex<()>>,
}

impl Context {
    pub fn new(node: &Arc<Node>, saved: SavedAllocation) -> Self {
        let SavedAllocation { placement, state: SavedState { id, state, events }, resources } =
            saved;
        let live = Arc::new(Live {
            node: node.clone(),
            state: watch::Sender::new(AllocState { is_managed: placement.is_managed(), ..state }),
            placement: ArcSwap::from_pointee(placement),
            steps: Steps::default(),
            making_dirs: Arc::default(),
        });
        let placement = live.placement.load_full();
        let scope = Arc::new(AllocScope {
            job_document: Default::default(),
            index: placement.index,
            generation: placement.generation,
            dir: placement
                .managed_dir
                .clone()
                .map_or_else(|| node.data_dir.alloc(&id), AllocDir::new),
            facts: node.facts.clone(),
            resources: Resources::new(node.store.clone(), Some(id.clone()), resources),
            wakes: node.hooks.services().wake_book.of_alloc(&id),
            tasks: Default::default(),
            journal: Journal::new(node.bus.clone(), placement.job.header.key(), id.clone(), events),
            background: Default::default(),
            health_changes: Default::default(),
            live: live.clone(),
            id,
        });
        let this = Self { scope, live };
        this.tell_catalog(&this.state());
        this
    }

    pub fn node(&self) -> &Arc<Node> {
        &self.live.node
    }

    pub fn journal(&self) -> &Journal {
        &self.scope.journal
    }

    pub fn steps(&self) -> &Steps {
        &self.live.steps
    }

    pub fn subject(&self) -> Subject {
        Subject::Alloc(self.scope.clone())
    }

    pub fn placement(&self) -> Arc<Placement> {
        self.live.placement.load_full()
    }

    pub fn set_placement(&self, placement: Placement) {
        self.live.placement.store(Arc::new(placement));
    }

    /// Its directory, unless that is its placer's to make and remove.
    pub fn own_dir(&self) -> Option<AllocDir> {
        (!self.placement().is_managed()).then(|| self.scope.dir.clone())
    }

    /// Holds up the allocation for as long as it is kept, so keep it briefly.
    pub fn state(&self) -> watch::Ref<'_, AllocState> {
        self.live.state.borrow()
    }

    /// Changes the state at once, and stores it with the next commit.
    pub fn update(&self, change: impl FnOnce(&mut AllocState)) {
        // The record is queued under the state's lock, so that the store gets versions in order.
        self.live.state.send_modify(|state| {
            change(state);
            self.tell_catalog(state);
            // A managed task's variables are never stored, and a hook's event may quote them.
            let events = if state.is_managed { Vec::new() } else { self.journal().events() };
            let saved = SavedState { id: self.scope.id.clone(), state: state.clone(), events };
            self.node().store.commit_later(Batch::of(&saved));
        });
        self.journal().changed();
    }

    /// Stores the events and the updates of `work` in one commit. Otherwise a crash between them
    /// would have the next agent tell of the same change again.
    pub fn together(&self, work: impl FnOnce()) {
        self.node().store.together(work);
    }

    /// Changes a part of the state that is not stored.
    pub fn update_unsaved(&self, change: impl FnOnce(&mut AllocState)) {
        self.live.state.send_modify(change);
    }

    /// Returns once every update so far is on disk, however long a full disk takes to clear.
    pub async fn flush(&self) {
        self.journal().retry(None, || self.node().store.commit(Batch::default())).await;
    }

    pub fn states(&self) -> watch::Receiver<AllocState> {
        self.live.state.subscribe()
    }

    pub async fn until(&self, holds: impl FnMut(&AllocState) -> bool) {
        _ = self.live.state.subscribe().wait_for(holds).await;
    }

    pub async fn until_ending(&self) {
        self.until(|state| self.live.is_ending(state)).await;
    }

    /// Makes what is missing of these tasks' directories, and moves earlier allocations' data in.
    pub async fn make_dirs(&self, tasks: &[Task], data_from: Vec<AllocDir>) -> std::io::Result<()> {
        let Some(dir) = self.own_dir() else { return Ok(()) };
        if tasks.iter().any(|task| task.config.bundled) && self.node().store.check_space().is_err()
        {
            self.node().data_dir.spend_reserve();
        }
        let tasks = tasks.iter().map(|task| (task.name.clone(), task.resources.secrets_mb));
        let tasks: Vec<_> = tasks.collect();
        let making = self.live.making_dirs.clone().lock_owned().await;
        blocking(move || {
            let _making = making;
            dir.create(&tasks)?;
            data_from.iter().try_for_each(|from| dir.inherit(from))
        })
        .await
    }

    /// Waits for a [`Context::make_dirs`] whose caller has gone.
    pub async fn finish_making_dirs(&self) {
        drop(self.live.making_dirs.lock().await);
    }

    fn tell_catalog(&self, state: &AllocState) {
        let is_leaving = self.live.is_ending(state) && state.phase < AllocPhase::Released;
        self.node().catalog.set_leaving(&self.scope.id, is_leaving);
    }
}

impl Live {
    fn is_ending(&self, state: &AllocState) -> bool {
        is_ending(self.placement.load().group(), state)
    }
}

impl LiveAllocation for Live {
    fn job(&self) -> Arc<Job> {
        self.placement.load().job.clone()
    }

    fn placement(&self) -> PlacementFacts {
        self.placement.load().facts()
    }

    fn condition(&self) -> Condition {
        let state = self.state.borrow();
        Condition {
            stopping: self.is_ending(&state),
            replaced: state.stop.as_ref().is_some_and(|stop| stop.next.is_some()),
            failure: state.failure.clone(),
            ended: state.phase >= AllocPhase::Ended,
        }
    }

    fn host_volume(&self, source: &str) -> Option<HostVolume> {
        match self.placement.load().is_managed() {
            // Its placer has set up its volumes, and names each by its path.
            true => Some(HostVolume { path: source.into(), read_only: false }),
            false => self.node.config.host_volumes.get(source).cloned(),
        }
    }

    fn steps(&self) -> &Steps {
        &self.steps
    }

    fn env(&self) -> Vars {
        self.placement.load().env(&self.node.facts, &self.node.config.node).unwrap_or_default()
    }
}
