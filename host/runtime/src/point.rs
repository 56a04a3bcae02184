//! The points at which hooks are called.

use piton_spec::keywords;

keywords! {
    /// Each is an interface of that name in `wit/points.wit`.
    Point {
        Validate = "validate",
        Mutate = "mutate",
        Admit = "admit",
        Prerun = "prerun",
        Restore = "restore",
        AllocTick = "alloc-tick",
        AllocUpdate = "alloc-update",
        TaskRestart = "task-restart",
        AllocPreKill = "alloc-pre-kill",
        Postrun = "postrun",
        Destroy = "destroy",
        Shutdown = "shutdown",
        Prestart = "prestart",
        Poststart = "poststart",
        Tick = "tick",
        TaskUpdate = "task-update",
        TaskPreKill = "task-pre-kill",
        Exited = "exited",
        Stop = "stop",
        Credentials = "credentials",
        PostStage = "post-stage",
        PreUnstage = "pre-unstage",
        NodeTick = "node-tick",
        Settle = "settle",
        Query = "query",
    }
}

/// What a point's function takes.
pub enum Argument {
    Job,
    Alloc,
    Task,
    VolumeCall,
    StagedVolume,
    Validation,
    Node,
    Debt,
    Question,
}

impl Point {
    /// Setup runs in order, and stops at the first failure.
    pub fn is_setup(self) -> bool {
        use Point::*;
        matches!(
            self,
            Mutate | Admit | Prerun | TaskRestart | Prestart | Poststart | Credentials | PostStage
        )
    }

    /// Whether a hook that was removed is still called, for the allocations that it had served.
    pub fn reaches_retired_hooks(self) -> bool {
        self.is_cleanup() || matches!(self, Self::Credentials | Self::Settle)
    }

    /// Cleanup runs in reverse order.
    pub fn is_cleanup(self) -> bool {
        use Point::*;
        matches!(
            self,
            AllocPreKill | Postrun | Destroy | Shutdown | TaskPreKill | Exited | Stop | PreUnstage
        )
    }

    pub fn argument(self) -> Argument {
        use Point::*;
        match self {
            Mutate | Admit => Argument::Job,
            Prerun | Restore | AllocTick | AllocUpdate | TaskRestart => Argument::Alloc,
            AllocPreKill | Postrun | Destroy | Shutdown => Argument::Alloc,
            Prestart | Poststart | Tick | TaskUpdate => Argument::Task,
            TaskPreKill | Exited | Stop => Argument::Task,
            Credentials => Argument::VolumeCall,
            PostStage | PreUnstage => Argument::StagedVolume,
            Validate => Argument::Validation,
            NodeTick => Argument::Node,
            Settle => Argument::Debt,
            Query => Argument::Question,
        }
    }
}
