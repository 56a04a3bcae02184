//! The CNI network that each mode stands for, and what it needs of the node.

use std::net::Ipv4Addr;

use piton_hook::{Result, networks};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cni;

const INSTALL: &str =
    "install the CNI plugins, as with `apt install containernetworking-plugins iptables`";
const MAX_DEVICE_BYTES: usize = 15;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Config {
    bridge: String,
    subnet: String,
}

impl Default for Config {
    fn default() -> Self {
        Self { bridge: "piton0".into(), subnet: "172.26.80.0/20".into() }
    }
}

impl Config {
    pub fn check(&self) -> Result {
        let is_range = |(address, bits): (&str, &str)| {
            let parsed = address.parse::<Ipv4Addr>().ok().zip(bits.parse::<u32>().ok());
            parsed.is_some_and(|(address, bits)| {
                (8..=30).contains(&bits) && address.to_bits() << bits == 0
            })
        };
        let is_plain = self.bridge.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        if !self.subnet.split_once('/').is_some_and(is_range) {
            Err("config.subnet: write an IPv4 range from its first address, as in \"10.88.0.0/16\""
                .into())
        } else if !is_plain || !(1..=MAX_DEVICE_BYTES).contains(&self.bridge.len()) {
            Err(format!("config.bridge: use 1 to {MAX_DEVICE_BYTES} letters, digits, `-` and `_`")
                .into())
        } else {
            Ok(())
        }
    }

    fn network(&self) -> Value {
        let ipam = json!({ "type": "host-local", "ranges": [[{ "subnet": self.subnet }]], "routes": [{ "dst": "0.0.0.0/0" }] });
        json!({
            "cniVersion": "0.4.0",
            "name": self.bridge,
            "plugins": [
                { "type": "bridge", "bridge": self.bridge, "isGateway": true, "ipMasq": true, "hairpinMode": true, "ipam": ipam },
                { "type": "firewall", "backend": "iptables", "iptablesAdminChainName": "PITON-ADMIN" },
                { "type": "portmap", "snat": true, "capabilities": { "portMappings": true } },
            ],
        })
    }
}

/// Null for a mode that has no CNI network. It fails if this node cannot make the network.
pub fn network_of(mode: &str) -> Result<Value> {
    let network = match (mode, mode.strip_prefix("cni/")) {
        ("bridge", _) => piton_hook::config::<Config>()?.network(),
        (_, Some(name)) => {
            let text = networks::configuration(name).map_err(|why| format!("{why}; add one"))?;
            serde_json::from_str(&text)?
        }
        _ => return Ok(Value::Null),
    };
    if !networks::may_administer()? {
        return Err("an agent without root cannot connect a network; run it as root".into());
    }
    for plugin in cni::plugins(&network).into_iter().flat_map(|it| [it, &it["ipam"]]) {
        if !cni::program(plugin).is_empty() {
            networks::check_plugin(cni::program(plugin))
                .map_err(|why| format!("{why}; {INSTALL}"))?;
        }
    }
    if mode == "bridge" && !networks::has_program("iptables")? {
        return Err(format!("iptables is missing; {INSTALL}").into());
    }
    Ok(network)
}
