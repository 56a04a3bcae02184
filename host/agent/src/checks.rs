//! What a job must satisfy on this node, beyond being a valid file.

use piton_lifecycle::{Node, Placement, SharedGroup, check_placement};
use piton_spec::id::VolumeKey;
use piton_spec::job::{Group, Job, Task};
use piton_spec::wording::redact_quoted;

use crate::{canary, ports};

/// What was found in one group.
#[derive(Default)]
pub struct Findings<'a> {
    /// What no node could run.
    pub error: Option<String>,
    /// What this node does not offer or allow, each with its task if it is about one.
    pub lacks: Vec<(Option<&'a Task>, String)>,
    /// What will have to wait.
    pub warnings: Vec<String>,
}

pub fn check<'a>(node: &Node, job: &Job, group: &'a Group) -> Findings<'a> {
    let mut found = Findings::default();
    found.error = find(node, job, group, &mut found).err();
    let Findings { error, lacks, warnings } = &mut found;
    for text in error.iter_mut().chain(lacks.iter_mut().map(|(_, why)| why)).chain(warnings) {
        *text = redact_quoted(text, &job.sensitive);
    }
    found
}

fn find<'a>(
    node: &Node,
    job: &Job,
    group: &'a Group,
    found: &mut Findings<'a>,
) -> Result<(), String> {
    let first = first_allocation(node, job, group)?;
    for (task, why) in check_placement(node, &first)? {
        found.lacks.push((group.tasks.iter().find(|it| it.name == task.name), why));
    }
    found.lacks.extend(
        group
            .ports
            .iter()
            .filter_map(|port| ports::address(node, port).err())
            .map(|why| (None, why)),
    );
    let exclusive = group.ports.iter().filter(|port| !port.ignore_collision && group.count > 1);
    found.lacks.extend(exclusive.filter_map(|port| port.fixed).map(|port| {
        let fix = "remove `static` to give each its own port, or lower `count`";
        (
            None,
            format!(
                "{} allocations cannot all have port {port} on one machine; {fix}",
                group.count
            ),
        )
    }));
    for request in first.group().volumes.values() {
        if request.csi.is_none() && !node.config.host_volumes.contains_key(&request.source) {
            found.lacks.push((None, request.no_such_host_volume()));
        }
    }
    found.lacks.dedup();
    if job.update_policy(group).is_some_and(|it| it.canary > 0)
        && let Some((why, fix)) = canary::obstacle(&first, &first)
    {
        found.warnings.push(format!(
            "an update of group {:?} will be refused, since {why}; {fix}",
            &*group.name
        ));
    }

    // These depend on the machine and its state, and not on a config.
    if node.hooks.services().is_offline {
        return Ok(());
    }
    if let Some(why) = node.facts.unmet(job, group) {
        found.warnings.push(format!("group {:?} will not run here: {why}", &*group.name));
    }
    // Only a hook can make a volume that is named after an allocation.
    let is_missing =
        |key: &VolumeKey| node.catalog.get(key).is_none() && !key.id.contains(first.id.short());
    for key in csi_volumes(&first.job).filter(is_missing) {
        found.warnings.push(format!(
            "there is no volume {} yet; the job waits for `piton volume create` or `register`",
            key.id
        ));
    }
    Ok(())
}

/// What the group's first allocation would run.
pub fn first_allocation(node: &Node, job: &Job, group: &Group) -> Result<Placement, String> {
    let mut draft = Placement::new(SharedGroup::of(job, group), 0, node.hooks.generation());
    draft.ports = group.ports.iter().map(|it| (it.label.clone(), it.fixed.unwrap_or(0))).collect();
    draft.resolve(&draft.shared, &node.facts, &node.config.node)
}

/// The CSI volumes that a resolved job names.
pub fn csi_volumes(job: &Job) -> impl Iterator<Item = VolumeKey> {
    let requests = job.groups.iter().flat_map(|group| group.volumes.values());
    requests.filter_map(|request| job.header.csi_volume(request))
}
