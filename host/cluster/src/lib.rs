//! The placer that takes its allocations from Nomad's servers, whose protocol is internal to Nomad.
//!
//! [`Member`] sets these going. Each repeats what it could not finish, from what the others show.
//!
//! | Module | Job |
//! |---|---|
//! | `heartbeat` | Registers the node, and keeps it alive |
//! | `sync` | Takes allocations, updates and stops |
//! | `guard` | Starts one allocation when that is safe, and fences it |
//! | `report` | Tells how allocations are doing |
//! | `registrations` | Tells of the node's services |
//! | `directory` | Follows the variables and services that hooks read |
//! | `calls` | Answers the servers |
//! | `gc` | Removes what the servers know to be finished |

mod assignment;
mod calls;
mod claims;
mod context;
mod directory;
mod fingerprint;
mod gc;
mod guard;
mod heartbeat;
mod job;
mod member;
mod registrations;
mod report;
mod roster;
mod rpc;
mod sync;

pub use member::Member;
