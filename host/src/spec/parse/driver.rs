//! A task's `driver`, and the part of its `config` that all drivers share.

use super::block::Block;
use super::container;
use super::convert::words;
use super::network::Network;
use crate::spec::Keyword;
use crate::spec::error::{Problem, Result, one_of, quoted};
use crate::spec::job::{DriverKind, TaskConfig};

pub fn kind(task: &mut Block) -> Result<DriverKind> {
    let Some(word) = task.get::<String>("driver")? else {
        return Err(task.missing("driver", one_of("", &words::<DriverKind>())));
    };
    DriverKind::from_word(&word).ok_or_else(|| {
        let fix = one_of(&word, &words::<DriverKind>());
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
    block.ignore(&["oom_score_adj"], "tasks keep the default score");
    if driver.is_isolated() {
        config.cap_add = block.or_default("cap_add")?;
        config.cap_drop = block.or_default("cap_drop")?;
        for namespace in ["pid_mode", "ipc_mode"] {
            block.only_as(namespace, &["private"], "remove it, or use the raw_exec driver")?;
        }
    }
    match driver {
        DriverKind::RawExec => {
            block.unsupported(&["cgroup_v1_override", "cgroup_v2_override"], "remove it")?;
            block.unsupported(&["denied_envvars"], "use the exec driver, or run `env -u NAME`")?;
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
