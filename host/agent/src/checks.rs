//! What a job must satisfy on this node, beyond being a valid file.

use piton_lifecycle::{Error, Node, Placement, Result, SharedGroup, check_placement};
use piton_spec::id::VolumeKey;
use piton_spec::job::{Group, Job};

/// Refuses what could never run here, and returns warnings about what will have to wait.
pub fn check(node: &Node, job: &Job) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    for group in &job.groups {
        let first = first_allocation(node, job, group).map_err(Error::Invalid)?;
        check_placement(node, &first)?;
        if let Some(why) = node.facts.unmet(job, group) {
            warnings.push(format!("group {:?} will not run here: {why}", &*group.name));
        }
        for request in first.group().volumes.values() {
            if request.csi.is_none() && !node.config.host_volumes.contains_key(&request.source) {
                return Err(Error::Refused(request.no_such_host_volume()));
            }
        }
        // Only a hook can make a volume that is named after an allocation.
        let is_missing =
            |key: &VolumeKey| node.catalog.get(key).is_none() && !key.id.contains(first.id.short());
        for key in csi_volumes(&first.job).filter(is_missing) {
            warnings.push(format!(
                "there is no volume {} yet; the job waits for `piton volume create` or `register`",
                key.id
            ));
        }
    }
    Ok(warnings)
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
