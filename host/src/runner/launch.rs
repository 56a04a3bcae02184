//! From a task, and what hooks gave it, to what the driver is asked to run.

use std::path::PathBuf;

use super::isolation::isolation;
use super::{Node, env, limits};
use crate::data_dir::AllocDir;
use crate::driver::{Launch, Mount, Output};
use crate::spec::facts::NodeFacts;
use crate::spec::interpolate::Room;
use crate::spec::job::{Container, DriverKind, Task, TaskConfig, Vars};
use crate::spec::secret::Secret;

/// `spec` is [`expanded`]. A container's launch still lacks what its image says.
pub fn of(
    node: &Node,
    dir: &AllocDir,
    spec: &Task,
    own_env: Vars,
    hooks_mounts: Vec<Mount>,
    run_dir: PathBuf,
) -> Result<Launch, String> {
    let (config, isolated) = (&spec.config, spec.driver.is_isolated());
    let mut env = env::base(spec, &node.config.tasks);
    env.extend(own_env);
    let start_dir = match config.bundled {
        _ if isolated => "/".into(),
        true => node.data_dir.root().to_owned(),
        false => dir.task(&spec.name).root().to_owned(),
    };
    let argv: Vec<_> = config.command.iter().chain(&config.args).cloned().collect();
    Ok(Launch {
        run_dir,
        program: match config.bundled {
            true => "/proc/self/exe".into(),
            false => argv.first().cloned().unwrap_or_default(),
        },
        argv,
        env,
        work_dir: config.work_dir.iter().fold(start_dir, |start: PathBuf, dir| start.join(dir)),
        user: spec.user.clone().or((spec.driver == DriverKind::Exec).then(|| "nobody".into())),
        isolation: isolated.then(|| isolation(node, dir, spec, hooks_mounts)).transpose()?,
        network_namespace: None,
        limits: (!config.bundled).then(|| limits::of(spec, &node.facts)),
        oom_score_adj: config.oom_score_adj,
        interactive: config.container.as_ref().is_some_and(|it| it.interactive),
        output: output(spec, dir.logs()),
    })
}

/// The task, with `${…}` expanded in its user and its driver's config.
pub fn expanded(task: &Task, env: &Vars, facts: &NodeFacts) -> Result<Task, String> {
    let (mut spec, mut room) = (task.clone(), Room::default());
    if spec.config.from_nomad {
        return Ok(spec);
    }
    let TaskConfig { command, args, work_dir, container, .. } = &mut spec.config;
    let mut texts: Vec<_> =
        args.iter_mut().chain(command).chain(work_dir).chain(&mut spec.user).collect();
    if let Some(Container { image, entrypoint, binds, devices, auth, .. }) = container {
        texts.push(image);
        texts.extend(entrypoint.iter_mut().flatten());
        texts.extend(binds.iter_mut().flat_map(|it| [&mut it.source, &mut it.target]));
        texts.extend(devices.iter_mut().flat_map(|it| [&mut it.host_path, &mut it.container_path]));
        if let Some(auth) = auth {
            auth.password = Secret::new(facts.expand(auth.password.expose(), env, &mut room)?);
            texts.push(&mut auth.username);
        }
    }
    for text in texts {
        *text = facts.expand(text, env, &mut room)?;
    }
    Ok(spec)
}

fn output(task: &Task, dir: PathBuf) -> Output {
    if task.logs.disabled {
        return Output::Discarded;
    }
    Output::Rotated {
        dir,
        name: task.name.to_string(),
        max_files: task.logs.max_files,
        max_file_bytes: limits::bytes(task.logs.max_file_size_mb),
        piped: task.logs.piped,
    }
}
