//! Piton as a node of a cluster of real Nomad servers.

mod example;
mod fleet;
mod jobs;
mod servers;
mod volumes;
