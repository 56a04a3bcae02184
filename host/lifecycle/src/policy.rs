//! Whether a launch may go ahead: it takes no more than the config allows, and it gives the task
//! all that its job asks for.

use std::path::{Path, PathBuf};

use piton_driver::{self as driver, Authority, Isolation, Launch, Mount, Privileges, User};
use piton_image::is_archive;
use piton_os::IdMap;
use piton_runtime::Hook;
use piton_runtime::capability::{csi, mounts, plugins};
use piton_spec::job::{PlacedBlock, PluginKind, Task, Vars};
use piton_spec::units::format_duration;

use crate::error::{Error, Result};
use crate::launch::{self, Site};
use crate::node::Node;
use crate::placement::Placement;
use crate::{env, limits};

const NODE_PLUGIN: &str = "is a node plugin, which can give other tasks any of the host's files";

/// Judges what will really be mounted and granted, after interpolation and hooks. `spec` is the task
/// as the launch was made from it.
pub fn check(site: Site, spec: &Task, launch: &Launch) -> Result<(), String> {
    let mounts = launch.isolation.iter().flat_map(|it| &it.mounts);
    let is_made =
        |destination: &str| mounts.clone().any(|it| it.destination == Path::new(destination));
    let verdict = check_rights(site, spec, launch).and_then(|()| check_wishes(site, spec));
    let verdict = verdict.and_then(|()| {
        match spec.volume_mounts.iter().find(|it| !is_made(&it.destination)) {
            Some(mount) => {
                Err(lacks_hook(&format!("mounts a volume at {:?}", mount.destination), "volume"))
            }
            None => Ok(()),
        }
    });
    verdict.map_err(|why| format!("task {:?} {why}", &*spec.name))
}

/// Judges a placement's tasks before any hook has run, so that a job which could never start
/// replaces nothing. What only hooks will decide is judged at each start.
pub fn preview(node: &Node, placement: &Placement) -> Result<()> {
    let shared = placement.env(&node.facts, &node.config.node).map_err(Error::Invalid)?;
    let (id, job) = (&placement.id, &*placement.job);
    let site = Site { node, id, job, dir: &node.data_dir.alloc(id), provided: None };
    let mut tasks = placement.group().tasks.iter();
    tasks.try_for_each(|task| preview_task(site, task, shared.clone())).map_err(Error::Refused)
}

fn preview_task(site: Site, task: &Task, shared: Vars) -> Result<(), String> {
    let vars = env::of_task(shared, task, Some(site.dir), &site.node.facts)?;
    let mut spec = launch::expanded(task, &vars, &site.node.facts)?;
    if let Some(container) = &mut spec.config.container {
        container.binds.retain(|bind| !bind.source.starts_with("${"));
    }
    let verdict = launch::of(site, &spec, vars, Vec::new(), PathBuf::new())
        .and_then(|launch| check_rights(site, &spec, &launch))
        .and_then(|()| check_wishes(site, &spec))
        .and_then(|()| preview_hooks(site, &spec));
    verdict.map_err(|why| format!("task {:?} {why}", &*spec.name))
}

fn needs(setting: &str, what: &str) -> String {
    format!("{what}; to allow that, set in the agent's config: tasks {{ {setting} = true }}")
}

fn check_rights(site: Site, spec: &Task, launch: &Launch) -> Result<(), String> {
    let policy = &site.node.config.tasks;
    if let Some(most) = policy.max_kill_timeout.filter(|most| spec.kill_timeout > *most)
        && !spec.config.bundled
        && site.provided.is_none()
    {
        let (asked, most) = (format_duration(spec.kill_timeout), format_duration(most));
        return Err(format!(
            "has a kill_timeout of {asked}, and the agent allows {most}; lower it, or raise in the \
             agent's config: tasks {{ max_kill_timeout }}"
        ));
    }
    let Some(isolation) = &launch.isolation else {
        return match policy.allow_raw_exec || spec.config.bundled {
            true => Ok(()),
            false => Err(needs("allow_raw_exec", "uses the raw_exec driver, which is turned off")),
        };
    };
    if let Some(what) = privilege(launch, isolation).filter(|_| !policy.allow_privileged) {
        return Err(needs("allow_privileged", &what));
    }
    let is_host_bind =
        |mount: &Mount| mount.authority == Authority::Job && !site.dir.has_entry(&mount.source);
    let is_archive = spec.config.container.as_ref().is_some_and(|it| is_archive(&it.image));
    let is_node_plugin = isolation.mounts.iter().any(|it| it.authority == Authority::JobPlugin);
    if isolation.mounts.iter().any(is_host_bind) && !policy.allow_host_binds {
        Err(needs("allow_host_binds", "mounts a path from outside its allocation"))
    } else if has_host_anyway(site) {
        Ok(())
    } else if is_archive && !policy.allow_host_binds {
        Err(needs("allow_host_binds", "has an image that is a file on the host"))
    } else if is_node_plugin && !policy.allow_privileged {
        Err(needs("allow_privileged", NODE_PLUGIN))
    } else {
        Ok(())
    }
}

/// Whoever may run a `raw_exec` task can read and mount all that the agent can.
fn has_host_anyway(site: Site) -> bool {
    site.node.config.tasks.allow_raw_exec && site.provided.is_none()
}

/// The first thing in which a launch goes beyond the default sandbox.
fn privilege(launch: &Launch, isolation: &Isolation) -> Option<String> {
    let Privileges::Default { add, security, .. } = &isolation.privileges else {
        return Some("is privileged".into());
    };
    let host_user = launch.user.as_deref().filter(|_| !launch.has_image()).map(User::on_host);
    if let Some(name) = add.iter().find(|name| !driver::is_harmless(name, launch.has_image())) {
        Some(format!("adds the capability {name:?}"))
    } else if security.unconfined {
        Some("turns the seccomp filter off".into())
    } else if host_user.is_some_and(|user| user.is_ok_and(|user| user.reads_hosts_secrets())) {
        Some(
            "has a `user` that is root, or is in the group root or shadow, and so reads the host's \
             secrets in /etc unless you change it"
                .into(),
        )
    } else {
        let mount = isolation.mounts.iter().find(|it| it.authority == Authority::JobDevices)?;
        Some(format!("gets a device at {:?}", mount.destination))
    }
}

/// Refuses what this agent would leave undone.
fn check_wishes(site: Site, spec: &Task) -> Result<(), String> {
    for (controller, setting) in limits::stated(spec) {
        site.node.driver.can_limit(controller).map_err(|why| {
            format!("sets {setting}, which cannot be enforced here: {why}. Or remove that setting")
        })?;
    }
    let owners = site.node.hooks.owners();
    // A block of the job itself may be served for another group, which this copy of the job lacks.
    let is_its_own =
        |it: &PlacedBlock| it.group.is_some() && it.task.is_none_or(|own| own.name == spec.name);
    for placed in site.job.blocks().into_iter().filter(is_its_own) {
        owners
            .serving(site.job, placed)
            .map_err(|why| format!("cannot get what it asks for: {why}"))?;
    }
    let is_served = |serves: fn(&Hook) -> bool| has_hook(site, spec, serves);
    if let Some(user) = spec.user.as_deref().filter(|user| is_out_of_reach(spec, user)) {
        Err(format!(
            "has the user {user:?}, and an agent without root can run a raw_exec task only as its \
             own user; remove `user`, or run the agent as root"
        ))
    } else if !spec.templates.is_empty() && !is_served(|hook| &**hook.name() == "template") {
        Err(lacks_hook("has a template", "template"))
    } else if spec.csi_plugin.is_some()
        && !is_served(|hook| plugins::GRANT.is_in(&hook.definition.grants))
    {
        Err(lacks_hook("has a csi_plugin block", "plugin-supervisor"))
    } else {
        Ok(())
    }
}

/// Without root there is one user id, which the agent and its tasks see as root's.
fn is_out_of_reach(spec: &Task, user: &str) -> bool {
    let is_own = |user: User| {
        user.is_root() || User::of_agent(IdMap::Single).is_ok_and(|own| own.uid == user.uid)
    };
    !spec.driver.is_isolated()
        && IdMap::current() == IdMap::Single
        && !User::on_host(user).is_ok_and(is_own)
}

/// Foresees the mounts that hooks will add, or will fail to.
fn preview_hooks(site: Site, spec: &Task) -> Result<(), String> {
    let is_served = |serves: fn(&Hook) -> bool| has_hook(site, spec, serves);
    let mounts_volumes = |hook: &Hook| {
        let definition = &hook.definition;
        mounts::GRANT.is_in(&definition.grants)
            && (&**hook.name() == "volume" || !definition.has_default_grants)
    };
    let volumes = site.job.groups.iter().flat_map(|group| &group.volumes);
    let is_mounted = |label: &String| spec.volume_mounts.iter().any(|it| it.volume == *label);
    let has_csi_volume = volumes.clone().any(|(label, it)| it.csi.is_some() && is_mounted(label));
    // The hook is called for the allocation, which it selects by any of its tasks.
    let tasks = site.job.groups.iter().flat_map(|group| &group.tasks);
    let sets_up = |task| has_hook(site, task, |hook| csi::GRANT.is_in(&hook.definition.grants));
    let is_node_plugin =
        spec.csi_plugin.as_ref().is_some_and(|it| it.kind != PluginKind::Controller);

    if !spec.volume_mounts.is_empty() && !is_served(mounts_volumes) {
        Err(lacks_hook("has a volume_mount", "volume"))
    } else if has_csi_volume && !tasks.clone().any(sets_up) {
        Err(lacks_hook("mounts a CSI volume", "csi"))
    } else if is_node_plugin
        && spec.driver.is_isolated()
        && !site.node.config.tasks.allow_privileged
        && !has_host_anyway(site)
        && is_served(|hook| {
            plugins::GRANT.is_in(&hook.definition.grants) && hook.definition.has_default_grants
        })
    {
        Err(needs("allow_privileged", NODE_PLUGIN))
    } else {
        Ok(())
    }
}

fn has_hook(site: Site, task: &Task, serves: fn(&Hook) -> bool) -> bool {
    site.node.hooks.list().iter().any(|hook| serves(hook) && hook.selects(site.job, task))
}

fn lacks_hook(what: &str, name: &str) -> String {
    format!(
        "{what}, and no hook sees to that; in the agent's config, turn the hook {name:?} on and let \
         it select this task"
    )
}
