//! Who may claim a volume, and which step is legal when. Nothing here does I/O.

use piton_spec::id::AllocId;
use piton_spec::volume::{AccessMode, Topology, VolumeSpec};

use crate::record::Presence::{Absent, Present};
use crate::record::{Claim, ClaimStep, Phase, Usage, Volume};

#[derive(Debug, PartialEq)]
pub enum Denied {
    Never(String),
    NotYet(String),
}

/// Whether one more allocation may claim the volume. A claim that is being released keeps its
/// place until it is free.
pub fn admit(volume: &Volume, usage: &Usage, read_only: bool) -> Result<(), Denied> {
    let id = &volume.spec.id;
    let mode = usage.capability.access_mode;
    if volume.phase != Phase::Ready {
        return Err(Denied::NotYet(format!("volume {id} is still {}", volume.phase)));
    }
    if !volume.spec.capabilities.contains(&usage.capability) {
        return Err(Denied::Never(format!(
            "volume {id} has no capability with access_mode {mode} and attachment_mode {}; \
             add one to the volume's file, or change the job",
            usage.capability.attachment_mode
        )));
    }
    if mode.is_reader_only() && !read_only {
        return Err(Denied::Never(format!("access_mode {mode} needs read_only = true")));
    }
    has_room(volume, usage, read_only)
}

/// Whether the claims that there are leave room for one more.
pub fn has_room(volume: &Volume, usage: &Usage, read_only: bool) -> Result<(), Denied> {
    let (id, mode) = (&volume.spec.id, usage.capability.access_mode);
    let held = |claim: &Claim, why: &str| {
        let doing = if claim.step == ClaimStep::Taken { "claimed" } else { "being released" };
        let by = claim.alloc.short();
        Err(Denied::NotYet(format!("volume {id} is {doing} by allocation {by}, {why}")))
    };
    let writer = volume.claims.iter().find(|claim| !claim.read_only);
    match (volume.claims.first(), writer) {
        (Some(first), _) if volume.usage.as_ref() != Some(usage) => {
            held(first, "with other modes or mount options")
        }
        (Some(first), _) if mode.is_exclusive() => held(first, &format!("and is {mode}")),
        (_, Some(writer)) if mode == AccessMode::MultiNodeSingleWriter && !read_only => {
            held(writer, "its one writer")
        }
        _ => Ok(()),
    }
}

/// The steps that a plugin asks for before a publication.
#[derive(Debug, Clone, Copy)]
pub struct Needs {
    pub attach: bool,
    pub stage: bool,
}

#[derive(Debug, Clone, Copy)]
pub enum Step {
    Attach(Needs),
    Stage(Needs),
    Publish(Needs),
    Expand,
    Advance(ClaimStep),
    Unpublish,
    Unstage,
    Detach,
    Free,
}

/// Whether the allocation may take this step now. Every legal change to a claim is listed here.
pub fn permit<'a>(volume: &'a Volume, alloc: &AllocId, step: Step) -> Result<&'a Claim, String> {
    use ClaimStep::{ControllerDetached, NodeDetached, Taken};
    use Step::*;

    let refuse = |why: &str| Err(format!("volume {}: {why}", volume.spec.id));
    let Some(claim) = volume.claim(alloc) else {
        return refuse("this allocation has no claim on it");
    };
    let (attachment, staging) = (volume.attachment(&claim.node), volume.staging(&claim.node));
    let last = volume.other_users(&claim.node, alloc) == 0;
    match step {
        Attach(_) | Stage(_) | Publish(_) | Expand if claim.step != Taken => {
            refuse("its release has begun")
        }
        Attach(_) | Stage(_) | Publish(_) | Expand if claim.is_unconfirmed => {
            refuse("it must be claimed first")
        }
        Attach(needs) if !needs.attach => refuse("its plugin does not attach volumes"),
        Stage(needs) if !needs.stage => refuse("its plugin does not stage volumes"),
        Stage(needs) | Publish(needs) if needs.attach && attachment != Present => {
            refuse("it must be attached first")
        }
        Publish(needs) if needs.stage && staging != Present => refuse("it must be staged first"),
        Expand if claim.publication != Present => refuse("it must be published first"),

        Unstage if volume.is_published_on(&claim.node) => {
            refuse("cannot unstage while a publication remains")
        }
        Detach if volume.is_published_on(&claim.node) => {
            refuse("cannot detach while a publication remains")
        }
        Detach if staging != Absent => refuse("cannot detach while staging remains"),
        Unstage | Detach if !last => refuse("another allocation on this node has claimed it"),

        Advance(NodeDetached | ControllerDetached) | Free if claim.publication != Absent => {
            refuse("it must be unpublished first")
        }
        Advance(NodeDetached | ControllerDetached) | Free if last && staging != Absent => {
            refuse("its last user must unstage it first")
        }
        Advance(ControllerDetached) | Free if last && attachment != Absent => {
            refuse("its last user must detach it first")
        }

        Attach(_) | Stage(_) | Publish(_) | Expand => Ok(claim),
        Advance(_) | Unpublish | Unstage | Detach | Free => Ok(claim),
    }
}

/// Whether a node with these segments can reach a volume. Keys are compared without case.
pub fn reaches(node: &Topology, accessible: &[Topology]) -> bool {
    let has = |(key, value): (&String, &String)| {
        node.iter().any(|(own, own_value)| own.eq_ignore_ascii_case(key) && own_value == value)
    };
    accessible.is_empty() || accessible.iter().any(|topology| topology.iter().all(has))
}

/// Whether a volume's file may be submitted again with these changes.
pub fn permit_update(volume: &Volume, new: &VolumeSpec) -> Result<(), String> {
    let old = &volume.spec;
    let fixed = [
        ("plugin_id", old.plugin_id != new.plugin_id),
        ("name", new.name.is_some() && old.name != new.name),
        ("external_id", new.external_id.is_some() && volume.external_id != new.external_id),
        ("snapshot_id or clone_id", new.content.is_some() && old.content != new.content),
        ("parameters", old.parameters != new.parameters),
        ("topology_request", old.required_topologies != new.required_topologies),
        ("topology_request", old.preferred_topologies != new.preferred_topologies),
    ];
    let id = &old.id;
    if let Some((field, _)) = fixed.iter().find(|(_, changed)| *changed) {
        return Err(format!(
            "volume {id} exists, and its {field} cannot change; undo that edit, or use another id"
        ));
    }
    if new.capacity_max_bytes != 0 && new.capacity_max_bytes < volume.capacity_bytes {
        return Err(format!(
            "volume {id} holds {} bytes and cannot shrink; raise capacity_max",
            volume.capacity_bytes
        ));
    }
    match &volume.usage {
        Some(_) if old.mount_options != new.mount_options => {
            Err(format!("volume {id} is in use; stop its jobs before changing mount_options"))
        }
        Some(usage) if !new.capabilities.contains(&usage.capability) => {
            Err(format!("volume {id} is in use; stop its jobs before removing that capability"))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests;
