//! The points at which hooks are called.

use piton_spec::keywords;

keywords! {
    /// Each is an interface of that name in `wit/points.wit`.
    Point {
        Admit = "admit",
        Prerun = "prerun",
        Restore = "restore",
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
    }
}

/// What a point's function takes.
pub enum Argument {
    Job,
    Alloc,
    Task,
    VolumeCall,
}

impl Point {
    /// Setup runs in order, and stops at the first failure.
    pub fn is_setup(self) -> bool {
        use Point::*;
        matches!(self, Admit | Prerun | TaskRestart | Prestart | Poststart | Credentials)
    }

    /// Whether a hook that was removed is still called, for the allocations that it had served.
    pub fn reaches_retired_hooks(self) -> bool {
        self.is_cleanup() || self == Self::Credentials
    }

    /// Cleanup runs in reverse order.
    pub fn is_cleanup(self) -> bool {
        use Point::*;
        matches!(self, AllocPreKill | Postrun | Destroy | Shutdown | TaskPreKill | Exited | Stop)
    }

    pub fn argument(self) -> Argument {
        use Point::*;
        match self {
            Admit => Argument::Job,
            Prerun | Restore | AllocUpdate | TaskRestart => Argument::Alloc,
            AllocPreKill | Postrun | Destroy | Shutdown => Argument::Alloc,
            Prestart | Poststart | Tick | TaskUpdate => Argument::Task,
            TaskPreKill | Exited | Stop => Argument::Task,
            Credentials => Argument::VolumeCall,
        }
    }
}
