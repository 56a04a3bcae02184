//! Piton as a task driver, under the `nomad` on the PATH.

mod cgroups;
pub mod cluster;
mod example;
mod fleet;
mod restarts;
mod stack;
mod tasks;
