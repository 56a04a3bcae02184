//! The `config` of a task that has an image.

use std::time::Duration;

use piton_spec::archive::Format;
use piton_spec::job::{Bind, Container, DEFAULT_CPU_PERIOD, Device, Propagation, RegistryAuth};

use super::block::Block;
use super::checked::{MAX_MB, destination, period};
use super::convert::Strings;
use super::mounts::NO_SELINUX;
use super::network::{HOST_NETWORK, Network};
use crate::error::{Problem, Result, quoted, refuse};

const NETWORK_SETTINGS: &[&str] = &[
    "port_map",
    "hostname",
    "extra_hosts",
    "dns_servers",
    "dns_search_domains",
    "dns_options",
    "network_aliases",
    "ipv4_address",
    "ipv6_address",
    "mac_address",
    "static_ips",
    "static_mac",
];

const OTHER_SETTINGS: &[&str] = &[
    "apparmor_profile",
    "arch",
    "cgroupns",
    "cpuset_cpus",
    "group_add",
    "init_path",
    "isolation",
    "load",
    "os",
    "runtime",
    "selinux_opts",
    "shm_size",
    "socket",
    "storage_opt",
    "sysctl",
    "tmpfs",
    "tty",
    "ulimit",
    "userns",
    "userns_mode",
    "uts_mode",
    "variant",
    "volume_driver",
];

pub fn read(block: &mut Block, network: &Network) -> Result<Container> {
    block.only_as("network_mode", &["host"], HOST_NETWORK)?;
    block.unsupported(NETWORK_SETTINGS, HOST_NETWORK)?;
    block.unsupported(OTHER_SETTINGS, "remove it")?;
    block.unsupported(
        &["memory_reservation", "memory_swap"],
        "use `memory` and `memory_max` in `resources`; tasks get no swap",
    )?;
    block.ignore(&["memory_swappiness"], "tasks get no swap");
    block.ignore(
        &["labels", "healthchecks", "container_exists_attempts"],
        "there is no container daemon to read it",
    );
    block.ignore(&["advertise_ipv6_address"], "no service is advertised");
    block.one("logging", logging)?;
    if block.get("init")? == Some(false) {
        block.warn(block.place("init"), "`init = false` is ignored", "an init is always PID 1");
    }
    for label in block.or_default::<Vec<String>>("ports")? {
        network.check_published(&label, block.place("ports"))?;
    }

    let image: String = block.require("image")?;
    let image = image.strip_prefix("docker://").unwrap_or(&image).to_owned();
    if image.is_empty() {
        refuse!(block.place("image"), "`image` is empty", "name one, such as \"busybox:1\"");
    }
    if let Some((_, path)) = Format::of(&image)
        && !path.to_string_lossy().starts_with(['/', '$'])
    {
        refuse!(
            block.place("image"),
            "an archive's path is relative",
            "write its whole path, from `/`"
        );
    }
    let mut binds = block.each("mount", mount)?;
    binds.extend(block.each("mounts", mount)?);
    for text in block.or_default::<Vec<String>>("volumes")? {
        binds.push(volume(&text, block)?);
    }
    Ok(Container {
        image,
        entrypoint: block.get("entrypoint")?.map(|Strings(words)| words),
        privileged: block.or_default("privileged")?,
        readonly_rootfs: block.or_default("readonly_rootfs")?,
        force_pull: block.or_default("force_pull")?,
        pull_timeout: period(block, "image_pull_timeout")?,
        auth: block.one("auth", auth)?.flatten(),
        auth_soft_fail: block.or_default("auth_soft_fail")?,
        interactive: block.or_default("interactive")?,
        cpu_cap_period: cpu_cap_period(block)?,
        memory_hard_limit_mb: block.number("memory_hard_limit", 0..=MAX_MB)?.filter(|mb| *mb > 0),
        binds,
        devices: block.each("devices", device)?,
    })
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

fn mount(block: &mut Block) -> Result<Bind> {
    let kind = block.get("type")?.unwrap_or_else(|| String::from("volume"));
    if kind != "bind" {
        let what = format!("a mount of type {}", quoted(&kind));
        let fix = "set `type = \"bind\"`, or use `volume_mount`";
        return Err(Problem::unsupported(block.place("type"), what, fix));
    }
    let options = block.one("bind_options", |block| {
        let Some(word) = block.get::<String>("propagation")? else { return Ok(None) };
        let (at, shown) = (block.place("propagation"), quoted(&word));
        match propagation(&word) {
            None => refuse!(at, "{shown} is not a propagation", "use rprivate, rslave or rshared"),
            known => Ok(known),
        }
    })?;
    let target = block.require("target")?;
    Ok(Bind {
        source: block.require("source")?,
        target: destination(target, block, "target")?,
        read_only: block.or_default("readonly")?,
        propagation: options.flatten().unwrap_or(Propagation::Private),
    })
}

/// `SOURCE:TARGET[:OPTION,…]`. It is never repeated in a message, since it may hold mount flags.
fn volume(text: &str, block: &Block) -> Result<Bind> {
    let at = block.place("volumes");
    let (source, target, options) = match text.split(':').collect::<Vec<_>>()[..] {
        [source, target] if !source.is_empty() => (source, target, ""),
        [source, target, options] if !source.is_empty() => (source, target, options),
        _ => refuse!(at, "an entry of `volumes` is malformed", "write \"SOURCE:TARGET[:ro]\""),
    };
    let mut bind = Bind {
        source: source.into(),
        target: destination(target.into(), block, "volumes")?,
        read_only: false,
        propagation: Propagation::Private,
    };
    for option in options.split(',') {
        match (option, propagation(option)) {
            (_, Some(propagation)) => bind.propagation = propagation,
            ("" | "rw", _) => {}
            ("ro", _) => bind.read_only = true,
            ("z" | "Z", _) => block.warn(at, "an SELinux option is ignored", NO_SELINUX),
            _ => {
                let fix = "use only ro, rw, rprivate, rslave and rshared";
                return Err(Problem::unsupported(at, "an option in `volumes`", fix));
            }
        }
    }
    Ok(bind)
}

fn propagation(word: &str) -> Option<Propagation> {
    match word.strip_prefix('r').unwrap_or(word) {
        "private" => Some(Propagation::Private),
        "slave" => Some(Propagation::HostToTask),
        "shared" => Some(Propagation::Bidirectional),
        _ => None,
    }
}

fn device(block: &mut Block) -> Result<Device> {
    block.only_as("cgroup_permissions", &["rwm", "rw"], "remove it to allow reads and writes")?;
    let host_path: String = block.require("host_path")?;
    let inside = block.get("container_path")?.unwrap_or_else(|| host_path.clone());
    Ok(Device { host_path, container_path: destination(inside, block, "container_path")? })
}
