//! From a task, and what hooks gave it, to what the driver is asked to run.

use std::path::PathBuf;

use piton_driver::{Authority, Launch, Mount, Output};
use piton_spec::facts::NodeFacts;
use piton_spec::id::AllocId;
use piton_spec::interpolate::Room;
use piton_spec::job::{Container, DriverKind, Job, Propagation, Task, TaskConfig, Vars};
use piton_spec::secret::Secret;
use piton_state::data_dir::AllocDir;

use crate::isolation::isolation;
use crate::node::Node;
use crate::{env, limits};

/// What the placer of a managed allocation has set up for one run.
#[derive(Clone)]
pub struct Provided {
    pub stdout: PathBuf,
    pub stderr: PathBuf,
    pub network_namespace: Option<PathBuf>,
    /// The text of the task's `/etc/resolv.conf`, if not the host's.
    pub resolv_conf: Option<String>,
}

/// Where a task is to run.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub node: &'a Node,
    pub id: &'a AllocId,
    /// With only the task's group.
    pub job: &'a Job,
    pub dir: &'a AllocDir,
    pub provided: Option<&'a Provided>,
}

impl Site<'_> {
    /// Where the text of [`Provided::resolv_conf`] is kept, beside the task's runs.
    pub fn resolv_conf_file(&self, task: &Task) -> PathBuf {
        self.node.data_dir.runs(self.id).join(&*task.name).join("resolv.conf")
    }
}

/// `spec` is [`expanded`]. A container's launch still lacks what its image says.
pub fn of(
    site: Site,
    spec: &Task,
    own_env: Vars,
    mut mounts: Vec<Mount>,
    run_dir: PathBuf,
) -> Result<Launch, String> {
    let Site { node, dir, provided, .. } = site;
    let (config, isolated) = (&spec.config, spec.driver.is_isolated());
    // A placer that has counted a task's cores in MHz itself has the last word.
    let mhz = provided.map_or(node.facts.cpu_mhz(spec), |_| spec.resources.cpu_mhz.into());
    mounts.extend(provided.and_then(|it| it.resolv_conf.as_ref()).map(|_| Mount {
        source: site.resolv_conf_file(spec),
        subpath: PathBuf::new(),
        destination: "/etc/resolv.conf".into(),
        read_only: true,
        propagation: Propagation::Private,
        authority: Authority::Operator,
    }));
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
        isolation: isolated.then(|| isolation(node, dir, spec, mounts)).transpose()?,
        network_namespace: provided.and_then(|it| it.network_namespace.clone()),
        limits: (!config.bundled).then(|| limits::of(spec, mhz, &node.facts)),
        rlimits: Default::default(),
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
