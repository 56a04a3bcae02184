//! The `config` of a task that has an image.

use std::time::Duration;

use piton_spec::archive::Format;
use piton_spec::job::{Container, DEFAULT_CPU_PERIOD, Device, DriverKind, RegistryAuth, Vars};
use piton_spec::network::{ContainerNetwork, NetworkMode};
use piton_spec::rlimit::{Rlimit, Rlimits};

use super::block::Block;
use super::checked::{MAX_MB, destination, period};
use super::container_mounts::{self, DockerSize};
use super::convert::Strings;
use super::network::{TaskPorts, dns};
use crate::error::{Problem, Result, object, one_of, quoted};

const OF_DOCKER_NETWORKS: &[&str] =
    &["network_aliases", "ipv4_address", "ipv6_address", "mac_address", "static_ips", "static_mac"];
const OTHER_SETTINGS: &[&str] = &[
    "apparmor_profile",
    "arch",
    "cpuset_cpus",
    "group_add",
    "init_path",
    "isolation",
    "load",
    "os",
    "selinux_opts",
    "socket",
    "storage_opt",
    "uts_mode",
    "variant",
];
const USE_CNI: &str = "put the group in a CNI network, with `mode = \"cni/NAME\"`";

pub fn read(block: &mut Block, driver: DriverKind, ports: &mut TaskPorts) -> Result<Container> {
    block.unsupported(OF_DOCKER_NETWORKS, USE_CNI)?;
    block.unsupported(OTHER_SETTINGS, "remove it")?;
    block.only_as("runtime", &["runc", "crun"], "remove it, since Piton runs containers itself")?;
    block.only_as("cgroupns", &["private"], "remove it")?;
    for name in ["userns", "userns_mode"] {
        block.only_as(name, &["host"], "remove it, and set the task's `user`")?;
    }
    block.unsupported(
        &["memory_reservation", "memory_swap"],
        "use `memory` and `memory_max` in `resources`; tasks get no swap",
    )?;
    block.ignore(&["memory_swappiness"], "tasks get no swap");
    block.ignore(
        &["labels", "healthchecks", "container_exists_attempts"],
        "there is no container daemon to read it",
    );
    block.unsupported(&["advertise_ipv6_address"], "remove it")?;
    block.one("logging", logging)?;
    let mut container = Container {
        entrypoint: block.get("entrypoint")?.map(|Strings(words)| words),
        privileged: block.or_default("privileged")?,
        readonly_rootfs: block.or_default("readonly_rootfs")?,
        force_pull: block.or_default("force_pull")?,
        pull_timeout: period(block, "image_pull_timeout")?,
        auth: block.one("auth", auth)?.flatten(),
        auth_soft_fail: block.or_default("auth_soft_fail")?,
        interactive: block.or_default("interactive")?,
        tty: block.or_default("tty")?,
        init: block.or_default("init")?,
        cpu_cap_period: cpu_cap_period(block)?,
        memory_hard_limit_mb: block.number("memory_hard_limit", 0..=MAX_MB)?.filter(|mb| *mb > 0),
        shm_bytes: block.get("shm_size")?.and_then(|DockerSize(bytes)| bytes),
        ulimits: ulimits(block)?,
        sysctls: sysctls(block)?,
        network: network(block, ports)?,
        devices: devices(block)?,
        ..Container::default()
    };
    container_mounts::read(block, driver, &mut container)?;
    container.image = image(block)?;
    Ok(container)
}

fn image(block: &mut Block) -> Result<String> {
    let image: String = block.require("image")?;
    let image = image.strip_prefix("docker://").unwrap_or(&image).to_owned();
    let at = block.place("image");
    if image.is_empty() {
        object!(block, at, "`image` is empty", "name one, such as \"busybox:1\"");
    } else if Format::of(&image)
        .is_some_and(|(_, path)| !path.to_string_lossy().starts_with(['/', '$']))
    {
        object!(block, at, "an archive's path is relative", "write its whole path, from `/`");
    }
    Ok(image)
}

fn network(block: &mut Block, ports: &mut TaskPorts) -> Result<ContainerNetwork> {
    let mode = match block.or_default::<String>("network_mode")?.as_str() {
        "" | "default" => None,
        "host" => Some(NetworkMode::Host),
        "bridge" => Some(NetworkMode::Bridge),
        "none" => Some(NetworkMode::None),
        other => {
            let what = format!("`network_mode = {}`", quoted(other));
            let fix = format!("use \"bridge\", \"host\" or \"none\", or {USE_CNI}");
            block.tally.report(Problem::unsupported(block.place("network_mode"), what, fix));
            None
        }
    };
    let mut dns = dns(block, ["dns_servers", "dns_search_domains", "dns_options"])?;
    // The podman driver's name for it.
    dns.servers.extend(block.or_default::<Vec<String>>("dns")?);
    Ok(ContainerNetwork {
        mode,
        ports: ports.published(block)?,
        hostname: block.get("hostname")?.filter(|name: &String| !name.is_empty()),
        dns,
        extra_hosts: block.or_default("extra_hosts")?,
    })
}

fn ulimits(block: &mut Block) -> Result<Rlimits> {
    let (written, at): (Vars, _) = (block.map("ulimit")?, block.place("ulimit"));
    let read = |(name, text): (String, String)| {
        let shown = quoted(&name);
        let limit = match Rlimit::parse(&text) {
            _ if !Rlimit::names().contains(&name.as_str()) => Err(Problem::unsupported(
                at,
                format!("the ulimit {shown}"),
                one_of(&name, &Rlimit::names()),
            )),
            Some(limit) => Ok((name, limit)),
            None => Err(Problem::new(
                at,
                format!("the ulimit {shown} is malformed"),
                "write \"SOFT:HARD\" with HARD no lower, or one number; -1 is no limit",
            )),
        };
        block.or_report(limit)
    };
    Ok(written.into_iter().filter_map(read).collect())
}

fn sysctls(block: &mut Block) -> Result<Vars> {
    let sysctls: Vars = block.map("sysctl")?;
    let is_part = |part: &str| {
        !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
    };
    if let Some(name) = sysctls
        .keys()
        .find(|name| !name.contains('.') || !name.split('.').all(is_part))
        .map(|it| quoted(it))
    {
        object!(
            block,
            block.place("sysctl"),
            "{name} is not a sysctl's name",
            "write it as in \"net.core.somaxconn\""
        );
    }
    Ok(sysctls)
}

/// A driver that only keeps the daemon's own copy changes nothing. One that ships logs would.
fn logging(block: &mut Block) -> Result<()> {
    let local = ["json-file", "local", "k8s-file", "nomad", "none"];
    for name in ["type", "driver"] {
        block.only_as(name, &local, "remove it, and ship `/alloc/logs` from a sidecar")?;
    }
    block.rest();
    block.warn(block.at, "`logging` is ignored", "output is kept as the task's `logs` block says");
    Ok(())
}

fn cpu_cap_period(block: &mut Block) -> Result<Option<Duration>> {
    let micros = block.number("cpu_cfs_period", 1000..=1_000_000)?;
    let period = micros.map_or(DEFAULT_CPU_PERIOD, Duration::from_micros);
    Ok(block.or_default::<bool>("cpu_hard_limit")?.then_some(period))
}

fn auth(block: &mut Block) -> Result<Option<RegistryAuth>> {
    block.ignore(&["email", "server_address"], "the credentials go to the image's registry");
    if block.get("tls_verify")? == Some(false) {
        let fix = "list the registry in the agent's `images { insecure_registries }`";
        return Err(Problem::unsupported(block.place("tls_verify"), "`tls_verify = false`", fix));
    }
    match (block.get("username")?, block.get("password")?) {
        (Some(username), Some(password)) => Ok(Some(RegistryAuth { username, password })),
        (None, None) => Ok(None),
        (None, _) => Err(block.missing("username", "add it")),
        (_, None) => Err(block.missing("password", "add it")),
    }
}

/// Blocks, or the podman driver's `HOST[:CONTAINER][:PERMISSIONS]`.
fn devices(block: &mut Block) -> Result<Vec<Device>> {
    if !block.is_list_of_texts("devices") {
        return block.each("devices", device);
    }
    let entries: Vec<String> = block.or_default("devices")?;
    let read = |text: &String| {
        let mut parts: Vec<_> = text.split(':').collect();
        parts.pop_if(|last| ["rw", "rwm"].contains(last));
        match parts[..] {
            [host_path @ inside] | [host_path, inside]
                if host_path.starts_with('/') && inside.starts_with('/') =>
            {
                Ok(Device {
                    host_path: host_path.into(),
                    container_path: destination(inside.into(), block, "devices")?,
                })
            }
            _ => Err(Problem::unsupported(
                block.place("devices"),
                format!("the device {}", quoted(text)),
                "write \"/HOST[:/CONTAINER][:rw]\"",
            )),
        }
    };
    Ok(entries.iter().filter_map(|text| block.or_report(read(text))).collect())
}

fn device(block: &mut Block) -> Result<Device> {
    block.only_as("cgroup_permissions", &["rwm", "rw"], "remove it to allow reads and writes")?;
    let host_path: String = block.require("host_path")?;
    let inside = block.get("container_path")?.unwrap_or_else(|| host_path.clone());
    Ok(Device { host_path, container_path: destination(inside, block, "container_path")? })
}
