//! One Nomad allocation, and how far Nomad is with it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use piton_lifecycle::{AllocPhase, Managed, Node, RunOrder, SavedAllocation};
use piton_spec::id::AllocId;
use piton_state::store::{Batch, Record};
use serde::{Deserialize, Serialize};

use crate::translate::Order;

/// Nomad makes this in a task's directory before the first run, and keeps it through restarts.
const TASK_SOCKET: &str = "secrets/api.sock";

/// Says that Nomad gave some task of this allocation its API socket. The removal of all such
/// sockets then tells that the allocation is finished.
#[derive(Serialize, Deserialize)]
pub struct HadSocket(pub AllocId);

impl Record for HadSocket {
    const TABLE: &'static str = "nomad-sockets";

    fn key(&self) -> String {
        self.0.to_string()
    }
}

pub struct NomadAllocation {
    pub managed: Managed,
    /// Shared by starts, and held alone while the allocation ends.
    pub gate: Arc<tokio::sync::RwLock<()>>,
    node: Arc<Node>,
    had_socket: AtomicBool,
}

/// Nomad never tells a driver how far it is with an allocation, so its directory has to.
#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    InUse,
    Finished,
    Collected,
}

impl NomadAllocation {
    pub fn new(node: &Arc<Node>, saved: SavedAllocation, had_socket: bool) -> Arc<Self> {
        let (managed, had_socket) = (Managed::new(node, saved), had_socket.into());
        Arc::new(Self { managed, gate: Arc::default(), node: node.clone(), had_socket })
    }

    pub fn id(&self) -> &AllocId {
        self.managed.allocation.id()
    }

    /// Nomad's order in the lifecycle's terms, with its task added to the job that hooks see.
    pub fn accept(&self, order: &Order) -> RunOrder {
        let scope = self.managed.allocation.scope();
        let has_socket = scope.dir.task(&order.task.name).root().join(TASK_SOCKET).exists();
        if has_socket && !self.had_socket.swap(true, Relaxed) {
            self.node.store.commit_later(Batch::of(&HadSocket(self.id().clone())));
        }
        order.run_order()
    }

    /// Blocks.
    pub fn progress(&self) -> Progress {
        let allocation = &self.managed.allocation;
        let root = allocation.scope().dir.root();
        if matches!(piton_os::if_found(root.symlink_metadata()), Ok(None)) {
            return Progress::Collected;
        }
        let is_idle = {
            let state = allocation.state();
            state.phase < AllocPhase::Released && !state.has_process()
        };
        // The tasks of other drivers count too: one of Piton's may come after them.
        let sockets_are_gone = || {
            let gone = |task: io::Result<std::fs::DirEntry>| {
                task.is_ok_and(|task| !task.path().join(TASK_SOCKET).exists())
            };
            self.had_socket.load(Relaxed)
                && std::fs::read_dir(root).is_ok_and(|mut tasks| tasks.all(gone))
        };
        if is_idle && self.managed.runs().is_empty() && sockets_are_gone() {
            Progress::Finished
        } else {
            Progress::InUse
        }
    }
}
