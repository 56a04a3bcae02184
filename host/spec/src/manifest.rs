//! What a hook says of itself.

use std::time::Duration;

use crate::blocks::BlockKind;
use crate::hook::{Grants, OnFailure};
use crate::job::{Group, Task};
use crate::keywords;

/// The custom section of a component that holds its manifest's text.
pub const SECTION: &str = "piton-manifest";

/// A hook without a manifest has the default one.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Manifest {
    pub name: Option<String>,
    pub version: Option<String>,
    pub summary: Option<String>,
    /// This and the next four are defaults for its `hook` block.
    pub order: Option<i32>,
    pub on_failure: Option<OnFailure>,
    pub timeout: Option<Duration>,
    pub cleanup_wait: Option<Duration>,
    pub memory_bytes: Option<u64>,
    /// Advice for the operator. It grants nothing.
    pub wants: Grants,
    pub blocks: Vec<BlockKind>,
    /// If it names any block, the hook is compiled and called only where one of those applies. Each
    /// is one of `blocks`, or a [`StorageBlock`].
    pub only_with: Vec<String>,
}

impl Manifest {
    /// Whether some jobs have no use for it.
    pub fn is_conditional(&self) -> bool {
        !self.only_with.is_empty()
    }

    pub fn storage_blocks(&self) -> impl Iterator<Item = StorageBlock> {
        self.only_with.iter().filter_map(|name| name.parse().ok())
    }
}

keywords! {
    /// A block that Piton reads itself, and that any number of hooks may act on.
    StorageBlock { Volume = "volume", VolumeMount = "volume_mount", CsiPlugin = "csi_plugin" }
}

impl StorageBlock {
    /// Whether it stands in this task, or around it.
    pub fn applies_to(self, group: &Group, task: Option<&Task>) -> bool {
        let mut tasks = task.map_or(&group.tasks[..], std::slice::from_ref).iter();
        match self {
            Self::Volume => !group.volumes.is_empty(),
            Self::VolumeMount => tasks.any(|task| !task.volume_mounts.is_empty()),
            Self::CsiPlugin => tasks.any(|task| task.csi_plugin.is_some()),
        }
    }
}
