//! An allocation as the servers send it, and what the node stores of that beside its placement.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use piton_lifecycle::Lineage;
use piton_spec::id::AllocId;
use piton_spec::job::{Group, Port};
use piton_spec::secret::Secrets;
use piton_spec::update::{HealthCheck, UpdatePolicy};
use piton_spec::volume::AccessMode;
use piton_state::store::Record;
use serde::{Deserialize, Serialize};
use serde_json::Value;

static NULL: Value = Value::Null;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Sent {
    pub name: String,
    pub job: Value,
    pub task_group: String,
    pub allocated_resources: Value,
    pub desired_status: String,
    pub desired_description: String,
    pub desired_transition: Value,
    pub client_status: String,
    #[serde(rename = "DeploymentID")]
    pub deployment_id: String,
    pub deployment_status: Value,
    pub previous_allocation: String,
    pub next_allocation: String,
    pub preempted_allocations: Vec<AllocId>,
    /// Each task's token.
    pub signed_identities: Secrets,
}

impl Sent {
    pub fn group(&self) -> &Value {
        list(&self.job["TaskGroups"])
            .iter()
            .find(|it| it["Name"] == self.task_group)
            .unwrap_or(&NULL)
    }

    pub fn task_names(&self) -> Vec<String> {
        list(&self.group()["Tasks"])
            .iter()
            .filter_map(|it| it["Name"].as_str())
            .map(Into::into)
            .collect()
    }

    /// Its job's, with that job's version.
    pub fn version(&self) -> (Lineage, u64) {
        let number = |field: &str| self.job[field].as_u64().unwrap_or(0);
        (Lineage::numbered(number("CreateIndex")), number("Version"))
    }

    pub fn is_finished(&self) -> bool {
        is_final(&self.client_status)
    }

    /// The number in `job.group[3]`.
    pub fn index(&self) -> u32 {
        let number = self.name.strip_suffix(']').and_then(|it| it.rsplit_once('['));
        number.and_then(|(_, it)| it.parse().ok()).unwrap_or(0)
    }

    /// The number and the address that the scheduler chose for a port.
    pub fn port(&self, port: &Port) -> Option<(u16, Option<IpAddr>)> {
        let chosen = |it: &Value, address: &Value| {
            Some((
                it["Value"].as_u64()?.try_into().ok()?,
                address.as_str().and_then(|it| it.parse().ok()),
            ))
        };
        let Some(own) = &port.of_task else {
            let found = list(&self.allocated_resources["Shared"]["Ports"])
                .iter()
                .find(|it| it["Label"] == port.label)?;
            return chosen(found, &found["HostIP"]);
        };
        list(&self.allocated_resources["Tasks"][&*own.task]["Networks"]).iter().find_map(
            |network| {
                let mut ports =
                    list(&network["ReservedPorts"]).iter().chain(list(&network["DynamicPorts"]));
                chosen(ports.find(|it| it["Label"] == own.label)?, &network["IP"])
            },
        )
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub id: AllocId,
    /// How much longer its claims stand once the node has missed its heartbeats.
    pub lost_after: Duration,
    pub stop_on_client_after: Option<Duration>,
    /// How its health is judged, for as long as the servers wait to hear of that.
    pub health: Option<UpdatePolicy>,
    pub preempted: Vec<AllocId>,
    /// The commands of `nomad action`, by task and name.
    pub actions: BTreeMap<String, BTreeMap<String, Vec<String>>>,
}

impl Record for Assignment {
    const TABLE: &'static str = "assignments";

    fn key(&self) -> String {
        self.id.to_string()
    }
}

impl Assignment {
    pub fn of(id: AllocId, sent: &Sent) -> Self {
        let group = sent.group();
        // Each has an older name.
        let setting =
            |name, older| duration(&group["Disconnect"][name]).or(duration(&group[older]));
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let argv =
            |it: &Value| [&it["Command"]].into_iter().chain(list(&it["Args"])).map(text).collect();
        let actions = |task: &Value| {
            list(&task["Actions"]).iter().map(|it| (text(&it["Name"]), argv(it))).collect()
        };
        Self {
            id,
            lost_after: setting("LostAfter", "MaxClientDisconnect").unwrap_or_default(),
            stop_on_client_after: setting("StopOnClientAfter", "StopAfterClientDisconnect"),
            health: health_policy(sent),
            preempted: sent.preempted_allocations.clone(),
            actions: list(&group["Tasks"])
                .iter()
                .filter(|it| it["Actions"].is_array())
                .map(|it| (text(&it["Name"]), actions(it)))
                .collect(),
        }
    }
}

/// A deployment goes by the group's `update`, and a drain by its `migrate`.
fn health_policy(sent: &Sent) -> Option<UpdatePolicy> {
    let block = &sent.group()[if sent.deployment_id.is_empty() { "Migrate" } else { "Update" }];
    let health_check = match block["HealthCheck"]
        .as_str()
        .filter(|_| sent.deployment_status["Healthy"].is_null())?
    {
        "checks" => HealthCheck::Checks,
        "task_states" => HealthCheck::TaskStates,
        _ => return None,
    };
    let usual = UpdatePolicy::default();
    Some(UpdatePolicy {
        health_check,
        min_healthy_time: duration(&block["MinHealthyTime"]).unwrap_or_default(),
        healthy_deadline: duration(&block["HealthyDeadline"]).unwrap_or(usual.healthy_deadline),
        ..usual
    })
}

/// Whether it writes to a volume that must have no second writer.
pub fn is_single_writer(group: &Group) -> bool {
    let mut written = group.volumes.values().filter(|it| !it.read_only).flat_map(|it| &it.csi);
    written.any(|it| {
        matches!(it.access_mode, AccessMode::SingleNodeWriter | AccessMode::MultiNodeSingleWriter)
    })
}

pub fn is_final(client_status: &str) -> bool {
    matches!(client_status, "complete" | "failed" | "lost")
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Zero stands for "unset".
pub fn duration(value: &Value) -> Option<Duration> {
    value.as_u64().filter(|it| *it > 0).map(Duration::from_nanos)
}
