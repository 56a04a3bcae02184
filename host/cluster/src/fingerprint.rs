//! What the node tells the scheduler that it has.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, ToSocketAddrs, UdpSocket};
use std::process::Stdio;
use std::time::Duration;

use piton_lifecycle::Node;
use piton_runtime::cni;
use piton_spec::config::{ClusterConfig, CniConfig};
use piton_spec::job::Vars;
use piton_spec::{interfaces, signal};
use piton_volumes::{Instance, NodeCan, Role};
use serde_json::{Value, json};

use crate::assignment::list;

const BRIDGE_PLUGINS: [&str; 5] = ["bridge", "firewall", "host-local", "loopback", "portmap"];
const PLUGIN_TIMEOUT: Duration = Duration::from_secs(5);

/// Servers need a speed, and no longer schedule by it.
const MBITS: u32 = 1000;

/// The address from which this machine reaches a server, or else its first. It blocks, and sends
/// nothing to them.
pub fn own_address(config: &ClusterConfig) -> IpAddr {
    let towards = |server: std::net::SocketAddr| {
        let socket = UdpSocket::bind(if server.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
        socket.connect(server).and_then(|()| socket.local_addr()).ok().map(|it| it.ip())
    };
    let first = || interfaces::list().into_iter().map(|it| it.address).find(|it| !it.is_loopback());
    let mut servers = config.servers.iter().flat_map(ToSocketAddrs::to_socket_addrs).flatten();
    servers.find_map(towards).or_else(first).unwrap_or(Ipv4Addr::LOCALHOST.into())
}

/// All that stays the same while the agent runs.
pub async fn machine(node: &Node, config: &ClusterConfig) -> Value {
    let facts = &node.facts;
    let cni = cni_versions(&node.config.cni).await;
    let number = |name| facts.get(name).and_then(|it| it.parse::<u64>().ok()).unwrap_or(0);
    let signals: Vec<_> = (1..32).map(signal::name).collect();
    let mut attributes = facts.under("attr.");
    let own = [("nomad.service_discovery", "true"), ("os.signals", &signals.join(","))];
    attributes.extend(own.map(|(name, value)| (name.into(), value.into())));
    attributes.extend(
        cni.iter()
            .map(|(plugin, version)| (format!("plugins.cni.version.{plugin}"), version.clone())),
    );
    // The facts have these too, but the operator's word is the last.
    attributes.extend(config.attributes.clone());

    let drivers = facts.under("attr.driver.").into_keys().filter(|name| !name.contains('.'));
    let healthy = json!({ "Detected": true, "Healthy": true, "HealthDescription": "Healthy" });
    let volumes = node.config.host_volumes.iter().map(|(name, it)| {
        (name, json!({ "Name": name, "Path": it.path.to_string_lossy(), "ReadOnly": it.read_only }))
    });
    let cores = (0..number("attr.cpu.numcores"))
        .map(|id| json!({ "ID": id, "Grade": true, "BaseSpeed": facts.core_mhz }));
    let (networks, addresses) = networks(node, cni.len() == BRIDGE_PLUGINS.len());
    json!({
        "Name": facts.get("node.unique.name"),
        "Datacenter": facts.datacenter(),
        "NodeClass": node.config.node.class,
        "NodePool": node.config.node.pool,
        "Meta": node.config.node.meta,
        "TLSEnabled": config.tls.is_some(),
        "Attributes": attributes,
        "Drivers": Value::from_iter(drivers.map(|name| (name, healthy.clone()))),
        "HostVolumes": Value::from_iter(volumes),
        "HostNetworks": Value::from_iter(node.config.host_networks.keys().map(|name| (name, json!({ "Name": name })))),
        "ReservedResources": { "Cpu": { "CpuShares": config.reserved_cpu_mhz }, "Memory": { "MemoryMB": config.reserved_memory_mb } },
        "NodeResources": {
            "Processors": { "Topology": { "Nodes": [0], "Distances": [[10]], "Cores": Value::from_iter(cores) } },
            "Cpu": { "CpuShares": number("attr.cpu.totalcompute"), "TotalCpuCores": number("attr.cpu.numcores") },
            "Memory": { "MemoryMB": number("attr.memory.totalbytes") >> 20 },
            "Disk": { "DiskMB": number("attr.unique.storage.bytesfree") >> 20 },
            "Networks": networks,
            "NodeNetworks": addresses,
            "MinDynamicPort": node.config.node.dynamic_ports.start(),
            "MaxDynamicPort": node.config.node.dynamic_ports.end(),
        },
    })
}

/// The modes that groups can have, and the addresses that their ports can.
fn networks(node: &Node, has_bridge_plugins: bool) -> (Vec<Value>, Vec<Value>) {
    let (all, own) = (interfaces::list(), node.config.node.advertised());
    let device =
        |address| all.iter().find(|it| it.address == address).map_or("default", |it| &it.name);
    let cidr = format!("{own}/{}", if own.is_ipv4() { 32 } else { 128 });
    let mut modes = vec![
        json!({ "Mode": "host", "Device": device(own), "IP": own.to_string(), "CIDR": cidr, "MBits": MBITS }),
    ];
    if piton_os::network::may_administer() {
        let usual =
            ["none"].into_iter().chain(has_bridge_plugins.then_some("bridge")).map(String::from);
        let files = cni::networks(&node.config.cni.config_dir).flatten();
        let configured = files.map(|file| format!("cni/{}", file.name));
        modes.extend(usual.chain(configured).map(|mode| json!({ "Mode": mode })));
    }
    let named = node
        .config
        .host_networks
        .iter()
        .filter_map(|(name, it)| Some((&**name, it.address(&all)?)));
    let addresses = [("default", own)].into_iter().chain(named).map(|(alias, address)| {
        let entry = json!({ "Family": if address.is_ipv4() { "ipv4" } else { "ipv6" }, "Alias": alias, "Address": address.to_string() });
        json!({ "Mode": "host", "Device": device(address), "Speed": MBITS, "Addresses": [entry] })
    });
    (modes, addresses.collect())
}

/// Not every build of a plugin knows its own version, so each gives the latest of CNI that it speaks.
async fn cni_versions(config: &CniConfig) -> Vars {
    let ask = async |plugin: &str| {
        let program = cni::find_program(plugin, &config.path)?;
        let mut command = tokio::process::Command::new(program);
        command.env_clear().env("CNI_COMMAND", "VERSION").stdin(Stdio::null()).kill_on_drop(true);
        let output = tokio::time::timeout(PLUGIN_TIMEOUT, command.output()).await.ok()?.ok()?;
        let answer: Value = serde_json::from_slice(&output.stdout).ok()?;
        Some((plugin.to_owned(), list(&answer["supportedVersions"]).last()?.as_str()?.to_owned()))
    };
    futures::future::join_all(BRIDGE_PLUGINS.map(ask)).await.into_iter().flatten().collect()
}

/// The CSI plugins that have an instance in this role.
pub fn plugins(node: &Node, role: Role) -> BTreeMap<String, Value> {
    let described = node.catalog.plugins.list().into_iter().filter_map(|plugin| {
        let instance =
            plugin.serving(role).next().or(plugin.instances.iter().rfind(|it| it.plays(role)))?;
        let mut info = json!({
            "PluginID": plugin.id,
            "AllocID": instance.key.alloc,
            "Healthy": instance.unhealthy.is_none(),
            "HealthDescription": instance.unhealthy.as_deref().unwrap_or("healthy"),
            "Provider": instance.identity.name,
            "ProviderVersion": instance.identity.version,
            "RequiresControllerPlugin": instance.identity.controller_service,
            "RequiresTopologies": instance.identity.topologies,
        });
        match role {
            Role::Node => info["NodeInfo"] = node_info(instance)?,
            Role::Controller => info["ControllerInfo"] = controller_info(instance),
        }
        Some((plugin.id.to_string(), info))
    });
    described.collect()
}

fn node_info(instance: &Instance) -> Option<Value> {
    let own = instance.node.as_ref()?;
    Some(json!({
        "ID": own.id,
        // To servers, zero allows none.
        "MaxVolumes": i64::try_from(own.max_volumes).ok().filter(|it| *it > 0).unwrap_or(i64::MAX),
        "AccessibleTopology": (!own.topology.is_empty()).then(|| json!({ "Segments": own.topology })),
        "RequiresNodeStageVolume": instance.node_can(NodeCan::StageUnstageVolume),
        "SupportsExpand": instance.node_can(NodeCan::ExpandVolume),
    }))
}

fn controller_info(instance: &Instance) -> Value {
    use piton_csi::controller_service_capability::rpc::Type::*;
    let names = [
        ("CreateDelete", CreateDeleteVolume),
        ("AttachDetach", PublishUnpublishVolume),
        ("ListVolumes", ListVolumes),
        ("GetCapacity", GetCapacity),
        ("CreateDeleteSnapshot", CreateDeleteSnapshot),
        ("ListSnapshots", ListSnapshots),
        ("Clone", CloneVolume),
        ("ReadOnlyAttach", PublishReadonly),
        ("Expand", ExpandVolume),
        ("ListVolumesAttachedNodes", ListVolumesPublishedNodes),
        ("Condition", VolumeCondition),
        ("Get", GetVolume),
    ];
    names
        .into_iter()
        .map(|(name, can)| (format!("Supports{name}"), instance.controller_can(can)))
        .collect()
}
