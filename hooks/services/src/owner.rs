//! The task or the group that some services belong to, and where those are reached.

use piton_hook::debts::Due;
use piton_hook::documents::{self, Group};
use piton_hook::hook_resources::{self, Scope};
use piton_hook::{Allocation, Result, Task};
use piton_hook_common::block::{expanded, read};
use piton_hook_common::discovery::{Address, CheckResult, Registration};
use serde_json::Value;

use crate::block::{self, Check, Endpoint, Probe, Service, Surroundings};

#[derive(Clone, Copy)]
enum Subject<'a> {
    Task(&'a Task),
    Group(&'a Allocation),
}

pub struct Owner<'a> {
    subject: Subject<'a>,
    /// `None` for the group.
    pub task: Option<String>,
    pub facts: documents::Allocation,
    group: Group,
}

/// A service in one allocation.
pub struct Instance {
    pub service: Service,
    /// With each check as it starts.
    pub registration: Registration,
    pub key: String,
}

/// What a block in this group, or in this task of it, may refer to.
pub fn surroundings(group: &Group, task: Option<&str>) -> Surroundings {
    let own = group.network.port.values().filter(|port| port.task.as_deref() == task);
    let ports =
        group.network.port.keys().cloned().chain(own.filter_map(|port| port.task_label.clone()));
    Surroundings {
        task: task.map(String::from),
        tasks: group.task.keys().cloned().collect(),
        ports: ports.collect(),
        is_canary: false,
    }
}

/// What the ids of all an allocation's registrations start with.
pub fn start_of_ids(allocation: &str) -> String {
    format!("_piton-{allocation}-")
}

impl<'a> Owner<'a> {
    pub fn of_task(task: &'a Task) -> Result<Self> {
        Self::new(Subject::Task(task))
    }

    pub fn of_group(allocation: &'a Allocation) -> Result<Self> {
        Self::new(Subject::Group(allocation))
    }

    fn new(subject: Subject<'a>) -> Result<Self> {
        let facts = documents::allocation()?;
        let group =
            documents::job()?.group.remove(&facts.group).ok_or("the job lacks its group")?;
        let task = if let Subject::Task(task) = subject { Some(task.name()) } else { None };
        Ok(Self { subject, task, facts, group })
    }

    /// What the ids of all its registrations start with.
    pub fn start_of_ids(&self) -> String {
        let place =
            self.task.as_ref().and_then(|name| self.group.task.keys().position(|it| it == name));
        format!(
            "{}{}-",
            start_of_ids(&self.facts.id),
            place.map_or("group".into(), |it| it.to_string())
        )
    }

    /// A group's block may name a task, whose variables it then has.
    fn expand(&self, text: &str, task: Option<&str>) -> String {
        match self.subject {
            Subject::Task(own) => own.expand(text),
            Subject::Group(group) => task
                .and_then(|name| group.task(name))
                .map_or_else(|| group.expand(text), |it| it.expand(text)),
        }
    }

    pub fn scope(&self) -> Scope {
        self.task.as_ref().map_or(Scope::Allocation, |_| Scope::Task)
    }

    pub fn due(&self) -> Due {
        self.task.as_ref().map_or(Due::AllocationEnd, |_| Due::TaskExit)
    }

    pub fn memo_name(&self) -> String {
        format!("checks/{}", self.task.as_deref().unwrap_or_default())
    }

    /// The running tasks that a check is about, each with when it started.
    pub fn running(&self, only: Option<&str>) -> Vec<(&str, u64)> {
        let is_main =
            |name: &String| self.group.task.get(name).is_some_and(|it| it.lifecycle.is_none());
        // A sidecar alone is not yet the service.
        if only.is_none()
            && !self.facts.tasks.iter().any(|(name, runs)| runs.running && is_main(name))
        {
            return Vec::new();
        }
        let is_lasting = |name: &str| {
            self.group
                .task
                .get(name)
                .is_some_and(|it| it.lifecycle.as_ref().is_none_or(|it| it.sidecar))
        };
        let tasks = self.facts.tasks.iter().filter(|(name, runs)| {
            runs.running && only.map_or(is_lasting(name), |only| only == *name)
        });
        tasks
            .filter_map(|(name, runs)| Some((name.as_str(), runs.started_ms?.try_into().ok()?)))
            .collect()
    }

    pub fn instances(&self) -> Result<Vec<Instance>> {
        let blocks = documents::blocks::<Value>("service")?
            .into_iter()
            .filter(|block| block.task == self.task);
        blocks.enumerate().map(|(index, block)| self.instance(index, block.body)).collect()
    }

    fn instance(&self, index: usize, body: Value) -> Result<Instance> {
        let job = match self.subject {
            Subject::Task(task) => task.allocation().job(),
            Subject::Group(group) => group.job(),
        };
        let parts = [Some(job.name()), Some(self.facts.group.clone()), self.task.clone()];
        let base = Vec::from_iter(parts.iter().flatten().cloned()).join("-");
        let task = body["task"].as_str().map(String::from);
        let expand = |text: &str| {
            let names = ["${JOB}", "${TASKGROUP}", "${TASK}", "${BASE}"]
                .into_iter()
                .zip(parts.iter().cloned().chain([Some(base.clone())]));
            let text = names.fold(text.to_owned(), |text, (name, value)| {
                value.map_or(text.clone(), |it| text.replace(name, &it))
            });
            self.expand(&text, task.as_deref())
        };
        let around = Surroundings {
            is_canary: self.facts.canary,
            ..surroundings(&self.group, self.task.as_deref())
        };
        let service = read(expanded(body, &expand), |it| block::read(it, &around))
            .or_fail()
            .map_err(|it| it.context("service"))?;
        let name = service
            .name
            .clone()
            .unwrap_or_else(|| base.replace(|c: char| !c.is_ascii_alphanumeric(), "-"));
        if name.contains(['$', '/']) {
            return Err(format!(
                "the service {name:?} names an unknown variable; correct the name"
            )
            .into());
        }
        let (address, port) = self.locate(&service.endpoint, service.task.as_deref())?;
        let id = format!("{}{index}", self.start_of_ids());
        let checks = service.checks.iter().map(|check| CheckResult {
            name: check.name.clone(),
            status: check.initial_status,
            output: String::new(),
        });
        let registration = Registration {
            name,
            id,
            namespace: job.namespace(),
            job: job.id(),
            allocation: self.facts.id.clone(),
            provider: service.provider.into(),
            node: None,
            datacenter: None,
            address,
            port,
            tags: service.tags.clone(),
            meta: service.meta.clone(),
            checks: checks.collect(),
        };
        let key =
            hook_resources::own_key(&format!("service/{}/{}", registration.name, registration.id));
        Ok(Instance { service, registration, key })
    }

    /// Whether the agent, and not the job, says what its address is.
    pub fn is_own(&self, Check { endpoint, task, .. }: &Check) -> Result<bool> {
        let is_label =
            |port: &String| surroundings(&self.group, self.task.as_deref()).ports.contains(port);
        let is_inside = endpoint.is_inside && Address::of(task.as_deref())?.address.is_some();
        Ok(endpoint.address.is_none()
            && (is_inside || endpoint.port.as_ref().is_some_and(is_label)))
    }

    /// Whether Consul may run it. Consul would call any address that a job named.
    pub fn is_for_consul(&self, check: &Check) -> bool {
        !matches!(check.probe, Probe::Script(_)) && self.is_own(check).unwrap_or(false)
    }

    /// A task that has no network of its own is reached at the host's address in every mode.
    pub fn locate(&self, endpoint: &Endpoint, task: Option<&str>) -> Result<(String, u16)> {
        let inside = match (endpoint.is_inside, endpoint.is_ipv6) {
            (false, _) => None,
            (true, false) => Address::of(task)?.address,
            (true, true) => Some(
                Address::of(task)?
                    .address_ipv6
                    .ok_or("`alloc_ipv6` needs a CNI network that gives an IPv6 address")?,
            ),
        };
        let (ports, written) = (&self.group.network.port, endpoint.port.as_deref().unwrap_or("0"));
        let own = ports
            .iter()
            .find(|(_, it)| it.task == self.task && it.task_label.as_deref() == Some(written));
        let port = own.or_else(|| ports.get_key_value(written));
        let number = match port {
            Some((label, port)) => {
                port.to.filter(|_| inside.is_some()).or(self.facts.ports.get(label).copied())
            }
            None => written.parse().ok(),
        };
        let number = number
            .and_then(|it| it.try_into().ok())
            .ok_or_else(|| format!("the group has no port {written:?}"))?;
        let on_host = port
            .and_then(|(label, _)| self.facts.port_addresses.get(label))
            .unwrap_or(&self.facts.address);
        Ok((endpoint.address.clone().or(inside).unwrap_or_else(|| on_host.clone()), number))
    }
}

/// As a URL has it.
pub fn authority((address, port): &(String, u16)) -> String {
    if address.contains(':') && !address.starts_with('[') {
        format!("[{address}]:{port}")
    } else {
        format!("{address}:{port}")
    }
}
