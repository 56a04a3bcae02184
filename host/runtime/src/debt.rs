//! A cleanup that a hook has recorded.

use std::time::{Duration, SystemTime};

use piton_spec::id::{AllocId, HookName, TaskName};
use piton_state::store::Record;
use serde::{Deserialize, Serialize};

use crate::resources::Value;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Debt {
    /// What an operator names it by.
    pub id: String,
    pub hook: HookName,
    /// `None` for a debt of the node.
    pub alloc: Option<AllocId>,
    pub name: String,
    pub data: Value,
    pub due: Due,
    /// How long its allocation's release waits for it, once it is [`Due::CalledIn`].
    pub cleanup_wait: Duration,
    pub recorded: SystemTime,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Due {
    /// It was due from the start. Nothing waits for it.
    Now,
    TaskExit(TaskName),
    AllocationEnd,
    /// What it waited for has ended.
    CalledIn,
}

impl Debt {
    /// One that is due at once, and that nothing waits for.
    pub fn new(hook: HookName, alloc: Option<AllocId>, name: String, data: Vec<u8>) -> Self {
        Self {
            id: format!("{:016x}", fastrand::u64(..)),
            hook,
            alloc,
            name,
            data: Value(data.into()),
            due: Due::Now,
            cleanup_wait: Duration::ZERO,
            recorded: SystemTime::now(),
        }
    }

    pub fn is_due(&self) -> bool {
        matches!(self.due, Due::Now | Due::CalledIn)
    }
}

impl Record for Debt {
    const TABLE: &'static str = "debts";

    fn key(&self) -> String {
        self.id.clone()
    }
}
