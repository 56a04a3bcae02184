//! Gives a group, or a container, a network namespace, and has CNI plugins connect it.
//!
//! Each namespace is a debt, which holds all that undoing it takes. A group's lasts as long as its
//! allocation, and a container's own as long as one run.

mod cni;
mod modes;
mod names;

use piton_hook::debts::{self, Due};
use piton_hook::documents::{self, Network, TaskNetwork};
use piton_hook::hook_resources::{self, Scope};
use piton_hook::{Allocation, Debt, Error, Result, Task, Validation, networks, task_env};
use piton_hook_common::discovery::Address;

use cni::{Attachment, Published};

piton_hook::export!(validate = validate, prerun = prerun, prestart = prestart, settle = settle);

const GROUP: &str = "group";

fn validate(validation: &Validation) -> Result {
    let Some(block) = validation.block() else {
        return piton_hook::config::<modes::Config>()?.check();
    };
    validation.require_grant("networks")?;
    let (mode, way_out) = if block.task.is_some() {
        let own: TaskNetwork = serde_json::from_str(&block.body)?;
        names::validate(validation, own.hostname.as_ref(), &own.dns, &own.extra_hosts);
        if own.attachment != "group" {
            let group = documents::job()?.group.remove(block.group.as_deref().unwrap_or_default());
            group.iter().for_each(|it| names::validate(validation, None, &it.network.dns, &[]));
        }
        if own.attachment == "own" {
            refuse_shared_ports(validation, block.group.as_deref(), &own)?;
        }
        ((own.attachment == "own").then_some(own.mode), "set `network_mode = \"host\"`")
    } else {
        let group: Network = serde_json::from_str(&block.body)?;
        names::validate(validation, group.hostname.as_ref(), &group.dns, &[]);
        (Some(group.mode), "set `mode = \"host\"`")
    };
    if let Some(Err(why)) = mode.map(|mode| modes::network_of(&mode)) {
        validation.add_lack(
            &["mode".into()],
            &format!("this needs a network of its own, but {why}, or {way_out}"),
        );
    }
    Ok(())
}

/// Only one of two containers would get the port's connections.
fn refuse_shared_ports(validation: &Validation, group: Option<&str>, own: &TaskNetwork) -> Result {
    let Some(tasks) = documents::job()?.group.remove(group.unwrap_or_default()).map(|it| it.task)
    else {
        return Ok(());
    };
    let lasting = tasks.values().filter(|it| it.lifecycle.as_ref().is_none_or(|it| it.sidecar));
    for label in &own.ports {
        if lasting.clone().filter(|task| task.config.ports.contains(label)).count() > 1 {
            let why = format!(
                "publishing port {label:?} from two tasks is not supported; list it in one"
            );
            validation.add_error(&["ports".into()], &why);
        }
    }
    Ok(())
}

fn group_network(allocation: &Allocation) -> Result<Network> {
    let group = documents::job()?.group.remove(&allocation.group().name());
    Ok(group.ok_or("the job lacks its group")?.network)
}

fn prerun(allocation: &Allocation) -> Result {
    let group = group_network(allocation)?;
    if group.mode == "host" {
        return Ok(());
    }
    // A container in the host's network listens on its ports itself.
    let blocks = documents::json::blocks().into_iter().filter(|block| block.task.is_some());
    let tasks = blocks
        .map(|block| serde_json::from_str(&block.body))
        .collect::<Result<Vec<TaskNetwork>, _>>()?;
    let is_elsewhere = |label: &String| {
        tasks.iter().any(|it| it.attachment != "group" && it.ports.contains(label))
    };
    let labels: Vec<_> = group.port.keys().filter(|label| !is_elsewhere(label)).cloned().collect();
    connect(None, plan(allocation, &group, &group.mode, &labels)?)
}

fn prestart(task: &Task) -> Result {
    let Some(block) = documents::json::blocks().into_iter().find(|block| block.task.is_some())
    else {
        return keep_on_host(task);
    };
    let own: TaskNetwork = serde_json::from_str(&block.body)?;
    let (allocation, name) = (task.allocation(), task.name());
    let group = group_network(&allocation)?;
    let owner = (own.attachment == "own").then_some(&*name);
    if owner.is_some() {
        connect(owner, plan(&allocation, &group, &own.mode, &own.ports)?)?;
    }
    let mut attachment = Attachment::default();
    if own.attachment == "host" {
        keep_on_host(task)?;
    } else {
        networks::join(&namespace(owner))?;
        attachment = recorded(&namespace(owner))?.unwrap_or_default();
    }
    let place = attachment.address();
    set_variables(task, &place)?;
    if task.isolated() {
        names::give(task, &own, &group, &place, &attachment.result["dns"])?;
    }
    Ok(())
}

/// Keeps other hooks from taking the group's address for this task's.
fn keep_on_host(task: &Task) -> Result {
    if !networks::exists(GROUP)? {
        return Ok(());
    }
    announce(Some(&task.name()), &Address::default())
}

fn settle(debt: &Debt) -> Result {
    debt.json::<Attachment>()?.delete(&debt.name())?;
    networks::delete(&debt.name())
}

/// The name of a task's own namespace and of its debt, or with none the group's.
fn namespace(task: Option<&str>) -> String {
    task.map_or(GROUP.into(), |task| format!("task {task}"))
}

fn recorded(namespace: &str) -> Result<Option<Attachment>> {
    Ok(debts::owed(namespace).map(|data| serde_json::from_slice(&data)).transpose()?)
}

fn plan(
    allocation: &Allocation,
    group: &Network,
    mode: &str,
    labels: &[String],
) -> Result<Attachment> {
    let (facts, job) = (documents::allocation()?, allocation.job());
    let mut ports = Vec::new();
    for (label, port) in
        group.port.iter().filter(|(label, _)| mode != "none" && labels.contains(label))
    {
        let Some(on_host) = facts.ports.get(label).copied() else { continue };
        let [on_host, inside] = [on_host, port.to.unwrap_or(on_host)]
            .map(|number| u16::try_from(number).unwrap_or_default());
        let address = facts.port_addresses.get(label).cloned();
        // Publishing it would take the connections of whatever listens there.
        if !port.ignore_collision && !networks::is_port_free(address.as_deref(), on_host)? {
            return Err(Error::recoverable(format!(
                "port {on_host} is in use on the host; free it, or give {label:?} another"
            )));
        }
        ports.push(Published(address, on_host, inside));
    }
    let own = [
        ("IgnoreUnknown", "true".into()),
        ("NOMAD_ALLOC_ID", facts.id),
        ("NOMAD_GROUP_NAME", facts.group),
        ("NOMAD_JOB_ID", job.id()),
        ("NOMAD_NAMESPACE", job.namespace()),
    ];
    let own = own
        .into_iter()
        .filter(|(_, value)| !value.contains([';', '=']))
        .map(|(key, value)| (key.into(), value));
    let of_job = group.cni.args.iter().map(|(key, value)| (key.clone(), allocation.expand(value)));
    let mut network = modes::network_of(mode)?;
    if let Some(plugins) = network.get_mut("plugins").and_then(|it| it.as_array_mut())
        && mode == "bridge"
        && ports.is_empty()
    {
        // With no port to publish, it would only slow the start.
        plugins.retain(|plugin| cni::program(plugin) != "portmap");
    }
    Ok(Attachment { network, ports, args: own.chain(of_job).collect(), ..Attachment::default() })
}

/// No task is in the namespace yet, so whatever an earlier attempt or boot left is undone first.
fn connect(task: Option<&str>, mut attachment: Attachment) -> Result {
    let name = namespace(task);
    let record = |it: &Attachment| {
        debts::owe_json(&name, it, task.map_or(Due::AllocationEnd, |_| Due::TaskExit))
    };
    if let Some(earlier) = recorded(&name)? {
        // Recording it again keeps it from being settled meanwhile.
        record(&earlier)?;
        earlier.delete(&name)?;
        networks::delete(&name)?;
    }
    record(&attachment)?;
    networks::create(&name)?;
    attachment.add(&name, record)?;
    announce(task, &attachment.address())
}

fn announce(task: Option<&str>, place: &Address) -> Result {
    hook_resources::put_json_at(
        Scope::Allocation,
        &hook_resources::own_key(&Address::name(task)),
        place,
    )
}

fn set_variables(task: &Task, place: &Address) -> Result {
    for (name, value) in task.env() {
        if let Some((label, address)) =
            name.strip_prefix("NOMAD_ALLOC_PORT_").zip(place.address.as_ref())
        {
            let host = if address.contains(':') { format!("[{address}]") } else { address.clone() };
            task_env::set(&format!("NOMAD_ALLOC_IP_{label}"), address)?;
            task_env::set(&format!("NOMAD_ALLOC_ADDR_{label}"), &format!("{host}:{value}"))?;
            task_env::set(&format!("NOMAD_ALLOC_INTERFACE_{label}"), cni::DEVICE)?;
        } else if ["NOMAD_IP_", "NOMAD_ADDR_"].iter().any(|start| name.starts_with(start))
            && let Some((gateway, rest)) =
                place.gateway.as_ref().zip(value.strip_prefix("127.0.0.1"))
            && (rest.is_empty() || rest.starts_with(':'))
        {
            // Loopback would be this network's own, and not the host's.
            task_env::set(&name, &format!("{gateway}{rest}"))?;
        }
    }
    Ok(())
}
