//! One namespace's attachment to a CNI network, as the CNI specification has a runtime make it.

use piton_hook::{Error, Result, networks};
use piton_hook_common::discovery::Address;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub const DEVICE: &str = "eth0";

/// All that undoing it takes, so it is also the data of its debt.
#[derive(Default, Serialize, Deserialize)]
pub struct Attachment {
    /// Null for a namespace with loopback alone.
    pub network: Value,
    pub ports: Vec<Published>,
    pub args: Vec<(String, String)>,
    /// Of the last plugin that has run.
    pub result: Value,
}

/// The host's address if it is not all of them, the host's port, and the port inside.
#[derive(Serialize, Deserialize)]
pub struct Published(pub Option<String>, pub u16, pub u16);

/// A network's file has a list of plugins, or is itself the one plugin.
pub fn plugins(network: &Value) -> Vec<&Value> {
    match network["plugins"].as_array() {
        Some(list) => list.iter().collect(),
        None => network.as_object().map(|_| network).into_iter().collect(),
    }
}

pub fn program(plugin: &Value) -> &str {
    plugin["type"].as_str().unwrap_or_default()
}

impl Attachment {
    /// `record` is called with each new result, which later plugins need to undo their work.
    pub fn add(&mut self, namespace: &str, record: impl Fn(&Self) -> Result) -> Result {
        for plugin in plugins(&self.network.clone()) {
            let result = self.run("ADD", plugin, namespace)?;
            if !result.is_null() && result != self.result {
                self.result = result;
                record(self)?;
            }
        }
        Ok(())
    }

    /// It also succeeds where `add` was cut short. One plugin's failure holds back no other.
    pub fn delete(&self, namespace: &str) -> Result {
        let outcomes: Vec<_> =
            plugins(&self.network).iter().rev().map(|it| self.run("DEL", it, namespace)).collect();
        outcomes.into_iter().try_for_each(|outcome| outcome.map(drop))
    }

    /// The namespace's own addresses.
    pub fn address(&self) -> Address {
        let is_inside = |ip: &&Value| {
            let device = ip["interface"]
                .as_u64()
                .and_then(|at| self.result["interfaces"].get(usize::try_from(at).ok()?));
            device.is_none_or(|it| it["sandbox"].as_str().is_some_and(|path| !path.is_empty()))
        };
        let ips: Vec<_> =
            self.result["ips"].as_array().into_iter().flatten().filter(is_inside).collect();
        let address = |ip: &&Value| Some(ip["address"].as_str()?.split('/').next()?.to_owned());
        Address {
            address: ips.first().and_then(address),
            address_ipv6: ips.iter().filter_map(address).find(|it| it.contains(':')),
            gateway: ips.first().and_then(|ip| ip["gateway"].as_str()).map(String::from),
        }
    }

    fn input(&self, plugin: &Value) -> Value {
        let mut input = plugin.as_object().cloned().unwrap_or_default();
        input.extend(["name", "cniVersion"].map(|key| (key.into(), self.network[key].clone())));
        if !self.result.is_null() {
            input.insert("prevResult".into(), self.result.clone());
        }
        if input.remove("capabilities").is_some_and(|it| it["portMappings"] == true) {
            let mappings = self.ports.iter().flat_map(|Published(address, on_host, inside)| {
                ["tcp", "udp"].map(|protocol| {
                    let address = address.as_deref().unwrap_or_default();
                    json!({ "hostIP": address, "hostPort": on_host, "containerPort": inside, "protocol": protocol })
                })
            });
            input.insert(
                "runtimeConfig".into(),
                json!({ "portMappings": Vec::from_iter(mappings) }),
            );
        }
        input.into()
    }

    fn run(&self, command: &str, plugin: &Value, namespace: &str) -> Result<Value> {
        let (name, input) = (program(plugin), self.input(plugin).to_string());
        let output = networks::run_plugin(name, command, namespace, DEVICE, &self.args, &input)?;
        let answer: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        if output.code == 0 {
            return Ok(answer);
        }
        let stderr = String::from_utf8_lossy(&output.stderr);
        let cause = [
            answer["msg"].as_str().unwrap_or(stderr.trim()),
            answer["details"].as_str().unwrap_or_default(),
        ];
        let fix = match plugin["bridge"].as_str().filter(|_| cause[0].contains("different from")) {
            Some(bridge) => {
                format!("; stop the jobs on the old subnet, and run `ip link delete {bridge}`")
            }
            None => String::new(),
        };
        Err(Error::recoverable(format!(
            "the CNI plugin {name:?} failed at {command}: {}{fix}",
            cause.join(" ").trim()
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plugin_that_maps_ports_is_told_of_them() {
        let network = json!({ "name": "n", "cniVersion": "1.0.0", "plugins": [
            { "type": "a" }, { "type": "b", "capabilities": { "portMappings": true } },
        ] });
        let attachment = Attachment {
            network,
            ports: vec![Published(None, 8080, 80)],
            result: json!({}),
            ..Default::default()
        };
        let inputs: Vec<_> =
            plugins(&attachment.network).iter().map(|it| attachment.input(it)).collect();
        assert_eq!(
            inputs[0],
            json!({ "type": "a", "name": "n", "cniVersion": "1.0.0", "prevResult": {} })
        );
        let udp = json!({ "hostIP": "", "hostPort": 8080, "containerPort": 80, "protocol": "udp" });
        assert_eq!(inputs[1]["runtimeConfig"]["portMappings"][1], udp);
    }
}
