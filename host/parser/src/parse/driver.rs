//! A task's `driver`, and the part of its `config` that all drivers share.

use piton_spec::job::{DriverKind, MAX_PIDS, Security, TaskConfig, pids_limit};
use strum::VariantNames;

use super::block::Block;
use super::container;
use super::convert::Strings;
use super::network::TaskPorts;
use crate::error::{Problem, Result, one_of, quoted};

const MAX_OOM_SCORE: u16 = 1000;

/// Reports a driver that is missing or not known.
pub fn kind(task: &mut Block) -> Result<Option<DriverKind>> {
    let Some(word) = task.get::<String>("driver")? else {
        task.object(task.missing("driver", one_of("", DriverKind::VARIANTS)));
        return Ok(None);
    };
    Ok(task.or_report(word.parse::<DriverKind>().map_err(|_| {
        let fix = one_of(&word, DriverKind::VARIANTS);
        Problem::unsupported(task.place("driver"), format!("the driver {}", quoted(&word)), fix)
    })))
}

pub fn config(block: &mut Block, driver: DriverKind, ports: &mut TaskPorts) -> Result<TaskConfig> {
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
        if options.iter().any(|it| it.starts_with("label") && !it.ends_with("disable")) {
            block.warn(
                block.place("security_opt"),
                "an SELinux label is ignored",
                "none is applied",
            );
        }
        let security = Security::parse(&options).map_err(|option| {
            let what = format!("the `security_opt` {}", quoted(option));
            Problem::unsupported(block.place("security_opt"), what, Security::SUPPORTED)
        });
        config.security = block.or_report(security).unwrap_or_default();
        config.pids_limit = block.number("pids_limit", -1..=MAX_PIDS)?.and_then(pids_limit);
        config.host_pid = is_hosts(block, "pid_mode")?;
        config.host_ipc = is_hosts(block, "ipc_mode")?;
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
            config.container = Some(container::read(block, driver, ports)?);
        }
    }
    if config.command.is_none() && config.container.is_none() {
        return Err(block.missing("command", "add `command = \"…\"`"));
    }
    Ok(config)
}

/// Whether a setting asks for the host's namespace, in place of the task's own.
fn is_hosts(block: &mut Block, name: &'static str) -> Result<bool> {
    let mode: String = block.or_default(name)?;
    if !["", "private", "shareable", "host"].contains(&mode.as_str()) {
        let what = format!("`{name} = {}`", quoted(&mode));
        block.tally.report(Problem::unsupported(
            block.place(name),
            what,
            "use \"private\" or \"host\"",
        ));
    }
    Ok(mode == "host")
}
