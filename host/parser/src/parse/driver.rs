//! A task's `driver`, and the part of its `config` that all drivers share.

use piton_spec::job::{DriverKind, MAX_PIDS, Security, TaskConfig, pids_limit};
use strum::VariantNames;

use super::block::Block;
use super::container;
use super::convert::Strings;
use super::network::Network;
use crate::error::{Problem, Result, one_of, quoted};

const MAX_OOM_SCORE: u16 = 1000;

pub fn kind(task: &mut Block) -> Result<DriverKind> {
    let Some(word) = task.get::<String>("driver")? else {
        return Err(task.missing("driver", one_of("", DriverKind::VARIANTS)));
    };
    word.parse::<DriverKind>().map_err(|_| {
        let fix = one_of(&word, DriverKind::VARIANTS);
        Problem::unsupported(task.place("driver"), format!("the driver {}", quoted(&word)), fix)
    })
}

pub fn config(block: &mut Block, driver: DriverKind, network: &Network) -> Result<TaskConfig> {
    let mut config = TaskConfig {
        command: block.get("command")?.filter(|command: &String| !command.is_empty()),
        args: block.or_default("args")?,
        work_dir: block.get("work_dir")?,
        ..TaskConfig::default()
    };
    config.oom_score_adj = block.number("oom_score_adj", 0..=MAX_OOM_SCORE)?;
    if driver.is_isolated() {
        config.cap_add = block.or_default("cap_add")?;
        config.cap_drop = block.or_default("cap_drop")?;
        let Strings(options) = block.or_default("security_opt")?;
        config.security = Security::parse(&options).map_err(|option| {
            let what = format!("the `security_opt` {}", quoted(option));
            Problem::unsupported(block.place("security_opt"), what, Security::SUPPORTED)
        })?;
        config.pids_limit = block.number("pids_limit", -1..=MAX_PIDS)?.and_then(pids_limit);
        for namespace in ["pid_mode", "ipc_mode"] {
            block.only_as(namespace, &["private"], "remove it, or use the raw_exec driver")?;
        }
    }
    match driver {
        DriverKind::RawExec => {
            block.unsupported(&["cgroup_v1_override", "cgroup_v2_override"], "remove it")?;
            block.unsupported(
                &["denied_envvars"],
                "remove it, since tasks get none of the agent's",
            )?;
        }
        DriverKind::Exec => {}
        DriverKind::Docker | DriverKind::Podman | DriverKind::Oci => {
            config.work_dir = config.work_dir.or(block.get("working_dir")?);
            config.container = Some(container::read(block, network)?);
        }
    }
    if config.command.is_none() && config.container.is_none() {
        return Err(block.missing("command", "add `command = \"…\"`"));
    }
    Ok(config)
}
