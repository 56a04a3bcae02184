//! The agent's config as typed values.
//!
//! Each type is a block of the config file, and each method one of its settings: `docs/config.md`
//! and `docs/hooks.md` give the defaults. A [`Config`] displays as that file, and is checked by the
//! same rules when the agent opens. Text stays text, and relative paths start from the working directory.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use piton_spec::units::format_duration;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::error::{ErrorKind, Result};

#[derive(Clone, Default, PartialEq)]
struct Block {
    settings: Map<String, Value>,
    /// Each after its name and label. Hooks of one `order` run in the order of their blocks.
    blocks: Vec<(String, Block)>,
}

impl Block {
    fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.settings.insert(name.into(), value.into());
    }

    /// The inner block with this heading, which is made if it is missing.
    fn inner(&mut self, heading: &str) -> &mut Self {
        let at = self.blocks.iter().position(|(other, _)| other == heading).unwrap_or_else(|| {
            self.blocks.push((heading.into(), Self::default()));
            self.blocks.len() - 1
        });
        &mut self.blocks[at].1
    }

    fn write(&self, out: &mut impl Write, indent: &str) -> fmt::Result {
        for (name, value) in &self.settings {
            writeln!(out, "{indent}{name} = {}", literal(value))?;
        }
        for (heading, block) in &self.blocks {
            writeln!(out, "{indent}{heading} {{")?;
            block.write(out, &format!("{indent}  "))?;
            writeln!(out, "{indent}}}")?;
        }
        Ok(())
    }
}

/// JSON is HCL, once nothing in its strings opens a template.
fn literal(value: &Value) -> String {
    value.to_string().replace("${", r"\u0024{").replace("%{", r"\u0025{")
}

fn heading(name: &str, label: &str) -> String {
    format!("{name} {}", literal(&label.into()))
}

fn path(path: impl AsRef<Path>) -> Value {
    path.as_ref().to_string_lossy().into()
}

fn strings(items: impl IntoIterator<Item = impl Into<String>>) -> Value {
    items.into_iter().map(|item| Value::String(item.into())).collect()
}

fn pairs(items: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Value {
    items.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
}

/// Writes a block's type, with a method for each setting that takes one value.
macro_rules! block {
    ($(#[$doc:meta])* $block:ident {
        $($(#[$setting_doc:meta])* $setting:ident($value:ident: $kind:ty) = $json:expr;)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Default, PartialEq)]
        #[must_use]
        pub struct $block(Block);

        impl $block {
            /// With nothing set.
            pub fn new() -> Self {
                Self::default()
            }

            $($(#[$setting_doc])*
            pub fn $setting(mut self, $value: $kind) -> Self {
                self.0.set(stringify!($setting), $json);
                self
            })*
        }

        /// The values may be secrets.
        impl fmt::Debug for $block {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($block)).finish_non_exhaustive()
            }
        }
    };
}

/// Writes the methods that each set an inner block.
macro_rules! inner_blocks {
    ($($(#[$doc:meta])* $name:ident: $kind:ty;)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $name: $kind) -> Self {
            *self.0.inner(stringify!($name)) = $name.0;
            self
        }
    )*};
}

block! {
    /// The whole config, for [`Builder::config`](crate::Builder::config).
    Config {
        /// Where the `server` feature serves metrics.
        metrics_address(address: SocketAddr) = address.to_string();
    }
}

impl Config {
    inner_blocks! {
        /// Makes the agent a node of a Nomad cluster.
        cluster: Cluster;
        /// What constraints and `${node.…}` see.
        node: Node;
        /// What jobs may ask for.
        tasks: Tasks;
        /// How CSI plugins are called.
        csi: Csi;
        /// Where CNI plugins and networks are.
        cni: Cni;
        /// How long what is finished is kept.
        gc: Gc;
        /// How images are pulled.
        images: Images;
    }

    /// Adds a hook, or changes a shipped one.
    pub fn hook(self, name: &str, hook: Hook) -> Self {
        self.labelled("hook", name, hook.0)
    }

    /// Offers jobs a directory of the host.
    pub fn host_volume(self, name: &str, volume: HostVolume) -> Self {
        self.labelled("host_volume", name, volume.0)
    }

    /// Names addresses on which ports can be published.
    pub fn host_network(self, name: &str, network: HostNetwork) -> Self {
        self.labelled("host_network", name, network.0)
    }

    fn labelled(mut self, kind: &str, label: &str, block: Block) -> Self {
        *self.0.inner(&heading(kind, label)) = block;
        self
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.write(f, "")
    }
}

impl From<Config> for String {
    fn from(config: Config) -> Self {
        config.to_string()
    }
}

block! {
    /// The `cluster` block.
    Cluster {
        /// Each as `HOST` or `HOST:PORT`. They must be set.
        servers(addresses: impl IntoIterator<Item = impl Into<String>>) = strings(addresses);
        /// Holds the token for the node's first registration.
        introduction_token_file(file: impl AsRef<Path>) = path(file);
        /// Whether single writers are killed when the node is cut off.
        fencing(fence: bool) = fence;
        /// The servers' `min_heartbeat_ttl` plus their `heartbeat_grace`.
        down_after(time: Duration) = format_duration(time);
        /// Advertised beside those that the node finds by itself.
        attributes(attributes: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) = pairs(attributes);
        /// The MHz that the scheduler leaves to the machine.
        reserved_cpu(mhz: u32) = mhz;
        /// The MiB that the scheduler leaves to the machine.
        reserved_memory(mib: u32) = mib;
    }
}

impl Cluster {
    /// Uses mutual TLS, with these PEM files.
    pub fn tls(
        mut self,
        ca_file: impl AsRef<Path>,
        cert_file: impl AsRef<Path>,
        key_file: impl AsRef<Path>,
    ) -> Self {
        for (name, file) in [
            ("ca_file", path(ca_file)),
            ("cert_file", path(cert_file)),
            ("key_file", path(key_file)),
        ] {
            self.0.inner("tls").set(name, file);
        }
        self
    }
}

block! {
    /// The `node` block.
    Node {
        /// In place of the host name.
        name(name: &str) = name;
        /// Jobs for other datacenters are then not placed.
        datacenter(name: &str) = name;
        /// As `${node.region}`.
        region(name: &str) = name;
        /// As `${node.class}`.
        class(name: &str) = name;
        /// As `${node.pool}`.
        pool(name: &str) = name;
        /// Each as `${meta.KEY}`.
        meta(meta: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) = pairs(meta);
        /// Where ports are published.
        address(address: IpAddr) = address.to_string();
        /// The ports that are given to jobs which name none.
        dynamic_ports(ports: RangeInclusive<u16>) = format!("{}-{}", ports.start(), ports.end());
    }
}

block! {
    /// The `tasks` block.
    Tasks {
        /// Whether tasks may run on the host, with no sandbox.
        allow_raw_exec(allow: bool) = allow;
        /// Whether tasks may loosen their sandbox.
        allow_privileged(allow: bool) = allow;
        /// Whether tasks may mount the host's paths.
        allow_host_binds(allow: bool) = allow;
        /// A job with a longer `kill_timeout` is refused.
        max_kill_timeout(limit: Duration) = format_duration(limit);
        /// The variables of this process that `exec` and `raw_exec` tasks get.
        pass_env(names: impl IntoIterator<Item = impl Into<String>>) = strings(names);
    }
}

block! {
    /// The `csi` block.
    Csi {
        /// How long one call of a plugin may take.
        call_timeout(limit: Duration) = format_duration(limit);
        /// How many attach and detach calls one plugin gets at once.
        attach_concurrency(calls: usize) = calls;
    }
}

block! {
    /// The `cni` block.
    Cni {
        /// The directories that hold the plugins.
        path(dirs: impl IntoIterator<Item = impl AsRef<Path>>) = Value::from_iter(dirs.into_iter().map(path));
        /// Holds the networks that jobs may name as `cni/NAME`.
        config_dir(dir: impl AsRef<Path>) = path(dir);
    }
}

block! {
    /// The `gc` block.
    Gc {
        /// How often garbage is collected.
        interval(interval: Duration) = format_duration(interval);
        /// How long a finished allocation keeps its record, directory and logs.
        keep_for(time: Duration) = format_duration(time);
        /// Beyond this many finished allocations, the oldest go early.
        max_finished(allocations: usize) = allocations;
        /// How many events are kept for readers that resume.
        max_events(events: usize) = events;
    }
}

block! {
    /// The `images` block.
    Images {
        /// Registries beyond loopback that are reached over plain HTTP.
        insecure_registries(hosts: impl IntoIterator<Item = impl Into<String>>) = strings(hosts);
        /// Docker's `config.json`, when it is not in its usual place.
        docker_config(file: impl AsRef<Path>) = path(file);
        /// The most that one layer may unpack to.
        max_layer_bytes(bytes: u64) = format!("{bytes}B");
    }
}

block! {
    /// A `host_volume` block.
    HostVolume {
        /// The directory. It must be set.
        path(dir: impl AsRef<Path>) = path(dir);
        /// Whether no job may write to it.
        read_only(read_only: bool) = read_only;
    }
}

block! {
    /// A `host_network` block. One of its settings must be set.
    HostNetwork {
        /// The addresses of this device.
        interface(name: &str) = name;
        /// The addresses within this range, as in `10.0.0.0/8`.
        cidr(range: &str) = range;
    }
}

block! {
    /// A `hook` block.
    Hook {
        /// Turns a default hook off, or on.
        enabled(enabled: bool) = enabled;
        /// A path, `builtin:NAME` or `oci://…`. Leave it out if the [builder](crate::Builder::hook) has the component.
        source(source: &str) = source;
        /// Setup runs from low to high, and cleanup in reverse.
        order(order: i32) = order;
        /// What its failure does to the job, allocation or task that it was called for.
        on_failure(policy: OnFailure) = if policy == OnFailure::Fail { "fail" } else { "ignore" };
        /// How long one call may take.
        timeout(limit: Duration) = format_duration(limit);
        /// How long a cleanup point may keep answering "retry".
        cleanup_wait(limit: Duration) = format_duration(limit);
        /// How many bytes one call may use.
        memory(bytes: u64) = format!("{bytes}B");
        /// Whether its calls run beside the allocation, instead of holding it up.
        background(background: bool) = background;
    }
}

impl Hook {
    inner_blocks! {
        /// What it is called for.
        select: Select;
    }

    /// Sets one line of its `grant` block, which takes the place of a shipped hook's default grants.
    pub fn grant(mut self, name: &str, value: impl Into<Grant>) -> Self {
        self.0.inner("grant").set(&name.escape_default().to_string(), value.into().json());
        self
    }

    /// Like [`Hook::grant`], and keeps a shipped hook's default grants.
    pub fn add_grant(mut self, name: &str, value: impl Into<Grant>) -> Self {
        self.0.inner("add_grant").set(&name.escape_default().to_string(), value.into().json());
        self
    }

    /// What the hook reads as its config. It fails unless that serializes as a JSON object.
    pub fn config(mut self, config: impl Serialize) -> Result<Self> {
        let object = serde_json::to_value(config).ok().filter(Value::is_object);
        let why = "a hook's config must be a struct, or a map whose keys are strings";
        self.0.set("config", object.ok_or_else(|| ErrorKind::Invalid.because(why))?);
        Ok(self)
    }

    /// Gives it a secret that is read from a file at each use.
    pub fn secret_file(mut self, name: &str, file: impl AsRef<Path>) -> Self {
        self.0.inner(&heading("secret", name)).set("file", path(file));
        self
    }

    /// Gives it a secret that is read from a variable of this process at each use.
    pub fn secret_env(mut self, name: &str, variable: &str) -> Self {
        self.0.inner(&heading("secret", name)).set("env", variable);
        self
    }
}

/// See [`Hook::on_failure`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnFailure {
    /// It fails too.
    Fail,
    /// It goes on, and the failure is an event.
    Ignore,
}

/// The value of one grant. A `bool` and an array of strings convert into one.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Grant {
    /// As `env` takes.
    Flag(bool),
    /// As `files` takes.
    Read,
    /// As `files` takes.
    Write,
    /// Names or paths, as `http` takes.
    List(Vec<String>),
    /// Command lines by name, as `programs` takes.
    Commands(BTreeMap<String, Vec<String>>),
}

impl Grant {
    fn json(self) -> Value {
        match self {
            Self::Flag(flag) => json!(flag),
            Self::Read => json!("read"),
            Self::Write => json!("write"),
            Self::List(entries) => json!(entries),
            Self::Commands(commands) => json!(commands),
        }
    }
}

impl From<bool> for Grant {
    fn from(flag: bool) -> Self {
        Self::Flag(flag)
    }
}

impl<const N: usize> From<[&str; N]> for Grant {
    fn from(entries: [&str; N]) -> Self {
        Self::List(entries.map(Into::into).into())
    }
}

block! {
    /// A hook's `select` block. Each setting holds patterns with `*` and `?`, and a leading `!` excludes.
    Select {
        /// By the job's or the volume's namespace.
        namespace(patterns: impl IntoIterator<Item = impl Into<String>>) = strings(patterns);
        /// By the job's id.
        job(patterns: impl IntoIterator<Item = impl Into<String>>) = strings(patterns);
        /// By the group's name.
        group(patterns: impl IntoIterator<Item = impl Into<String>>) = strings(patterns);
        /// By the task's name.
        task(patterns: impl IntoIterator<Item = impl Into<String>>) = strings(patterns);
        /// By the task's driver.
        driver(patterns: impl IntoIterator<Item = impl Into<String>>) = strings(patterns);
        /// By the volume's id, at the points that are about one.
        volume(patterns: impl IntoIterator<Item = impl Into<String>>) = strings(patterns);
        /// By the volume's plugin, at the same points.
        plugin(patterns: impl IntoIterator<Item = impl Into<String>>) = strings(patterns);
        /// By one pattern for each key.
        meta(patterns: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) = pairs(patterns);
    }
}
