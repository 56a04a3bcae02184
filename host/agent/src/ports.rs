//! Host ports for new allocations.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, TcpListener};
use std::ops::RangeInclusive;

use piton_lifecycle::Placement;
use piton_spec::job::{Group, Job};

use crate::table::JobTable;

/// Each port, with the place in a job that has it.
pub type PortsInUse = BTreeMap<u16, String>;

pub fn in_use(table: &JobTable) -> PortsInUse {
    let mut in_use = PortsInUse::new();
    for alloc in table.allocs().iter().filter(|alloc| !alloc.has_ended()) {
        let placement = alloc.placement();
        let name = place_name(&placement.job, placement.group(), placement.index);
        let exclusive = placement.group().ports.iter().filter(|port| !port.ignore_collision);
        let numbers = exclusive.filter_map(|port| placement.ports.get(&port.label));
        in_use.extend(numbers.map(|number| (*number, name.clone())));
    }
    in_use
}

/// A static port may be one that the same place has now, since its next holder waits for it.
pub fn choose(
    range: &RangeInclusive<u16>,
    job: &Job,
    group: &Group,
    index: u32,
    in_use: &mut PortsInUse,
) -> Result<BTreeMap<String, u16>, String> {
    let place = &place_name(job, group, index);
    let fixed: BTreeSet<u16> = group.ports.iter().filter_map(|port| port.fixed).collect();
    let mut chosen = BTreeMap::new();
    for port in &group.ports {
        let is_free = |port: &u16| {
            !in_use.contains_key(port)
                && !fixed.contains(port)
                && TcpListener::bind((Ipv4Addr::UNSPECIFIED, *port)).is_ok()
        };
        let start = fastrand::usize(..range.len().max(1));
        let number = port
            .fixed
            .or_else(|| range.clone().cycle().skip(start).take(range.len()).find(is_free));
        let number = number.ok_or("no dynamic port is free; widen the node's dynamic_ports")?;
        if port.ignore_collision {
            chosen.insert(port.label.clone(), number);
            continue;
        }
        match in_use.entry(number).or_insert_with(|| place.clone()) {
            holder if holder != place => {
                return Err(format!("port {number} is taken by {holder}"));
            }
            _ => chosen.insert(port.label.clone(), number),
        };
    }
    Ok(chosen)
}

/// Whether an allocation has a port that its job now gives to another group. It cannot wait for
/// its own replacement then, or two groups that trade ports would wait for each other.
pub fn is_in_the_way(placement: &Placement, job: &Job) -> bool {
    let others = job.groups.iter().filter(|group| group.name != placement.group().name);
    let mut wanted = others.flat_map(|group| &group.ports).filter_map(|port| port.fixed);
    wanted.any(|port| placement.ports.values().any(|held| *held == port))
}

fn place_name(job: &Job, group: &Group, index: u32) -> String {
    format!("{}.{}[{index}]", job.header.key(), group.name)
}
