//! Hooks: loading components, calling their points, and the interfaces that they call back.
//!
//! | Type | Job |
//! |---|---|
//! | [`Dispatcher`] | Calls a point's hooks in order, repeats those that wait, and keeps their effects |
//! | [`Registry`] | Knows which hooks are installed, and which removed ones must still clean up |
//! | [`Loader`] | Turns a `hook` block into a [`Hook`] |
//! | [`Hook`] | Makes one call, on a fresh instance and within its limits |
//! | [`Ledger`] | Holds hooks' debts until they are settled |
//! | [`capability`] | What a hook can call back: one module each |
//! | [`tape`] | Records a call's answers for [`Captures`], or gives a test case's stubs in their place |
//!
//! The one long-running thread is the [`Engine`]'s clock, which sleeps while no hook runs. The node
//! runs [`settle_debts`] and [`tick_node`], and each allocation and task its own [`tick`].

mod answer;
mod attempt;
mod background;
mod builtin;
mod call;
pub mod capability;
mod capture;
mod captures;
pub mod cni;
mod code;
mod compile;
pub mod component;
mod debt;
mod definition;
mod directory;
mod dispatcher;
pub mod document;
mod engine;
mod error;
mod grant;
pub mod health;
mod hook;
pub mod hooked_env;
mod imports;
mod job_document;
mod launch_patch;
mod ledger;
mod limits;
mod loader;
mod nested;
mod output;
mod outputs;
mod owners;
mod point;
mod query;
mod question;
mod reach;
mod refs;
mod registry;
mod resources;
mod review;
mod select;
pub mod services;
mod settler;
mod subject;
mod submission;
pub mod tape;
mod throttle;
mod ticker;
mod types;
mod variables;
mod wakes;

pub use attempt::{Failure, FailureKind};
pub use builtin::defaults as default_hooks;
pub use call::Services;
pub use capability::extension::Extension;
pub use captures::Captures;
pub use debt::{Debt, Due};
pub use directory::Directory;
pub use dispatcher::Dispatcher;
pub use engine::Engine;
pub use error::LoadError;
pub use hook::Hook;
pub use launch_patch::LaunchPatch;
pub use ledger::{DebtStatus, Ledger};
pub use loader::{Loader, builtin as builtin_component, read_file as read_component};
pub use outputs::Outputs;
pub use owners::{Owners, Unserved};
pub use point::{Argument, Point};
pub use query::ask_directly;
pub use refs::TaskRef;
pub use registry::{Installed, Registry};
pub use resources::{Commit, CommitError, Entries, Resources, SavedResources};
pub use review::{Remarks, check_blocks, mutate};
pub use settler::{Pause, repeat_until_settled, settle, settle_debts};
pub use subject::{
    AllocScope, Condition, History, LastExit, LiveAllocation, LiveTask, PlacementFacts,
    Predecessor, Restart, Subject, TaskScope, Unknown,
};
pub use submission::Mutation;
pub use ticker::{tick, tick_node};
pub use variables::{StoredVariable, Variables};
pub use wakes::{SavedWakes, WakeBook, Wakes};
