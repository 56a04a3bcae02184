//! The `config` blocks of the plugin and of a task: their schemas, and what Nomad sends for them.

use std::path::PathBuf;
use std::time::Duration;

use piton_runtime::capability::grant_syntax;
use piton_spec::config::Config;
use piton_spec::job::{Container, RegistryAuth, Security, TaskConfig, pids_limit};
use piton_spec::network::ContainerNetwork;
use piton_spec::units::parse_duration;
use serde::Deserialize;

use crate::proto::base::plugin_config::{Core, Cpus};
use crate::proto::base::spec::{Attribute, Block, Object, Shape};
use crate::proto::base::{PluginConfig, Schema, Spec};

const DEFAULT_DATA_DIR: &str = "/var/lib/piton";
const DEFAULT_START_WAIT: Duration = Duration::from_secs(60);

const STRING: &str = "string";
const STRINGS: &str = "list(string)";
const BOOL: &str = "bool";

/// The plugin's block. Nothing is checked until it is used, since an error would stop Nomad.
#[derive(Clone, Default, Deserialize)]
pub struct Settings {
    data_dir: Option<PathBuf>,
    config_file: Option<PathBuf>,
    start_wait: Option<String>,
    /// What Nomad counts one core of this node as.
    #[serde(skip)]
    pub core_mhz: f64,
}

impl Settings {
    pub fn schema() -> Schema {
        let names = ["data_dir", "config_file", "start_wait"];
        Schema { spec: Some(object(names.map(|name| attribute(name, STRING)))) }
    }

    pub fn decode(config: &PluginConfig) -> Result<Self, rmp_serde::decode::Error> {
        let block = match &*config.msgpack {
            [] => Self::default(),
            msgpack => rmp_serde::from_slice(msgpack)?,
        };
        let cpus = config.agent.as_ref().and_then(|agent| agent.drivers.as_ref()?.cpus.as_ref());
        Ok(Self { core_mhz: cpus.map_or(0.0, core_mhz), ..block })
    }

    pub fn data_dir(&self) -> PathBuf {
        self.data_dir.clone().unwrap_or_else(|| DEFAULT_DATA_DIR.into())
    }

    /// How long a hook may keep a start waiting.
    pub fn start_wait(&self) -> Result<Duration, String> {
        let wait = self.start_wait.as_deref().map_or(Ok(DEFAULT_START_WAIT), parse_duration);
        wait.map_err(|error| format!("start_wait: {error}"))
    }

    /// Blocks.
    pub fn read_config(&self) -> Result<Config, String> {
        let Some(path) = &self.config_file else { return Ok(Config::default()) };
        let parsed =
            piton_parser::read_config(path, &grant_syntax()).map_err(|it| it.to_string())?;
        for warning in parsed.warnings {
            tracing::warn!(warning, "in config_file");
        }
        Ok(parsed.value)
    }
}

/// The node's compute, shared out among its cores.
fn core_mhz(cpus: &Cpus) -> f64 {
    let speed = |core: &Core| {
        [core.max_mhz, core.base_mhz].into_iter().find(|mhz| *mhz > 0).unwrap_or(core.guessed_mhz)
    };
    let total = match cpus.configured_total_mhz {
        0 => cpus.cores.iter().map(speed).fold(0, u64::saturating_add),
        configured => configured,
    };
    let each = total.checked_div(cpus.cores.len() as u64).and_then(|it| u32::try_from(it).ok());
    each.unwrap_or_default().into()
}

/// A task's block.
#[derive(Deserialize)]
pub struct TaskBlock {
    command: Option<String>,
    args: Option<Vec<String>>,
    work_dir: Option<String>,
    cap_add: Option<Vec<String>>,
    cap_drop: Option<Vec<String>>,
    security_opt: Option<Vec<String>>,
    pids_limit: Option<i64>,
    image: Option<String>,
    entrypoint: Option<Vec<String>>,
    privileged: Option<bool>,
    readonly_rootfs: Option<bool>,
    force_pull: Option<bool>,
    init: Option<bool>,
    auth: Option<RegistryAuth>,
}

impl TaskBlock {
    pub fn schema() -> Schema {
        let login = object([attribute("username", STRING), attribute("password", STRING)]);
        let auth = Block { name: "auth".into(), body: Some(Box::new(login)) };
        let members = [
            attribute("command", STRING),
            attribute("args", STRINGS),
            attribute("work_dir", STRING),
            attribute("cap_add", STRINGS),
            attribute("cap_drop", STRINGS),
            attribute("security_opt", STRINGS),
            attribute("pids_limit", "number"),
            attribute("image", STRING),
            attribute("entrypoint", STRINGS),
            attribute("privileged", BOOL),
            attribute("readonly_rootfs", BOOL),
            attribute("force_pull", BOOL),
            attribute("init", BOOL),
            ("auth", Shape::Block(Box::new(auth))),
        ];
        Schema { spec: Some(object(members)) }
    }

    pub fn decode(msgpack: &[u8]) -> Result<TaskConfig, String> {
        // Nomad has checked the types, and the decoder's own message could quote a password.
        let block: Self = rmp_serde::from_slice(msgpack).map_err(|_| {
            "the task's config lacks a value: `auth` needs both `username` and `password`, and no \
             list may hold null"
        })?;
        let container = Container {
            image: block.image.unwrap_or_default(),
            entrypoint: block.entrypoint,
            privileged: block.privileged.unwrap_or_default(),
            readonly_rootfs: block.readonly_rootfs.unwrap_or_default(),
            force_pull: block.force_pull.unwrap_or_default(),
            auth: block.auth,
            init: block.init.unwrap_or_default(),
            ..Container::default()
        };
        let command = block.command.filter(|command| !command.is_empty());
        let has_image = !container.image.is_empty();
        if !has_image && container != Container::default() {
            return Err(
                "`entrypoint`, `privileged`, `readonly_rootfs`, `force_pull`, `init` and `auth` \
                        are for a task with an image; add `image`, or remove them"
                    .into(),
            );
        } else if !has_image && command.is_none() {
            return Err("the task's config has neither `command` nor `image`; add one".into());
        }
        let security =
            Security::parse(&block.security_opt.unwrap_or_default()).map_err(|option| {
                format!("the `security_opt` {option:?} is not supported; {}", Security::SUPPORTED)
            })?;
        Ok(TaskConfig {
            security,
            pids_limit: block.pids_limit.and_then(pids_limit),
            command,
            args: block.args.unwrap_or_default(),
            work_dir: block.work_dir,
            cap_add: block.cap_add.unwrap_or_default(),
            cap_drop: block.cap_drop.unwrap_or_default(),
            // Nomad's client makes the group's network, if it has one.
            container: has_image
                .then_some(Container { network: ContainerNetwork::of_host(), ..container }),
            ..TaskConfig::default()
        })
    }
}

fn attribute(name: &'static str, kind: &str) -> (&'static str, Shape) {
    (name, Shape::Attribute(Attribute { name: name.into(), r#type: kind.into() }))
}

fn object(members: impl IntoIterator<Item = (&'static str, Shape)>) -> Spec {
    let member = |(name, shape): (&str, _)| (name.into(), Spec { shape: Some(shape) });
    let members = members.into_iter().map(member).collect();
    Spec { shape: Some(Shape::Object(Object { members })) }
}
