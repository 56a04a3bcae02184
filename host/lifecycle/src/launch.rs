//! From a task, and what hooks gave it, to what the driver is asked to run.

use std::path::PathBuf;

use piton_driver::{Launch, Mount, Output};
use piton_spec::facts::NodeFacts;

use piton_spec::interpolate::Room;
use piton_spec::job::{Container, Task, TaskConfig, Vars};
use piton_spec::secret::Secret;

use crate::isolation::isolation;
use crate::site::Site;
use crate::{env, limits};

/// `spec` is [`expanded`]. A container's launch still lacks what its image says.
pub fn of(
    site: Site,
    spec: &Task,
    own_env: Vars,
    mounts: Vec<Mount>,
    run_dir: PathBuf,
) -> Result<Launch, String> {
    let Site { node, dir, provided, .. } = site;
    let (config, isolated) = (&spec.config, spec.driver.is_isolated());
    // A placer that has counted a task's cores in MHz itself has the last word.
    let mhz = provided.map_or(node.facts.cpu_mhz(spec), |_| spec.resources.cpu_mhz.into());
    let mut isolation = isolated.then(|| isolation(site, spec, mounts)).transpose()?;
    if let Some((isolation, text)) =
        isolation.as_mut().zip(provided.and_then(|it| it.resolv_conf.clone()))
    {
        isolation.files.insert("/etc/resolv.conf".into(), text);
    }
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
        fence: None,
        program: match config.bundled {
            true => "/proc/self/exe".into(),
            false => argv.first().cloned().unwrap_or_default(),
        },
        argv,
        env,
        work_dir: config.work_dir.iter().fold(start_dir, |start: PathBuf, dir| start.join(dir)),
        user: spec.runs_as().map(String::from),
        isolation,
        network_namespace: provided.and_then(|it| it.network_namespace.clone()),
        limits: (!config.bundled).then(|| limits::of(spec, mhz, &node.facts)),
        rlimits: config.container.as_ref().map(|it| it.ulimits.clone()).unwrap_or_default(),
        tty: config.container.as_ref().is_some_and(|it| it.tty),
        oom_score_adj: config.oom_score_adj,
        interactive: config.container.as_ref().is_some_and(|it| it.interactive),
        output: match provided {
            Some(it) => Output::Paths { stdout: it.stdout.clone(), stderr: it.stderr.clone() },
            None => output(spec, dir.logs()),
        },
    })
}

/// The task, with `${…}` expanded in its user and its driver's config.
pub fn expanded(task: &Task, env: &Vars, facts: &NodeFacts) -> Result<Task, String> {
    let (mut spec, mut room) = (task.clone(), Room::default());
    let TaskConfig { command, args, work_dir, container, .. } = &mut spec.config;
    let mut texts: Vec<_> =
        args.iter_mut().chain(command).chain(work_dir).chain(&mut spec.user).collect();
    if let Some(Container {
        image,
        entrypoint,
        binds,
        devices,
        auth,
        tmpfs,
        named_volumes,
        sysctls,
        ..
    }) = container
    {
        texts.push(image);
        texts.extend(entrypoint.iter_mut().flatten());
        texts.extend(binds.iter_mut().flat_map(|it| [&mut it.source, &mut it.target]));
        texts.extend(devices.iter_mut().flat_map(|it| [&mut it.host_path, &mut it.container_path]));
        texts.extend(tmpfs.iter_mut().map(|it| &mut it.target).chain(sysctls.values_mut()));
        texts.extend(
            named_volumes.iter_mut().flat_map(|it| it.name.iter_mut().chain([&mut it.target])),
        );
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
