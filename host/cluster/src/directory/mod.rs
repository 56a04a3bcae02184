//! The cluster's variables and services. Each is followed from when a hook first asks for it.

mod feed;
mod services;
mod variables;

use std::sync::{Arc, Weak};

use piton_runtime::{Directory, Resources};
use piton_spec::id::{AllocId, TaskName};

use self::feed::{Answer, Feeds};
pub use self::services::is_copy;
use crate::context::Context;
use crate::roster::Held;

pub struct Followed {
    /// The node holds this, so it must not hold the node.
    cx: Weak<Context>,
    variables: Arc<Feeds<variables::Key, Arc<Resources>>>,
    services: Arc<Feeds<services::Key, u64>>,
}

impl Followed {
    pub fn new(cx: &Arc<Context>) -> Self {
        Self { cx: Arc::downgrade(cx), variables: Arc::default(), services: Arc::default() }
    }

    fn asker(&self, alloc: &AllocId) -> Answer<(Arc<Context>, Arc<Held>)> {
        let found = self.cx.upgrade().and_then(|cx| Some((cx.clone(), cx.roster.get(alloc)?)));
        found.ok_or_else(|| {
            ("the node no longer has the allocation".into(), Box::pin(std::future::pending()) as _)
        })
    }
}

impl Directory for Followed {
    fn variables(
        &self,
        alloc: &AllocId,
        task: Option<&TaskName>,
        patterns: Vec<String>,
    ) -> Answer<Arc<Resources>> {
        let (cx, held) = self.asker(alloc)?;
        variables::follow(&self.variables, cx, held, task.cloned(), patterns)
    }

    fn services(&self, alloc: &AllocId, name: Option<&str>) -> Answer<u64> {
        let (cx, held) = self.asker(alloc)?;
        services::follow(
            &self.services,
            cx,
            (held.alloc.placement().job.header.namespace.clone(), name.map(Into::into)),
        )
    }
}
