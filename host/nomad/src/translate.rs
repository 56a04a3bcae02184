//! From what Nomad says about one run of a task, to the job that hooks see.

use std::collections::BTreeMap;

use std::path::Path;

use piton_lifecycle::{Provided, RunOrder};
use piton_spec::id::{AllocId, GroupName, JobId, Namespace, TaskName};
use piton_spec::job::{
    DriverKind, Group, Job, JobHeader, JobKind, Propagation, Stated, Task, Vars, VolumeMount,
    VolumeRequest, check_destination,
};

use crate::config::TaskBlock;
use crate::proto::driver::{Dns, Mount, NetworkMode, TaskConfig};

/// Nomad does not tell a driver the job's type.
const KIND: JobKind = JobKind::Service;

/// One run that Nomad asks for, checked.
#[derive(Clone)]
pub struct Order {
    pub given: TaskConfig,
    pub alloc: AllocId,
    pub index: u32,
    /// Without its mounts, whose labels depend on the allocation's other tasks.
    pub task: Task,
    header: JobHeader,
    group: GroupName,
    mounts: Vec<(VolumeRequest, VolumeMount)>,
}

impl Order {
    pub fn new(given: TaskConfig) -> Result<Self, Box<dyn std::error::Error>> {
        let is_dev = |mount: &Mount| mount.host_path == "/dev" && mount.task_path == "/dev";
        if given.env.contains_key("CSI_ENDPOINT") && given.mounts.iter().any(is_dev) {
            return Err(
                "a csi_plugin task is not supported; run the plugin with another driver".into()
            );
        }
        if !given.devices.is_empty() {
            return Err("a task with a `device` block is not supported; use another driver".into());
        }
        let config = TaskBlock::decode(&given.msgpack)?;
        let driver = if config.container.is_some() { DriverKind::Docker } else { DriverKind::Exec };
        let mut task = Task::minimal(TaskName::new(&*given.name)?, driver, KIND);
        (task.config, task.meta) = (config, meta(&given.env));
        task.user = Some(given.user.clone()).filter(|user| !user.is_empty());
        let resources = given.resources.clone().unwrap_or_default();
        let memory = resources.allocated.and_then(|it| it.memory).unwrap_or_default();
        let cpu = resources.linux.unwrap_or_default();
        task.resources.cpu_mhz = cpu.cpu_mhz.try_into()?;
        let cores = cpu.cores.split_terminator(',').count().try_into()?;
        task.resources.cores = Some(cores).filter(|cores| *cores > 0);
        task.resources.memory_mb = memory.mb.try_into()?;
        task.resources.memory_max_mb = memory.max_mb.try_into().ok().filter(|mb| *mb > 0);
        task.resources.stated = Stated { cpu: true, memory: true };
        let header = JobHeader {
            id: JobId::new(without_slashes(parent_job(&given.job_id)))?,
            name: given.job_name.clone(),
            namespace: Namespace::new(&*given.namespace)?,
            kind: KIND,
            payload: None,

            meta: Vars::new(),
            blocks: Vec::new(),
        };
        Ok(Self {
            alloc: AllocId::new(&*given.alloc_id)?,
            index: given.env.get("NOMAD_ALLOC_INDEX").and_then(|it| it.parse().ok()).unwrap_or(0),
            task,
            header,
            group: GroupName::new(without_slashes(&given.group_name))?,
            mounts: given.mounts.iter().map(volume).collect::<Result<_, _>>()?,
            given,
        })
    }

    /// The job, with this task and those of `earlier`. A volume keeps the label that it has there.
    pub fn job(&self, earlier: Option<&Job>) -> Job {
        let group = earlier.and_then(|job| job.groups.first().cloned());
        let mut group =
            group.unwrap_or_else(|| Group::minimal(self.group.clone(), KIND, Vec::new()));
        let mut task = self.task.clone();
        for (request, mount) in &self.mounts {
            let volume = label(&group.volumes, request, &mount.destination);
            group.volumes.insert(volume.clone(), request.clone());
            task.volume_mounts.push(VolumeMount { volume, ..mount.clone() });
        }
        group.tasks.retain(|other| other.name != task.name);
        group.tasks.push(task);
        Job::minimal(self.header.clone(), vec![group])
    }

    /// For a start, or for a run that Nomad recovers.
    pub fn run_order(&self) -> RunOrder {
        let (this, given) = (self.clone(), &self.given);
        let provided = Provided {
            stdout: given.stdout_path.clone().into(),
            stderr: given.stderr_path.clone().into(),
            network_namespace: self.network_namespace().map(Path::to_owned),
            resolv_conf: self.resolv_conf(|path| std::fs::read_to_string(path).unwrap_or_default()),
        };
        RunOrder {
            id: given.id.clone(),
            task: self.task.name.clone(),
            add_task: Box::new(move |job| this.job(Some(job))),
            env: given.env.clone(),
            provided,
        }
    }

    fn network_namespace(&self) -> Option<&Path> {
        let network = self.given.network.as_ref().filter(|it| it.mode() == NetworkMode::Group);
        network.map(|network| Path::new(&network.path))
    }

    /// The task's `/etc/resolv.conf`, if its group has a `dns` block or a network of its own.
    fn resolv_conf(&self, read: impl Fn(&str) -> String) -> Option<String> {
        let dns = self.given.dns.as_ref().filter(|dns| **dns != Dns::default());
        let (none, is_on_host) = (Dns::default(), self.network_namespace().is_none());
        let Dns { servers, searches, options } = dns.or((!is_on_host).then_some(&none))?;
        Some(piton_os::network::resolver([servers, searches, options], is_on_host, read))
    }
}

/// Nomad has published CSI volumes already, so every volume is a path on the host.
fn volume(mount: &Mount) -> Result<(VolumeRequest, VolumeMount), String> {
    let (source, read_only) = (mount.host_path.clone(), mount.read_only);
    let destination = check_destination(&mount.task_path)?.to_string_lossy().into_owned();
    let propagation = mount.propagation.parse().unwrap_or(Propagation::Private);
    Ok((
        VolumeRequest { source, read_only, per_alloc: false, csi: None },
        VolumeMount { volume: String::new(), destination, read_only, propagation },
    ))
}

/// Nomad does not pass a volume's name, so it is named after where it is first mounted.
fn label(known: &BTreeMap<String, VolumeRequest>, request: &VolumeRequest, at: &str) -> String {
    if let Some((label, _)) = known.iter().find(|(_, known)| *known == request) {
        return label.clone();
    }
    let name = at.trim_start_matches('/').replace('/', "-");
    let (mut label, mut number) = (name.clone(), 1_usize);
    while known.contains_key(&label) {
        number += 1;
        label = format!("{name}-{number}");
    }
    label
}

/// Nomad passes each key twice: as it was written, and in upper case.
fn meta(env: &Vars) -> Vars {
    let all = env.iter().filter_map(|(name, it)| Some((name.strip_prefix("NOMAD_META_")?, it)));
    let mut meta: Vars = all.clone().map(|(key, value)| (key.into(), value.clone())).collect();
    for (key, _) in all.filter(|(key, _)| key.to_uppercase() != *key) {
        meta.remove(&key.to_uppercase());
    }
    meta
}

/// Each run of a periodic or parameterized job has an id of its own, below its parent's.
fn parent_job(id: &str) -> &str {
    match id.rsplit_once('/') {
        Some((parent, run)) if run.starts_with("periodic-") || run.starts_with("dispatch-") => {
            parent_job(parent)
        }
        _ => id,
    }
}

fn without_slashes(name: &str) -> String {
    name.replace('/', "%2F").replace('\\', "%5C")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn given(task: &str, config: &serde_json::Value, mounts: &[(&str, &str)]) -> TaskConfig {
        let mount = |(host, task): &(&str, &str)| Mount {
            host_path: (*host).into(),
            task_path: (*task).into(),
            ..Mount::default()
        };
        TaskConfig {
            name: task.into(),
            msgpack: rmp_serde::to_vec_named(config).unwrap(),
            mounts: mounts.iter().map(mount).collect(),
            group_name: "g".into(),
            alloc_id: "a".into(),
            job_id: "team/backup/periodic-17".into(),
            namespace: "default".into(),
            ..TaskConfig::default()
        }
    }

    fn command() -> serde_json::Value {
        json!({ "command": "true", "args": null })
    }

    #[test]
    fn one_path_has_one_label_in_all_the_tasks_of_an_allocation() {
        let first = Order::new(given("a", &command(), &[("/one", "/srv/data")])).unwrap();
        let mounts = [("/two", "srv/data/"), ("/one", "/other")];
        let second = Order::new(given("b", &command(), &mounts)).unwrap();
        let job = first.job(Some(&second.job(Some(&first.job(None)))));
        let labels = |task: &Task| -> Vec<_> {
            task.volume_mounts.iter().map(|it| format!("{}:{}", task.name, it.volume)).collect()
        };
        let labels: Vec<_> = job.groups[0].tasks.iter().flat_map(labels).collect();
        assert_eq!(labels, ["b:srv-data-2", "b:srv-data", "a:srv-data"]);
        assert_eq!(job.groups[0].volumes["srv-data-2"].source, "/two");
    }

    #[test]
    fn hooks_see_the_parent_job_and_meta_as_it_was_written() {
        let mut given = given("a", &command(), &[]);
        given.env = ["NOMAD_META_tier", "NOMAD_META_TIER", "NOMAD_META_ZONE", "OTHER"]
            .map(|name| (name.into(), String::new()))
            .into();
        let order = Order::new(given).unwrap();
        assert_eq!(&*order.header.id, "team%2Fbackup");
        assert_eq!(Vec::from_iter(order.task.meta.keys()), ["ZONE", "tier"]);
    }

    #[test]
    fn what_cannot_run_is_refused_with_the_reason() {
        let mut plugin = given("a", &command(), &[("/dev", "/dev")]);
        plugin.env.insert("CSI_ENDPOINT".into(), "unix:///csi/csi.sock".into());
        for (given, why) in [
            (plugin, "a csi_plugin task is not supported"),
            (given("a", &json!({}), &[]), "neither `command` nor `image`"),
            (given("a", &json!({ "command": "x", "privileged": true }), &[]), "add `image`"),
            (given("a", &json!({ "image": "x", "auth": {} }), &[]), "`auth` needs both"),
            (given("a", &command(), &[("/one", "../up")]), "contains `..`"),
        ] {
            let error = Order::new(given).err().unwrap().to_string();
            assert!(error.contains(why), "{error}");
        }
    }

    #[test]
    fn what_a_dns_block_leaves_out_comes_from_the_host() {
        let dns = Dns { searches: vec!["a".into(), "b".into()], ..Dns::default() };
        let order = Order::new(TaskConfig { dns: Some(dns), ..given("a", &command(), &[]) });
        let text = order.unwrap().resolv_conf(|_| "nameserver 127.0.0.9\nsearch c\n".into());
        assert_eq!(text.unwrap(), "nameserver 127.0.0.9\nsearch a b\n");
    }
}
