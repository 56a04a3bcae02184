//! A task's environment.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use piton_driver::User;
use piton_os::{DEFAULT_PATH, IdMap};
use piton_spec::attachment::Attachment;
use piton_spec::config::{NodeConfig, TaskPolicy};
use piton_spec::facts::NodeFacts;
use piton_spec::id::AllocId;
use piton_spec::interpolate::{Room, add_meta, clean};
use piton_spec::job::{Group, Job, Task, Vars};
use piton_state::data_dir::AllocDir;

/// What tells one allocation of a group from the others.
pub(crate) struct Identity<'a> {
    pub id: &'a AllocId,
    pub index: u32,
    pub ports: &'a BTreeMap<String, u16>,
    pub addresses: &'a BTreeMap<String, IpAddr>,
}

/// The variables that all of an allocation's tasks share. `job` has only its group.
pub(crate) fn of_alloc(
    Identity { id, index, ports, addresses }: Identity,
    job: &Job,
    facts: &NodeFacts,
    node: &NodeConfig,
) -> Result<Vars, String> {
    let (group, job) = (&job.groups[0], &job.header);

    let mut vars = nomad_vars([
        ("ALLOC_ID", id.to_string()),
        ("SHORT_ALLOC_ID", id.short().into()),
        ("ALLOC_NAME", job.alloc_name(group, index)),
        ("ALLOC_INDEX", index.to_string()),
        ("GROUP_NAME", group.name.to_string()),
        ("JOB_ID", job.id.to_string()),
        ("JOB_NAME", job.name.clone()),
        ("NAMESPACE", job.namespace.to_string()),
        ("REGION", facts.region().into()),
        ("DC", facts.datacenter().into()),
    ]);
    vars.extend(nomad_vars(job.id.parent().map(|id| ("JOB_PARENT_ID", id.to_string()))));
    for port in &group.ports {
        let Some(number) = ports.get(&port.label) else { continue };
        let ip = addresses.get(&port.label).copied().unwrap_or(node.advertised());
        let address = SocketAddr::new(ip, *number).to_string();
        let of_task = port.of_task.as_ref().map(|it| format!("{}_{}", it.task, it.label));
        for label in [&port.label].into_iter().chain(&of_task).map(|label| clean(label)) {
            for (what, value) in
                [("PORT", number.to_string()), ("IP", ip.to_string()), ("ADDR", address.clone())]
            {
                vars.insert(format!("NOMAD_HOST_{what}_{label}"), value.clone());
                vars.insert(format!("NOMAD_{what}_{label}"), value);
            }
            let inside = port
                .to
                .filter(|_| group.tasks.iter().any(|it| group.attachment(it) != Attachment::Host));
            vars.insert(format!("NOMAD_ALLOC_PORT_{label}"), inside.unwrap_or(*number).to_string());
        }
    }
    let mut room = Room::default();
    for meta in [&job.meta, &group.meta] {
        add_meta(&mut vars, meta, |text, vars| facts.expand(text, vars, &mut room))?;
    }
    Ok(vars)
}

/// Adds a task's own variables. Without `dir`, paths are those that an isolated task sees.
pub fn of_task(
    mut vars: Vars,
    group: &Group,
    task: &Task,
    dir: Option<&AllocDir>,
    facts: &NodeFacts,
) -> Result<Vars, String> {
    let text = |path: &Path| path.to_string_lossy().into_owned();
    let [shared, local, secrets] = match dir.filter(|_| !task.driver.is_isolated()) {
        Some(dir) => [dir.shared(), dir.task(&task.name).local(), dir.task(&task.name).secrets()]
            .map(|it| text(&it)),
        None => ["/alloc", "/local", "/secrets"].map(String::from),
    };
    add_ports(&mut vars, group, task);
    let resources = &task.resources;
    vars.extend(nomad_vars([
        ("ALLOC_DIR", shared),
        ("TASK_DIR", local),
        ("SECRETS_DIR", secrets),
        ("TASK_NAME", task.name.to_string()),
        ("CPU_LIMIT", facts.cpu_mhz(task).to_string()),
        ("MEMORY_LIMIT", resources.memory_mb.to_string()),
    ]));
    vars.extend(nomad_vars(resources.memory_max_mb.map(|it| ("MEMORY_MAX_LIMIT", it.to_string()))));
    let mut room = Room::default();
    let mut expand = |text: &str, vars: &Vars| facts.expand(text, vars, &mut room);
    add_meta(&mut vars, &task.meta, &mut expand)?;
    let own = task.env.iter().map(|(name, it)| Ok((name.clone(), expand(it, &vars)?)));
    let own = own.collect::<Result<Vec<_>, String>>()?;
    vars.extend(own);
    Ok(vars)
}

/// Gives the ports the labels and the numbers by which this task knows them.
fn add_ports(vars: &mut Vars, group: &Group, task: &Task) {
    let is_on_host = group.attachment(task) == Attachment::Host;
    for port in &group.ports {
        if let Some(inside) = port.to.filter(|_| !is_on_host) {
            vars.insert(format!("NOMAD_PORT_{}", clean(&port.label)), inside.to_string());
        }
    }
    for (port, own) in
        group.ports.iter().filter_map(|port| Some((port, port.label_in(&task.name)?)))
    {
        for what in ["PORT", "IP", "ADDR", "HOST_PORT", "HOST_IP", "HOST_ADDR", "ALLOC_PORT"] {
            let value = vars.get(&format!("NOMAD_{what}_{}", clean(&port.label))).cloned();
            vars.extend(value.map(|value| (format!("NOMAD_{what}_{}", clean(own)), value)));
        }
    }
}

/// The variables that the supervisor adds to say who a task on the host's system is.
pub(crate) fn of_user(task: &Task) -> Vars {
    let user = task.runs_as().map_or_else(|| User::of_agent(IdMap::current()), User::on_host);
    user.ok()
        .filter(|_| task.config.container.is_none())
        .map(|user| user.variables())
        .unwrap_or_default()
}

/// What lies beneath a task's own variables. For a container, that is its image's business.
pub fn base(task: &Task, policy: &TaskPolicy) -> Vars {
    if task.config.container.is_some() {
        return Vars::new();
    }
    let mut vars =
        Vars::from([("PATH".into(), DEFAULT_PATH.into()), ("LANG".into(), "C.UTF-8".into())]);
    // The bundled plugin is the agent's own executable, and needs the same libraries.
    let own = task.config.bundled.then_some("LD_LIBRARY_PATH");
    let passed = policy.pass_env.iter().map(String::as_str).chain(own);
    vars.extend(passed.filter_map(|name| Some((name.into(), std::env::var(name).ok()?))));
    vars
}

fn nomad_vars(vars: impl IntoIterator<Item = (&'static str, String)>) -> Vars {
    vars.into_iter().map(|(name, value)| (format!("NOMAD_{name}"), value)).collect()
}
