//! A `group` block.

use std::collections::BTreeMap;

use piton_spec::blocks::Level;
use piton_spec::id::{GroupName, TaskName};
use piton_spec::job::{Group, JobKind, Lifecycle, LifecycleHook, ReschedulePolicy, RestartPolicy};

use piton_spec::update::UpdatePolicy;

use super::block::Block;
use super::checked::MAX_MB;
use super::convert::Invalid;
use super::ignored::{self, NO_SECRET_BLOCK, ONE_NODE};
use super::network::Network;
use super::task::{self, Surroundings};
use super::{constraint, mounts, owned, retry, update};
use crate::error::{Problem, Result, object};

/// The most allocations that one job may ask for.
pub const MAX_ALLOCATIONS: u32 = 10_000;

/// What a group takes from its job.
pub struct Inherited {
    pub kind: JobKind,
    pub reschedule: ReschedulePolicy,
    pub update: Option<UpdatePolicy>,
}

pub fn read(name: GroupName, block: &mut Block, job: &Inherited) -> Result<Group> {
    let (kind, blocks) = (job.kind, owned::take(block, Level::Group)?);
    block.unsupported(&["secret"], NO_SECRET_BLOCK)?;
    block.unsupported(&["max_run_duration"], "remove it, and run the command under `timeout`")?;
    block.ignore(&["migrate", "spread", "prevent_reschedule_on_lost"], ONE_NODE);
    block.ignore(
        &["disconnect", "max_client_disconnect", "stop_after_client_disconnect"],
        "there is no server to lose",
    );
    ignored::blocks(block)?;

    let mut group = Group { blocks, ..Group::minimal(name, kind, Vec::new()) };
    group.count = block.number("count", 0..=MAX_ALLOCATIONS)?.unwrap_or(group.count);
    if kind.is_system() && group.count > 1 {
        object!(
            block,
            block.place("count"),
            "a {kind} job runs once on each node",
            "remove `count`"
        );
    }
    group.meta = block.map("meta")?;
    group.constraints = block.each("constraint", constraint::read)?;
    block.set("shutdown_delay", &mut group.shutdown_delay)?;
    block.one("ephemeral_disk", |block| {
        let disk = &mut group.ephemeral_disk;
        disk.size_mb = block.number("size", 0..=MAX_MB)?.unwrap_or(disk.size_mb);
        disk.sticky = block.or_default::<bool>("sticky")? | block.or_default::<bool>("migrate")?;
        Ok(())
    })?;
    group.reschedule = retry::reschedule(block, kind, job.reschedule.clone())?;
    group.update = update::read(block, kind, job.update.clone())?;
    update::check(block, group.update.as_ref());
    let restart = retry::restart(block, RestartPolicy::default_for(kind))?;
    let mut network = Network::default();
    block.one("network", |block| network.read(block))?;
    group.volumes = mounts::requests(block, kind, group.count)?;

    let mut around = Surroundings { kind, restart, network: &mut network, volumes: &group.volumes };
    let mut has_leader = false;
    block.check_all_but(Some("task"))?;
    group.tasks = block.labelled("task", |name, block| {
        let task = task::read(name, block, &mut around)?;
        if task.leader && std::mem::replace(&mut has_leader, true) {
            object!(
                block,
                block.place("leader"),
                "the group already has a leader",
                "keep one of them"
            );
        }
        Ok(task)
    })?;
    network.finish(&mut group, block);
    if group.tasks.is_empty() {
        return Err(block.missing("task", "add `task \"NAME\" { … }`"));
    }
    needs_main_task(group, block)
}

/// A task directly under the job gets a group of the same name.
pub fn of_one_task(name: TaskName, block: &mut Block, job: &Inherited) -> Result<Group> {
    let (kind, restart) = (job.kind, RestartPolicy::default_for(job.kind));
    let mut network = Network::default();
    let mut around =
        Surroundings { kind, restart, network: &mut network, volumes: &BTreeMap::new() };
    let group_name = GroupName::new(&*name).map_err(|e| Invalid::from(e).at(block.at, "task"))?;
    let mut group = Group::minimal(group_name, kind, vec![task::read(name, block, &mut around)?]);
    network.finish(&mut group, block);
    update::check(block, job.update.as_ref());
    needs_main_task(
        Group { reschedule: job.reschedule.clone(), update: job.update.clone(), ..group },
        block,
    )
}

fn needs_main_task(group: Group, block: &Block) -> Result<Group> {
    let only_accompanies = |it: Lifecycle| it.sidecar || it.hook == LifecycleHook::Poststop;
    if group.tasks.iter().all(|task| task.lifecycle.is_some_and(only_accompanies)) {
        let what = "a group of only sidecars and poststop tasks";
        block.object(Problem::unsupported(block.at, what, "leave one task without a `lifecycle`"));
    }
    Ok(group)
}
