//! A group's `network` block. Tasks share the host's network, so it only reserves ports.

use std::collections::{BTreeMap, BTreeSet};

use piton_spec::job::Port;

use super::block::Block;
use crate::error::{Problem, Result, quoted, refuse, suggest};

pub const HOST_NETWORK: &str = "remove it, since tasks share the host's network";

#[derive(Default)]
pub struct Network {
    pub ports: Vec<Port>,
    /// Each port's label, and where it asks for a different port inside, if it does.
    mappings: BTreeMap<String, Option<usize>>,
}

pub fn read(block: &mut Block, count: u32) -> Result<Network> {
    block.only_as("mode", &["host"], HOST_NETWORK)?;
    block.unsupported(&["hostname", "dns", "cni"], HOST_NETWORK)?;
    block.ignore(&["mbits"], "bandwidth is not reserved");
    let (mut mappings, mut taken) = (BTreeMap::new(), BTreeSet::new());
    let ports = block.labelled("port", |label: String, block| {
        if label.is_empty() || label.contains(|c: char| c == '=' || c.is_control()) {
            refuse!(block.at, "this label cannot be part of a variable's name", "use a plain word");
        }
        block.only_as("host_network", &["default"], "remove it, and set `node { address }`")?;
        let ignore_collision: bool = block.or_default("ignore_collision")?;
        let fixed = block.number("static", 0..=u16::MAX)?.filter(|port| *port != 0);
        if let Some(port) = fixed {
            let at = block.place("static");
            if !taken.insert(port) {
                refuse!(at, "port {port} is reserved twice", "give each label its own port");
            }
            if count > 1 && !ignore_collision {
                refuse!(
                    at,
                    "{count} allocations cannot all have port {port} on one machine",
                    "remove `static` to give each its own port, or lower `count`"
                );
            }
        }
        // Nomad takes -1 and 0 to mean the host's port.
        let inside = block.number("to", -1..=i32::from(u16::MAX))?;
        let differs = inside.is_some_and(|to| to > 0 && Some(to) != fixed.map(i32::from));
        mappings.insert(label.clone(), differs.then(|| block.place("to")));
        Ok(Port { label, fixed, ignore_collision: ignore_collision && fixed.is_some() })
    })?;
    Ok(Network { ports, mappings })
}

impl Network {
    /// Checks a label in a container's `ports`.
    pub fn check_published(&self, label: &str, at: usize) -> Result<()> {
        let shown = quoted(label);
        match self.mappings.get(label) {
            Some(None) => Ok(()),
            Some(Some(to)) => Err(Problem::unsupported(
                *to,
                format!("mapping port {shown} to a different port in the container"),
                format!("set `static` to the same number, or listen on ${{NOMAD_PORT_{label}}}"),
            )),
            None => {
                let known = self.mappings.keys().map(String::as_str);
                let fix = suggest(label, known, "add it to the group's `network` block");
                Err(Problem::new(at, format!("the group has no port {shown}"), fix))
            }
        }
    }

    pub fn warn_of_mappings(&self, block: &Block) {
        for at in self.mappings.values().flatten() {
            block.warn(*at, "`to` is ignored", "NOMAD_PORT_* holds the host's port");
        }
    }
}
