//! A `task` block.

use std::collections::BTreeMap;

use piton_spec::blocks::Level;
use piton_spec::id::TaskName;
use piton_spec::job::{
    DriverKind, JobKind, Lifecycle, Logs, Resources, RestartPolicy, Stated, Task, TaskConfig, Vars,
    VolumeRequest,
};

use super::block::Block;
use super::checked::MAX_MB;
use super::convert::Signal;
use super::ignored::{self, NO_SECRET_BLOCK};
use super::network::{Network, TaskPorts};
use super::{constraint, driver, mounts, owned, retry, template};
use crate::error::{Problem, Result, object, refuse};

const MIN_MEMORY_MB: u64 = 10;
const MAX_CPU_MHZ: u32 = 100_000_000;
const MAX_CORES: u32 = 8192;
const MAX_LOG_FILES: u32 = 10_000;

/// What a task takes from its job and group.
pub struct Surroundings<'a> {
    pub kind: JobKind,
    pub restart: RestartPolicy,
    pub network: &'a mut Network,
    pub volumes: &'a BTreeMap<String, VolumeRequest>,
}

pub fn read(name: TaskName, block: &mut Block, around: &mut Surroundings) -> Result<Task> {
    let blocks = owned::take(block, Level::Task)?;
    block.unsupported(&["secret"], NO_SECRET_BLOCK)?;
    block.unsupported(&["schedule", "kind"], "remove it")?;
    block.ignore(&["action"], "run its command with `piton alloc exec`");
    block.each("identity", ignored::identity)?;
    ignored::blocks(block)?;

    let known_driver = driver::kind(block)?;
    // The rest of a task with another driver is checked as a container's would be.
    let driver = known_driver.unwrap_or(DriverKind::Docker);
    let mut task = Task { blocks, ..Task::minimal(name, driver, around.kind) };
    let mut ports = around.network.of_task(&task.name);
    block.one("resources", |block| resources(block, &mut task.resources, &mut ports))?;
    block.tally.is_in_config.set(true);
    let config = block.one("config", |block| match known_driver {
        Some(driver) => driver::config(block, driver, &mut ports),
        None => {
            block.rest();
            Ok(TaskConfig::default())
        }
    })?;
    if config.is_none() {
        block.object(block.missing("config", "add `config { … }` with a command or an image"));
    }
    block.tally.is_in_config.set(false);
    task.config = config.unwrap_or_default();
    task.env = env(block)?;
    task.meta = block.map("meta")?;
    task.user = block.get("user")?.filter(|user: &String| !user.is_empty());
    block.set("leader", &mut task.leader)?;
    task.lifecycle = block.one("lifecycle", |block| {
        Ok(Lifecycle { hook: block.require("hook")?, sidecar: block.or_default("sidecar")? })
    })?;
    task.constraints = block.each("constraint", constraint::read)?;
    task.restart = retry::restart(block, around.restart.clone())?;
    block.set("kill_timeout", &mut task.kill_timeout)?;
    task.kill_signal = block.get("kill_signal")?.map(|Signal(number)| number);
    block.set("shutdown_delay", &mut task.shutdown_delay)?;

    let hard_limit = task.config.container.as_ref().and_then(|it| it.memory_hard_limit_mb);
    if hard_limit.is_some_and(|limit| limit < task.resources.memory_mb) {
        let memory = task.resources.memory_mb;
        let at = block.place("config");
        object!(
            block,
            at,
            "`memory_hard_limit` is below `memory`",
            "use {memory} or more, or lower `memory`"
        );
    }
    block.one("logs", |block| logs(block, &mut task.logs))?;
    if task.logs.disabled && task.config.container.as_ref().is_some_and(|it| it.tty) {
        block.object(Problem::unsupported(
            block.place("logs"),
            "`tty` with disabled logs",
            "remove one of them",
        ));
    }
    task.volume_mounts = mounts::volume_mounts(block, driver, around.volumes)?;
    task.csi_plugin = block.one("csi_plugin", mounts::csi_plugin)?;
    task.templates = template::all(block)?;
    Ok(task)
}

fn env(task: &mut Block) -> Result<Vars> {
    let env: Vars = task.map("env")?;
    if env.keys().any(|name| name.is_empty() || name.contains(['=', '\0'])) {
        object!(
            task,
            task.place("env"),
            "a name in `env` is empty or holds `=`",
            "write `NAME = VALUE`"
        );
    }
    Ok(env)
}

fn resources(block: &mut Block, resources: &mut Resources, ports: &mut TaskPorts) -> Result<()> {
    resources.blocks = owned::take(block, Level::Resources)?;
    block.one("network", |block| ports.read(block))?;
    block.ignore(&["disk", "iops"], "Nomad ignores it too");
    block.one("numa", |block| {
        block.only_as("affinity", &["none", "prefer"], "remove it, since no cores are reserved")?;
        block.rest();
        block.warn(block.at, "`numa` is ignored", "the kernel chooses the cores");
        Ok(())
    })?;
    let cpu_mhz = block.number("cpu", 0..=MAX_CPU_MHZ)?.filter(|mhz| *mhz > 0);
    resources.cores = block.number("cores", 0..=MAX_CORES)?.filter(|cores| *cores > 0);
    if cpu_mhz.is_some() && resources.cores.is_some() {
        object!(block, block.place("cores"), "both `cpu` and `cores` are set", "keep one of them");
    }
    resources.cpu_mhz = cpu_mhz.unwrap_or(resources.cpu_mhz);
    let stated_memory = block.number("memory", MIN_MEMORY_MB..=MAX_MB)?;
    let memory = stated_memory.unwrap_or(resources.memory_mb);
    resources.memory_mb = memory;
    let memory_max = block.number("memory_max", -1..=MAX_MB.cast_signed())?.unwrap_or(0);
    let at = block.place("memory_max");
    resources.memory_max_mb = match u64::try_from(memory_max) {
        Ok(0) => None,
        Ok(max) if max >= memory => Some(max),
        Ok(_) => refuse!(at, "`memory_max` is below `memory`", "use {memory} or more"),
        Err(_) => return Err(Problem::unsupported(at, "an unlimited `memory_max`", "set a limit")),
    };
    resources.stated = Stated {
        cpu: cpu_mhz.is_some() || resources.cores.is_some(),
        memory: stated_memory.is_some() || resources.memory_max_mb.is_some(),
    };
    let secrets = block.number("secrets", 0..=memory)?.filter(|mb| *mb > 0);
    resources.secrets_mb = secrets.unwrap_or(resources.secrets_mb);
    Ok(())
}

fn logs(block: &mut Block, logs: &mut Logs) -> Result<()> {
    logs.max_files = block.number("max_files", 1..=MAX_LOG_FILES)?.unwrap_or(logs.max_files);
    let size = block.number("max_file_size", 1..=MAX_MB)?;
    logs.max_file_size_mb = size.unwrap_or(logs.max_file_size_mb);
    logs.disabled = block.get("enabled")? == Some(false);
    block.set("disabled", &mut logs.disabled)
}
