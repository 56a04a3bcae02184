//! Hooks: loading components, calling their points, and the interfaces that they call back.
//!
//! | Type | Job |
//! |---|---|
//! | [`Dispatcher`] | Calls a point's hooks in order, repeats those that wait, and keeps their effects |
//! | [`Registry`] | Knows which hooks are installed, and which removed ones must still clean up |
//! | [`Loader`] | Turns a `hook` block into a [`Hook`] |
//! | [`Hook`] | Makes one call, on a fresh instance and within its limits |
//! | [`capability`] | What a hook can call back: one module each |
//!
//! The one long-running thread is the [`Engine`]'s clock, which sleeps while no hook runs.

mod answer;
mod background;
mod builtin;
mod call;
pub mod capability;
mod compile;
pub mod component;
mod definition;
mod dispatcher;
mod engine;
mod error;
mod grant;
mod hook;
mod limits;
mod loader;
mod output;
mod outputs;
mod point;
mod refs;
mod registry;
mod resources;
mod select;
mod subject;
mod throttle;
mod types;

pub use builtin::defaults as default_hooks;
pub use call::Services;
pub use capability::extension::{HookContext, Interface};
pub use dispatcher::{Dispatcher, Failure, FailureKind};
pub use engine::Engine;
pub use error::LoadError;
pub use hook::Hook;
pub use loader::{Loader, builtin as builtin_component, read_file as read_component};
pub use outputs::Outputs;
pub use point::{Argument, Point};
pub use refs::TaskRef;
pub use registry::{Installed, Registry};
pub use resources::{Resources, SavedResources};
pub use subject::{
    AllocScope, Condition, History, LastExit, LiveAllocation, LiveTask, Restart, Subject, TaskScope,
};
