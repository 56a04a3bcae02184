//! Jobs, allocations, launches and the node as JSON, as `wit/documents.schema.json` describes them.
//!
//! Each field is listed here by hand, so that nothing secret gets in by being added to a type.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use piton_spec::attachment::Attachment;
use piton_spec::blocks::{LABELS_KEY, OwnedBlock};
use piton_spec::facts::NodeFacts;
use piton_spec::interpolate::Room;
use piton_spec::job::{Container, Group, Job, Task, TaskConfig, Template};
use piton_spec::network::NetworkMode;
use piton_spec::placed::{Block, PlacedBlock};
use piton_spec::signal;
use piton_spec::units::format_duration;
use serde_json::{Value, json};

use crate::launch_patch::LaunchPatch;
use crate::subject::{AllocScope, History, LastExit, TaskScope};

pub fn job(job: &Job) -> Value {
    let groups: BTreeMap<_, _> = job.groups.iter().map(|it| (&it.name, group(it))).collect();
    let document = json!({
        "id": job.header.id.written(),
        "payload": job.header.payload,
        "name": job.header.name,
        "namespace": job.header.namespace,
        "type": job.header.kind,
        "priority": job.priority,
        "datacenters": job.datacenters,
        "meta": job.header.meta,
        "constraint": job.constraints,
        "group": groups,
    });
    with_blocks(document, &job.header.blocks)
}

fn group(group: &Group) -> Value {
    let volumes = group.volumes.iter().map(|(label, volume)| {
        let document = json!({
            "type": if volume.csi.is_some() { "csi" } else { "host" },
            "source": volume.source,
            "read_only": volume.read_only,
            "per_alloc": volume.per_alloc,
            "access_mode": volume.csi.as_ref().map(|csi| csi.access_mode),
            "attachment_mode": volume.csi.as_ref().map(|csi| csi.attachment_mode),
        });
        (label, document)
    });
    let reschedule = &group.reschedule;
    let document = json!({
        "count": group.count,
        "meta": group.meta,
        "constraint": group.constraints,
        "shutdown_delay": format_duration(group.shutdown_delay),
        "ephemeral_disk": { "size": group.ephemeral_disk.size_mb, "sticky": group.ephemeral_disk.sticky },
        "reschedule": {
            "attempts": reschedule.attempts,
            "interval": format_duration(reschedule.interval),
            "delay": format_duration(reschedule.delay),
            "delay_function": reschedule.delay_function,
            "max_delay": format_duration(reschedule.max_delay),
            "unlimited": reschedule.unlimited,
        },
        "network": network(group),
        "volume": BTreeMap::from_iter(volumes),
        "task": BTreeMap::from_iter(group.tasks.iter().map(|it| (&it.name, task(it)))),
    });
    with_blocks(document, &group.blocks)
}

/// The settings of a block that a hook owns.
pub fn body(placed: PlacedBlock) -> Value {
    match (placed.block, placed.group, placed.task) {
        (Block::Owned(block), ..) => block.body.clone(),
        (Block::Template(block), ..) => template(block),
        (Block::Network, Some(group), Some(task)) => task_network(group, task),
        (Block::Network, group, _) => group.map(network).unwrap_or_default(),
    }
}

fn network(group: &Group) -> Value {
    let ports = group.ports.iter().map(|port| {
        let document = json!({
            "static": port.fixed,
            "ignore_collision": port.ignore_collision,
            "to": port.to,
            "host_network": port.host_network,
            "task": port.of_task.as_ref().map(|it| &it.task),
            "task_label": port.of_task.as_ref().map(|it| &it.label),
        });
        (&port.label, document)
    });
    json!({
        "mode": group.network.mode.to_string(),
        "hostname": group.network.hostname,
        "dns": group.network.dns,
        "cni": { "args": group.network.cni_args },
        "port": BTreeMap::from_iter(ports),
    })
}

fn task_network(group: &Group, task: &Task) -> Value {
    let own = task.config.container.as_ref().map(|it| it.network.clone()).unwrap_or_default();
    let (attachment, mode) = match group.attachment(task) {
        Attachment::Host => ("host", NetworkMode::Host),
        Attachment::Group => ("group", group.network.mode.clone()),
        Attachment::Own(mode) => ("own", mode),
    };
    json!({
        "attachment": attachment,
        "mode": mode.to_string(),
        "ports": own.ports,
        "hostname": own.hostname,
        "dns": own.dns,
        "extra_hosts": own.extra_hosts,
    })
}

fn template(template: &Template) -> Value {
    let change = &template.on_change;
    let script = change.script.as_ref().map(|it| {
        json!({
            "command": it.command,
            "args": it.args,
            "timeout": format_duration(it.timeout),
            "fail_on_error": it.fail_on_error,
            "run_on_first_render": it.run_on_first_render,
        })
    });
    json!({
        "data": template.data,
        "source": template.source,
        "destination": template.destination,
        "env": template.env,
        "left_delimiter": template.left_delimiter,
        "right_delimiter": template.right_delimiter,
        "change_mode": change.mode,
        "change_signal": change.signal.map(signal::name),
        "change_script": script,
        "splay": format_duration(change.splay),
        "wait": { "min": format_duration(change.wait) },
        "once": change.once,
    })
}

fn task(task: &Task) -> Value {
    let Task { restart, resources, logs, .. } = task;
    let amounts = json!({
        "cpu": resources.cores.is_none().then_some(resources.cpu_mhz),
        "cores": resources.cores,
        "memory": resources.memory_mb,
        "memory_max": resources.memory_max_mb,
        "secrets": resources.secrets_mb,
    });
    let mounts = task.volume_mounts.iter().map(|it| {
        json!({
            "volume": it.volume,
            "destination": it.destination,
            "read_only": it.read_only,
            "propagation_mode": it.propagation,
        })
    });
    let document = json!({
        "driver": task.driver,
        "config": config(&task.config),
        "user": task.user,
        "leader": task.leader,
        "env": task.env,
        "meta": task.meta,
        "lifecycle": task.lifecycle,
        "constraint": task.constraints,
        "restart": {
            "attempts": restart.attempts,
            "interval": format_duration(restart.interval),
            "delay": format_duration(restart.delay),
            "mode": restart.mode,
        },
        "kill_timeout": format_duration(task.kill_timeout),
        "kill_signal": task.kill_signal.map(signal::name),
        "shutdown_delay": format_duration(task.shutdown_delay),
        "resources": with_blocks(amounts, &resources.blocks),
        "logs": { "max_files": logs.max_files, "max_file_size": logs.max_file_size_mb, "disabled": logs.disabled },
        "volume_mount": Vec::from_iter(mounts),
        "csi_plugin": task.csi_plugin.as_ref().map(|it| json!({ "id": it.id, "type": it.kind })),
        "template": Vec::from_iter(task.templates.iter().map(template)),
    });
    with_blocks(document, &task.blocks)
}

fn config(config: &TaskConfig) -> Value {
    let none = Container::default();
    let container = config.container.as_ref().unwrap_or(&none);
    let mounts = container.binds.iter().map(|it| {
        json!({ "type": "bind", "source": it.source, "target": it.target, "readonly": it.read_only })
    });
    let security = [
        config.security.unconfined.then_some("seccomp=unconfined"),
        config.security.no_new_privileges.then_some("no-new-privileges"),
    ];
    json!({
        "command": config.command,
        "args": config.args,
        "work_dir": config.work_dir,
        "cap_add": config.cap_add,
        "cap_drop": config.cap_drop,
        "security_opt": Vec::from_iter(security.into_iter().flatten()),
        "pids_limit": config.pids_limit.map(|limit| if limit == 0 { -1 } else { i64::from(limit) }),
        "image": config.container.as_ref().map(|it| &it.image),
        "entrypoint": container.entrypoint,
        "privileged": container.privileged,
        "readonly_rootfs": container.readonly_rootfs,
        "mount": Vec::from_iter(mounts),
        "devices": container.devices,
        "network_mode": container.network.mode.as_ref().map(ToString::to_string),
        "pid_mode": if config.host_pid { "host" } else { "private" },
        "ipc_mode": if config.host_ipc { "host" } else { "private" },
        "init": container.init,
        "ports": container.network.ports,
        "sysctl": container.sysctls,
    })
}

/// Each name has a list, however many blocks there are.
fn with_blocks(mut document: Value, blocks: &[OwnedBlock]) -> Value {
    for same in blocks.chunk_by(|one, other| one.name == other.name) {
        let bodies = same.iter().map(|block| {
            let mut body = block.body.clone();
            if !block.labels.is_empty() {
                body[LABELS_KEY] = json!(block.labels);
            }
            body
        });
        document[&same[0].name] = bodies.collect();
    }
    document
}

/// `own` is the call's task, with its history at the moment of the point.
pub fn allocation(alloc: &AllocScope, own: Option<(&TaskScope, &History)>) -> Value {
    let (placement, condition) = (alloc.live.placement(), alloc.live.condition());
    let mut tasks = BTreeMap::new();
    for task in alloc.task_scopes() {
        tasks.insert(task.spec.name.clone(), runs(&task, &task.live.history()));
    }
    tasks.extend(own.map(|(task, history)| (task.spec.name.clone(), runs(task, history))));
    json!({
        "id": alloc.id,
        "name": alloc.name(),
        "index": alloc.index,
        "group": alloc.group().name,
        "job_version": placement.job_version,
        "job_lineage": placement.lineage,
        "created_ms": unix_ms(placement.created),
        "address": alloc.facts.address(),
        "ports": placement.ports,
        "port_addresses": placement.addresses,
        "previous": placement.previous.map(|it| json!({ "id": it.id, "job_version": it.job_version })),
        "canary": placement.is_canary,
        "stopping": condition.stopping,
        "failure": condition.failure,
        "tasks": tasks,
    })
}

fn runs(task: &TaskScope, history: &History) -> Value {
    let last_exit = history.last_exit.as_ref().map(|LastExit { exit, requested }| {
        json!({
            "code": exit.code,
            "signal": exit.signal,
            "out_of_memory": exit.out_of_memory,
            "requested": requested,
            "time_ms": unix_ms(exit.at),
            "cpu_ms": exit.usage.map(|usage| millis(usage.cpu_time)),
            "peak_memory_bytes": exit.usage.map(|usage| usage.peak_memory_bytes),
        })
    });
    json!({
        "running": task.live.process().is_some(),
        "restarts": history.restarts,
        "started_ms": history.started.map(unix_ms),
        "last_exit": last_exit,
        "failure": history.failure,
    })
}

pub async fn usage(alloc: &AllocScope) -> Value {
    let mut tasks = BTreeMap::new();
    for task in alloc.task_scopes() {
        if let Some(process) = task.live.process()
            && let Ok(stats) = process.stats().await
        {
            let usage =
                json!({ "cpu_ms": millis(stats.cpu_time), "memory_bytes": stats.memory_bytes });
            tasks.insert(task.spec.name.clone(), usage);
        }
    }
    json!({ "tasks": tasks })
}

pub fn node(facts: &NodeFacts) -> Value {
    let fact = |name| facts.get(name).unwrap_or_default();
    json!({
        "id": fact("node.unique.id"),
        "name": fact("node.unique.name"),
        "datacenter": facts.datacenter(),
        "region": facts.region(),
        "class": fact("node.class"),
        "pool": fact("node.pool"),
        "address": facts.address(),
        "attr": facts.under("attr."),
        "meta": facts.under("meta."),
    })
}

/// A reference to a secret variable stays as it is written.
pub fn launch(task: &TaskScope, patch: &LaunchPatch) -> Value {
    let (config, env, mut room) = (&task.spec.config, task.env(), Room::default());
    let entrypoint = config.container.iter().flat_map(|it| it.entrypoint.iter().flatten());
    let words = entrypoint.chain(&config.command).chain(&config.args);
    let expand = |word: &String| {
        task.alloc.facts.expand(word, &env, &mut room).unwrap_or_else(|_| word.clone())
    };
    json!({
        "argv": patch.patched_argv(words.map(expand).collect()),
        "rlimits": patch.rlimits,
        "devices": patch.devices,
        "hostname": patch.hostname,
        "files": patch.files,
    })
}

pub fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

pub fn unix_ms(time: SystemTime) -> u64 {
    millis(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
}
