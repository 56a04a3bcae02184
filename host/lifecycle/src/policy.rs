//! Whether a launch may go ahead: it takes no more than the config allows, and it gives the task
//! all that its job asks for.

use std::path::{Path, PathBuf};

use piton_driver::{
    self as driver, Authority, Isolation, Launch, Mount, Privileges, Processes, User,
};
use piton_image::is_archive;
use piton_os::IdMap;
use piton_runtime::Hook;
use piton_runtime::capability::{csi, mounts, plugins};
use piton_spec::attachment::Attachment;
use piton_spec::interpolate::has_reference;
use piton_spec::job::{Job, PluginKind, Task};
use piton_spec::placed::PlacedBlock;
use piton_spec::units::format_duration;

use crate::launch;
use crate::node::Node;
use crate::placement::Placement;
use crate::site::Site;
use crate::{env, limits};

const NODE_PLUGIN: &str = "is a node plugin, which can give other tasks any of the host's files";

/// Judges what will really be mounted and granted, after interpolation and hooks. `spec` is the task
/// as the launch was made from it.
pub fn check(site: Site, spec: &Task, launch: &Launch) -> Result<(), String> {
    let mounts = launch.isolation.iter().flat_map(|it| &it.mounts);
    let is_made =
        |destination: &str| mounts.clone().any(|it| it.destination == Path::new(destination));
    let verdict = check_rights(site, spec, launch).and_then(|()| check_wishes(site, spec));
    let verdict = verdict.and_then(|()| unserved(site.node, site.job, spec)).and_then(|()| {
        let lacks_network =
            site.job.groups.iter().any(|it| it.attachment(spec) != Attachment::Host)
                && launch.network_namespace.is_none();
        if lacks_network {
            Err(lacks_hook("asks for a network of its own", "network"))
        } else {
            Ok(())
        }
    });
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
///
/// Returns each refusal with its task. The error is for what no node could run.
pub fn preview<'a>(
    node: &Node,
    placement: &'a Placement,
) -> Result<Vec<(&'a Task, String)>, String> {
    let (shared, group) = (placement.env(&node.facts, &node.config.node)?, placement.group());
    let site = Site {
        node,
        job: &placement.job,
        dir: &node.data_dir.alloc(&placement.id),
        provided: None,
    };
    let mut refusals = Vec::new();
    for task in &group.tasks {
        let of_task = |why| format!("task {:?} {why}", &*task.name);
        let vars = env::of_task(shared.clone(), group, task, Some(site.dir), &node.facts)
            .map_err(of_task)?;
        let mut spec = launch::expanded(task, &vars, &node.facts).map_err(of_task)?;
        if let Some(container) = &mut spec.config.container {
            container.binds.retain(|bind| !bind.source.starts_with("${"));
            container.named_volumes.retain(|it| !it.name.as_deref().is_some_and(has_reference));
        }
        let launch = launch::of(site, &spec, vars, Vec::new(), PathBuf::new()).map_err(of_task)?;
        let verdicts = [
            check_rights(site, &spec, &launch),
            check_wishes(site, &spec),
            preview_hooks(site, &spec),
        ];
        refusals
            .extend(verdicts.into_iter().filter_map(Result::err).map(|why| (task, of_task(why))));
    }
    Ok(refusals)
}

/// Fails if no hook will act on one of the blocks in or around a task. `job` has only its group.
pub fn unserved(node: &Node, job: &Job, task: &Task) -> Result<(), String> {
    let owners = node.hooks.owners();
    // A block of the job itself may be served for another group, which this copy of the job lacks.
    let is_its_own =
        |it: &PlacedBlock| it.group.is_some() && it.task.is_none_or(|own| own.name == task.name);
    for placed in job.blocks().into_iter().filter(is_its_own) {
        owners.serving(job, placed).map_err(|why| format!("cannot get what it asks for: {why}"))?;
    }
    Ok(())
}

fn needs(setting: &str, what: &str) -> String {
    format!("{what}; to allow that, set in the agent's config: tasks {{ {setting} = true }}")
}

pub fn check_rights(site: Site, spec: &Task, launch: &Launch) -> Result<(), String> {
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
    let has_network =
        site.job.groups.iter().any(|group| group.attachment(spec) != Attachment::Host);
    let sysctl = spec
        .config
        .container
        .as_ref()
        .and_then(|it| it.host_sysctl(has_network, !isolation.has_hosts_ipc));
    let sysctl = sysctl.map(|name| format!("sets the host's sysctl {name}"));
    if let Some(what) = privilege(launch, isolation).or(sysctl).filter(|_| !policy.allow_privileged)
    {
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
    } else if isolation.processes == Processes::Host {
        Some("shares the host's processes".into())
    } else if isolation.has_hosts_ipc {
        Some("shares the host's IPC namespace".into())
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
    // Whoever checks a file need not have the agent's rights.
    let is_offline = site.node.hooks.services().is_offline;
    for (controller, setting) in limits::stated(spec).filter(|_| !is_offline) {
        site.node.driver.can_limit(controller).map_err(|why| {
            format!("sets {setting}, which cannot be enforced here: {why}. Or remove that setting")
        })?;
    }
    if let Some(container) = spec.config.container.as_ref().filter(|_| !is_offline)
        && let Some((name, most)) = driver::rlimit_out_of_reach(&container.ulimits)
    {
        return Err(format!(
            "sets the ulimit {name} above the {most} that the agent can give; lower it, or raise the agent's own limit"
        ));
    }
    let is_served = |serves: fn(&Hook) -> bool| has_hook(site, spec, serves);
    if let Some(user) = spec.user.as_deref().filter(|user| is_out_of_reach(spec, user)) {
        Err(format!(
            "has the user {user:?}, and an agent without root can run a raw_exec task only as its \
             own user; remove `user`, or run the agent as root"
        ))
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
