//! Host ports for new allocations.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use piton_lifecycle::{Allocation, Node, Placement};
use piton_os::network::is_port_free;
use piton_spec::interfaces;
use piton_spec::interpolate::Room;
use piton_spec::job::{Group, Job, Port, Vars};
use piton_spec::wording::quoted;

use crate::table::JobTable;

/// Who has each port.
pub type PortsInUse = BTreeMap<u16, Vec<Holder>>;

pub struct Holder {
    /// Its place in a job. An allocation that has ended has none, and keeps a port only from being chosen.
    place: Option<String>,
    /// Of its host network. Without one, its task may listen on every address.
    address: Option<IpAddr>,
}

pub fn in_use(table: &JobTable) -> PortsInUse {
    let mut in_use = PortsInUse::new();
    // One of its debts may be a rule that still forwards the port.
    for alloc in
        table.allocs().iter().filter(|alloc| !alloc.has_ended() || !alloc.debts().is_empty())
    {
        let placement = alloc.placement();
        let place = (!alloc.has_ended())
            .then(|| place_name(&placement.job, placement.group(), placement.index));
        for port in placement.group().ports.iter().filter(|port| !port.ignore_collision) {
            let Some(number) = placement.ports.get(&port.label) else { continue };
            let address =
                port.host_network.as_ref().and(placement.addresses.get(&port.label).copied());
            in_use.entry(*number).or_default().push(Holder { place: place.clone(), address });
        }
    }
    in_use
}

/// The one address that a port is published on, unless that is all of them.
pub fn address(node: &Node, port: &Port) -> Result<Option<IpAddr>, String> {
    let Some(written) = &port.host_network else {
        return Ok(node.config.node.address.filter(interfaces::is_own));
    };
    let name = node.facts.expand(written, &Vars::new(), &mut Room::default())?;
    let shown = quoted(&name);
    let network = node.config.host_networks.get(&name).ok_or_else(|| {
        format!("there is no host network {shown}; add to the agent's config, and restart it: host_network {shown} {{ cidr = \"RANGE\" }}")
    })?;
    match network.address(&interfaces::list()) {
        None if !node.hooks.services().is_offline => Err(format!(
            "this machine has no address in the host network {shown}; bring its interface up, or mend the config"
        )),
        address => Ok(address),
    }
}

/// Gives a placement its ports. A static port may be one that the same place has now, since its
/// next holder waits for it.
pub fn choose(
    node: &Node,
    placement: &mut Placement,
    in_use: &mut PortsInUse,
) -> Result<(), String> {
    let (job, range) = (placement.job.clone(), &node.config.node.dynamic_ports);
    let group = &job.groups[0];
    let place = place_name(&job, group, placement.index);
    let fixed: BTreeSet<u16> = group.ports.iter().filter_map(|port| port.fixed).collect();
    for port in &group.ports {
        let is_free = |port: &u16| {
            !in_use.contains_key(port) && !fixed.contains(port) && is_port_free(None, *port)
        };
        let start = fastrand::usize(..range.len().max(1));
        let number = port
            .fixed
            .or_else(|| range.clone().cycle().skip(start).take(range.len()).find(is_free));
        let number = number.ok_or("no dynamic port is free; widen the node's dynamic_ports")?;
        let published_on = address(node, port)?;
        if !port.ignore_collision {
            let (holders, address) =
                (in_use.entry(number).or_default(), port.host_network.as_ref().and(published_on));
            let overlapping = holders
                .iter()
                .filter(|it| it.address.zip(address).is_none_or(|(one, other)| one == other));
            if let Some(holder) =
                overlapping.filter_map(|it| it.place.as_ref()).find(|it| **it != place)
            {
                return Err(format!("port {number} is taken by {holder}"));
            }
            holders.push(Holder { place: Some(place.clone()), address });
        }
        placement.ports.insert(port.label.clone(), number);
        placement.addresses.extend(published_on.map(|address| (port.label.clone(), address)));
    }
    Ok(())
}

/// A static port that something else than these allocations has open.
pub fn taken_by_the_host(job: &Job, own: &[Arc<Allocation>]) -> Option<u16> {
    let is_own =
        |port: &u16| own.iter().any(|it| it.placement().ports.values().any(|held| held == port));
    let ports = job.groups.iter().filter(|group| group.count > 0).flat_map(|group| &group.ports);
    let wanted = ports.filter(|port| !port.ignore_collision && port.host_network.is_none());
    wanted.filter_map(|port| port.fixed).find(|port| !is_own(port) && !is_port_free(None, *port))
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
