//! Variables and services that a cluster keeps. The node follows those that its hooks ask for.

use std::sync::Arc;

use piton_spec::id::{AllocId, TaskName};
use piton_volumes::Wake;

use crate::resources::Resources;

/// An error says why the answer is not here yet, and resolves when that may have changed.
pub trait Directory: Send + Sync {
    /// The variables that a task, or with none its group, may read and that match a pattern. They
    /// are keyed as in [`Variables`](crate::Variables).
    fn variables(
        &self,
        alloc: &AllocId,
        task: Option<&TaskName>,
        patterns: Vec<String>,
    ) -> Result<Arc<Resources>, (String, Wake)>;

    /// Keeps the other nodes' instances of a service, or with no name of all, in the node's
    /// resources. Returns the version of that map from which on they have been there.
    fn services(&self, alloc: &AllocId, name: Option<&str>) -> Result<u64, (String, Wake)>;
}
